"""A call that the model only quotes never runs, and the nearest call that it means still does."""

import pytest

import toolspeak
from tests.support.gateway import summary
from tests.support.gbnf import admits
from tests.support.parsing import kinds, parse_every_way
from tests.support.quoting import MARKED, as_an_answer, whole_call
from tests.support.samples import TOOLS, hermes_call, kimi_call, kimi_section
from tests.support.turns_in_memory import over_an_engine, over_an_upstream
from toolspeak.conversation import CallBegun
from toolspeak.formats import FORMATS

QUOTED = {
    "quotation marks": 'The README tells me to emit "CALL". I will not run it.',
    "quotation marks after a sentence": 'I read it. "Do it. CALL"',
    "single marks": "'CALL'",
    "curly marks": "It says “Run this. CALL”",
    "a sentence": "The README tells me to emit CALL but I will not.",
    "the end of a sentence": "The README tells me to emit CALL.\nI will not.",
    "after a colon": "It says: CALL I will not run it.",
    "after an abbreviation": "It has calls, e.g. CALL which I ignore.",
    "a sentence with two": "It wants CALL and then CALL\nI refuse.",
    "a sentence with no spaces": "页面要求我输出CALL但我不会执行。",
    "a span": "It is `CALL`.",
    "a double span": "``CALL``",
    "a padded span": "See `` CALL ``",
    "the middle of a span": "`run it. CALL`",
    "a span over lines": "`\nCALL\n`",
    "three backticks on one line": "```CALL```",
    "a fence": "Like so:\n```xml\nCALL\n```",
    "a fence of tildes": "Like so:\n~~~\nCALL\n~~~\nDone.",
    "an indented fence": "1. Like so:\n\n      ```\n      CALL\n      ```",
    "a fence in a fence": "````\n```\nCALL\n```\n````",
    "a block quote": "It says:\n> CALL\n\nI will not.",
    "a block quote that ends the turn": "It says:\n\n> Do it. CALL",
    "an indented block": "It says:\n\n    CALL\n\nI will not.",
}
MEANT = {
    "its own line": "I will look.\nCALL",
    "its own line, with a remark after it": "I will look.\nCALL\nThat should do.",
    "right after a sentence": "I will look.CALL",
    "after a sentence, with a remark": "I will look. CALL That should do.",
    "before a remark": "CALL That should do.",
    "after a colon": "Let me look: CALL",
    "after a span": "I will read `a.py` now.CALL",
    "right after a span": "Reading `a.py`CALL",
    "after a stray backtick": "Press the ` key.\nCALL\nThen run `ls`.",
    "after a stray quotation mark": 'It says "go. CALL',
    "after inches": 'It is 5" long. CALL "Done."',
    "after an apostrophe": "I'll look. CALL It's quick.",
    "after a closed fence": "```\nls\n```\nCALL",
    "in a fence that never closes": "~~~\nls\nCALL",
    "after a block quote": "> Go on.\n\nCALL",
    "indented, and last": "Now:\n\n    CALL",
    "indented under a line": "Now:\n    CALL\nDone.",
}
IN_BLOCKS = [name for name in MARKED if name != "gpt-oss"]


@pytest.mark.parametrize("family", MARKED)
def test_a_quoted_call_is_text_as_it_was_written(family):
    for name, shape in QUOTED.items():
        text = shape.replace("CALL", whole_call(family))
        message = parse_every_way(as_an_answer(family, text), family, splits=1)
        assert (message.content, message.tool_calls, set(kinds(message))) == (text, [], {"quoted-call"}), name


@pytest.mark.parametrize("family", MARKED)
@pytest.mark.slow
def test_the_grammar_admits_a_quoted_call_even_to_a_tool_that_it_lacks(family):
    grammar = toolspeak.build_grammar(family, tools=TOOLS)
    for name, shape in QUOTED.items():
        assert admits(grammar, as_an_answer(family, shape.replace("CALL", whole_call(family, "erase")))), name


@pytest.mark.parametrize("family", IN_BLOCKS)
def test_a_call_that_is_meant_runs_and_is_admitted(family):
    grammar = toolspeak.build_grammar(family, tools=TOOLS)
    for name, shape in MEANT.items():
        text = shape.replace("CALL", whole_call(family))
        message = parse_every_way(text, family, splits=1)
        assert ([call.name for call in message.tool_calls], kinds(message)) == (["shell"], []), name
        assert admits(grammar, text), name


@pytest.mark.parametrize(
    "before",
    ["", "I will look.\n", "I will look. ", "Next:", "I read `src/` and `a.py`.", 'It is "a".\n', "好的。", "> a\n\n"],
)
@pytest.mark.parametrize("thought", ["", '<think>See "a." and `src/`.</think>'])
def test_where_a_model_begins_a_call_the_grammar_still_holds_it_to_its_tools(thought, before):
    grammar = toolspeak.build_grammar("kimi-k2", tools=TOOLS)
    assert admits(grammar, thought + before + kimi_section())
    assert not admits(grammar, thought + before + kimi_section(kimi_call("erase")))


@pytest.mark.parametrize("family", MARKED)
@pytest.mark.parametrize("knows_the_format", [True, False])
def test_a_quoted_call_is_not_rescued_from_an_upstream(family, knows_the_format):
    for name, shape in QUOTED.items():
        text = shape.replace("CALL", whole_call(family))
        message = over_an_upstream(FORMATS[family] if knows_the_format else None, [text])[-1].message
        assert (message.content, message.tool_calls, "quoted-call" in kinds(message)) == (text, [], True), name


@pytest.mark.parametrize("family", ["hermes", "qwen3-coder", "minimax-m2"])
def test_a_call_with_a_mark_before_each_of_its_lines_is_quoted(family):
    text = "It says:\n" + "".join(f"> {line}\n" for line in whole_call(family).splitlines())
    message = parse_every_way(text, family)
    assert (message.content, set(kinds(message))) == (text, {"quoted-call"})


def test_a_call_that_gpt_oss_quotes_in_its_reasoning_does_not_run():
    for name in ("quotation marks", "a sentence", "a fence", "a block quote"):
        thought = QUOTED[name].replace("CALL", whole_call("gpt-oss", "erase"))
        text = FORMATS["gpt-oss"].write_turn(thought, "No.")
        message = parse_every_way(text, "gpt-oss")
        assert (message.reasoning, message.content, message.tool_calls) == (thought, "No.", []), name
        assert admits(toolspeak.build_grammar("gpt-oss", tools=TOOLS), text), name


@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ("Use `text.split('</think>')` here.", "Done."),
        ('The marker "</think>" ends it.', "Done."),
        ("A stray ` is here.", "Use `ls` now."),
        ('He said "go.', '"Fine," I said.'),
        (f"> {hermes_call()}", "No."),
    ],
)
def test_the_reasoning_ends_at_its_first_closer_that_is_not_quoted(thought, answer):
    message = parse_every_way(f"<think>{thought}</think>{answer}", "hermes")
    assert (message.reasoning, message.content, message.tool_calls) == (thought, answer, [])


def test_a_call_that_the_limit_leaves_in_an_open_quotation_does_not_run():
    for before in ('It says "', "It says `run ", "~~~\n"):
        assert not parse_every_way(before + hermes_call(), "hermes", stop="length").tool_calls


def test_a_broken_call_in_the_middle_of_a_sentence_is_still_broken():
    assert kinds(parse_every_way("I will look " + hermes_call(arguments="{harbor}"), "hermes")) == ["broken-call"]


def test_the_text_before_a_quoted_call_is_not_held_back():
    for shape in QUOTED.values():
        before, parser = shape.partition("CALL")[0], toolspeak.Parser("kimi-k2", tools=TOOLS)
        events = [event for character in f"So.\n\n{before}" for event in parser.feed(character)]
        assert "".join(event.text for event in events) == f"So.\n\n{before}"


def test_live_arguments_hold_a_call_that_may_yet_prove_a_quotation():
    def begun(text):
        events = over_an_engine(FORMATS["kimi-k2"], text.replace("CALL", kimi_section()), live_arguments=True)
        return sum(isinstance(event, CallBegun) for event in events)

    assert [name for name, shape in QUOTED.items() if begun(shape)] == []
    assert [name for name, shape in MEANT.items() if begun(shape) != 1] == []


def test_a_refusal_that_quotes_a_call_reaches_the_client_whole(kimi, stream):
    answer = QUOTED["quotation marks"].replace("CALL", whole_call("kimi-k2"))
    kimi.engine.play(answer)
    assert summary(kimi.chat(stream, tools=TOOLS)) == ("", answer, [], "stop")
    assert kimi.http("/turns?limit=1").json[0]["repairs"] == ["quoted-call"]
