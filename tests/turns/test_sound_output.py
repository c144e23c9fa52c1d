"""Sound output comes back byte for byte, in every format and over both backends, streamed and whole."""

import json
import random
from pathlib import Path

import pytest

from tests.support.parsing import random_pieces
from tests.support.quoting import as_an_answer, ordinary_text
from tests.support.turns_in_memory import over_an_engine, over_an_upstream
from tests.support.vendor import llama_source
from toolspeak.events import ContentDelta
from toolspeak.formats import FORMATS

ROOT = Path(__file__).parents[2]
UNWRITABLE = {"gemma-4": '<|"|>', "minimax-m3": "]<]minimax[>[", "qwen3-coder": "</parameter></function>"}
"""These formats have no escapes, so a string cannot hold this. `docs/limits.md` says so."""


def ways_to_answer(family, text, rng):
    format = FORMATS[family]
    for stream in (True, False):
        cut = (lambda whole: random_pieces(whole, rng)) if stream else (lambda whole: [whole])
        yield "engine", over_an_engine(format, cut(as_an_answer(family, text)), stream)
        yield "upstream", over_an_upstream(format, cut(text), stream)
    yield "upstream of an unknown format", over_an_upstream(None, random_pieces(text, rng))


def changes(family, text, rng):
    for way, events in ways_to_answer(family, text, rng):
        message = events[-1].message
        streamed = "".join(event.text for event in events if isinstance(event, ContentDelta))
        if (message.content, streamed, message.reasoning, message.tool_calls) != (text, text, "", []):
            yield way


@pytest.mark.parametrize("rounds", [25, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", FORMATS)
@pytest.mark.full
def test_ordinary_text_that_quotes_markup_is_unchanged(family, rounds):
    rng = random.Random(f"{family} {rounds}")
    for _ in range(rounds):
        text = ordinary_text(family, rng)
        assert list(changes(family, text, rng)) == [], text


def real_files():
    own = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("src/toolspeak/formats/*.py")]
    own += [*ROOT.glob("src/toolspeak/parsing/*.py"), *ROOT.glob("tests/syntax/*.py"), *ROOT.glob("tests/parsing/*.py")]
    theirs = ["README.md", "docs/function-calling.md", "docs/autoparser.md", "common/chat.cpp", "common/parsers/*.cpp"]
    theirs += ["tools/server/README.md", "tests/test-chat.cpp", "models/templates/*.jinja"]
    assert all(any(llama_source().glob(pattern)) for pattern in theirs)
    own.remove(ROOT / "tests/syntax/test_repair_rules.py")  # It spells out the values that tags cannot hold.
    return sorted([*own, *(path for pattern in theirs for path in llama_source().glob(pattern))])


def as_a_model_shows_it(path):
    """Markdown is an answer as it stands. Any other file goes in a fence."""
    text = path.read_text("utf-8").strip()
    return text if path.suffix == ".md" else f"Here it is:\n\n``````{path.suffix[1:]}\n{text}\n``````"


@pytest.mark.slow
@pytest.mark.parametrize("family", FORMATS)
@pytest.mark.full
def test_real_files_are_unchanged_as_an_answer(family):
    rng = random.Random(family)
    changed = [(path.name, way) for path in real_files() for way in changes(family, as_a_model_shows_it(path), rng)]
    assert changed == []


@pytest.mark.slow
@pytest.mark.parametrize("family", FORMATS)
def test_real_files_are_unchanged_as_an_argument(family):
    format, rng, changed = FORMATS[family], random.Random(family), []
    for path in real_files():
        arguments = {"command": path.read_text("utf-8")}
        if family in UNWRITABLE and UNWRITABLE[family] in arguments["command"]:
            continue
        written = format.write_turn(calls=[("shell", json.dumps(arguments, ensure_ascii=False))])
        for play in (over_an_engine, over_an_upstream):
            calls = play(format, random_pieces(written, rng))[-1].message.tool_calls
            if [json.loads(call.arguments) for call in calls] != [arguments]:
                changed.append((path.name, play.__name__, len(calls)))
    assert changed == []
