"""Rules for collections whose members may each come once: an object's keys, or the items of a unique list."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from toolspeak.grammar.rules import Rules, Symbols

MAX_TRACKED = 6
"""Remembering which of n members have come takes 2**n rules."""
MAX_DISTINCT = 8
MAX_ORDERED = 200
_MAX_STATES = 2048

State = tuple[int, int]
"""Which members have come, and how many."""


class Member(NamedTuple):
    rule: str
    required: bool


@dataclass(frozen=True)
class Collection:
    members: Sequence[Member]
    other: str | None
    """What may come any number of times."""
    least: int
    most: int | None
    separator: Symbols
    closer: Symbols


def distinct(rules: Rules, collection: Collection, loosen: Callable[[str], None], tight: bool) -> str | None:
    """The items of a unique list."""
    if len(collection.members) <= MAX_DISTINCT:
        return any_order(rules, collection, loosen, track_up_to=MAX_DISTINCT)
    if tight:
        return declared_order(rules, collection, loosen)
    loosen("uniqueItems")
    return any_order(rules, collection, loosen)


def any_order(
    rules: Rules, collection: Collection, loosen: Callable[[str], None], track_up_to: int = MAX_TRACKED - 1
) -> str | None:
    """The members in any order, up to and including the closer. None if the counts cannot be met."""
    members, least, most = collection.members, collection.least, collection.most
    if not _can_be_met(collection):
        return None
    required = [member for member in members if member.required]
    # Tracking optional members too keeps them from coming twice.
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
    options = [(member.rule, 1 << index) for index, member in enumerate(tracked)] + ([(other, 0)] if other else [])

    def moves(state: State) -> Iterator[tuple[str, State]]:
        seen, count = state
        for rule, bit in options:
            if not seen & bit and (most is None or count + 1 + (needed & ~(seen | bit)).bit_count() <= most):
                yield rule, (seen | bit, min(count + 1, least) if most is None else count + 1)

    return _rules_for(rules, collection, moves, lambda state: not needed & ~state[0] and state[1] >= least)


def declared_order(rules: Rules, collection: Collection, loosen: Callable[[str], None]) -> str | None:
    """The members in their order and then any others, which enforces any number of required members."""
    members, other, least, most = collection.members, collection.other, collection.least, collection.most
    if len(members) > MAX_ORDERED or max(least, most or 0) * (len(members) + 1) ** 2 > 16 * _MAX_STATES:
        loosen("member order")
        return any_order(rules, collection, loosen)
    if not _can_be_met(collection):
        return None
    if least > 1 and other:
        loosen("member count")
    required_from = [sum(member.required for member in members[index:]) for index in range(len(members) + 1)]

    def moves(state: State) -> Iterator[tuple[str, State]]:
        passed, count = state
        choices = [(member.rule, index + 1) for index, member in enumerate(members)][passed:]
        for rule, after in choices + ([(other, len(members))] if other else []):
            room = most is None or count + 1 + required_from[after] <= most
            if room and (other or count + 1 + len(members) - after >= least):
                yield rule, (after, min(count + 1, least) if most is None else count + 1)
            if required_from[after] < required_from[passed]:
                return

    return _rules_for(rules, collection, moves, lambda state: not required_from[state[0]] and state[1] >= least)


def _can_be_met(collection: Collection) -> bool:
    fewest = max(collection.least, sum(member.required for member in collection.members))
    available = collection.other is not None or fewest <= len(collection.members)
    return available and (collection.most is None or fewest <= collection.most)


def _rules_for(
    rules: Rules,
    collection: Collection,
    moves: Callable[[State], Iterator[tuple[str, State]]],
    may_close: Callable[[State], bool],
) -> str:
    after_member: dict[State, str] = {}
    pending: list[State] = []

    def define(name: str, state: State, separator: Symbols) -> str:
        options: list[Symbols] = []
        for rule, target in moves(state):
            if target not in after_member:
                after_member[target] = rules.reserve()
                pending.append(target)
            options.append((rule, after_member[target]))
        if separator and options:
            options = [(*separator, *options[0]) if len(options) == 1 else (*separator, rules.add(*options))]
        return rules.define(name, [*options, collection.closer] if may_close(state) else options)

    start = define(rules.reserve(), (0, 0), ())
    while pending:
        state = pending.pop()
        define(after_member[state], state, collection.separator)
    return start
