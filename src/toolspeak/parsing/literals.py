"""Reads values that nest as JSON's do but are spelled in another way, and gives them as JSON text."""

import re
from collections.abc import Callable

from toolspeak.parsing.calls import BrokenCallError, CallContext, UnfinishedCallError
from toolspeak.parsing.json_text import read_scalar
from toolspeak.parsing.live import Certain, as_string
from toolspeak.parsing.scanner import Emit, Scanner, Step, markers, result_of

MAX_DEPTH = 100
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}

QUOTES = markers("'", '"', "'''", '"""')
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[0-7]{1,3}|.)", re.DOTALL)
_BACKSLASH = re.compile(r"\\.?", re.DOTALL)
_LONGEST_ESCAPE = 10
_SHORT_ESCAPES = dict(zip("\\'\"/abfnrtv", "\\'\"/\a\b\f\n\r\t\v", strict=True)) | {"\n": ""}


def as_object(members: dict[str, str]) -> str:
    return "{" + ", ".join(f"{as_string(key)}: {value}" for key, value in members.items()) + "}"


def add_member(members: dict[str, str], key: str, value: str) -> None:
    if members.setdefault(key, value) != value:
        raise BrokenCallError(f"the key {key!r} has two different values")


class LiteralReader:
    """Reads Python's plain data, and JSON's words too. A dialect overrides how strings and keys are written."""

    marks: tuple[str, ...] = (":",)
    """What may stand between a key and its value."""

    def __init__(self, context: CallContext) -> None:
        self.context = context
        self.scanner = context.scanner
        self._depth = 0

    def string(self, is_a_value: bool = False) -> Step[str | None]:
        """Read the string at the cursor and return its text, or None if no string begins there."""
        scanner = self.scanner
        if not (quote := (yield from scanner.take(QUOTES))):
            return None
        start, emit = scanner.offset, self.reporting(_up_to_an_open_escape, is_a_value)
        while self.is_escaped((yield from self.find(quote, emit)), start):
            scanner.advance(1)
        written = scanner.since(start)
        scanner.advance(len(quote))
        return unescaped(written)

    def key(self) -> Step[str | None]:
        return self.string()

    def reporting(self, certain: Certain, is_a_value: bool = True) -> Emit | None:
        return self.context.live.string(self.scanner, certain) if is_a_value else None

    def find(self, quote: str, emit: Emit | None) -> Step[int]:
        """Advance through a string to this quote, and return its offset."""
        context, interrupts = self.context, self.context.interrupts
        context.in_string = True
        found = yield from self.scanner.until(
            markers(quote, *interrupts), emit, wakes_on="" if interrupts else quote[-1]
        )
        context.in_string = False
        if found != quote:
            raise BrokenCallError("the reasoning ended inside a string") if found else UnfinishedCallError()
        return self.scanner.offset

    def is_escaped(self, offset: int, string_start: int) -> bool:
        first = offset
        while first > string_start and self.scanner.between(first - 1, first) == "\\":
            first -= 1
        return (offset - first) % 2 == 1

    def value(self) -> Step[str]:
        if (text := (yield from self.string(is_a_value=True))) is not None:
            return self.reported(as_string(text))
        if not (opener := (yield from self.scanner.take(markers("{", "[", "(")))):
            return self.reported((yield from read_scalar(self.context, PYTHON_WORDS)))
        if self._depth == MAX_DEPTH:
            raise BrokenCallError(f"the arguments nest deeper than {MAX_DEPTH} levels")
        self._depth += 1
        self.context.live.add(opener.replace("(", "["))
        if opener == "{":
            value = as_object((yield from self.members(self.key, self.marks, self.value, "}")))
        else:
            value = yield from self._items("]" if opener == "[" else ")")
        self._depth -= 1
        self.context.live.add(value[-1])
        return value

    def reported(self, value: str) -> str:
        self.context.live.value(value)
        return value

    def members(
        self, key: Callable[[], Step[str | None]], marks: tuple[str, ...], value: Callable[[], Step[str]], closer: str
    ) -> Step[dict[str, str]]:
        """Read an object from just after its opener.

        The outermost members are the arguments, and their spelling is kept.
        """
        scanner, context = self.scanner, self.context
        members: dict[str, str] = {}
        while (yield from self._goes_on(closer, is_first=not members)):
            name = yield from key()
            yield from scanner.space()
            if name is None or not (yield from scanner.take(markers(*marks))):
                raise self.context.fault(f"a key and {marks[0]!r} are missing")
            yield from scanner.space()
            start = scanner.offset
            if name in members:
                context.live.pause()
            context.live.member(name, is_first=not members)
            add_member(members, name, (yield from value()))
            if not self._depth:
                context.own.spellings[name] = scanner.since(start)
        return members

    def _items(self, closer: str) -> Step[str]:
        items: list[str] = []
        while (yield from self._goes_on(closer, is_first=not items)):
            self.context.live.add(", " if items else "")
            items.append((yield from self.value()))
        return "[" + ", ".join(items) + "]"

    def _goes_on(self, closer: str, is_first: bool) -> Step[bool]:
        """Read the comma before the next item or the closer, and return whether there is another item."""
        scanner = self.scanner
        yield from scanner.space()
        has_comma = not is_first and (yield from scanner.take(markers(",")))
        yield from scanner.space()
        if (yield from scanner.take(markers(closer))):
            return False
        if not (is_first or has_comma):
            raise self.context.fault(f"a comma or {closer!r} is missing")
        return True


def python_collection(text: str) -> str | None:
    """Convert the text to JSON if it is a list or dict of plain data as Python prints one. Otherwise return None."""
    scanner = Scanner()
    scanner.end("eos", text.strip())
    try:
        value = result_of(LiteralReader(CallContext(scanner)).value())
    except (BrokenCallError, UnfinishedCallError):
        return None
    return value if scanner.at_end and value[0] in "[{" else None


def unescaped(written: str) -> str:
    text = _ESCAPE.sub(_meaning, written)
    # JSON writes some characters as two escapes, which are joined here.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass") if "\\u" in written else text


def _up_to_an_open_escape(written: str) -> tuple[str, str]:
    starts = (escape.start() for escape in _BACKSLASH.finditer(written))
    end = next((start for start in starts if start > len(written) - _LONGEST_ESCAPE), len(written))
    if "\ud800" <= unescaped(written[:end])[-1:] < "\udc00":
        end = max(end - len("\\ud800"), 0)
    return unescaped(written[:end]), written[end:]


def _meaning(escape: re.Match[str]) -> str:
    """Return the text that an escape stands for. As in Python, an unknown escape stands for itself."""
    code = escape[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _SHORT_ESCAPES.get(code, escape[0])
