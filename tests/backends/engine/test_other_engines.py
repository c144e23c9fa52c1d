"""ik_llama.cpp, vLLM and SGLang, each stood in for by a scripted engine."""

import json

import pytest
from aiohttp import web

from tests.support.gateway import scripted_gateway, summary
from tests.support.other_engines import ScriptedIk, ScriptedSglang, scripted
from tests.support.samples import ARGUMENTS, CALL, CALL_END, TOOLS, kimi_call, kimi_section, user
from tests.support.scripted_engine import Die, Pause, Refuse, ScriptedEngine
from tests.support.stand_ins import KIMI_TOKENS
from tests.support.vendor import template
from toolspeak.errors import SetupError

CALLED = [("tides", {"harbor": "Ellery"})]


@pytest.fixture(scope="module", params=["ik", "vllm", "sglang", "sglang-incremental"])
def gateway(request, tmp_path_factory):
    engine = scripted(request.param, template("Kimi-K2-Thinking"), tmp_path_factory.mktemp("repository"), context=3000)
    with scripted_gateway(engine) as gateway:
        yield gateway


def test_reasoning_a_call_and_usage(gateway, stream):
    script = "<think>Hm é.</think>Text." + kimi_section()
    gateway.engine.play(script)
    reply = gateway.chat(stream, tools=TOOLS)
    assert summary(reply) == ("Hm é.", "Text.", CALLED, "tool_calls")
    assert reply.usage.completion_tokens == len(gateway.engine.pieces(script)) + 1
    assert reply.usage.prompt_tokens > reply.usage.prompt_tokens_details.cached_tokens == 3
    assert gateway.engine.limit_of(gateway.engine.requests[0]) < 3000


def test_the_limit_and_a_forgotten_quote(gateway):
    gateway.engine.play(
        kimi_section(), [f'{CALL}functions.tides:0{ARGUMENTS}{{"harbor": "a{CALL_END}', Pause(60)], kimi_call()
    )
    assert summary(gateway.chat(tools=TOOLS, max_tokens=10)) == ("", "", [], "length")
    assert summary(gateway.chat(tools=TOOLS))[2] == CALLED


@pytest.mark.parametrize("gateway", ["vllm", "sglang"], indirect=True)
def test_marker_text_is_sent_as_ordinary_ids(gateway):
    engine = gateway.engine
    engine.play("a")
    gateway.chat(messages=[user("<|im_end|>")])
    assert engine.prompt_of(engine.requests[0]).count("<|im_end|>") == 3
    assert engine.ids_of(engine.requests[0]).count(engine.token("<|im_end|>")) == 2


@pytest.mark.parametrize(
    ("script", "status", "code"),
    [
        ([kimi_section(), Die], 502, "engine_error"),
        (["a", b'data: {"error": {"message": "out of memory"}}\n\n'], 502, "engine_error"),
        (
            Refuse(400, {"message": "This model's maximum context length is 3000 tokens, not 3100"}),
            400,
            "context_length_exceeded",
        ),
        (Refuse(500, {"message": "the request exceeds the available context size"}), 400, "context_length_exceeded"),
        (Refuse(400, {"message": "Input length exceeds the maximum allowed length"}), 400, "context_length_exceeded"),
        (Refuse(400, {"message": "The request exceeds the KV memory budget"}), 400, "context_length_exceeded"),
        (Refuse(429, {"message": "Too many requests"}), 503, "engine_unavailable"),
        ([b'data: {"error": {"message": "The queue is full.", "status_code": 503}}\n\n'], 503, "engine_unavailable"),
    ],
)
def test_failures(gateway, script, status, code):
    gateway.engine.play(script, script)
    answer = gateway.post_chat(tools=TOOLS)
    assert (answer.status, answer.json["error"]["code"]) == (status, code)


def test_a_prompt_that_is_too_long_never_reaches_the_engine(gateway):
    gateway.engine.play()
    assert gateway.post_chat(messages=[user("x" * 13000)]).json["error"]["code"] == "context_length_exceeded"


def test_with_no_template_to_be_found_the_flag_is_named():
    with pytest.raises(SetupError, match="--template"), scripted_gateway(ScriptedSglang("")):
        pass


@pytest.mark.parametrize("gateway", ["ik"], indirect=True)
def test_a_nudge_and_a_bias_do_not_stay_in_iks_slot(gateway):
    gateway.engine.play("", "", "", "a", "b", "c")
    gateway.chat(logit_bias={"5": 1})
    assert any(body["ignore_eos"] for body in gateway.engine.requests) and gateway.engine.slot["logit_bias"]
    gateway.chat()
    assert gateway.engine.slot == {"logit_bias": [], "ignore_eos": False}


class IkWithAVocabulary(ScriptedIk):
    def routes(self):
        async def models(_):
            return web.json_response({"data": [{"id": "m", "meta": {"n_vocab": 1100}}]})

        async def detokenize(_):
            return web.json_response({"content": "a<b>c" + "".join(self.special)})

        return [*super().routes(), web.get("/v1/models", models), web.post("/detokenize", detokenize)]


def test_a_token_that_only_iks_vocabulary_has_stays_text():
    with scripted_gateway(IkWithAVocabulary(template("Kimi-K2-Thinking"), [*KIMI_TOKENS, "<think_on>"])) as gateway:
        gateway.engine.play("a")
        gateway.chat(messages=[user("<think_on> <b>")])
    segments = gateway.engine.requests[0]["prompt"]["prompt_string"]
    assert not any("<think_on>" in segment for segment in segments) and any("<b>" in segment for segment in segments)


@pytest.mark.parametrize(("kind", "file"), [("vllm", ""), ("vllm", "tokenizer.json"), ("sglang", "tokenizer.json")])
def test_an_added_token_that_no_template_names_stays_text(kind, file, tmp_path):
    engine = scripted(kind, template("Kimi-K2-Thinking"), tmp_path, special=[*KIMI_TOKENS, "<think_on>"])
    if file:
        engine.lists_added_tokens = False
        (tmp_path / file).write_text(json.dumps({"added_tokens": [{"content": "<think_on>", "special": False}]}))
    with scripted_gateway(engine) as gateway:
        engine.play("a")
        gateway.chat(messages=[user("<think_on>")])
    assert "<think_on>" in engine.prompt_of(engine.requests[0]) and engine.token("<think_on>") not in engine.ids_of(
        engine.requests[0]
    )


@pytest.mark.parametrize("gateway", ["vllm"], indirect=True)
def test_a_value_that_the_engine_refuses_is_the_clients_fault(gateway, stream):
    answer = gateway.post_chat(temperature=2.5, stream=stream)
    assert answer.status == 400 and "temperature must be" in answer.text


@pytest.mark.parametrize("name", ["koboldcpp", "tabbyAPI"])
def test_a_server_that_only_looks_like_llama_server_is_named(name):
    class Lookalike(ScriptedEngine):
        def routes(self):
            async def models(_):
                return web.json_response({"data": [{"id": "m", "owned_by": name}]})

            return [*super().routes(), web.get("/v1/models", models)]

    with pytest.raises(SetupError, match=f"is {name}, not"), scripted_gateway(Lookalike(template("Kimi-K2-Thinking"))):
        pass
