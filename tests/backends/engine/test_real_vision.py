"""A trained vision model on real engines."""

import pytest

from tests.support.gateway import Gateway, gateway_for, in_background
from tests.support.images import APIS, ROUTES, as_a_result, body, part, picture, text
from tests.support.real_engines import BUILDS, ENGINE_KEY, fetch, real_engine
from tests.support.samples import user
from tests.support.trained import smolvlm
from toolspeak.config import Config
from toolspeak.server.launch import Server

pytestmark = pytest.mark.slow

QUESTION = "What colour is the image? Answer in one word."
COLOURS = {"chat": ("red", "blue"), "responses": ("green", "yellow"), "messages": ("blue", "red")}


def ask(gateway, api, history):
    """Through the API's SDK: the answer, the prompt's size and how much of it was cached."""
    fields = body(api, history, extra_body={"temperature": 0, "max_tokens": 24})
    if api == "chat":
        reply = gateway.openai.chat.completions.create(**fields)
        return (
            reply.choices[0].message.content,
            reply.usage.prompt_tokens,
            reply.usage.prompt_tokens_details.cached_tokens,
        )
    if api == "responses":
        reply = gateway.openai.responses.create(**fields)
        return reply.output_text, reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens
    reply = gateway.anthropic.messages.create(**fields, max_tokens=24)
    cached = reply.usage.cache_read_input_tokens
    return reply.content[0].text, reply.usage.input_tokens + cached, cached


@pytest.fixture(scope="module")
def started_by_toolspeak():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        with in_background(Server(Config(model=smolvlm(), ctx_size=2048, port=0)).running()) as url:
            yield Gateway(url)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.full
def test_it_names_the_colours_and_a_second_question_hits_the_cache(started_by_toolspeak, api):
    gateway, (first, second) = started_by_toolspeak, COLOURS[api]
    image = part(api, picture(first, "WEBP" if api == "responses" else "PNG"))
    answer, size, _ = ask(gateway, api, [user([image, text(api, QUESTION)])])
    assert first in answer.lower()
    answer, _, cached = ask(gateway, api, [user([image, text(api, "Name the colour.")])])
    assert first in answer.lower() and size > cached > size - 25 > 50

    in_a_result = as_a_result(api, [part(api, picture(second, "JPEG"))])
    assert second in ask(gateway, api, [user("Take a screenshot."), *in_a_result, user(QUESTION)])[0].lower()


@pytest.mark.parametrize("build", list(BUILDS)[:2])
@pytest.mark.full
def test_tokens_are_counted_truly_and_text_stays_text(build):
    arguments = ["--mmproj", smolvlm().with_name("mmproj-F32.gguf")]
    with real_engine(build, smolvlm(), 2048, arguments) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        marker = fetch(f"{url}/props").get("media_marker", "<__media__>")

        def history(words, image=None):
            return [user([part("messages", image or picture()), text("messages", words)])]

        def counted(words):
            return gateway.http("/v1/messages/count_tokens", body("messages", history(words))).json["input_tokens"]

        assert counted("a<end_of_utterance>b") > counted("a b") + 4 > 64
        answer, size, _ = ask(gateway, "messages", history(f"{QUESTION} {marker}"))
        assert answer and size == counted(f"{QUESTION} {marker}")
        damaged = gateway.http(ROUTES["messages"], body("messages", history("a", picture()[:40])))
        assert damaged.status == 400 and "image" in damaged.text
