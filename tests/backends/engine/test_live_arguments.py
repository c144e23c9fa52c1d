"""Calls that go out as they are written, in every format and however the output is cut into pieces."""

import json
import random
from dataclasses import dataclass, replace
from functools import cache

import pytest

from tests.support.descriptions import DESCRIBED, described
from tests.support.engine_in_memory import EngineInMemory
from tests.support.families import QUICK_MODELS
from tests.support.parsing import random_pieces
from tests.support.samples import CASES
from tests.support.subjects import DECLARED, Subject
from toolspeak.backends.engine.plan import Plan
from toolspeak.backends.engine.protocol import Ended, Piece
from toolspeak.backends.engine.turn import EngineTurn
from toolspeak.conversation import ArgumentsDelta, CallBegun, CallEnded, ChatMessage, Reporting, Request, read_tools
from toolspeak.errors import ModelError
from toolspeak.events import CallEvent, ContentDelta
from toolspeak.formats import FORMATS
from toolspeak.parsing.parser import StreamParser
from toolspeak.turns.settings import TurnSettings

EVERY_FORMAT = [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK_MODELS)) for name in DESCRIBED]


@dataclass
class Sent:
    name: str
    arguments: str
    is_closed: bool


@cache
def any_model():
    return EngineInMemory().model()


def plan_for(format, tools, live):
    """The prompt is Kimi's, which the parser never sees."""
    request = Request((ChatMessage("user"),), read_tools(tools), reporting=Reporting(stream=True))
    plan = Plan(any_model(), request, TurnSettings(retries=0, live_arguments=live))
    plan.model = replace(plan.model, format=format)
    return plan


def play(plan, pieces, stop="eos"):
    """The calls and the content that went out, and whether the turn failed. An empty turn gets no help."""
    turn, events, has_failed = EngineTurn(plan), [], False
    turn.next_attempt()
    for count, piece in enumerate(pieces, 1):
        events += turn.receive(Piece(piece, count)) if turn.is_listening else ()
    events += turn.receive(Ended(stop, len(pieces))) if turn.is_listening else ()
    events += turn.end_attempt()
    try:
        events += () if turn.next_attempt() else turn.finish()
    except ModelError:
        has_failed = True
    calls = []
    for event in events:
        if calls and not calls[-1].is_closed:
            assert not is_json(calls[-1].arguments) or isinstance(event, CallEnded)
            assert not isinstance(event, CallBegun | CallEvent | ContentDelta)
        if isinstance(event, CallBegun):
            calls.append(Sent(event.name, event.arguments, False))
        elif isinstance(event, ArgumentsDelta):
            calls[-1].arguments += event.text
        elif isinstance(event, CallEnded):
            assert (event.call.name, event.call.arguments) == (calls[-1].name, calls[-1].arguments)
            calls[-1].is_closed = True
        elif isinstance(event, CallEvent):
            calls.append(Sent(event.call.name, event.call.arguments, True))
    assert all(call.is_closed or not is_json(call.arguments) for call in calls)
    return calls, "".join(event.text for event in events if isinstance(event, ContentDelta)).strip(), has_failed


def is_json(text):
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


def compare(held_plan, live_plan, text, rng, stop="eos"):
    """Live, the client gets what it would have got held, and besides at most what stands before a fault."""
    held, content, has_failed = play(held_plan, [text], stop)
    outcomes = [play(live_plan, pieces, stop) for pieces in ([text], list(text), random_pieces(text, rng))]
    for calls, live_content, live_has_failed in outcomes:
        closed = [call for call in calls if call.is_closed]
        assert live_has_failed == has_failed, text
        assert closed == held or has_failed, text
        assert live_content == content or has_failed or closed != calls, text
    return outcomes[1][0]


@pytest.mark.parametrize("entry", EVERY_FORMAT)
@pytest.mark.full
def test_the_deltas_join_to_the_held_call_and_a_cut_one_is_no_json(entry):
    subject, rng = Subject(*described(entry)), random.Random(entry)
    plans = [plan_for(subject.format, DECLARED, live) for live in (False, True)]
    left_open = 0
    for _ in range(8):
        calls = subject.hostile_calls(rng)
        ours = subject.format.write_turn(calls=[(name, json.dumps(values)) for name, values in calls])
        for text in (subject.as_the_template_writes(calls), ours):
            assert len(compare(*plans, text, rng)) == len(calls)
            cut = compare(*plans, text[: rng.randrange(len(text))], rng, rng.choice(["eos", "length"]))
            left_open += any(not call.is_closed for call in cut)
    assert left_open


@pytest.mark.parametrize("rounds", [8, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", FORMATS)
@pytest.mark.slow
@pytest.mark.full
def test_so_do_those_of_the_cases_and_of_garbled_output(family, rounds):
    rng, format = random.Random(f"{family} {rounds}"), FORMATS[family]
    plans = cache(lambda tools: [plan_for(format, json.loads(tools), live) for live in (False, True)])
    cases = [
        (case["output"], case["tools"]) for case in CASES if case["format"] == family and len(case["output"]) < 2000
    ]
    values = {"text": 'a "b"\n\\ 🚆\n', "note": "null", "list": ["c"], "nested": {"a": True, "b": " "}}
    cases.append((format.write_turn(calls=[("edit", json.dumps(values))] * 2), DECLARED))
    noise = [
        *format.markers,
        "`",
        "\n```\n",
        '"',
        "'",
        "\\",
        "\\n",
        "\r\n",
        "{",
        "}",
        ",",
        " ",
        "\n",
        "<",
        "1",
        "\\ud83d",
    ]
    for text, tools in cases:
        compare(*plans(json.dumps(tools)), text, rng)
    for _ in range(rounds):
        text, tools = rng.choice([rng.choice(cases), cases[-1]])
        for _ in range(rng.randint(1, 3)):
            start = rng.randint(0, len(text))
            text = text[:start] + rng.choice([*noise, ""]) + text[start + rng.choice([0, 0, 1, 20]) :]
        compare(*plans(json.dumps(tools)), text, rng, rng.choice(["eos", "length"]))


@pytest.mark.parametrize("entry", DESCRIBED)
@pytest.mark.parametrize("key", ["text", "note"])
@pytest.mark.slow
def test_a_long_string_goes_out_as_it_is_written(entry, key):
    subject = Subject(*described(entry))
    # Only its end shows what a backslash means in one of LFM2's strings.
    line = "print(1) # é < 2 " if "LFM2" in entry else 'print("a\\b") # é < 2\n'
    arguments = {"count": 3, "text": "a", key: line * 50 + "END"}
    written = subject.as_the_template_writes([("edit", arguments)]).partition("END")[0]
    parser = StreamParser(subject.format, read_tools(DECLARED), "content", live=True)
    sent = "".join(event.text for character in written for event in parser.feed(character))
    assert sent.count("print") == 50
