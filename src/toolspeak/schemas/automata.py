"""Deterministic automata over characters.

Patterns, formats, number ranges and the beginnings of calls all become these. They can be intersected, and an engine
follows one with a single stack, however ambiguous the pattern was.

Every automaton is made by `explore`. It is given a start state, which may be any hashable value, and a function that
lists a state's moves. It numbers the states that it reaches, and then drops those from which no accepting state can
be reached, so a model is never led into a dead end. An operation is therefore just a choice of state: a pair of states
for an intersection, a state and a count for a length, the rests of the words for a word list. Edges carry ranges of
code points, so their cost does not depend on the size of the alphabet.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from toolspeak.cpu_budget import checkpoint

State = TypeVar("State", bound=Hashable)
CharSet = tuple[tuple[int, int], ...]
"""Sorted, disjoint, inclusive ranges of code points."""

ANY: CharSet = ((0, 0xD7FF), (0xE000, 0x10FFFF))
MAX_STATES = 1500


class TooComplexError(Exception):
    """The automaton would be too large to be worth sending to an engine."""


def union(ranges: Iterable[tuple[int, int]]) -> CharSet:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def characters_of(text: Iterable[str]) -> CharSet:
    return union((ord(character), ord(character)) for character in text)


@lru_cache(maxsize=8192)
def common(first: CharSet, second: CharSet) -> CharSet:
    return tuple((max(a, c), min(b, d)) for a, b in first for c, d in second if a <= d and c <= b)


def all_but(characters: CharSet) -> CharSet:
    lows = [0, *(high + 1 for _, high in characters)]
    highs = [*(low - 1 for low, _ in characters), 0x10FFFF]
    return common(ANY, tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high))


def contains(characters: CharSet, code: int) -> bool:
    return any(low <= code <= high for low, high in characters)


@dataclass(frozen=True, eq=False)
class Dfa:
    """State 0 is the start, and every state can reach an accepting one. With no states, nothing matches."""

    edges: tuple[tuple[tuple[CharSet, int], ...], ...]
    accepting: frozenset[int]

    def step(self, state: int, character: str) -> int | None:
        """Return the next state, or None if no match can go on with this character."""
        code = ord(character)
        for characters, target in self.edges[state]:
            for low, high in characters:
                if low <= code <= high:
                    return target
        return None

    def after(self, text: str) -> int | None:
        """Return the state that this text leads to, or None if no match begins with it."""
        state: int | None = 0 if self.edges else None
        for character in text:
            if state is not None:
                state = self.step(state, character)
        return state

    def matches(self, text: str) -> bool:
        return self.after(text) in self.accepting


def explore(
    start: State, moves: Callable[[State], Iterable[tuple[CharSet, State]]], accepts: Callable[[State], bool]
) -> Dfa:
    """Build the automaton of all states that `moves` reaches from `start`, without the dead ends."""
    states, numbers = [start], {start: 0}
    edges: list[dict[int, list[tuple[int, int]]]] = []
    sources: dict[int, list[int]] = defaultdict(list)
    for number, state in enumerate(states):
        checkpoint()
        edges.append(defaultdict(list))
        for characters, target in moves(state):
            if target not in numbers:
                if len(states) == MAX_STATES:
                    raise TooComplexError
                numbers[target] = len(states)
                states.append(target)
            edges[number][numbers[target]] += characters
        for reached in edges[number]:
            sources[reached].append(number)

    accepting = [number for number, state in enumerate(states) if accepts(state)]
    alive, pending = set(accepting), list(accepting)
    while pending:
        found = set(sources[pending.pop()]) - alive
        alive |= found
        pending += found
    kept = {old: new for new, old in enumerate(sorted(alive))}
    return Dfa(
        tuple(tuple((union(ranges), kept[to]) for to, ranges in edges[old].items() if to in kept) for old in kept),
        frozenset(kept[old] for old in accepting),
    )


NOTHING = Dfa((), frozenset())
ANYTHING = Dfa((((ANY, 0),),), frozenset({0}))


def intersect(first: Dfa, second: Dfa) -> Dfa:
    if first is ANYTHING or not second.edges:
        return second
    if second is ANYTHING or not first.edges:
        return first
    return explore(
        (0, 0),
        lambda pair: [
            (shared, (one, other))
            for these, one in first.edges[pair[0]]
            for those, other in second.edges[pair[1]]
            if (shared := common(these, those))
        ],
        lambda pair: pair[0] in first.accepting and pair[1] in second.accepting,
    )


def complement(dfa: Dfa) -> Dfa:
    """Build the automaton of all other texts.

    State -1 is where a text goes once it can no longer match the original.
    """

    def moves(state: int) -> list[tuple[CharSet, int]]:
        edges = dfa.edges[state] if state >= 0 else ()
        others = all_but(union(span for characters, _ in edges for span in characters))
        return [*edges, (others, -1)] if others else list(edges)

    return explore(0 if dfa.edges else -1, moves, lambda state: state not in dfa.accepting)


def with_length(dfa: Dfa, least: int, most: int | None) -> Dfa:
    if not dfa.edges or (not least and most is None):
        return dfa

    def moves(pair: tuple[int, int]) -> list[tuple[CharSet, tuple[int, int]]]:
        state, length = pair
        if length == most:
            return []
        # With no maximum, all lengths from the minimum on are one state.
        longer = min(length + 1, least) if most is None else length + 1
        return [(characters, (target, longer)) for characters, target in dfa.edges[state]]

    return explore((0, 0), moves, lambda pair: pair[0] in dfa.accepting and pair[1] >= least)


def one_of(texts: Iterable[str]) -> Dfa:
    def moves(rests: frozenset[str]) -> list[tuple[CharSet, frozenset[str]]]:
        firsts = sorted({rest[0] for rest in rests if rest})
        return [(characters_of(c), frozenset(rest[1:] for rest in rests if rest.startswith(c))) for c in firsts]

    return explore(frozenset(texts), moves, lambda rests: "" in rests)
