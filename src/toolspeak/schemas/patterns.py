"""From a pattern to the automaton of the strings in which it finds a match.

The pattern's tree becomes a nondeterministic automaton by Thompson's construction: steps read a character, and skips
read nothing. An anchor is a skip that may be taken only at the start or at the end. Loops on the first and last node
let a match begin and end anywhere. The subset construction then makes it deterministic: a state is the set of nodes
that the text so far can reach. That can be exponential, so all work is counted, and past a bound the result is an
automaton that admits anything.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from toolspeak.schemas.automata import ANY, ANYTHING, CharSet, Dfa, TooComplexError, complement, explore, intersect
from toolspeak.schemas.pattern_syntax import (
    Alternation,
    Anchor,
    Characters,
    LookaheadAssertion,
    Node,
    PatternParser,
    Repeat,
    Series,
)

_MAX_NODES = 6000
_MAX_WORK = 150_000
_START, _MATCHED = 0, 1


@lru_cache(maxsize=512)
def pattern_automaton(pattern: str) -> tuple[Dfa, bool]:
    """Return a pattern's automaton and whether it is exact. An inexact one admits more than the pattern, never less."""
    parser = PatternParser(pattern)
    try:
        node = parser.parse()
        dfa, exact = ANYTHING, parser.exact
        # Lookaheads right after ^ are conditions on the whole string, the usual way to write "must contain".
        if parser.exact and isinstance(node, Series) and node.items[:1] == (Anchor(at_start=True),):
            start, *items = node.items
            while items and isinstance(ahead := items[0], LookaheadAssertion):
                condition = _Nfa(Series((start, ahead.item)))
                if condition.exact:
                    found = condition.deterministic()
                    dfa = intersect(dfa, complement(found) if ahead.negative else found)
                exact &= condition.exact
                del items[0]
            node = Series((start, *items))
        rest = _Nfa(node)
        return intersect(dfa, rest.deterministic()), exact and rest.exact
    except TooComplexError:
        return ANYTHING, False


def automaton_of(pattern: str) -> Dfa:
    """Return the automaton of the texts that one of toolspeak's own patterns matches from start to end."""
    dfa, exact = pattern_automaton(f"^(?:{pattern})$")
    assert exact, pattern
    return dfa


class _Nfa:
    def __init__(self, node: Node) -> None:
        self.exact = True
        self._steps: dict[int, list[tuple[CharSet, int]]] = defaultdict(list)
        self._skips: dict[int, list[tuple[Anchor | None, int]]] = defaultdict(list)
        self._nodes = _MATCHED + 1
        self._work = 0
        # A match may begin and end anywhere.
        self._steps[_START].append((ANY, _START))
        self._steps[_MATCHED].append((ANY, _MATCHED))
        end = self._build(node, _START)
        self._skips[end].append((None, _MATCHED))

    def deterministic(self) -> Dfa:
        return explore(
            (self._closure([_START], at_start=True), True),
            self._moves,
            lambda state: _MATCHED in self._closure(state[0], at_start=state[1], at_end=True),
        )

    def _new(self, *sources: int, when: Anchor | None = None) -> int:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise TooComplexError
        for source in sources:
            self._skips[source].append((when, self._nodes))
        return self._nodes

    def _build(self, node: Node, start: int) -> int:
        match node:
            case Characters(characters):
                end = self._new()
                self._steps[start].append((characters, end))
                return end
            case Series(items):
                start = self._new(start)
                for item in items:
                    start = self._build(item, start)
                return start
            case Alternation(options):
                return self._new(*[self._build(option, start) for option in options])
            case Anchor():
                return self._new(start, when=node)
            case LookaheadAssertion():
                self.exact = False
                return self._new(start)
            case Repeat(item, least, most):
                for _ in range(least):
                    start = self._build(item, start)
                ends = [self._new(start)]
                if most is None:
                    end = self._build(item, ends[0])
                    self._skips[end].append((None, ends[0]))
                for _ in range(least, most or 0):
                    ends.append(self._build(item, ends[-1]))
                return self._new(*ends)

    def _closure(self, nodes: Iterable[int], at_start: bool = False, at_end: bool = False) -> frozenset[int]:
        reached = set(nodes)
        pending = list(reached)
        while pending:
            for anchor, target in self._skips.get(pending.pop(), ()):
                if target not in reached and (anchor is None or (at_start if anchor.at_start else at_end)):
                    reached.add(target)
                    pending.append(target)
        self._spend(len(reached))
        return frozenset([_MATCHED] if _MATCHED in reached else reached)

    def _moves(self, state: tuple[frozenset[int], bool]) -> list[tuple[CharSet, tuple[frozenset[int], bool]]]:
        spans = [(low, high, to) for node in state[0] for these, to in self._steps.get(node, ()) for low, high in these]
        bounds = sorted({bound for low, high, _ in spans for bound in (low, high + 1)})
        self._spend(len(spans) * len(bounds) // 8)
        by_targets: dict[frozenset[int], list[tuple[int, int]]] = defaultdict(list)
        for first, after in pairwise(bounds):
            if targets := frozenset(to for low, high, to in spans if low <= first <= high):
                by_targets[targets].append((first, after - 1))
        return [(tuple(ranges), (self._closure(targets), False)) for targets, ranges in by_targets.items()]

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise TooComplexError
