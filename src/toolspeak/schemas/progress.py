"""Bounds how long a model can write a string without getting nearer to a match.

A state's distance is the fewest characters from it to a match. A move is idle if it does not shorten that distance.
The new automaton pairs each state with the count of idle moves so far, up to an allowance.
"""

from collections import defaultdict
from functools import lru_cache

from toolspeak.schemas.automata import MAX_STATES, CharSet, Dfa, explore

BEFORE_GIVING_UP = 32
BEFORE_BEING_DRIVEN = 96


@lru_cache(maxsize=512)
def can_lose_progress(dfa: Dfa) -> bool:
    """Whether ordinary text leads away from a match, as when a pattern is searched for or follows `.*`."""
    distance = _distances(dfa)
    return any(
        0 < distance[state] < distance[target] and characters[-1][1] > 0xFFFF
        for state, edges in enumerate(dfa.edges)
        for characters, target in edges
    )


def free_to_give_up(dfa: Dfa) -> Dfa:
    """Return an automaton in which a string may also end unmatched, once enough of it has made no progress."""
    return _counting_idle_moves(dfa, BEFORE_GIVING_UP, give_up=True)


def driven_to_a_match(dfa: Dfa) -> Dfa:
    """Return an automaton in which a string can only move toward a match, once enough of it has made no progress."""
    return _counting_idle_moves(dfa, BEFORE_BEING_DRIVEN, give_up=False)


def _counting_idle_moves(dfa: Dfa, allowance: int, give_up: bool) -> Dfa:
    distance = _distances(dfa)
    allowance = min(allowance, MAX_STATES // max(len(dfa.edges), 1) - 1)
    if not dfa.edges or allowance < 16:
        return dfa

    def moves(pair: tuple[int, int]) -> list[tuple[CharSet, tuple[int, int]]]:
        state, idle = pair
        found = []
        for characters, target in dfa.edges[state]:
            is_idle = 0 < distance[state] <= distance[target]
            if give_up or idle + is_idle <= allowance:
                found.append((characters, (target, min(idle + is_idle, allowance))))
        return found

    return explore((0, 0), moves, lambda pair: pair[0] in dfa.accepting or (give_up and pair[1] == allowance))


def _distances(dfa: Dfa) -> dict[int, int]:
    sources = defaultdict(list)
    for state, edges in enumerate(dfa.edges):
        for _, target in edges:
            sources[target].append(state)
    distance = dict.fromkeys(dfa.accepting, 0)
    reached = list(distance)
    for state in reached:
        for source in sources[state]:
            if source not in distance:
                distance[source] = distance[state] + 1
                reached.append(source)
    return distance
