"""The interface between a call's head and its arguments, and the reading of the call's closer."""

from typing import NamedTuple, Protocol

from toolspeak.parsing import json_text
from toolspeak.parsing.calls import BrokenCallError, CallContext
from toolspeak.parsing.scanner import Step, markers
from toolspeak.syntax.label import Label
from toolspeak.syntax.part import Part


class Frame(NamedTuple):
    """The markup that stands around a call's arguments."""

    head: Label | None
    closer: str
    list_closers: tuple[str, ...]

    @property
    def ends(self) -> tuple[str, ...]:
        return self.closer, *self.list_closers


class Dialect(Protocol):
    """What a call's head needs from the dialect of its arguments."""

    @property
    def openings(self) -> tuple[str, ...]:
        """The texts that the arguments can begin with."""

    @property
    def beginning(self) -> str:
        """A regular expression for as much of the arguments as is needed to tell them from prose."""

    @property
    def has_opener(self) -> bool:
        """Whether the arguments begin with a marker of their own, which tells them from those of another dialect."""

    def read(self, context: CallContext, frame: Frame, name: str) -> Step[str]:
        """Read up to the call's closer, and return one JSON object."""

    def begin_despite_a_slip(self, context: CallContext, frame: Frame, name: str) -> Step[bool]:
        """Whether this declared tool's arguments begin at the cursor, in some way that is not the usual one."""


def close(closer: str, context: CallContext, followers: tuple[str, ...] = ()) -> Step[None]:
    """Read a closer. If it is missing although the call is plainly over, note that as a repair."""
    scanner = context.scanner
    yield from json_text.skip_surplus_braces(context)
    if not closer:
        return
    yield from scanner.space()
    endings = markers(closer, *followers, *context.followers)
    ending = yield from scanner.peek(endings)
    if ending == closer:
        scanner.advance(len(closer))
        return
    if not ending:
        if not scanner.ends_before(endings):
            raise BrokenCallError("text follows the arguments")
        scanner.skip_to_end()
    context.repairs.append("the call's closer is missing")


class DialectPart(Part, frozen=True):
    @property
    def markers(self) -> tuple[str, ...]:
        return ()

    @property
    def closers(self) -> tuple[str, ...]:
        return ()

    @property
    def has_opener(self) -> bool:
        return False

    @property
    def needs_closer(self) -> bool:
        """Whether only the call's closer shows that the arguments are over."""
        return False

    def begin_despite_a_slip(self, context: CallContext, frame: Frame, name: str) -> Step[bool]:
        """Only a dialect with a label for each key can be sure what a slip means, so the others accept none."""
        yield from ()
        return False
