"""Automata for numbers in a range and on a grid. They admit decimal notation only, with no exponent.

Each condition is a small automaton over the digits, and the result is their intersection: the spelling of a number, a
comparison with each bound digit by digit, and the remainder of a long division by the step.
"""

from collections.abc import Callable, Hashable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, TypeVar

from toolspeak.schemas.automata import NOTHING, CharSet, Dfa, characters_of, explore, intersect
from toolspeak.schemas.patterns import pattern_automaton

State = TypeVar("State", bound=Hashable)

_ALPHABET = [(character, characters_of(character)) for character in "0123456789."]


class Bound(NamedTuple):
    value: Decimal
    exclusive: bool


@lru_cache(maxsize=1024)
def magnitudes(low: Bound | None, high: Bound | None, step: Decimal | None, integer: bool) -> Dfa:
    """Build the automaton of the unsigned numbers between the bounds that are multiples of `step`."""
    if high and high.value < 0:
        return NOTHING
    dfa, _ = pattern_automaton(r"^(0|[1-9]\d*)$" if integer else r"^(0|[1-9]\d*)(\.\d+)?$")
    if low and (low.value > 0 or (low.value == 0 and low.exclusive)):
        dfa = intersect(dfa, _compared(low, side=1))
    if high:
        dfa = intersect(dfa, _compared(high, side=-1))
    return intersect(dfa, _multiples(step, integer)) if step else dfa


def _walk(start: State, step: Callable[[State, str], State | None], accepts: Callable[[State], bool]) -> Dfa:
    def moves(state: State) -> list[tuple[CharSet, State]]:
        return [(characters, after) for c, characters in _ALPHABET if (after := step(state, c)) is not None]

    return explore(start, moves, accepts)


def _compared(bound: Bound, side: int) -> Dfa:
    """Build the automaton of the numbers on one side of a bound.

    A state holds the part of the number being read, the count of its digits, and how they compare with the bound's so
    far.
    """
    whole, _, fraction = format(bound.value.copy_abs(), "f").partition(".")
    fraction = fraction.rstrip("0")

    def order(digit: str, other: str) -> int:
        return (digit > other) - (digit < other)

    def step(state: tuple[str, int, int], character: str) -> tuple[str, int, int]:
        part, read, so_far = state
        if part == "settled":
            return state
        if part == "whole" and character != ".":
            if read == len(whole):
                return "settled", 0, 1
            return "whole", read + 1, so_far or order(character, whole[read])
        if part == "whole":
            so_far, places = at_the_point(read, so_far), 0
        else:
            so_far, places = order(character, fraction[read : read + 1] or "0"), min(read + 1, len(fraction))
        return ("settled", 0, so_far) if so_far else ("fraction", places, 0)

    def at_the_point(read: int, so_far: int) -> int:
        """Compare at the decimal point. A number with fewer digits before the point is smaller, whatever they are."""
        return -1 if read < len(whole) else so_far

    def accepts(state: tuple[str, int, int]) -> bool:
        part, read, so_far = state
        if part == "whole":
            so_far, read = at_the_point(read, so_far), 0
        if so_far == 0 and read < len(fraction):
            so_far = -1  # The bound has more digits, and the last of them is not 0.
        return so_far == side or (so_far == 0 and not bound.exclusive)

    return _walk(("whole", 0, 0), step, accepts)


def _multiples(unit: Decimal, integer: bool) -> Dfa:
    """Build the automaton of the multiples of `unit`.

    A state holds the remainder and the number of decimal places read, which is -1 before the point.
    """
    places = 0 if integer else len(format(unit, "f").partition(".")[2].rstrip("0"))
    modulus = (Fraction(unit) * 10**places).numerator

    def step(state: tuple[int, int], character: str) -> tuple[int, int] | None:
        remainder, read = state
        if character == ".":
            return None if integer else (remainder, 0)
        if read == places:
            return state if character == "0" else None
        return (remainder * 10 + int(character)) % modulus, read if read < 0 else read + 1

    return _walk((0, -1), step, lambda state: state[0] * pow(10, places - max(state[1], 0), modulus) % modulus == 0)
