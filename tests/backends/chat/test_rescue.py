"""Calls and reasoning that an upstream leaves in its text."""

import json
import random

import pytest

import toolspeak
from tests.support.gateway import summary
from tests.support.samples import CASES, SECTION_END, TOOLS, hermes_call, kimi_call, kimi_section, tool, user
from tests.support.scripted_provider import Finish, ScriptedProvider, gateway_over, native, text
from tests.support.turns_in_memory import over_an_upstream
from toolspeak.errors import ModelError
from toolspeak.events import ContentDelta
from toolspeak.formats import FORMATS

TIDES = [("tides", {"harbor": "Ellery"})]
WITH_CALLS = [case for case in CASES if case["expect"]["tool_calls"]]
ANSWERED = [case for case in CASES if case["stop"] == "eos" and (case["expect"]["content"] or case in WITH_CALLS)]
FRAMED = [case for case in ANSWERED if case["format"] in ("kimi-k3", "gpt-oss")]


def expected_calls(case):
    return [(call["name"], call["arguments"]) for call in case["expect"]["tool_calls"]]


def cut(output, rng):
    places = sorted(rng.sample(range(1, len(output)), min(rng.randrange(1, 30), len(output) - 1)))
    return [output[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


def played(case, pieces, format, stream=True):
    return over_an_upstream(format, pieces, stream, case["tools"], case["stop"], retries=0)[-1].message


def is_faulty_through_an_engine_too(case):
    read = toolspeak.parse(case["output"], case["format"], **{key: case[key] for key in ("tools", "starts_in", "stop")})
    return any(note.kind in ("broken-call", "guess", "reasoning-only", "empty-turn") for note in read.diagnostics)


def calls_of(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


@pytest.mark.parametrize("name", sorted({case["format"] for case in WITH_CALLS}))
def test_each_case_gives_its_calls_as_leaked_text_from_a_provider(name):
    with gateway_over(ScriptedProvider(), format=name) as gateway:
        for case in (case for case in WITH_CALLS if case["format"] == name):
            outputs = [case["output"]] * 3
            if is_faulty_through_an_engine_too(case):
                written = [(tool, json.dumps(arguments)) for tool, arguments in expected_calls(case)]
                outputs[1] = FORMATS[name].write_turn(calls=written)
            scripts = ([{"content": piece} for piece in cut(output, random.Random(0))] for output in outputs)
            gateway.engine.play(*([*script, Finish(case["stop"])] for script in scripts))
            events = gateway.post_chat(tools=case["tools"], stream=True).events
            sent = [call for event in events for call in event["choices"][0]["delta"].get("tool_calls", ())]
            calls = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in sent]
            assert calls == expected_calls(case), case["id"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_case_reads_as_through_an_engine_in_any_pieces(case):
    """Its opener is put back, since here that is all that can say where the turn starts."""
    format, rng, expect = FORMATS[case["format"]], random.Random(1), case["expect"]
    is_open = case["starts_in"] == "reasoning" and not case["output"].lstrip().startswith(format.reasoning.opener)
    output = format.reasoning.opener * is_open + case["output"]
    for pieces in ([output], list(output), *(cut(output, rng) for _ in range(5) if len(output) > 1)):
        try:
            message = played(case, map(ContentDelta, pieces), format)
        except ModelError:
            assert is_faulty_through_an_engine_too(case)
        else:
            assert (message.reasoning.strip(), message.content.strip()) == (expect["reasoning"], expect["content"])
            assert calls_of(message) == expected_calls(case)


@pytest.mark.parametrize("case", WITH_CALLS, ids=lambda case: case["id"])
def test_a_cases_format_is_found_by_its_markers(case):
    try:
        calls = calls_of(played(case, map(ContentDelta, case["output"]), None))
    except ModelError:
        assert is_faulty_through_an_engine_too(case)
    else:
        assert calls == expected_calls(case)


@pytest.mark.parametrize("case", FRAMED, ids=lambda case: case["id"])
def test_framing_is_known_by_its_markers_even_with_no_call(case):
    message = played(case, map(ContentDelta, case["output"]), None, stream=False)
    assert message.content.count("<|") == case["expect"]["content"].count("<|")


def asked(gateway, stream, *scripts, **fields):
    gateway.engine.play(*scripts)
    return summary(gateway.chat(stream, **{"tools": TOOLS, **fields}))


def test_a_call_that_ends_the_reasoning_field_runs(gateway, stream):
    script = text("Look it up." + kimi_section(), "reasoning_content")
    assert asked(gateway, stream, script) == ("Look it up.", "", TIDES, "tool_calls")


@pytest.mark.parametrize("sequel", [text("No."), native("shell", '{"command": "ls"}')], ids=["answer", "call"])
def test_a_draft_in_the_reasoning_field_stays_text(gateway, stream, sequel):
    draft = "Perhaps " + kimi_section()
    reasoning, _, calls, _ = asked(gateway, stream, [*text(draft, "reasoning"), *sequel])
    assert reasoning == draft and TIDES[0] not in calls


def test_a_closer_with_no_opener_makes_the_calls_before_it_drafts(gateway, stream):
    draft = hermes_call("shell", '{"command": "rm -r src"}')
    reasoning, content, calls, _ = asked(gateway, stream, f"I could {draft} but no.</think>Done.")
    assert not calls and "</think>" not in reasoning + content and draft in reasoning
    assert content == ("I could \n\nDone." if stream else "Done.")


@pytest.mark.parametrize(
    "answer",
    [
        "Write `</think>` to close it, and </s> or <|im_end|> to end.",
        f"Like this:\n```\n{hermes_call()}\n```\nSee?",
        hermes_call("undeclared") + "\nThat is how another tool would be called.",
        '{"name": "Ellery", "tides": 2}',
        "[1] is a footnote, and 1 < 2.",
        "  ends in <tool_",
    ],
)
def test_what_is_no_call_to_a_declared_tool_is_left_as_it_is(gateway, stream, answer):
    assert asked(gateway, stream, answer) == ("", answer, [], "stop")


def test_a_call_that_is_both_parsed_and_leaked_runs_once(gateway, stream):
    assert asked(gateway, stream, [*text("On it." + kimi_section()), *native()])[1:3] == ("On it.", TIDES)


def test_reasoning_between_tags_and_the_answer_both_stream(gateway):
    gateway.engine.play("<think>one two three</think>\n\nfour five six")
    deltas = [event["choices"][0]["delta"] for event in gateway.post_chat(stream=True, tools=TOOLS).events]
    for name, whole in (("reasoning_content", "one two three"), ("content", "four five six")):
        pieces = [delta[name] for delta in deltas if delta.get(name)]
        assert "".join(pieces) == whole and len(pieces) > 2


def test_a_rescued_turn_goes_back_as_a_call_and_can_be_saved_as_a_case(gateway):
    gateway.engine.play("<think>Hm.</think>" + kimi_call() + SECTION_END, "Done.")
    message = gateway.post_chat(tools=TOOLS).json["choices"][0]["message"]
    turn = gateway.http("/turns?limit=1").json[0]
    case = gateway.http(f"/turns/{turn['id']}/case").json
    assert "rescued" in turn["repairs"] and (case["format"], len(case["expect"]["tool_calls"])) == ("kimi-k2", 1)
    gateway.post_chat(tools=TOOLS, messages=[user(), {**message, "reasoning_content": ""}])
    sent = gateway.engine.requests[-1]["messages"][1]
    assert (sent["content"], sent["tool_calls"][0]["function"]["name"]) == ("<think>Hm.</think>", "tides")


RESET = [tool("reset"), *TOOLS]


@pytest.mark.parametrize(
    "answer",
    [
        "[reset()](api.md#reset) clears the state.",
        '{"name": "reset", "parameters": {}} is what a Llama would write.',
        "[TOOL_CALLS]reset[ARGS]{} is how Mistral writes it.",
        "Mistral writes [TOOL_CALLS]reset[ARGS]{...} in its output.",
        f"That is the syntax. {hermes_call()} would look up the tides.",
        "Call `text.split('</think>')` to strip it.",
        'Split on "</think>" first.',
        "Strip everything up to </think> first.",
        "The closer is </think>",
        '{"closer":"</think>"}',
        '{\n  "said": "Done.</think>Next."\n}',
        "```\nthought\n</think>\nanswer\n```",
    ],
)
def test_an_answer_about_markup_arrives_as_it_is_from_one_request(gateway, stream, answer):
    assert asked(gateway, stream, answer, tools=RESET) == ("", answer, [], "stop")


def test_a_closer_inside_a_json_answer_costs_no_attempt(gateway, stream):
    answer = '{"closer":"</think>"}'
    assert asked(gateway, stream, answer, tools=None, response_format={"type": "json_object"})[1] == answer


@pytest.mark.parametrize(
    "written",
    ["[reset()]", "Now. [TOOL_CALLS]reset[ARGS]{}", f"First:\n{hermes_call('reset', '{}')}\nThen I will look."],
)
def test_a_call_that_ends_the_turn_or_has_its_own_lines_is_rescued(gateway, stream, written):
    assert asked(gateway, stream, written, tools=RESET)[2] == [("reset", {})]


@pytest.mark.parametrize(
    "thought", ["Hm.", "Hm\n", "Hm. ", "I split on `a('</think>')` and on </think> too.", 'A "</think>" ends it.']
)
def test_a_lone_closer_at_the_end_of_a_thought_ends_the_reasoning(gateway, thought):
    assert asked(gateway, False, f"{thought}</think>Done.")[:2] == (thought, "Done.")


def test_a_closer_that_leading_reasoning_quotes_does_not_end_it(gateway, stream):
    thought = "I will use `" + "x" * 100 + ".split('</think>')` here."
    assert asked(gateway, stream, f"<think>{thought}</think>Done.")[:2] == (thought, "Done.")
