"""A grammar that is rewritten for llguidance admits just what it did before."""

import random

import llguidance
import pytest

import toolspeak
from tests.support.gbnf import admits, generate
from tests.support.samples import TOOLS, kimi_call, kimi_section
from toolspeak.formats import FORMATS
from toolspeak.grammar.lark import as_lark

BYTES = llguidance.LLTokenizer("byte")


def matcher_of(gbnf, most_items=10**6):
    limits = llguidance.LLParserLimits(max_items_in_row=most_items, step_max_items=10**9, max_grammar_size=10**7)
    matcher = llguidance.LLMatcher(BYTES, as_lark(gbnf), log_level=0, limits=limits)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def takes(matcher, text):
    matcher, data = matcher.deep_copy(), list(text.encode())
    return matcher.try_consume_tokens(data) == len(data) and matcher.is_accepting()


@pytest.mark.parametrize(
    ("gbnf", "admitted", "refused"),
    [
        ('root ::= [a-c]* "c" [^/\\]x-z]{1,2}', ["cé", "abcc\n"], ["c", "c/", "cy", "cddd"]),
        ('root ::= "\\x01/\\u00e9" . [-^] ("a" | ){2}?', ["\x01/é\n-", "\x01/é🚆^aa"], ["\x01/é\n,", "\x01/é\n-aaa"]),
        ('root ::= a "!" b\na ::= "x" b | "z"\nb ::= "y" a | ', ["z!", "xyx!yz", "x!"], ["!", "xy!", "z!y"]),
    ],
)
def test_small_grammars(gbnf, admitted, refused):
    matcher = matcher_of(gbnf)
    assert [text for text in admitted + refused if takes(matcher, text)] == admitted


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "kimi-k2")) for name in FORMATS]
)
def test_a_turns_grammar_agrees_with_another_reading_of_it(name):
    gbnf, rng = toolspeak.build_grammar(name, tools=TOOLS, tool_choice="required"), random.Random(0)
    call = FORMATS[name].write_turn(calls=[("tides", '{"harbor": "Åmål", "days": 3}')])
    texts = [call, *filter(None, (generate(gbnf, rng, 400) for _ in range(5)))]
    texts += [text[:at] + text[at + 1 :] for text in texts for at in rng.sample(range(len(text)), 15)]
    matcher, verdicts = matcher_of(gbnf), [admits(gbnf, text) for text in texts]
    assert [takes(matcher, text) for text in texts] == verdicts and len(set(verdicts)) == 2


def test_the_parsers_state_does_not_grow_with_the_text():
    words, command = "Some `words` <b> here.\n" * 1000, '{"command": "%s"}' % ("x y " * 5000)
    matcher = matcher_of(toolspeak.build_grammar("kimi-k2", tools=TOOLS), most_items=20_000)
    assert takes(matcher, f"<think>{words}</think>{words}{kimi_section(kimi_call('shell', command))}")
