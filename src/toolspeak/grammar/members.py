"""Rules for collections whose members may each come once: an object's keys, or the items of a unique list.

A grammar has no memory, so the members that have come are spelled out as states, with one rule for each. In any order
a state is a bit for each tracked member; in declared order it is the number of members passed. Either is paired with a
count where the schema limits that. The transitions depend only on these numbers, so objects of one size share them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from toolspeak.grammar.rules import Rules, Symbols

MAX_TRACKED = 6
"""Remembering which of n members have come takes 2**n rules."""
MAX_DISTINCT = 8
MAX_ORDERED = 200
MAX_DETOUR = 4
"""The most undeclared keys that may come in a row while a required key is missing.

The closing brace is masked at that point, so without a limit the model could write keys forever.
"""
_MAX_STATES = 2048

State = tuple[int, int]
"""A state says which members have been written, and how many."""
Transitions = list[tuple[list[tuple[int, int]], bool]]
"""For each state, this lists the members that may come next with their next states, and whether the closer may come."""


class Member(NamedTuple):
    rule: str
    required: bool


@dataclass(frozen=True)
class Collection:
    members: Sequence[Member]
    other: str | None
    """The rule for members that may come any number of times."""
    least: int
    most: int | None
    separator: Symbols
    closer: Symbols
    is_begun: bool = False
    """A member has already been written, so even the first of these needs a separator before it."""


def distinct(rules: Rules, collection: Collection, loosen: Callable[[str], None], tight: bool) -> str | None:
    """Make the rule for the items of a list in which no item may repeat."""
    if len(collection.members) <= MAX_DISTINCT:
        return any_order(rules, collection, loosen, track_up_to=MAX_DISTINCT)
    if tight:
        return declared_order(rules, collection, loosen)
    loosen("uniqueItems")
    return any_order(rules, collection, lambda _: None)


def any_order(
    rules: Rules, collection: Collection, loosen: Callable[[str], None], track_up_to: int = MAX_TRACKED - 1
) -> str | None:
    """Make the rule for the members in any order, including the closer. Return None if the counts cannot be met."""
    members, least, most = collection.members, collection.least, collection.most
    if not _can_be_met(collection):
        return None
    required = [member for member in members if member.required]
    # Optional members are tracked too where that is affordable, which keeps them from coming twice.
    tracked = members if len(members) <= track_up_to else required[:MAX_TRACKED]
    other = rules.any_of([collection.other, *(member.rule for member in members if member not in tracked)])
    if len(required) > MAX_TRACKED:
        loosen("required")
    if least <= len(required):
        least = 0
    if other and max(least, most or 0) << len(tracked) > _MAX_STATES:
        loosen("member count")
        least, most = 0, None
    if least > 1 and other:
        loosen("member count")
    needed = sum(1 << index for index, member in enumerate(tracked) if member.required)
    detour = (MAX_DETOUR if collection.other else 0) + len(members) - len(tracked)
    counted = least if most is None else most
    if most is None and least and needed:
        counted += detour
    # If the states do not count members, a separate rule limits the undeclared keys before a required one.
    lead: Symbols = ()
    if other and needed and not counted:
        lead = (rules.repeat((other, *collection.separator), 0, detour, ()),)
    transitions = _any_order_transitions(len(tracked), needed, other is not None, least, most, counted)
    return _rules_for(rules, collection, transitions, [*(member.rule for member in tracked), other or ""], lead)


@lru_cache(maxsize=256)
def _any_order_transitions(
    tracked: int, needed: int, has_other: bool, least: int, most: int | None, counted: int
) -> Transitions:
    def moves(state: State) -> Iterator[tuple[int, State]]:
        seen, count = state
        options = [(index, 1 << index) for index in range(tracked)]
        if has_other and (count < counted or not needed & ~seen):
            options.append((tracked, 0))
        for index, bit in options:
            if not seen & bit and (most is None or count + 1 + (needed & ~(seen | bit)).bit_count() <= most):
                yield index, (seen | bit, min(count + 1, counted))

    return _transitions(moves, lambda state: not needed & ~state[0] and state[1] >= least)


def declared_order(rules: Rules, collection: Collection, loosen: Callable[[str], None]) -> str | None:
    """Make the rule for the members in declared order, followed by any others.

    This enforces any number of required ones.
    """
    members, other, least, most = collection.members, collection.other, collection.least, collection.most
    if len(members) > MAX_ORDERED or max(least, most or 0) * (len(members) + 1) ** 2 > 16 * _MAX_STATES:
        loosen("member order")
        return any_order(rules, collection, loosen)
    if not _can_be_met(collection):
        return None
    if least > 1 and other:
        loosen("member count")
    required_from = [sum(member.required for member in members[index:]) for index in range(len(members) + 1)]

    def moves(state: State) -> Iterator[tuple[int, State]]:
        passed, count = state
        for index in range(passed, len(members) + bool(other)):
            after = min(index + 1, len(members))
            room = most is None or count + 1 + required_from[after] <= most
            if room and (other or count + 1 + len(members) - after >= least):
                yield index, (after, min(count + 1, least) if most is None else count + 1)
            if required_from[after] < required_from[passed]:
                return

    transitions = _transitions(moves, lambda state: not required_from[state[0]] and state[1] >= least)
    return _rules_for(rules, collection, transitions, [*(member.rule for member in members), other or ""], ())


def _can_be_met(collection: Collection) -> bool:
    fewest = max(collection.least, sum(member.required for member in collection.members))
    available = collection.other is not None or fewest <= len(collection.members)
    return available and (collection.most is None or fewest <= collection.most)


def _transitions(
    moves: Callable[[State], Iterator[tuple[int, State]]], may_close: Callable[[State], bool]
) -> Transitions:
    states, transitions = [(0, 0)], []
    # The start is never returned to, because no separator comes before the first member.
    numbers: dict[State, int] = {}
    for state in states:
        options = []
        for member, target in moves(state):
            if target not in numbers:
                numbers[target] = len(states)
                states.append(target)
            options.append((member, numbers[target]))
        transitions.append((options, may_close(state)))
    return transitions


def _rules_for(
    rules: Rules, collection: Collection, transitions: Transitions, members: list[str], while_unmet: Symbols
) -> str:
    names = [rules.reserve() for _ in transitions]
    for state, (moves, may_close) in enumerate(transitions):
        options: list[Symbols] = [(members[member], names[target]) for member, target in moves]
        before = collection.separator if state or collection.is_begun else ()
        if not may_close:
            before += while_unmet
        if before and options:
            choice = options[0] if len(options) == 1 else (rules.define(rules.reserve(), options),)
            options = [before + choice]
        rules.define(names[state], [*options, collection.closer] if may_close else options)
    return names[0]
