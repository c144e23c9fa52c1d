import json
import random

import pytest

import toolspeak
from tests.support.parsing import parse_every_way
from tests.support.samples import CASES
from toolspeak.formats import FORMATS


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case_whole_by_character_and_in_random_pieces(case):
    message = parse_every_way(case["output"], case["format"], case["tools"], case["starts_in"], case["stop"], splits=25)
    assert {
        "reasoning": message.reasoning.strip(),
        "content": message.content.strip(),
        "tool_calls": [{"name": call.name, "arguments": json.loads(call.arguments)} for call in message.tool_calls],
        "finish_reason": message.finish_reason,
    } == case["expect"]
    assert len({call.id for call in message.tool_calls}) == len(message.tool_calls)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [c for c in CASES if c["expect"]["tool_calls"] and len(c["output"]) < 2000], ids=lambda case: case["id"]
)
def test_a_cut_never_yields_a_call_that_the_model_did_not_finish(case):
    for length in range(len(case["output"])):
        text = case["output"][:length]
        cut = toolspeak.parse(text, case["format"], tools=case["tools"], starts_in=case["starts_in"], stop="length")
        calls = [{"name": call.name, "arguments": json.loads(call.arguments)} for call in cut.tool_calls]
        assert calls == case["expect"]["tool_calls"][: len(calls)]
        assert cut.finish_reason == "length"


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[pytest.mark.slow] * (n % 7 > 0)) for n, name in enumerate(FORMATS)]
)
def test_mutated_output_parses_the_same_in_any_pieces(family):
    rng = random.Random(family)
    with_cases = {"generic": "hermes", "deepseek-v4.1": "deepseek-v4"}.get(family, family)
    cases = [c for c in CASES if c["format"] == with_cases and len(c["output"]) < 2000]
    noise = [*FORMATS[family].markers, "`", " `", "\n```\n", '"', "\\", "{", "}", ",", " ", "\n", "<", "é", "\ud83d"]
    for _ in range(400):
        case = rng.choice(cases)
        text = case["output"]
        for _ in range(rng.randint(1, 4)):
            start = rng.randint(0, len(text))
            insert = rng.choice([rng.choice(noise), rng.choice(cases)["output"], ""])
            text = text[:start] + insert + text[start + rng.choice([0, 0, 1, 20]) :]
        stop, starts_in = rng.choice(["eos", "length"]), rng.choice(["content", "reasoning"])
        for call in parse_every_way(text, family, case["tools"], starts_in, stop, splits=2).tool_calls:
            assert isinstance(json.loads(call.arguments), dict)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("One.\n</think>\nTwo.\n</think>", "One.\n\nTwo.\n"),
        ("It ends with\n</think> and so on.", None),
        ("It ends with </think>\nand so on.", None),
        ("Like this:\n<think>\nHm.\n</think>\nSee?", None),
        ("Like this:\n```\n</think>\n```", None),
    ],
)
def test_a_second_reasoning_closer_is_dropped_only_where_it_cannot_be_meant(content, expected):
    assert parse_every_way(f"<think>Hm.</think>{content}", "hermes", [], "content", "eos").content == (
        expected or content
    )
