"""Markup that is no call: prose about the syntax, surplus closers, and calls that cannot be read."""

import pytest

import toolspeak
from tests.support.gbnf import admits, after
from tests.support.parsing import kinds, parse_every_way
from tests.support.samples import CALL, CALL_END, SECTION, SECTION_END, TOOLS, hermes_call, kimi_call, kimi_section

QWEN_CALL = "<tool_call>\n<function=tides>\n<parameter=harbor>\nEllery\n</parameter>\n</function>\n</tool_call>"
WITH_THESE_TAGS = ["hermes", "generic", "glm", "qwen3-coder"]
PROSE = [
    *((family, "Put it between <tool_call></tool_call> tags.") for family in WITH_THESE_TAGS),
    *((family, 'Use the "<tool_call>" tag.') for family in WITH_THESE_TAGS),
    *((family, "It prints <tool_call>!") for family in WITH_THESE_TAGS),
    *((family, "It opens with <tool_call>\nand then some JSON follows.") for family in WITH_THESE_TAGS),
    *((family, "The closer is </tool_call>") for family in WITH_THESE_TAGS),
    ("qwen3-coder", "Qwen writes <function=get_weather> before the parameters."),
    ("minimax-m2", 'It writes <invoke name="get_weather"> inside <minimax:tool_call> tags.'),
    ("kimi-k2", f"A section opens with {SECTION}\nand then come the calls."),
]


@pytest.mark.parametrize(("family", "text"), PROSE)
def test_prose_about_the_syntax_is_content_and_is_admitted(family, text):
    message = parse_every_way(text, family)
    assert (message.content, message.diagnostics) == (text, [])
    assert admits(toolspeak.build_grammar(family, tools=TOOLS), text)


@pytest.mark.parametrize(
    ("family", "call"), [("hermes", hermes_call("other", "{}")), ("kimi-k2", kimi_section(kimi_call("other")))]
)
def test_a_call_in_a_fence_inside_a_longer_fence_is_free(family, call):
    text = f"Like so:\n````markdown\n```\n{call}\n```\n````\nDone."
    assert parse_every_way(text, family).content == text
    assert admits(toolspeak.build_grammar(family, tools=TOOLS), text)
    assert not admits(toolspeak.build_grammar(family, tools=TOOLS), text + call)


@pytest.mark.parametrize(
    ("family", "begun"),
    [
        ("kimi-k2", f"{SECTION}{CALL}"),
        ("qwen3-coder", "<tool_call>\n<function="),
        ("minimax-m2", "<minimax:tool_call>\n<invoke name="),
    ],
)
def test_a_wrappers_opener_and_a_calls_opener_bind(family, begun):
    grammar, text = toolspeak.build_grammar(family, tools=TOOLS), begun + "? Nothing more."
    assert after(grammar, begun) and not after(grammar, text)
    assert kinds(parse_every_way(text, family)) == ["broken-call"]


@pytest.mark.parametrize(
    ("family", "text", "content"),
    [
        ("kimi-k2", f"{SECTION}{kimi_call()}junk{CALL_END}{SECTION_END}", "junk"),
        ("kimi-k2", f"{kimi_section()}{SECTION_END} {CALL_END}", ""),
        ("kimi-k2", f"{kimi_section()}It ends in `{CALL_END}`.", f"It ends in `{CALL_END}`."),
        ("hermes", f"{hermes_call()} and</tool_call>", " and"),
        ("qwen3-coder", f"{QWEN_CALL}a</parameter></function></tool_call>", "a"),
    ],
)
def test_after_a_call_an_unquoted_closer_is_never_content(family, text, content):
    message = parse_every_way(text, family)
    assert (message.content, len(message.tool_calls)) == (content, 1)


def test_a_wrapper_that_holds_a_call_goes_on_only_with_a_call_its_closer_or_the_end():
    grammar, begun = toolspeak.build_grammar("kimi-k2", tools=TOOLS), SECTION + kimi_call()
    assert all(admits(grammar, begun + rest) for rest in ("", kimi_call(), SECTION_END, f"\n{SECTION_END}Done."))
    assert not any(after(grammar, begun + rest) for rest in ("junk", CALL_END, SECTION))


UNREADABLE = [
    ("qwen3-coder", "<parameter=tides>\n<parameter=harbor>\nEllery\n</parameter>\n</function>"),
    ("qwen3-coder", '<tool_call>\ntides(harbor="Ellery")\n</tool_call>'),
    ("hermes", '<tool_call>\ntides(harbor="Ellery")\n</tool_call>'),
    ("hermes", QWEN_CALL),
    ("glm", "<tool_call>the tides of Ellery</tool_call>"),
    ("minimax-m2", '<minimax:tool_call>\n{"name": "tides"}\n</minimax:tool_call>'),
    ("kimi-k2", f"{SECTION}{CALL}tides <harbor>Ellery</harbor>{CALL_END}{SECTION_END}"),
    ("deepseek-v3.1", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tides{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"),
    ("kimi-k3", "<|open|>tools<|sep|>tides Ellery<|close|>tools<|sep|><|close|>message<|sep|>"),
]


@pytest.mark.parametrize(("family", "markup"), UNREADABLE)
def test_a_turn_that_ends_on_unreadable_markup_has_a_broken_call_and_none_of_it_streams_as_an_answer(family, markup):
    parser = toolspeak.Parser(family, tools=TOOLS)
    events = [event for character in f"Let me look.\n{markup}\n" for event in parser.feed(character)] + parser.finish()
    answer = "".join(e.text for e in events if isinstance(e, toolspeak.ContentDelta) and not e.broken)
    assert (answer.strip(), kinds(parser.message)) == ("Let me look.", ["broken-call"])


@pytest.mark.parametrize(("family", "markup"), UNREADABLE)
def test_the_same_markup_is_text_without_tools_or_with_an_answer_after_it(family, markup):
    assert "broken-call" not in kinds(parse_every_way(markup, family, tools=None))
    assert "broken-call" not in kinds(parse_every_way(f"{markup}\nThat is how not to write it.", family))
