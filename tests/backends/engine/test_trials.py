"""A turn that stops on a colon or circles gets one chance to move on, and any other turn is left alone."""

import json

import pytest

from tests.support.families import MODELS
from tests.support.gateway import scripted_gateway, summary
from tests.support.gbnf import admits
from tests.support.samples import (
    SECTION,
    TIDES,
    TOOLS,
    assistant,
    history_call,
    kimi_call,
    kimi_section,
    result,
    user,
)
from tests.support.scripted_engine import Die, Pause, Refuse, ScriptedEngine
from tests.support.scripted_provider import ScriptedProvider, gateway_over
from tests.support.sdk_clients import chat_step
from tests.support.vendor import template

KIMI = "Kimi-K2-Thinking"
ELLERY, LS = ("tides", {"harbor": "Ellery"}), ("shell", {"command": "ls"})
SHELL = kimi_section(kimi_call("shell", '{"command": "ls"}'))
ANNOUNCED = "<think>One more.</think>Now the tides:"


@pytest.fixture(scope="module", params=[False, True], ids=["held", "live"])
def gateway(request):
    with scripted_gateway(ScriptedEngine(template(KIMI)), break_loops=True, live_arguments=request.param) as running:
        yield running


def turn(gateway, *scripts, stream=True, **fields):
    """Return the reasoning, the content, the calls and the number of requests."""
    gateway.engine.play(*scripts)
    return *summary(gateway.chat(stream, **{"tools": TOOLS, **fields}))[:3], len(gateway.engine.requests)


def recorded(gateway):
    last = gateway.http("/turns?limit=1").json[0]
    return last["repairs"], [problem["kind"] for problem in last["problems"]]


@pytest.mark.parametrize("gap", ["", "\n\n"])
def test_an_announced_call_is_delivered_if_the_model_makes_it(gateway, stream, gap):
    reasoning, content, calls, requests = turn(gateway, ANNOUNCED, gap + kimi_section(), stream=stream)
    assert (reasoning, content.rstrip(), calls, requests) == ("One more.", "Now the tides:", [ELLERY], 2)
    assert gateway.engine.prompts[1] == gateway.engine.prompts[0] + ANNOUNCED
    assert recorded(gateway) == (["announcement"], [])


def test_the_end_is_barred_at_that_one_place_and_no_call_is_forced(gateway):
    turn(gateway, ANNOUNCED, "\n")
    grammar = gateway.engine.requests[1]["grammar"]
    assert [admits(grammar, text) for text in ("", "\n", " six", kimi_section())] == [False, True, True, True]


@pytest.mark.parametrize(
    "then",
    [
        "\n\n",
        [" high water is", Pause(60)],
        ["\n" * 40, Pause(60)],
        "\nLook." + kimi_section(),
        kimi_section(kimi_call(arguments="{}")),
        kimi_section(kimi_call(arguments="{x")),
        [SECTION, Die],
        Refuse(500, {"message": "No."}),
    ],
    ids=["the end", "words", "whitespace", "words and a call", "invalid", "broken", "death", "refusal"],
)
def test_otherwise_the_turn_is_delivered_exactly_as_it_was(gateway, stream, then):
    assert turn(gateway, ANNOUNCED + " ", then, stream=stream) == ("One more.", "Now the tides: ", [], 2)
    assert recorded(gateway) == (["announcement"], ["announced"])


@pytest.mark.parametrize(
    ("written", "fields"),
    [
        ("It is 06:10.", {}),
        ("Now the tides:" + kimi_section(), {}),
        ("Now the tides:", {"tools": []}),
        ("Now the tides:", {"tool_choice": "none"}),
        ("Now the tides: END", {"stop": ["END"]}),
        ("Now:", {"max_tokens": 1}),
    ],
)
def test_any_other_ending_costs_no_second_request(gateway, written, fields):
    assert turn(gateway, written, **fields)[3] == 1 and recorded(gateway)[0] == []


def test_over_an_upstream_it_is_only_recorded():
    with gateway_over(ScriptedProvider()) as upstream:
        assert turn(upstream, "Now the tides:") == ("", "Now the tides:", [], 1)
        assert recorded(upstream) == (["announcement"], ["announced"])


def run(*results, harbors="A"):
    """A history of one step for each result. The calls go round the harbors."""
    history = [user()]
    for number, said in enumerate(results):
        arguments = json.dumps({"harbor": harbors[number % len(harbors)]})
        history += [assistant(history_call(f"c{number}", arguments=arguments)), result(f"c{number}", said)]
    return history


def again(harbor="A", text=""):
    return f"<think>Try the shell.</think>{text}" + kimi_section(kimi_call(arguments=json.dumps({"harbor": harbor})))


STUCK = run(*["No data."] * 4)
REPEATED = [("tides", {"harbor": "A"})]


@pytest.mark.parametrize("harbors", ["A", "AB", "ABC"])
@pytest.mark.parametrize(
    ("then", "content", "calls"), [(SHELL, "", [LS]), ("There is no data.", "There is no data.", [])]
)
def test_a_stuck_model_keeps_its_reasoning_and_takes_another_step(gateway, stream, harbors, then, content, calls):
    history = run(*["No data."] * 4 * len(harbors), harbors=harbors)
    assert turn(gateway, again(), then, stream=stream, messages=history) == ("Try the shell.", content, calls, 2)
    assert gateway.engine.prompts[1] == gateway.engine.prompts[0] + "<think>Try the shell.</think>"
    grammar = gateway.engine.requests[1]["grammar"]
    assert [admits(grammar, text) for text in (SHELL, "No.", kimi_section(), "")] == [True, True, False, False]
    assert "loop-break" in recorded(gateway)[0] and "loop" not in recorded(gateway)[1]


def test_the_text_before_the_call_stays_and_a_call_in_the_reasoning_is_barred_too(gateway):
    assert turn(gateway, again(text="Looking."), SHELL, messages=STUCK)[1:3] == ("Looking.", [LS])
    assert turn(gateway, again().replace("</think>", ""), SHELL, messages=STUCK)[:3] == ("Try the shell.", "", [LS])


@pytest.mark.parametrize(
    "then",
    [
        kimi_section(),
        "",
        'tides({"harbor": "A"})',
        kimi_section(kimi_call("shell", "{}")),
        ["Wait, again. " * 200, Pause(60)],
    ],
    ids=["the same tool", "nothing", "the call in disguise", "invalid", "a runaway"],
)
def test_if_it_cannot_the_original_call_is_delivered(gateway, stream, then):
    assert turn(gateway, again(), then, stream=stream, messages=STUCK) == ("Try the shell.", "", REPEATED, 2)
    assert "loop" in recorded(gateway)[1]


@pytest.mark.parametrize(
    ("written", "fields"),
    [
        (again(), {"messages": run(*["No data."] * 3)}),
        (again(), {"messages": run("No data.", "No data. ", "No data.", "No data.")}),
        (again(), {"messages": run(*(f"At 06:1{n}: waiting." for n in range(8)))}),
        (again(), {"messages": run(*["No data."] * 6, harbors="AB")}),
        (again("B"), {"messages": STUCK}),
        (again(), {"messages": STUCK, "tool_choice": {"type": "function", "function": {"name": "tides"}}}),
        (again(), {"messages": STUCK, "tool_choice": "required", "tools": [TIDES]}),
    ],
    ids=["three steps", "a byte differs", "a poll", "three rounds", "another call", "named", "no other tool"],
)
def test_any_other_run_is_left_alone(gateway, written, fields):
    _, _, (call,), requests = turn(gateway, written, **fields)
    assert (call[0], requests) == ("tides", 1)


def test_loops_are_not_broken_by_default(kimi):
    assert turn(kimi, again(), messages=STUCK)[2:] == (REPEATED, 1)


def test_after_one_try_four_more_steps_pass_before_the_next(gateway):
    history, tried = [user()], []
    for step in range(1, 16):
        gateway.engine.play(again(), "")
        chat_step(gateway, history, TOOLS, False, "No data.")
        tried += [step] if len(gateway.engine.requests) == 2 else []
    assert tried == [5, 10, 15]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_both_work_in_every_family(name):
    format = MODELS[name].family
    call, other = (
        format.write_turn(calls=[(tool, json.dumps(values))]) for tool, values in (("tides", {"harbor": "A"}), LS)
    )
    opening = {"gpt-oss": "<|end|><|start|>assistant"}.get(format.name, "")
    with scripted_gateway(ScriptedEngine(template(name), special=MODELS[name].tokens), break_loops=True) as gateway:
        lead = format.reasoning.closing if "THOUGHT" in MODELS[name].turn.partition("<")[0] else ""
        bare = other.removeprefix(format.turn.answer_closer) if format.name == "kimi-k3" else other
        for first, then, history in (
            (format.write_turn(content="Now:"), opening + bare, [user()]),
            (call, bare, STUCK),
        ):
            is_open = lead and (history is not STUCK or format.reasoning.after_results)
            thinking = {"enable_thinking": bool(lead)}
            assert turn(gateway, (lead if is_open else "") + first, then, messages=history, **thinking)[2:] == ([LS], 2)
            assert admits(gateway.engine.requests[1]["grammar"], then)
