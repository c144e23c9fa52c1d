"""Free text as a format describes it: phases, each with the markers that lead out of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from toolspeak.schemas.automata import Dfa


@dataclass(frozen=True)
class Leave:
    """At this marker the free text ends, and the named rule takes over."""

    rule: str


@dataclass(frozen=True)
class Fork:
    """At this marker either the rule of a call takes over, or the text goes on for as long as it is not a call."""

    rule: str
    phase: str
    quoted_phase: str
    """The phase that takes over if the text does become a call, in a place where a call may be a quotation."""
    binding: Callable[[bool], Dfa]
    """Returns the automaton of the texts that begin a call, given whether the opener is in the middle of a sentence."""


@dataclass(frozen=True)
class Phase:
    markers: Mapping[str, str | Leave | Fork | None] = field(default_factory=dict)
    """What each marker leads to: a phase, another rule, a fork, or None if the marker must not be written."""
    may_end: bool = False
    on_text: str = ""
    """The phase that follows as soon as anything but whitespace is written."""
    quoting: Literal["", "inline", "all"] = ""
    """What makes markers text: nothing, or code spans and quotation marks, or also fences and block quotes."""
