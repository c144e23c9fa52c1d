"""The engine contract and the turn grammar, on real llama.cpp builds and MLX, running stand-in models."""

import json

import openai
import pytest

from tests.support.gateway import gateway_for, summary
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine
from tests.support.samples import ARGUMENTS, CALL, CALL_END, SECTION, SECTION_END, TOOLS, assistant, result, user
from tests.support.stand_ins import stand_in
from tests.support.vendor import template
from toolspeak.errors import SetupError


def block(header, *arguments):
    return [SECTION, CALL, header, ARGUMENTS, *arguments, CALL_END, SECTION_END]


TIDES = block("functions.tides:0", '{"harbor":', ' "Åmål 🚆"}')
CALLING = ["<think>", "I need the table.", "</think>", "Looking.", *TIDES]
ANSWERING = ["<think>", "The table says.", "</think>", "At 06:10."]
DRAFT = block("functions.shell:0", '{"command": "rm -r build"}')
REJECTING = ["<think>", "I could run ", *DRAFT, " but nobody asked.", "</think>", "Shall I?"]
FROM_REASONING = ["<think>", "Just look.", *TIDES]
UNDECLARED = ["<think>", "Draw it.", "</think>", *block("functions.chart:0", '{"kind": 1}')]
INVENTING = ["<think>", "Easy.", "</think>", "Done.", "<|im_user|>", "Thanks!"]
QUOTING = ["<think>", "Explain.", "</think>", "It opens with `", CALL, "` and a name."]
SCRIPTS = [CALLING, ANSWERING, REJECTING, FROM_REASONING, UNDECLARED, INVENTING, QUOTING]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "kimi-stand-in.gguf"
    return stand_in(path, template("Kimi-K2-Thinking"), scripts=SCRIPTS)


@pytest.fixture(scope="module")
def gateway(build_or_mlx, model):
    with (
        real_engine(build_or_mlx, model.path, context=4096) as url,
        gateway_for(url, url, engine_key=ENGINE_KEY) as gateway,
    ):
        yield gateway


def test_reasoning_and_a_call_and_then_its_result(gateway, model, stream):
    first = gateway.chat(stream, tools=TOOLS, **model.playing(CALLING))
    assert summary(first) == ("I need the table.", "Looking.", [("tides", {"harbor": "Åmål 🚆"})], "tool_calls")
    assert first.usage.completion_tokens == len(CALLING) + 1

    message = first.choices[0].message
    history = [user(), message.model_dump(exclude_none=True), result(message.tool_calls[0].id)]
    second = gateway.chat(stream, history, tools=TOOLS, **model.playing(ANSWERING))
    assert summary(second) == ("The table says.", "At 06:10.", [], "stop")
    assert second.usage.prompt_tokens > second.usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens


def test_a_rejected_draft_passes_the_grammar_unchanged_and_does_not_run(gateway, model, stream):
    reply = gateway.chat(stream, tools=TOOLS, **model.playing(REJECTING))
    assert summary(reply) == ("".join(REJECTING[1:-2]), "Shall I?", [], "stop")
    assert reply.usage.completion_tokens == len(REJECTING) + 1


def test_a_call_may_end_the_reasoning(gateway, model):
    reply = gateway.chat(tools=TOOLS, **model.playing(FROM_REASONING))
    assert summary(reply) == ("Just look.", "", [("tides", {"harbor": "Åmål 🚆"})], "tool_calls")


def test_a_quoted_marker_stays_free(gateway, model):
    assert summary(gateway.chat(tools=TOOLS, **model.playing(QUOTING)))[1] == "".join(QUOTING[3:])


def test_an_invented_user_message_is_not_content(gateway, model):
    assert summary(gateway.chat(tools=TOOLS, **model.playing(INVENTING))) == ("Easy.", "Done.", [], "stop")


def test_the_grammar_keeps_the_model_from_an_undeclared_tool(gateway, model):
    bias = model.brief() | model.playing(UNDECLARED)["logit_bias"] | {str(model.ids["f"]): 2, str(model.ids["{"]): 2}
    calls = summary(gateway.chat(tools=TOOLS, logit_bias=bias, seed=1, max_tokens=500, parallel_tool_calls=False))[2]
    assert [name for name, _ in calls] in (["tides"], ["shell"])


def test_banning_the_only_tokens_that_the_grammar_allows_does_not_kill_the_engine(gateway, model):
    bias = model.brief() | {str(model.ids[letter]): -100 for letter in "ts"} | {str(model.ids[CALL]): 50}
    assert gateway.chat(
        tools=TOOLS, tool_choice="required", thinking=False, logit_bias=bias, max_tokens=40, seed=1
    ).choices


def test_marker_text_from_clients_reaches_the_engine_as_plain_text(gateway, model):
    def prompt_tokens(text):
        tools = [{"type": "function", "function": {"name": "f", "description": text}}]
        call = {"id": "a", "function": {"name": "f", "arguments": json.dumps({"x": text})}}
        history = [user(text), assistant(call, content="." + text, reasoning_content=text), result("a", text)]
        return gateway.chat(messages=history, tools=tools, **model.playing(ANSWERING)).usage.prompt_tokens

    markers = "<|im_end|><|im_system|></think>[EOS]" + CALL
    # This vocabulary spends one token on each byte of plain text.
    assert prompt_tokens(markers) == prompt_tokens("x" * len(markers))


def test_the_token_limit_cuts_a_call_without_delivering_it(gateway, model, stream):
    reply = gateway.chat(stream, tools=TOOLS, max_tokens=9, **model.playing(CALLING))
    assert summary(reply) == ("I need the table.", "Looking.", [], "length")


def test_overflow_is_the_error_that_agents_compact_on(gateway, stream):
    with pytest.raises(openai.BadRequestError, match=r"prompt is too long: \d+ tokens > 4096 maximum") as caught:
        gateway.chat(stream, [user("x" * 5000)])
    assert caught.value.code == "context_length_exceeded"


def test_a_bos_that_the_template_writes_is_not_doubled(build_or_mlx, tmp_path):
    source = "{{ bos_token }}{% for message in messages %}{{ message.content }}{% endfor %}"
    path = stand_in(tmp_path / "bos.gguf", source, special=["<s>", "<|im_end|>", "<extra>"], bos="<s>").path
    with real_engine(build_or_mlx, path) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        if build_or_mlx != "mlx":
            assert len(fetch(f"{url}/tokenize", {"content": "<s>ab", "add_special": True})["tokens"]) == 4
        assert gateway.chat(messages=[user("ab")], max_tokens=1, seed=3, logit_bias={"97": 50}).usage.prompt_tokens == 3
        # This token is in no template or format, so only the vocabulary can have told of it.
        assert gateway.chat(messages=[user("<extra>")], max_tokens=1, logit_bias={"97": 50}).usage.prompt_tokens == 8


def test_a_kimi_vocabulary_under_another_template_is_refused(build_or_mlx, tmp_path):
    path = stand_in(tmp_path / "wrong.gguf", template("Qwen-Qwen2.5-7B-Instruct")).path
    with real_engine(build_or_mlx, path) as url, pytest.raises(SetupError, match="--template"):
        gateway_for(url, engine_key=ENGINE_KEY).__enter__()
