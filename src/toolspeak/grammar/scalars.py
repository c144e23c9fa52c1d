"""Rules for strings and numbers."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache

from toolspeak.grammar import json_syntax
from toolspeak.grammar.rules import Rules, character_class
from toolspeak.schemas import progress
from toolspeak.schemas.automata import ANYTHING, MAX_STATES, Dfa, TooComplexError, intersect, with_length
from toolspeak.schemas.numbers import Bound, magnitudes
from toolspeak.schemas.patterns import pattern_automaton
from toolspeak.schemas.shapes import Shape
from toolspeak.schemas.string_formats import FORMAT_PATTERNS

MAX_COUNT = 16_384
"""Upper limits on lengths and item counts beyond this are left to validation."""
_STATE_BUDGET = 40_000


class Scalars:
    """Makes the rules for strings and numbers. Automata take time to build, so each grammar has a budget of states."""

    def __init__(self, rules: Rules, loosen: Callable[[str], None], tight: bool) -> None:
        self._tight = tight
        self._rules = rules
        self._loosen = loosen
        self._states_left = _STATE_BUDGET
        self._spares_strings = rules.lean and not tight
        """xgrammar's masks for constrained strings are slow, so they are used only after the model has broken a schema.
        """

    def counts(self, shape: Shape, what: str) -> tuple[int, int | None]:
        least, most = shape.counts(what)
        if self._spares_strings and what == "Length" and (least or most is not None):
            self._loosen("length")
            return 0, None
        if most is not None and most - least > MAX_COUNT:
            self._loosen(f"max{what}")
            return least, None
        return least, most

    def string(self, shape: Shape) -> str | None:
        if shape.has("pattern", "format"):
            dfa = self.text_automaton(shape)
            return "string" if dfa is ANYTHING else json_syntax.string_matching(self._rules, self.finishable(dfa))
        least, most = self.counts(shape, "Length")
        if most is not None and least > most:
            return None
        if not least and most is None:
            return "string"
        rules, quote = self._rules, json_syntax.QUOTE
        return rules.once((least, most), lambda: rules.add((quote, rules.repeat(("char",), least, most, (quote,)))))

    def finishable(self, dfa: Dfa) -> Dfa:
        """Give a model that has missed the pattern a way out, since the closing quote is masked until the string
        matches.
        """
        if dfa is ANYTHING or (not self._tight and not progress.can_lose_progress(dfa)):
            return dfa
        change = progress.driven_to_a_match if self._tight else progress.free_to_give_up
        try:
            changed = self._rules.once((change, dfa), lambda: self.afford(lambda: change(dfa)))
        except TooComplexError:
            return dfa
        if not self._tight:
            self._loosen("pattern")
        return changed

    def text_automaton(self, shape: Shape) -> Dfa:
        patterns = (*shape.every("pattern"), *(FORMAT_PATTERNS[name] for name in shape.every("format")))
        if not self._spares_strings:
            return self.matching(patterns, *shape.counts("Length"))
        if patterns and _is_narrow(dfa := self.matching(patterns, *shape.counts("Length"))):
            return dfa
        if patterns or shape.counts("Length") != (0, None):
            self._loosen("pattern" if patterns else "length")
        return ANYTHING

    def matching(
        self,
        patterns: tuple[str, ...],
        least: int = 0,
        most: int | None = None,
        loosen: Callable[[str], None] | None = None,
    ) -> Dfa:
        def build() -> tuple[Dfa, tuple[str, ...]]:
            if self._states_left <= 0:
                return ANYTHING, ("pattern",)
            dfa, loosened = _strings(patterns[:8], least, most)
            self._states_left -= MAX_STATES if loosened else len(dfa.edges)
            return dfa, loosened + (("pattern",) if len(patterns) > 8 else ())

        dfa, loosened = self._rules.once(("matching", patterns, least, most), build)
        for keyword in loosened:
            (loosen or self._loosen)(keyword)
        return dfa

    def afford(self, build: Callable[[], Dfa]) -> Dfa:
        if self._states_left <= 0:
            raise TooComplexError
        self._states_left -= MAX_STATES
        dfa = build()
        self._states_left += MAX_STATES - len(dfa.edges)
        return dfa

    def number(self, shape: Shape, integer: bool) -> str | None:
        low, high = shape.bounds()
        steps = [Decimal(str(step)) for step in shape.every("multipleOf")]
        if len(set(steps)) > 1:
            self._loosen("multipleOf")
        for step in (*steps[:1], None):
            if low is None and high is None and step is None:
                break
            try:
                key = ("number", low, high, step, integer)
                return self._rules.once(key, lambda: self._signed(low, high, step, integer))  # noqa: B023
            except TooComplexError:
                self._loosen("multipleOf" if step else "number range")
        return "integer" if integer else "number"

    def _signed(self, low: Bound | None, high: Bound | None, step: Decimal | None, integer: bool) -> str | None:
        rules = self._rules
        zero = Bound(Decimal(0), exclusive=True)
        below = max(zero, _negated(high) or zero), _negated(low)
        positive = self.afford(lambda: magnitudes(low, high, step, integer))
        negative = self.afford(lambda: magnitudes(*below, step, integer))
        return rules.any_of(
            rules.add((*sign, rules.automaton(dfa, character_class, ())))
            for sign, dfa in (((), positive), (('"-"',), negative))
            if dfa.edges
        )


def _is_narrow(dfa: Dfa) -> bool:
    """Whether only a few tokens fit at any point of the string, as in a date or a UUID."""
    widths = (sum(high - low + 1 for characters, _ in edges for low, high in characters) for edges in dfa.edges)
    return len(dfa.edges) <= 100 and all(width <= 24 for width in widths)


def _negated(bound: Bound | None) -> Bound | None:
    return bound and Bound(bound.value.copy_negate(), bound.exclusive)


@lru_cache(maxsize=512)
def _strings(patterns: tuple[str, ...], least: int, most: int | None) -> tuple[Dfa, tuple[str, ...]]:
    dfa, loosened = ANYTHING, []
    for pattern in patterns:
        found, exact = pattern_automaton(pattern)
        try:
            dfa = intersect(dfa, found)
        except TooComplexError:
            exact = False
        if not exact:
            loosened.append("pattern")
    for keyword, limits in (("maxLength", (least, most)), ("minLength", (least, None))):
        try:
            return with_length(dfa, *limits), tuple(loosened)
        except TooComplexError:
            loosened.append(keyword)
    return dfa, tuple(loosened)
