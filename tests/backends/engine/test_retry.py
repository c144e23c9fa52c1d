"""Checking and rewriting calls, response formats, the reasoning budget and prefill, against a scripted engine."""

import json

import openai
import pytest

from tests.support.gateway import summary
from tests.support.gbnf import admits
from tests.support.samples import (
    ARGUMENTS,
    CALL,
    CALL_END,
    SECTION,
    SECTION_END,
    TIDES,
    TOOLS,
    assistant,
    kimi_call,
    kimi_section,
    tool_with,
    user,
)
from tests.support.schemas import LOOSENED, record
from tests.support.scripted_engine import Die, Pause, Refuse, Spelled, prompt_segments

GOOD = kimi_call()
CALLED = ("tides", {"harbor": "Ellery"})
INVALID = kimi_call(arguments='{"days": 2}')
BROKEN = kimi_call(arguments="{'harbor': 1}")
STRICT = [{"type": "function", "function": {**TIDES["function"], "strict": True}}]


def resumed_from(engine, attempt):
    return engine.prompts[attempt].removeprefix(engine.prompts[0])


@pytest.mark.parametrize(
    "faulty", [INVALID, BROKEN, kimi_call("unknown"), GOOD[:-20]], ids=["invalid", "broken", "undeclared", "unfinished"]
)
@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("<think>Hm.</think>Looking." + SECTION, ("Hm.", "Looking.", [CALLED])),
        ("<think>Hm." + SECTION, ("Hm.", "", [CALLED])),
        ("<think>Hm." + SECTION + GOOD, ("Hm.", "", [CALLED, CALLED])),
        (f"a{kimi_section()}b{SECTION}", ("", "ab", [CALLED, CALLED])),
    ],
    ids=["content", "reasoning", "second-in-reasoning", "second"],
)
def test_a_faulty_call_is_written_again_from_its_start(kimi, stream, faulty, before, expected):
    first, second = before + faulty + SECTION_END, GOOD + SECTION_END
    kimi.engine.play(first, second)
    reply = kimi.chat(stream, tools=TOOLS, temperature=0, seed=5, max_tokens=500)
    assert summary(reply) == (*expected, "tool_calls")
    assert resumed_from(kimi.engine, 1) == before
    spent = [len(kimi.engine.pieces(script)) + 1 for script in (first, second)]
    assert reply.usage.completion_tokens == sum(spent)
    assert reply.usage.prompt_tokens == len(kimi.engine.prompts[0]) // 4
    retry = kimi.engine.requests[1]
    assert (retry["temperature"], retry["n_predict"]) == (1.0, 500 - spent[0]) and retry["seed"] != 5


def test_the_second_attempt_can_only_be_a_call(kimi):
    kimi.engine.play(INVALID, GOOD)
    kimi.chat(tools=TOOLS)
    grammar = kimi.engine.requests[1]["grammar"]
    assert admits(grammar, GOOD + SECTION_END)
    for text in (
        "",
        "Sorry.",
        kimi_call(arguments='{"days": 1, "harbor": ""}'),
        kimi_call(arguments='{"harbor": "", "x": 1}'),
    ):
        assert not admits(grammar, text)


def test_an_invalid_call_is_delivered_as_written_in_the_end(kimi, stream):
    kimi.engine.play(INVALID, INVALID, kimi_call(arguments='{"days": 3}'))
    assert summary(kimi.chat(stream, tools=TOOLS)) == ("", "", [("tides", {"days": 3})], "tool_calls")
    assert len({body["seed"] for body in kimi.engine.requests[1:]}) == 2


@pytest.mark.parametrize(("tools", "last", "cause"), [(TOOLS, BROKEN, "broken call"), (STRICT, INVALID, "harbor")])
def test_a_broken_or_strictly_invalid_last_attempt_is_an_error_with_no_calls(kimi, stream, tools, last, cause):
    kimi.engine.play("Text." + GOOD + last, last, last)
    answer = kimi.post_chat(tools=tools, stream=stream)
    error = (answer.events[-1] if stream else answer.json)["error"]
    assert answer.status == (200 if stream else 502) and error["code"] == "invalid_model_output"
    assert cause in error["message"] and "tool_calls" not in answer.text and CALL not in answer.text


def test_a_broken_draft_is_only_reasoning(kimi, stream):
    for after, calls in [("</think>" + GOOD, [CALLED]), (" no " + GOOD, [CALLED]), ("</think>No.", [])]:
        kimi.engine.play(f"<think>{BROKEN}{after}")
        reasoning, _, delivered, _ = summary(kimi.chat(stream, tools=TOOLS))
        assert reasoning.startswith(BROKEN) and delivered == calls


def test_a_rejected_draft_with_no_closer_is_never_forced_into_a_call(kimi):
    thought = f"{CALL}functions.shell:0{ARGUMENTS}{{...}} would be dangerous."
    kimi.engine.play(f"<think>{thought}</think>", "Shall I?", f"<think>{BROKEN}")
    assert summary(kimi.chat(tools=TOOLS)) == (thought, "Shall I?", [], "stop")
    assert resumed_from(kimi.engine, 1) == f"<think>{thought}</think>"
    assert summary(kimi.chat(tools=TOOLS, max_tokens=len(kimi.engine.pieces(BROKEN)) + 1)) == (BROKEN, "", [], "length")


def test_a_real_closer_inside_a_string_breaks_the_call_but_a_spelled_one_is_data(kimi):
    start = f'{CALL}functions.tides:0{ARGUMENTS}{{"harbor": "a'
    kimi.engine.play([start + CALL_END, Pause(60)], GOOD)
    assert summary(kimi.chat(tools=TOOLS))[2] == [CALLED]

    kimi.engine.play([start, Spelled(CALL_END), '"}' + CALL_END + INVALID], GOOD)
    assert summary(kimi.chat(tools=TOOLS))[2] == [("tides", {"harbor": "a" + CALL_END}), CALLED]
    assert sum(segment.count(CALL_END) for segment in prompt_segments(kimi.engine.requests[1])) == 1


def test_a_call_that_keeps_repeating_a_key_is_not_waited_for(kimi):
    kimi.engine.play([f"{CALL}functions.tides:0{ARGUMENTS}{{" + '"x": 1, ' * 3, Pause(60)], GOOD)
    assert summary(kimi.chat(tools=TOOLS))[2] == [CALLED]


def test_only_the_first_call_is_delivered_when_calls_may_not_be_parallel(kimi):
    kimi.engine.play(f"<think>{kimi_section(GOOD, INVALID)}")
    assert summary(kimi.chat(tools=TOOLS, parallel_tool_calls=False))[2] == [CALLED]


def test_a_grammar_that_the_engine_refuses_does_not_fail_the_request(kimi):
    kimi.engine.play(Refuse(400, {"message": "Failed to parse grammar"}), GOOD)
    assert summary(kimi.chat(tools=TOOLS))[2] == [CALLED]
    assert ["grammar" in body for body in kimi.engine.requests] == [True, False]


def json_schema(schema, strict=True):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": strict}}


def test_a_response_format_comes_after_reasoning_and_beside_tools(kimi):
    kimi.engine.play('<think>Hm.</think>{"n": 1}', "{}")
    assert (
        summary(kimi.chat(tools=TOOLS, response_format=json_schema(record({"n": {"type": "integer"}}))))[1]
        == '{"n": 1}'
    )
    kimi.chat(response_format={"type": "json_object"})
    with_schema, any_object = (body["grammar"] for body in kimi.engine.requests)
    texts = ['<think>a</think>{"n": 1}', kimi_section(), '{"x": []}', "Sure.", "[]"]
    assert [admits(with_schema, text) for text in texts] == [True, True, False, False, False]
    assert [admits(any_object, text) for text in texts] == [True, False, True, False, False]


def test_an_answer_that_the_grammar_cannot_vouch_for_is_held_and_rewritten(kimi, stream):
    wanted = json_schema(record({"n": {"not": {"const": 1}}}))
    kimi.engine.play('<think>Hm.</think>{"n": 1}', '{"n": 2}')
    assert summary(kimi.chat(stream, response_format=wanted)) == ("Hm.", '{"n": 2}', [], "stop")
    kimi.engine.play(*['{"n": 1}'] * 3)
    with pytest.raises(openai.APIError, match="does not fit the response format"):
        kimi.chat(stream, response_format=wanted)


@pytest.mark.parametrize(
    "fields",
    [{"thinking": {"type": "enabled", "budget_tokens": 3}}, {"reasoning": {"max_tokens": 3}}, {"reasoning_budget": 3}],
)
def test_the_reasoning_budget_closes_the_reasoning_and_goes_on(kimi, stream, fields):
    kimi.engine.play("<think>" + "abcd" * 50, "Answer.")
    reply = kimi.chat(stream, **fields)
    assert summary(reply) == ("abcd" * 3, "Answer.", [], "stop")
    assert resumed_from(kimi.engine, 1) == "<think>abcdabcdabcd</think>"
    assert reply.usage.completion_tokens_details.reasoning_tokens == 3


def test_the_budget_does_not_turn_a_draft_into_a_call(kimi):
    kimi.engine.play(f"<think>{GOOD} but no", "Answer.")
    reply = kimi.chat(tools=TOOLS, reasoning_budget=len(kimi.engine.pieces(GOOD)))
    assert summary(reply) == (GOOD + " …", "Answer.", [], "stop")


def test_a_required_call_is_not_lost_to_endless_reasoning(kimi):
    kimi.engine.play("<think>" + "abcd" * 500, GOOD)
    assert summary(kimi.chat(tools=TOOLS, tool_choice="required", max_tokens=100))[2:] == ([CALLED], "tool_calls")


@pytest.mark.parametrize(
    ("last", "prompt_ends", "script", "expected"),
    [
        (assistant(content="It is <"), "<think></think>It is <", "b>high", ("", "b>high")),
        (assistant(content="It", reasoning="Hm."), "<think>Hm.</think>It", " is", ("", " is")),
        (assistant(content="<think>Let me"), "<think>Let me", " see.</think>Yes", (" see.", "Yes")),
        (assistant(content="a<|im_end|>"), "<think></think>a<|im_end|>", "b", ("", "b")),
    ],
)
def test_a_prefill_is_continued_and_not_repeated(kimi, stream, last, prompt_ends, script, expected):
    kimi.engine.play(script)
    assert summary(kimi.chat(stream, [user(), last], tools=TOOLS)) == (*expected, [], "stop")
    assert kimi.engine.prompts[0].endswith("assistant<|im_middle|>" + prompt_ends)
    assert not prompt_segments(kimi.engine.requests[0])[-1].endswith("<|im_end|>")


def test_a_prefilled_json_answer_is_checked_as_a_whole(kimi):
    kimi.engine.play('"n": 1}')
    reply = kimi.chat(messages=[user(), assistant(content="{")], response_format=json_schema(record({"n": {}})))
    assert json.loads("{" + summary(reply)[1]) == {"n": 1}


def test_a_tool_named_response_format_does_not_hold_the_answer_back(kimi):
    kimi.engine.play(["At six, I think.", Die])
    answer = kimi.post_chat(tools=[tool_with(LOOSENED["not"].parameters, "response_format")], stream=True)
    deltas = [event["choices"][0]["delta"] for event in answer.events if event.get("choices")]
    assert "".join(delta.get("content") or "" for delta in deltas) == "At six, I think."
