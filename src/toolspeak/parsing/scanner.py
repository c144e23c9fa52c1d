"""Finds markers in text that arrives in pieces."""

import re
from collections.abc import Callable, Generator, Iterable
from functools import lru_cache
from io import StringIO
from typing import TypeVar

from toolspeak.events import Stop

T = TypeVar("T")
Step = Generator[None, None, T]
"""A reader: it yields to wait for more text, and returns what it read."""

_SPACE = re.compile(r"\s*")


class Markers:
    """Literal strings, with one pattern that matches any of them or a beginning of one at the end of the text."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.whole = frozenset(texts)
        self.beginnings = frozenset(text[:length] for text in self.whole for length in range(1, len(text)))
        self.pattern = re.compile("|".join(_branches(self.whole)) or "(?!)")
        firsts = re.escape("".join({text[0] for text in self.whole}))
        self.is_free_of = re.compile(f"[^{firsts}]*" if firsts else "(?s:.*)").fullmatch
        self.whole_pattern = re.compile("|".join(map(re.escape, sorted(self.whole, key=len, reverse=True))) or "(?!)")


@lru_cache(maxsize=512)
def markers(*texts: str) -> Markers:
    return Markers(text for text in texts if text)


def _branches(texts: frozenset[str]) -> list[str]:
    branches = []
    for first in sorted({text[0] for text in texts if text}):
        rests = frozenset(text[1:] for text in texts if text.startswith(first))
        endings = [*_branches(rests), "" if "" in rests else r"\Z"]
        branches.append(f"{re.escape(first)}(?:{'|'.join(endings)})")
    return branches


class Scanner:
    """A cursor over the output. Only the unread part is kept in `text`, so a piece costs the same at any length."""

    def __init__(self) -> None:
        self.text = ""
        self.position = 0
        self.stop: Stop | None = None
        """Why the output ended, once it has."""
        self.wakes_on = ""
        """While a reader waits: a character without which no piece can matter to it, so that pieces may pile up."""
        self.passes: Callable[[str], object] | None = None
        """While a reader waits: a test for pieces that it would only pass over, which need not wake it."""
        self.emit: Callable[[str], object] | None = None
        """What that reader would do with them."""
        self.base = 0
        """The offset of `text`."""
        self._output = StringIO(newline="")
        self.record = self._output.write

    def add(self, piece: str) -> None:
        self.record(piece)
        self.base += self.position
        self.text = self.text[self.position :] + piece
        self.position = 0
        self.wakes_on, self.passes = "", None

    def wait(self, passes: Callable[[str], object], emit: Callable[[str], object] | None = None) -> None:
        """Call before yielding, to be spared the pieces that pass the test."""
        if self.position == len(self.text):
            self.base += self.position
            self.text, self.position, self.passes, self.emit = "", 0, passes, emit

    @property
    def offset(self) -> int:
        return self.base + self.position

    def between(self, start: int, end: int) -> str:
        if start >= self.base:
            return self.text[start - self.base : end - self.base]
        self._output.seek(start)
        text = self._output.read(end - start)
        self._output.seek(0, 2)
        return text

    def since(self, start: int) -> str:
        return self.between(start, self.offset)

    def rewind(self, offset: int) -> None:
        if offset < self.base:
            self.text = self.between(offset, self.base) + self.text
            self.base = offset
        self.position = offset - self.base

    def next_character(self) -> Step[str]:
        """The character at the cursor, or nothing at the end of the output."""
        while self.position == len(self.text) and not self.stop:
            yield
        return self.text[self.position : self.position + 1]

    def peek(self, wanted: Markers) -> Step[str]:
        """The marker at the cursor, if there is one."""
        while True:
            match = (wanted.whole_pattern if self.stop else wanted.pattern).match(self.text, self.position)
            found = match[0] if match else ""
            may_grow = self.position + len(found) == len(self.text) and (not found or found in wanted.beginnings)
            if self.stop or not may_grow:
                return found if found in wanted.whole else ""
            yield

    def take(self, wanted: Markers) -> Step[str]:
        found = yield from self.peek(wanted)
        self.position += len(found)
        return found

    def ends_before(self, wanted: Markers) -> bool:
        """Whether the output ends here, or in the middle of one of these markers."""
        if not self.stop:
            return False
        match = wanted.pattern.match(self.text, self.position)
        half_written = match is not None and match[0] not in wanted.whole
        return half_written or self.position == len(self.text)

    def skip_to_end(self) -> None:
        self.position = len(self.text)

    def run(self, characters: re.Pattern[str], limit: int | None = None) -> Step[str]:
        """Read what `characters`, a starred class, matches; give up once that is longer than `limit`."""
        start = self.offset
        while True:
            end = len(self.text) if limit is None else start - self.base + limit + 1
            match = characters.match(self.text, self.position, end)
            self.position = match.end() if match else self.position
            if self.stop or self.position < len(self.text) or (limit is not None and self.offset - start > limit):
                return self.since(start)
            yield

    def space(self) -> Step[str]:
        return self.run(_SPACE)

    def until(self, wanted: Markers, emit: Callable[[str], object] | None = None, wakes_on: str = "") -> Step[str]:
        """Advance to the next marker and return it unread, or to the end of the output and return nothing."""
        while True:
            text, start = self.text, self.position
            match = (wanted.whole_pattern if self.stop else wanted.pattern).search(text, start)
            end = self.position = match.start() if match else len(text)
            if emit and end > start:
                emit(text[start:end])
            if match and (self.stop or match.end() < len(text) or match[0] not in wanted.beginnings):
                return match[0]
            if self.stop:
                return ""
            self.wakes_on = wakes_on
            self.wait(wanted.is_free_of, emit)
            yield


def read_whole(text: str, reader: Callable[[Scanner], Step[T]]) -> T:
    """Run a reader over text that is already complete."""
    scanner = Scanner()
    scanner.add(text)
    scanner.stop = "eos"
    try:
        next(reader(scanner))
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a reader waited for text after the end of the output")
