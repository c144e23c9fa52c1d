"""What every reader of a call works with, and the ways in which reading one can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from toolspeak.conversation import Tool
from toolspeak.parsing.scanner import Scanner, markers

MAX_NAME = 128
UNFINISHED = "the turn ended inside the call"


class NotACallError(Exception):
    """No header follows the opener, so the opener is text."""


class BrokenCallError(Exception):
    """The call cannot be read. The cursor is at the fault."""


class UnfinishedCallError(Exception):
    """The output ended inside the call."""


@dataclass(slots=True)
class CallContext:
    scanner: Scanner
    tools: Mapping[str, Tool]
    followers: tuple[str, ...]
    """Markers that show a call to be over although its closer is missing."""
    interrupts: tuple[str, ...]
    """Markers that end the channel even from inside a value."""
    wrapped: bool = False
    in_string: bool = False
    looping: bool = False
    """One object has been given the same key three times."""
    repairs: list[str] = field(default_factory=list)

    @property
    def longest_header(self) -> int:
        """A declared name is never too long, even inside an id."""
        return max(MAX_NAME, max(map(len, self.tools), default=0) + 20)

    def no_header(self, *expected: str) -> Exception:
        """What it means that none of the `expected` markers is at the cursor, where a header needs one."""
        scanner = self.scanner
        cut = scanner.stop == "length" and scanner.ends_before(markers(*expected))
        return UnfinishedCallError() if cut else NotACallError()

    def fault(self, reason: str, *expected: str) -> Exception:
        """The same, inside the body of a call."""
        return UnfinishedCallError() if self.scanner.ends_before(markers(*expected)) else BrokenCallError(reason)
