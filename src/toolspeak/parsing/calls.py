"""The state that is shared while one call is read, and the errors with which reading it can end."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from toolspeak.conversation import OwnCall, Tool
from toolspeak.events import Channel
from toolspeak.parsing.live import LiveArguments
from toolspeak.parsing.scanner import LONGEST_LOOKAHEAD, Scanner, markers

MAX_NAME = 128


class NotACallError(Exception):
    """No call begins at the opener, so the opener is text."""


class BrokenCallError(Exception):
    """The call cannot be read. The cursor is at the fault."""


class UnfinishedCallError(Exception):
    """The output ended inside the call."""


class Guess(NamedTuple):
    """Identifies a value that has two readings, so that it can be found again when the turn is rewritten."""

    call: int
    tool: str
    key: str


@dataclass(slots=True)
class CallContext:
    """What surrounds one call, and what was found while it was read."""

    scanner: Scanner
    tools: Mapping[str, Tool] = field(default_factory=dict)
    followers: tuple[str, ...] = ()
    """Markers that show a call to be over although its closer is missing."""
    interrupts: tuple[str, ...] = ()
    """Markers that end the channel even from inside a value."""
    framing: tuple[str, ...] = ()
    channel: Channel = "content"
    in_list: bool = False
    declared_only: bool = False
    """If this is set, markup that names an undeclared tool is text and not a call."""
    ordinal: int = 0
    """How many calls began before this one."""
    confirmed: Collection[Guess] = ()
    """Values that also ended in their own closer in an earlier attempt, and so are taken as the model wrote them."""

    in_string: bool = False
    looping: bool = False
    """One object has been given the same key three times."""
    unfinished: bool = False
    repairs: list[str] = field(default_factory=list)
    guesses: list[Guess] = field(default_factory=list)
    own: OwnCall = field(default_factory=OwnCall)
    live: LiveArguments = field(default_factory=LiveArguments)

    def may_name(self, name: str) -> bool:
        return name in self.tools or (len(name) <= MAX_NAME and not self.declared_only)

    def fault(self, reason: str, *expected: str) -> Exception:
        """Make the error for a missing marker. The call is unfinished if the output ends here, else broken."""
        return UnfinishedCallError() if self.scanner.ends_before(markers(*expected)) else BrokenCallError(reason)


def longest_head(tools: Collection[str]) -> int:
    """Return how many characters to look ahead for the end of a call's head. Any declared name fits within that."""
    return LONGEST_LOOKAHEAD + max(map(len, tools), default=0)
