"""`return_token_ids` gives the ids that the engine read and wrote, or an error."""

import pytest

from tests.support.gateway import gateway_for, scripted_gateway
from tests.support.other_engines import SPECIAL, scripted
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine
from tests.support.samples import TOOLS, kimi_section
from tests.support.scripted_provider import ScriptedProvider, gateway_over
from tests.support.stand_ins import stand_in
from tests.support.vendor import template


def ids_of(answer):
    assert answer.status == 200, answer.text
    chunks = answer.events or [answer.json]
    reply = [token for chunk in chunks for choice in chunk["choices"] for token in choice.get("token_ids", ())]
    return chunks[0]["prompt_token_ids"], reply


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_a_continued_turn_has_the_ids_of_its_kept_text_and_of_its_last_attempt(kind, tmp_path, stream):
    with scripted_gateway(engine := scripted(kind, template("Kimi-K2-Thinking"), tmp_path)) as gateway:
        engine.play("<think>Hm.", kimi_section())
        prompt, reply = ids_of(gateway.post_chat(tools=TOOLS, return_token_ids=True, stream=stream))
    first, second = map(engine.ids_of, engine.requests)
    sampled = list(map(engine.token, engine.pieces(kimi_section())))
    assert prompt == first and (prompt + reply)[: len(second + sampled)] == second + sampled and reply[0] >= SPECIAL


@pytest.mark.parametrize("text", ["Tides.", "Å 潮!"], ids=["plain", "split characters"])
def test_a_real_engines_ids_are_those_that_it_gives_by_itself(build, tmp_path, text, stream):
    model = stand_in(
        tmp_path / "model.gguf", template("Kimi-K2-Thinking"), scripts=[list(map(chr, text.encode()))]
    ).path
    with real_engine(build, model) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        answer = gateway.post_chat(return_token_ids=True, stream=stream, temperature=0)
        prompt, reply = ids_of(answer)
        own = fetch(f"{url}/completion", {"prompt": prompt, "temperature": 0, "return_tokens": True, "n_predict": 99})
        recorded = gateway.http("/turns").json[0]["usage"]
    assert (own["content"], own["tokens"], len(prompt)) == (text, reply, recorded["prompt_tokens"])


def test_a_reply_that_did_not_ask_has_none(kimi):
    kimi.engine.play("Done.")
    assert "token_ids" not in kimi.post_chat().text


def test_it_is_refused_where_it_cannot_be_exact(tmp_path):
    for server in (
        gateway_over(ScriptedProvider()),
        scripted_gateway(scripted("ik", template("Kimi-K2-Thinking"), tmp_path)),
    ):
        with server as gateway:
            answer = gateway.post_chat(return_token_ids=True)
        assert answer.status == 400 and "cannot be exact" in answer.text
