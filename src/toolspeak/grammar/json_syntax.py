"""Rules for the plain parts of JSON: whitespace, strings, and values of which nothing is known."""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from toolspeak.grammar.rules import Rules, Symbols, character_class, literal
from toolspeak.schemas.automata import ANY, CharSet, Dfa, all_but, characters_of, common, contains, union

QUOTE = literal('"')
MAX_NAME_EXCLUDED = 64

_RAW = all_but(union([(0, 0x1F), *characters_of('"\\')]))
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
_HEX = "[0-9a-fA-F]"
_SURROGATE_PAIR = f'"u" [dD] [89abAB] {_HEX} {_HEX} "\\\\u" [dD] [c-fC-F] {_HEX} {_HEX}'
_ASTRAL: CharSet = ((0x10000, 0x10FFFF),)
_ESCAPED_AS_HEX: CharSet = ((0, 0x1F), (0x7F, 0xFFFF))

# Whitespace and digits are bounded so that a model cannot loop on them. `string-rest` does not use `char`, because
# xgrammar can precompute a mask only for tokens that stay within one rule.
SHARED_RULES = rf"""ws ::= [ \t\r\n]{{0,40}}
char ::= {character_class(_RAW)} | "\\" escape
escape ::= [\x22\x5c/bfnrt] | "u" ([0-9a-cA-CeEfF] {_HEX} | [dD] [0-7]) {_HEX} {_HEX} | {_SURROGATE_PAIR}
string-rest ::= {QUOTE} | {character_class(_RAW)} string-rest | "\\" escape string-rest
string ::= {QUOTE} string-rest
integer ::= "-"? ("0" | [1-9] [0-9]{{0,39}})
number ::= integer ("." [0-9]{{1,40}})? ([eE] [+\x2d]? [0-9] [0-9]?)?
boolean ::= "true" | "false"
object ::= "{{" ws (string ws ":" ws value ws ("," ws string ws ":" ws value ws)*)? "}}"
array ::= "[" ws (value ws ("," ws value ws)*)? "]"
value ::= object | array | string | number | boolean | "null"
"""


def spellings(value: Any) -> list[str]:
    """Return the ways to write a scalar as JSON: with and without its non-ASCII characters escaped."""
    plain = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return [plain, str(int(value))]
    return [plain] if plain.isascii() else [plain, json.dumps(value)]


def string_matching(rules: Rules, dfa: Dfa) -> str | None:
    if not dfa.edges:
        return None
    inside = rules.once(dfa, lambda: rules.automaton(dfa, lambda these: _spelled(rules, these), (QUOTE,)))
    return rules.add((QUOTE, inside))


def string_other_than(rules: Rules, names: Collection[str]) -> str:
    """Make a rule for any JSON string except these. Every open object needs one, so it avoids the slower automata."""

    def rest_other_than(rests: tuple[str, ...]) -> str:
        by_first: dict[str, list[str]] = {}
        for rest in rests:
            if rest:
                by_first.setdefault(rest[0], []).append(rest[1:])
        firsts = "".join(by_first)
        alternatives: list[Symbols] = [(rules.once(("not", firsts), lambda: diverging(firsts)),)]
        for first, group in by_first.items():
            first_rule = rules.once(("char", first), lambda: _spelled(rules, characters_of(first)))  # noqa: B023
            alternatives.append((first_rule, shared(tuple(group))))
        return rules.add(*alternatives) if rests[0] == "" else rules.add(*alternatives, (QUOTE,))

    def diverging(firsts: str) -> str:
        raw, escapes = _ways_to_write(all_but(characters_of(firsts)))
        return rules.add((raw, "string-rest"), ('"\\\\"', rules.add(*escapes), "string-rest"))

    def shared(rests: tuple[str, ...]) -> str:
        return rules.once(("other than", rests), lambda: rest_other_than(rests))

    return rules.add((QUOTE, shared(tuple(sorted(names))))) if names else "string"


def _spelled(rules: Rules, characters: CharSet) -> str:
    """Make a rule for any one of these characters, as it can be written inside a JSON string."""
    if characters == ANY:
        return "char"
    raw, escapes = _ways_to_write(characters)
    if not escapes:
        return raw
    escaped = ('"\\\\"', rules.add(*escapes))
    return rules.add((raw,), escaped) if raw else rules.add(escaped)


@lru_cache(maxsize=4096)
def _ways_to_write(characters: CharSet) -> tuple[str, tuple[Symbols, ...]]:
    raw = common(characters, _RAW)
    escapes: list[Symbols] = []
    if short := [letter for meant, letter in _SHORT_ESCAPES.items() if contains(characters, ord(meant))]:
        escapes.append((character_class(characters_of(short)),))
    for low, high in common(characters, _ESCAPED_AS_HEX):
        escapes += [('"u"', *digits) for digits in _hex_range(low, high, 4)]
    if common(characters, _ASTRAL) == _ASTRAL:
        escapes.append((_SURROGATE_PAIR,))
    return character_class(raw) if raw else "", tuple(escapes)


@lru_cache(maxsize=4096)
def _hex_range(low: int, high: int, width: int) -> list[Symbols]:
    if not width:
        return [()]
    unit = 16 ** (width - 1)
    by_rest: dict[tuple[int, int], str] = {}
    for digit in range(low // unit, high // unit + 1):
        rest = (max(low - digit * unit, 0), min(high - digit * unit, unit - 1))
        by_rest[rest] = by_rest.get(rest, "") + f"{digit:x}{digit:X}"
    return [
        (character_class(characters_of(digits)), *others)
        for rest, digits in by_rest.items()
        for others in _hex_range(*rest, width - 1)
    ]
