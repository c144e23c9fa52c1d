"""What every description must do: its writer, parser, grammar and template all mean the same by it.

The hostile vocabulary is cut out of what the template renders. So a marker that a description has forgotten or
misspelled is tried all the same.
"""

import json
import random
import re

import pytest

from tests.support.descriptions import DESCRIBED, described
from tests.support.families import QUICK_MODELS
from tests.support.gbnf import admits, generate
from tests.support.schemas import PARAMETERS, fits, record
from tests.support.subjects import Subject
from toolspeak.conversation import ToolChoice, read_tools
from toolspeak.grammar.constraint import Constraint
from toolspeak.parsing.parser import StreamParser

PROSE = [
    *(
        "Use ",
        "the ",
        " tag",
        "word",
        "tides",
        "harbor",
        "青",
        ".",
        ", ",
        "!",
        ": ",
        '"',
        "'",
        "(",
        ")",
        "{",
        "}",
        "[",
        "]",
    ),
    *(
        " ",
        " ",
        "\n",
        "\n",
        "\n\n",
        "\u00a0",
        "\r",
        "`",
        " `",
        "``",
        "\n```\n",
        "\n````\n",
        "\n  ```json\n",
        "<",
        ">",
        "...",
    ),
]

ROUNDS = [1, pytest.param(2, marks=pytest.mark.slow)]


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK_MODELS)) for name in DESCRIBED],
)
def subject(request):
    return Subject(*described(request.param))


def called(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


def test_the_writer_writes_what_the_template_does(subject):
    written = subject.format.write_turn(calls=[("tides", '{"harbor": "Ellery"}')])
    ours, theirs = (re.sub(r"\s|0", "", text).replace("'", '"') for text in (written, subject.example))
    assert ours.endswith(theirs)


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.full
def test_written_calls_parse_back_unchanged_and_the_grammar_admits_them(subject, rounds):
    rng = random.Random(f"{subject.name} {rounds}")
    for _ in range(6 * rounds):
        calls = subject.hostile_calls(rng)
        reasoning, content = rng.choice(["", "Let me see."]), rng.choice(["", "Looking."])
        if subject.format.markup.bare_binding and not subject.format.turn.separator:
            content = ""  # With no marker, a call is known only by being the whole answer.
        as_json = [(name, json.dumps(values, ensure_ascii=False)) for name, values in calls]
        ours = subject.format.write_turn(reasoning, content, as_json)
        for text, said in ((ours, (reasoning, content)), (subject.as_the_template_writes(calls), ("", ""))):
            message = subject.parse(text, rng)
            assert called(message) == calls, text
            assert (message.reasoning.strip(), message.content.strip(), message.diagnostics) == (*said, []), text
            assert admits(subject.grammar(), text), text


def test_the_grammar_holds_a_call_to_its_tool_and_schema(subject):
    for mode in ("auto", "required"):
        assert admits(subject.grammar(mode), subject.example)
        assert not admits(subject.grammar(mode), subject.example.replace("tides", "tidal"))
        assert not admits(subject.grammar(mode), subject.example.replace("harbor", "days"))


def is_beyond_the_grammar(prose, subject):
    """The grammar cannot look ahead, so it can lose track of a quotation in these two ways. See `docs/limits.md`."""
    marker = "|".join(map(re.escape, subject.vocabulary))
    has_stray_marks = any(paragraph.count(mark) % 2 for mark in '"`' for paragraph in prose.split("\n"))
    return re.search(f"(?:{marker})(?:{marker})", prose) or (
        has_stray_marks and prose.count('"') + prose.count("`") > 1
    )


@pytest.mark.parametrize("rounds", ROUNDS)
def test_what_the_parser_takes_for_plain_prose_the_grammar_admits(subject, rounds):
    rng, grammar, compared = random.Random(f"{subject.name} {rounds}"), subject.grammar(), 0
    for _ in range(250 * rounds):
        markup = [*subject.vocabulary, subject.example, subject.example[: rng.randrange(len(subject.example))]]
        prose = "".join(rng.choice(rng.choice([PROSE, PROSE, markup])) for _ in range(rng.randint(1, 9)))
        text = subject.format.write_turn(content=prose)
        message = subject.parse(text, rng)
        if message.content == prose and not message.diagnostics and not is_beyond_the_grammar(prose, subject):
            compared += 1
            assert admits(grammar, text), text
    assert compared > 50 * rounds


def test_prose_with_no_markup_is_always_an_answer(subject):
    rng = random.Random(subject.name)
    for _ in range(150):
        prose = "Yes" + "".join(rng.choices(PROSE, k=rng.randint(0, 6))).rstrip("`")  # It would quote a closer.
        message = subject.parse(subject.format.write_turn(content=prose), rng)
        assert (message.content, message.tool_calls, message.diagnostics) == (prose, [], []), prose


@pytest.mark.parametrize("rounds", ROUNDS)
def test_what_the_grammar_forces_the_parser_reads_as_valid_calls(subject, rounds):
    rng, schema = (
        random.Random(f"{subject.name} {rounds}"),
        record({key: PARAMETERS[key] for key in ("count", "on", "mode")}),
    )
    tools = read_tools([{"name": "set", "parameters": schema}])
    grammar = Constraint(subject.format, tools, ToolChoice("required"), "calls").gbnf()
    texts = list(filter(None, (generate(grammar, rng) for _ in range(2 * rounds))))
    assert texts
    for text in texts:
        parser = StreamParser(subject.format, tools, "content")
        parser.feed(text)
        parser.finish("eos")
        calls = called(parser.message)
        assert calls and all(name == "set" and fits(schema, values) for name, values in calls), text
        assert not parser.message.content.strip(), text
