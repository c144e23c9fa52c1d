"""What an upstream's sound turn has is delivered from one request, and its faulty turn is asked for again."""

import json

import pytest

from tests.support.dialects import format_of
from tests.support.gateway import summary
from tests.support.growth import templates_with_calls
from tests.support.samples import TOOLS, hermes_call, kimi_call, kimi_section, tool, tool_with, user
from tests.support.scripted_provider import Error, Finish, native, text

GOOD = '{"harbor": "Ellery"}'
TIDES = ("tides", {"harbor": "Ellery"})
RESET = [*TOOLS, tool("reset")]
DONE = [b"data: [DONE]\n\n", Finish("")]


def chunk(**choice):
    return b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": {}, **choice}]}).encode()


def whole(arguments=GOOD, name="tides", **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


def played(gateway, script, stream=False, tools=RESET, **fields):
    """Return the content, the calls and the number of requests. A second attempt makes a sound call."""
    gateway.engine.play(script, native(), native())
    return *summary(gateway.chat(stream, tools=tools, **fields))[1:3], len(gateway.engine.requests)


@pytest.mark.parametrize(
    "fenced", ['```json\n{"a": "```"}\n```', '\n```\n{"a": "```"}\n```\n', '~~~JSON {"a": "```"}~~~']
)
def test_json_is_taken_out_of_its_fence_only_if_json_was_asked_for(gateway, stream, fenced):
    assert played(gateway, fenced, stream, None, response_format={"type": "json_object"}) == ('{"a": "```"}', [], 1)
    assert played(gateway, fenced, stream, None) == (fenced, [], 1)


TYPED = {
    "type": "object",
    "properties": {
        "n": {"type": "integer"},
        "either": {"type": ["integer", "string"]},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/Row"}},
        "name": {"type": "string"},
    },
    "$defs": {"Row": {"type": "object", "properties": {"on": {"type": "boolean"}, "code": {"type": "string"}}}},
}


@pytest.mark.parametrize(
    ("sent", "delivered"),
    [
        (None, {}),
        ({"n": "5", "either": "5", "name": "5"}, {"n": 5, "either": "5", "name": "5"}),
        ({"rows": '[{"on": "true", "code": "1"}]'}, {"rows": [{"on": True, "code": "1"}]}),
        ({"rows": ['{"on": false}']}, {"rows": [{"on": False}]}),
        ({"input": {"n": "5"}}, {"n": 5}),
        ({"arguments": '{"n": 5}'}, {"n": 5}),
        ({"arguments": {"n": "five"}}, {"arguments": {"n": "five"}}),
        ({"input": {"n": 5}, "name": "a"}, {"input": {"n": 5}, "name": "a"}),
        ({"other": "5"}, {"other": "5"}),
    ],
)
def test_arguments_get_the_types_that_the_schema_leaves_no_doubt_about(gateway, sent, delivered):
    assert played(gateway, native("submit", json.dumps(sent)), tools=[tool_with(TYPED)])[1:] == (
        [("submit", delivered)],
        1,
    )


@pytest.mark.parametrize("sent", [{"n": "007"}, {"n": "5.5"}, {"n": "NaN"}, {"rows": "a, b"}, {"name": 5}])
def test_a_value_that_does_not_spell_an_allowed_one_is_asked_for_again(gateway, sent):
    assert played(gateway, native("submit", json.dumps(sent)), tools=[tool_with(TYPED), *TOOLS])[1:] == ([TIDES], 2)


@pytest.mark.parametrize("schema", [{"properties": {"input": {"type": "object"}}}, {"additionalProperties": True}])
def test_a_key_that_the_tool_takes_is_no_wrapper(gateway, schema):
    sent = {"input": {"a": 1}}
    assert played(gateway, native("submit", json.dumps(sent)), tools=[tool_with(schema)])[1] == [("submit", sent)]


@pytest.mark.parametrize(
    "script", [[], text("Hm, Par", "reasoning_content"), [chunk(finish_reason="stop", stop_reason="is"), *DONE]]
)
def test_an_answer_that_the_clients_stop_string_emptied_is_delivered(gateway, stream, script):
    assert played(gateway, script, stream, stop=["is"]) == ("", [], 1)


def test_an_empty_answer_is_asked_for_again_if_the_upstream_says_that_no_stop_string_fired(gateway):
    assert played(gateway, [chunk(finish_reason="stop", stop_reason=None), *DONE], stop=["is"])[1:] == ([TIDES], 2)


def scored(*tokens):
    entries = ({"token": token, "logprob": -1.5, "top_logprobs": [{"token": "x", "logprob": -2}]} for token in tokens)
    return [chunk(delta={"content": entry["token"]}, logprobs={"content": [entry]}) for entry in entries]


def test_logprobs_are_passed_on_unless_the_text_was_changed(gateway, stream):
    gateway.engine.play(scored("1", " <", " 2"), scored("<think>", "Hm.", "</think>", "Yes."))
    scores = gateway.chat(stream, tools=TOOLS, logprobs=True, top_logprobs=1).choices[0].logprobs.content
    assert [(score.token, score.top_logprobs[0].logprob) for score in scores] == [("1", -2), (" <", -2), (" 2", -2)]
    assert gateway.chat(logprobs=True).choices[0].logprobs is None
    assert (
        "logprobs" in gateway.http("/turns/" + gateway.http("/turns").json[0]["id"]).json["diagnostics"][0]["message"]
    )


def test_logprobs_are_asked_for_in_chats_words(gateway):
    gateway.engine.play(scored("Yes"))
    reply = gateway.http("/v1/responses", {"input": "Hi", "top_logprobs": 1}).json
    assert gateway.engine.requests[0]["logprobs"] and reply["output"][0]["content"][0]["logprobs"][0]["token"] == "Yes"


FAULTY = {
    "a name and then the end": [*native("reset", ""), *DONE],
    "a finish reason with no call": [*text("Looking."), Finish("tool_calls")],
    "an undeclared tool": "Looking." + kimi_section(kimi_call("other")),
    "an undeclared tool in Mistral's syntax": "Looking.[TOOL_CALLS]other[ARGS]{}",
    "a garbled head": "Looking.\n<tool_call>\n<function=\n<parameter=a>\nb\n</parameter>\n</function>\n</tool_call>",
    "a garbled head in JSON": "Looking.\n<tool_call>\n{name: other}\n</tool_call>",
    "an unknown syntax": 'Looking.\n<use_tool name="tides">{"harbor": "Ellery"}</use_tool>',
    **{
        words: [b"data: %b\n\n" % json.dumps({"error": words}).encode(), Finish("")]
        for words in ("XML syntax error on line 1", "expected element type <function>", "failed to parse JSON: x")
    },
    "failed to parse XML": Error(500, "failed to parse XML: unexpected EOF"),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_a_faulty_turn_is_asked_for_again(gateway, stream, fault):
    content, calls, requests = played(gateway, FAULTY[fault], stream)
    assert (calls, requests) == ([TIDES], 2) and content.strip() in ("", "Looking.")


@pytest.mark.slow
def test_no_models_call_passes_for_an_answer(gateway):
    for name in templates_with_calls():
        if (format := format_of(name)).markup.openers and format.markup.openers[0].startswith(("<", "[")):
            content, calls, _ = played(gateway, format.write_turn(calls=[("tides", GOOD)]), stream=True)
            assert calls == [TIDES] and "Ellery" not in content, name


@pytest.mark.parametrize(
    ("script", "calls"),
    [
        ([*native("reset", ""), Finish("tool_calls")], [("reset", {})]),
        ([*native(), *DONE], [TIDES]),
        ([*native(), whole(index=1, id="theirs")], [TIDES]),
        ([*native(), whole(index=0, id="theirs")], [TIDES]),
        ([*native(), *native()], [TIDES]),
        ([whole("{}", index=0, id="a"), whole(index=0)], [TIDES]),
        ([whole("{}", index=0, id="a"), *native()[1:]], [TIDES]),
        ([whole(index=0, id="a"), whole(index=1, id="b")], [TIDES, TIDES]),
        ([whole(index=0, id="a"), whole('{"harbor": "B"}', index=1, id="a")], [TIDES, ("tides", {"harbor": "B"})]),
        ([whole("{}", "reset", index=0), whole(index=0)], [("reset", {}), TIDES]),
        ([whole('{"harbor": "}', index=0, id="a"), whole('{"}', index=0)], [("tides", {"harbor": "}{"})]),
    ],
)
def test_each_call_is_delivered_once(gateway, script, calls):
    assert played(gateway, script)[1:] == (calls, 1)


@pytest.mark.parametrize(
    "answer",
    [
        'Some write `<use_tool name="tides">` and so on, up to </use_tool>',
        '```xml\n<use_tool name="tides"/>\n```\n<br>',
        '<use_tool name="tides"/>\nThat is one way.',
        "<toolbar>tides</toolbar>",
        "<action>Wait for the boat.</action>",
        f"Qwen would write `{hermes_call('other')}`",
    ],
)
def test_an_answer_that_only_looks_like_markup_is_delivered(gateway, stream, answer):
    assert played(gateway, answer, stream) == (answer, [], 1)


def test_a_full_context_is_no_finished_answer(gateway):
    full = Finish("model_context_window_exceeded")
    gateway.engine.play([full], [*text("It is"), full])
    assert gateway.post_chat().json["error"]["code"] == "context_length_exceeded"
    reply = gateway.http("/v1/messages", {"messages": [user()], "max_tokens": 99}).json
    assert (reply["content"][0]["text"], reply["stop_reason"]) == ("It is", "model_context_window_exceeded")
