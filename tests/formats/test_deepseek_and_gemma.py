"""What DeepSeek and Gemma 4 are reported to write in place of their own syntax, and what only looks like it."""

import json
import random

import pytest

from tests.support.parsing import parse_every_way, random_pieces
from tests.support.samples import tool
from tests.support.turns_in_memory import over_an_upstream
from toolspeak.formats import FORMATS

TOOLS = [tool("tides", {"harbor": {"type": "string"}, "days": {"type": "integer"}}, []), tool("submit")]
TIDES = ("tides", {"harbor": "Ellery", "days": 2})
DSML = FORMATS["deepseek-v4"].write_turn(calls=[("tides", json.dumps(TIDES[1]))])
V4_1 = FORMATS["deepseek-v4.1"].write_turn(calls=[("tides", json.dumps(TIDES[1]))])
SUBMIT = '<｜DSML｜invoke name="submit"/>\n'


def readings(text, family):
    """Yield the reasoning, answer and calls: from the parser, and over an upstream of a known or unknown format."""
    pieces = random_pieces(text, random.Random(text))
    messages = [over_an_upstream(format, pieces, tools=TOOLS)[-1].message for format in (FORMATS[family], None)]
    for message in (parse_every_way(text, family, TOOLS), *messages):
        calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
        yield message.reasoning.strip(), message.content.strip(), calls


@pytest.mark.parametrize("family", ["deepseek-v3.2", "deepseek-v4", "deepseek-v4.1"])
@pytest.mark.parametrize(
    "written",
    [
        V4_1,
        *(call.replace("｜DSML｜", token) for call in (DSML, V4_1) for token in ("｜｜DSML｜｜", "|DSML|", "||DSML||")),
        DSML.replace("｜DSML｜", ""),
        *(DSML.replace("tool_calls", wrapper, count) for wrapper in ("toolcalls", "tool-call") for count in (1, 2)),
    ],
)
def test_dsml_is_read_in_each_spelling(family, written):
    assert list(readings(f"Looking.\n\n{written}", family)) == [("", "Looking.", [TIDES])] * 3


@pytest.mark.parametrize("is_first", [True, False])
def test_an_empty_element_is_a_call_with_no_arguments(is_first):
    place, calls = "<｜DSML｜invoke" if is_first else "</｜DSML｜tool_calls", [TIDES]
    calls.insert(0 if is_first else 1, ("submit", {}))
    assert list(readings(DSML.replace(place, SUBMIT + place), "deepseek-v4")) == [("", "", calls)] * 3


def test_a_second_attribute_is_no_part_of_a_key():
    text = '<invoke name="tides">\n<parameter name="harbor" string="true">east</parameter>\n</invoke>'
    assert parse_every_way(text, "minimax-m2", TOOLS).tool_calls[0].arguments == '{"harbor": "east"}'


def test_a_value_keeps_the_other_spellings():
    arguments = {"harbor": '<|DSML|invoke name="submit"/> </parameter></invoke> <｜DSML｜ calls>'}
    text = FORMATS["deepseek-v4"].write_turn(calls=[("tides", json.dumps(arguments))])
    assert list(readings(text, "deepseek-v4")) == [("", "", [("tides", arguments)])] * 3


GEMMA = '<|tool_call>call:tides{harbor:<|"|>Ellery<|"|>,days:2}<tool_call|>'
BARE = GEMMA.removeprefix("<|tool_call>")


@pytest.mark.parametrize("lead", ["", "Looking.\n"])
@pytest.mark.parametrize(
    "written",
    [
        BARE,
        BARE.removesuffix("<tool_call|>"),
        GEMMA.replace("call:", ":"),
        *(
            f"<|tool_call>{head}:tides(harbor{mark}{quote}Ellery{quote}, days{mark}2)<tool_call|>"
            for head in ("call", "")
            for mark in ("=", ": ")
            for quote in ('<|"|>', '"', "'")
        ),
    ],
)
def test_gemmas_call_is_read_in_each_spelling(lead, written):
    assert list(readings(lead + written, "gemma-4")) == [("", lead.strip(), [TIDES])] * 3


OPEN, CLOSE = "<|channel>thought\n", "<channel|>"


@pytest.mark.parametrize(
    ("written", "reasoning"),
    [
        (f"<|channel>{CLOSE}It is six.", ""),
        (f"<|channel>final{CLOSE}It is six.", ""),
        (f"{OPEN}{CLOSE}It is six.{CLOSE}", ""),
        (f"{OPEN}{CLOSE}It is six.{OPEN}{CLOSE}", ""),
        (f"{OPEN}{CLOSE}It is six.{OPEN}{CLOSE}{CLOSE}", ""),
        (f"{OPEN}Hm.{CLOSE}{CLOSE}It is six.", "Hm."),
        (f"<|channel>{OPEN}Hm.{CLOSE}It is six.", "Hm."),
        (f"{OPEN}{OPEN}Hm.{CLOSE}It is six.", "Hm."),
        (f"It is six.{OPEN}Hm.{CLOSE}", "Hm."),
        (f"thought\nHm.{CLOSE}It is six.", "Hm."),
    ],
)
def test_gemmas_stray_channel_markers_stay_out_of_the_answer(written, reasoning):
    assert list(readings(written, "gemma-4")) == [(reasoning, "It is six.", [])] * 3


@pytest.mark.parametrize(
    ("family", "text"),
    [
        (
            "deepseek-v4",
            'Claude writes:\n<invoke name="other">\n<parameter name="a" string="true">b</parameter>\n</invoke>\nSee?',
        ),
        ("deepseek-v4", "Wrap them in <tool_calls> or <function_calls> tags.\n<br/>"),
        ("deepseek-v4", f"It may write `{SUBMIT.strip()}` too."),
        ("gemma-4", "Make the next\ncall: the harbor master."),
        ("gemma-4", "call:other{days:2}"),
        ("gemma-4", "call:tides{days:2}\nThat is how a call looks."),
        ("gemma-4", "Like this:\n```\ncall:tides{days:2}\n```"),
        ("gemma-4", "You could write call:tides{days:2}"),
        ("gemma-4", "thought\nbought\ncaught"),
        ("gemma-4", "It thinks between <|channel>thought and <channel|> in each turn."),
    ],
)
def test_an_answer_that_only_looks_like_these_is_left_alone(family, text):
    assert list(readings(text, family)) == [("", text, [])] * 3
