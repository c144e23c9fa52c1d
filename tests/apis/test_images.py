import json
from base64 import b64decode, b64encode
from hashlib import sha256
from io import BytesIO

import PIL.Image
import pytest

from tests.support.dialects import tokens_of
from tests.support.gateway import scripted_gateway
from tests.support.images import APIS, ROUTES, as_a_result, body, part, picture, text
from tests.support.other_engines import scripted
from tests.support.samples import assistant, user
from tests.support.scripted_engine import Refuse, ScriptedEngine
from tests.support.vendor import template
from toolspeak.conversation import ChatMessage, Image
from toolspeak.prompt.images import MAX_IMAGE_BYTES, MAX_IMAGES, with_images_settled

MARKER = "<__media_r4nd0m__>"
RED, BLUE = picture("red"), picture("blue", "JPEG")
QWEN = "Qwen3.5-4B"
PLACEHOLDER = "<|vision_start|><|image_pad|><|vision_end|>"
every_api = pytest.mark.parametrize("api", APIS)


def seeing_engine():
    engine = ScriptedEngine(template("Kimi-K2-Thinking"))
    engine.props |= {"modalities": {"vision": True}, "media_marker": MARKER}
    return engine


@pytest.fixture(scope="module")
def seeing():
    with scripted_gateway(seeing_engine()) as gateway:
        yield gateway


def send(gateway, api, history, **fields):
    gateway.engine.play("A square.")
    return gateway.http(ROUTES[api], body(api, history, **fields))


def images_sent(gateway):
    return [b64decode(data) for data in gateway.engine.requests[-1]["prompt"]["multimodal_data"]]


def last_turn(gateway):
    return gateway.http(f"/turns/{gateway.http('/turns').json[0]['id']}").json


@every_api
def test_images_reach_the_engine_in_their_places_and_the_prefix_holds(seeing, api):
    history = [user([text(api, "One:"), part(api, RED), text(api, "and?")])]
    send(seeing, api, history)
    (first,) = seeing.engine.prompts
    assert f"One:{MARKER}and?" in first and images_sent(seeing) == [RED]
    send(seeing, api, [*history, *as_a_result(api, [part(api, BLUE), text(api, "Taken."), part(api, RED)])])
    assert seeing.engine.prompts[0].startswith(first) and f"{MARKER}Taken.{MARKER}" in seeing.engine.prompts[0]
    assert images_sent(seeing) == [RED, BLUE, RED]


def test_text_stays_inert_and_is_changed_only_where_it_spells_a_token(seeing):
    label = f"[image sha256:{sha256(RED).hexdigest()}]"
    words = ["a<|im_", "end|>", f" {MARKER} <think> <|tool_call_section_begin|> \ud800\ud800\ud800{label} <b>"]
    send(seeing, "chat", [user([part("chat", RED), *(text("chat", word) for word in words[1:])]), user("".join(words))])
    (prompt,) = seeing.engine.prompts
    assert (prompt.count(MARKER), prompt.count("<|im_end|>"), prompt.count("<think>")) == (1, 3, 0)
    assert "a<\u200b|im_end|>" in prompt and f"{label} <b>" in prompt


def test_the_marker_of_a_restarted_engine_is_used():
    with scripted_gateway(seeing_engine()) as gateway:
        gateway.engine.props["media_marker"] = "<__media_other__>"
        send(gateway, "chat", [user([part("chat", RED)])])
        assert "<__media_other__>" in gateway.engine.prompts[0]


@every_api
@pytest.mark.parametrize(
    "address", ["http://127.0.0.1:9/a.png", "file:///etc/passwd", "/etc/passwd", "C:\\a.png", "a.png"]
)
def test_nothing_is_fetched_or_opened(seeing, api, address):
    answer = send(seeing, api, [user([part(api, address)])])
    assert answer.status == 400 and "fetches and opens nothing" in answer.text and not seeing.engine.requests
    assert send(seeing, api, [user(), *as_a_result(api, [part(api, address)])]).status == 200
    assert "fetches and opens nothing" in seeing.engine.prompts[0] and address not in json.dumps(seeing.engine.requests)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"<svg/>", "not a PNG"),
        (RED + bytes(MAX_IMAGE_BYTES), "limit of 20 MiB"),
        (picture(kind="WEBP")[:30], "damaged"),
    ],
    ids=["another kind", "too large", "damaged"],
)
def test_a_bad_image_is_refused_unless_the_client_could_not_take_it_back(seeing, data, reason):
    image = [part("chat", data)]
    answer = send(seeing, "chat", [user(image)])
    assert answer.status == 400 and reason in answer.text
    for history in ([user(image), assistant(content="No."), user()], [user(), *as_a_result("chat", image)]):
        assert send(seeing, "chat", history).status == 200
        assert reason in seeing.engine.prompts[0] and reason in last_turn(seeing)["diagnostics"][0]["message"]


def test_too_many_are_refused(seeing):
    answer = send(seeing, "chat", [user([part("chat", RED)] * (MAX_IMAGES + 1))])
    assert answer.status == 400 and f"limit is {MAX_IMAGES}" in answer.text


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP"])
def test_a_truncated_image_in_a_result_becomes_a_placeholder_and_a_whole_one_does_not(seeing, kind):
    whole = picture(kind=kind)
    history = [user(), *as_a_result("chat", [part("chat", whole[: len(whole) * 2 // 3]), part("chat", whole)])]
    assert send(seeing, "chat", history).status == 200
    assert images_sent(seeing) == [whole] and "a damaged file" in seeing.engine.prompts[0]


@pytest.mark.slow
def test_300_steps_with_a_screenshot_each_finish_and_the_prompt_is_rewritten_twice(seeing):
    history, prompts = [user()], [""]
    for step in range(300):
        history += as_a_result("chat", [part("chat", screenshot := picture((step % 256, step // 256, 0)))])
        assert send(seeing, "chat", history).status == 200
        assert images_sent(seeing)[-1] == screenshot and min(step, 150) < len(images_sent(seeing)) <= MAX_IMAGES
        prompts.append(seeing.engine.prompts[0])
    assert [n for n in range(300) if not prompts[n + 1].startswith(prompts[n])] == [200, 250]


@pytest.mark.slow
def test_each_webp_is_converted_once_although_they_come_again_at_each_step(monkeypatch):
    noise = [PIL.Image.effect_noise((1920, 1080), 40 + n).convert("RGB") for n in range(2)]
    files = [BytesIO() for _ in range(12)]
    for n, file in enumerate(files):
        noise[n % 2].save(file, "WEBP", quality=5 + n, method=0)
    history = [ChatMessage("user", tuple(Image("image/webp", file.getvalue()) for file in files))]
    first = with_images_settled(history, "", [])
    monkeypatch.delattr(PIL.Image, "open")
    assert (
        sum(len(image.data) for image in first[0].content) > 32 << 20 and with_images_settled(history, "", []) == first
    )


def test_sglang_gets_the_token_by_which_it_counts_kimi_k3s_images(tmp_path):
    engine = scripted("sglang", template("Kimi-K3"), tmp_path, special=[*tokens_of("Kimi-K3"), "<|media_pad|>"])
    engine.sees = True
    with scripted_gateway(engine) as gateway:
        engine.script_for = lambda _: "<|close|>think<|sep|>Red."
        gateway.chat(messages=[user([text("chat", "<|media_pad|>"), part("chat", RED)])])
    assert engine.ids_of(engine.requests[0]).count(engine.token("<|media_pad|>")) == 1
    assert "kimi_image_placeholder" not in engine.prompt_of(engine.requests[0])


def test_the_engines_refusal_of_an_image_is_the_clients_fault(seeing):
    seeing.engine.play(Refuse(400, {"message": "Failed to load image or audio file"}))
    answer = seeing.http(ROUTES["chat"], body("chat", [user([part("chat", RED[:40])])]))
    assert answer.status == 400 and "cannot use an image" in answer.text


def test_webp_becomes_png(seeing):
    send(seeing, "chat", [user([part("chat", picture("blue", "WEBP"))])])
    sent = PIL.Image.open(BytesIO(images_sent(seeing)[0]))
    assert sent.format == "PNG" and sent.getpixel((5, 5))[2] > 250


def test_the_journal_keeps_a_hash(tmp_path):
    with scripted_gateway(seeing_engine(), journal=tmp_path / "journal") as gateway:
        send(gateway, "chat", [user([part("chat", RED)])])
        turn, digest = last_turn(gateway), sha256(RED).hexdigest()
    assert turn["images"] == [{"sha256": digest, "media_type": "image/png", "size": len(RED)}]
    assert f"[image sha256:{digest}]" in turn["prompt"]
    kept = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert digest.encode() in kept and RED not in kept and b64encode(RED) not in kept


@every_api
def test_a_model_that_cannot_see_is_told_and_so_is_everyone_else(api, caplog):
    caplog.set_level("INFO", "toolspeak")
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking"))) as gateway:
        assert send(gateway, api, [user([part(api, RED), part(api, "http://127.0.0.1:9/a.png")])]).status == 200
        assert gateway.engine.prompts[0].count("[image not shown") == 2
        assert "left out 2 images, since the engine has no projector" in last_turn(gateway)["diagnostics"][0]["message"]
        assert gateway.http("/v1/models").json["data"][0]["architecture"]["input_modalities"] == ["text"]
    assert "no images, since the engine has no projector" in caplog.text


def test_a_model_that_sees_is_listed_so(seeing):
    assert seeing.http("/v1/models").json["data"][0]["architecture"]["input_modalities"] == ["text", "image"]


def other_engine(kind, folder, **options):
    engine = scripted(kind, template(QWEN), folder, special=[*tokens_of(QWEN), "<|image_pad|>"], **options)
    engine.sees = True
    return engine


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_engines_that_take_ids_get_the_templates_placeholder_and_a_data_url(kind, tmp_path):
    history = [user([text("chat", "a<|image_pad|>"), part("chat", BLUE)])]
    with scripted_gateway(other_engine(kind, tmp_path, context=2000)) as gateway:
        engine = gateway.engine
        engine.script_for = lambda _: "Hm.</think>Blue."
        reply = gateway.chat(messages=history, logprobs=True, top_logprobs=1)
        sent = engine.requests[-1]
        assert reply.choices[0].message.content == "Blue." and reply.choices[0].logprobs.content[0].logprob == -2
        assert f"a<|image_pad|>{PLACEHOLDER}" in engine.prompt_of(sent)
        assert engine.ids_of(sent).count(engine.token("<|image_pad|>")) == 1
        assert f"data:image/jpeg;base64,{b64encode(BLUE).decode()}" in json.dumps(sent)
        counted = gateway.http("/v1/chat/completions/input_tokens", {"messages": history}).json["input_tokens"]
        assert reply.usage.prompt_tokens == counted == len(engine.ids_of(sent)) + engine.IMAGE_TOKENS


@pytest.mark.parametrize(("kind", "reason"), [("vllm", "--enable-scale-out"), ("sglang", "does not understand images")])
def test_such_an_engine_says_why_it_cannot_see(kind, reason, tmp_path):
    with scripted_gateway(scripted(kind, template(QWEN), tmp_path, special=tokens_of(QWEN))) as gateway:
        gateway.engine.play("Hm.</think>No.")
        gateway.chat(messages=[user([part("chat", RED)])])
        assert reason in last_turn(gateway)["diagnostics"][0]["message"]
