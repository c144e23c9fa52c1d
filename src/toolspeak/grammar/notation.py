"""How the values of a schema are spelled. The compiler knows what a schema allows, and asks a notation for the rest.

This one is JSON. A dialect overrides what it spells in another way, and so gets every keyword that JSON has.
"""

import re
from collections.abc import Callable
from typing import Any

from toolspeak.grammar import json_syntax
from toolspeak.grammar.objects import Keys, OtherKeys
from toolspeak.grammar.rules import Rules, Symbols, character_class, literal
from toolspeak.grammar.scalars import Scalars
from toolspeak.schemas.automata import ANYTHING, Dfa, TooComplexError, complement, intersect, one_of, with_length
from toolspeak.schemas.shapes import Shape

BARE_KEY = r"[\w.$@/-]+"

_NOT_EMPTY = with_length(ANYTHING, 1, None)


class Notation:
    object_opener: Symbols = ('"{"', "ws")
    object_closer: Symbols = ('"}"',)
    array_opener: Symbols = ('"["', "ws")
    array_closer: Symbols = ('"]"',)
    separator: Symbols = ('","', "ws")
    any_value: str | None = "value"
    """The shared rule for a value of which nothing is known. If this is None, the compiler makes such a rule."""

    def __init__(self, rules: Rules, scalars: Scalars, loosen: Callable[[str], None], tight: bool) -> None:
        self.rules = rules
        self.scalars = scalars
        self.loosen = loosen
        self.tight = tight

    def spellings(self, value: Any) -> list[str]:
        """Return the ways in which this dialect can write one scalar."""
        return json_syntax.spellings(value)

    def string(self, shape: Shape) -> str | None:
        return self.scalars.string(shape)

    def item(self, value: str) -> Symbols:
        return value, "ws"

    def declared_member(self, name: str, value: str) -> str | None:
        return self.member(self.rules.any_of(map(literal, self.spellings(name))), value)

    def other_member(self, group: OtherKeys, keys: Keys, value: str) -> str | None:
        if self.rules.lean:
            return self.member("string", value)
        short = all(len(name) <= json_syntax.MAX_NAME_EXCLUDED for name in keys.declared)
        if group.names is None and short and not self.tight:
            return self.member(json_syntax.string_other_than(self.rules, keys.declared), value)
        # An empty key is the one most likely to be written twice.
        names = self.other_names(group, keys, _NOT_EMPTY if self.tight else ANYTHING)
        return self.member(json_syntax.string_matching(self.rules, self.scalars.finishable(names)), value)

    def member(self, key: str | None, value: str, mark: str = ":") -> str | None:
        return key and self.rules.add((key, "ws", literal(mark), "ws", value, "ws"))

    # The methods below are for dialects that have no escapes.

    def other_names(self, group: OtherKeys, keys: Keys, among: Dfa) -> Dfa:
        if self.rules.lean:
            return among
        names = group.names or ANYTHING
        try:
            if group.names is None and keys.declared:
                names = self.scalars.afford(lambda: complement(one_of(keys.declared)))
            return names if among is ANYTHING else self.scalars.afford(lambda: intersect(names, among))
        except TooComplexError:
            self.loosen("additionalProperties")
            return names if among is ANYTHING else among

    def bare_key(self, group: OtherKeys, keys: Keys, pattern: str = BARE_KEY) -> str | None:
        """Make the rule for an undeclared key that is written without quotes."""
        names = self.other_names(group, keys, self.scalars.matching((f"^{pattern}$",)))
        return self.verbatim(self.scalars.finishable(names) if group.names else names)

    def raw_text(self, shape: Shape, marker: str) -> str | None:
        """Make the rule for the strings of this shape that do not contain the marker."""
        if self.rules.lean and self.scalars.text_automaton(shape) is ANYTHING:
            return self.rules.dispatch({marker: None})
        return self.text_without(shape, re.escape(marker))

    def text_without(self, shape: Shape, ending: str) -> str | None:
        """Make the rule for the strings of this shape in which `ending`, a regular expression, does not occur."""
        rules, scalars = self.rules, self.scalars
        unended = rules.once(("unended", ending), lambda: complement(scalars.matching((ending,))))
        if not shape.has("pattern", "format", "minLength", "maxLength"):
            return self.verbatim(unended)
        allowed = scalars.text_automaton(shape)
        allowed = scalars.finishable(allowed) if shape.has("pattern", "format") else allowed
        try:
            both = rules.once(("raw", allowed, ending), lambda: scalars.afford(lambda: intersect(allowed, unended)))
        except TooComplexError:
            self.loosen("pattern" if shape.has("pattern", "format") else "length")
            both = unended
        return self.verbatim(both)

    def verbatim(self, dfa: Dfa) -> str | None:
        rules = self.rules
        return rules.once(("verbatim", dfa), lambda: rules.automaton(dfa, character_class, ())) if dfa.edges else None
