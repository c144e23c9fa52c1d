"""Matches and generates text with a GBNF grammar offline, using llguidance."""

import re
from functools import cache

import llguidance
from llguidance.gbnf_to_lark import gbnf_to_lark

_TOKENIZER = llguidance.LLTokenizer("byte")
_LIMITS = llguidance.LLParserLimits(
    max_items_in_row=100_000,
    step_max_items=10**7,
    max_grammar_size=10**7,
    initial_lexer_fuel=10**9,
    step_lexer_fuel=10**9,
    max_lexer_states=10**6,
)
_LITERAL_OR_CLASS = re.compile(r'"((?:[^"\\]|\\.)*)"|\[(?:[^\]\\]|\\.)*\]')
_CHARACTER = re.compile(r"\\x..|\\u....|\\U........|\\.|.")


def _one_character_at_a_time(match):
    if match[1] is None:
        return f"({match[0]} nothing)"
    return "(" + " ".join([*(f"[{_escaped(c)}]" for c in _CHARACTER.findall(match[1])), "nothing"]) + ")"


def _escaped(character):
    return (
        character
        if character.startswith("\\") or character.isalnum() or character > "~"
        else f"\\x{ord(character):02x}"
    )


@cache
def _matcher(grammar):
    # llguidance turns rules without recursion into greedy lexemes, where llama.cpp goes character by character.
    # Ending each terminal in a recursive rule that matches nothing keeps every lexeme to one character.
    grammar = _LITERAL_OR_CLASS.sub(_one_character_at_a_time, grammar) + 'nothing ::= "" | "\\x00\\x00" nothing\n'
    lark = gbnf_to_lark(grammar)
    lark = re.sub(r"(?m)^nothing:.*(\n\s+\|.*)*", 'nothing: ""', lark)
    matcher = llguidance.LLMatcher(
        _TOKENIZER, llguidance.LLMatcher.grammar_from_lark(lark), log_level=0, limits=_LIMITS
    )
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def after(grammar, text):
    """The matcher after `text`, or None if the grammar masks some of it."""
    matcher, data = _matcher(grammar).deep_copy(), list(text.encode())
    consumed = matcher.try_consume_tokens(data)
    assert not matcher.is_error(), matcher.get_error()
    return matcher if consumed == len(data) else None


def admits(grammar, text):
    matcher = after(grammar, text)
    return matcher is not None and matcher.is_accepting()


_WEIGHTS = [0.02 if byte > 126 or byte < 33 else 1 for byte in range(256)]
for _byte, _weight in {'"': 12, "}": 6, "]": 3, ",": 4, "\\": 3}.items():
    _WEIGHTS[ord(_byte)] = _weight
# A pattern such as `b$` allows the closing quote only now and then, so a long walk takes it when it can.
_HURRIED_WEIGHTS = [5000 if byte == ord('"') else weight for byte, weight in enumerate(_WEIGHTS)]
_HURRY_AFTER = 500


def generate(grammar, rng, limit=3000):
    """A random text of the grammar, or None if it ran past the limit."""
    matcher, data = after(grammar, ""), bytearray()
    while len(data) < limit:
        allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:256]) if bias]
        assert allowed or matcher.is_accepting(), f"dead end after {data}"
        if not allowed or (matcher.is_accepting() and rng.random() < 0.3):
            return data.decode()
        weights = _HURRIED_WEIGHTS if len(data) > _HURRY_AFTER else _WEIGHTS
        data += bytes(rng.choices(allowed, [weights[byte] for byte in allowed]))
        assert matcher.consume_token(data[-1]), matcher.get_error()
    return None
