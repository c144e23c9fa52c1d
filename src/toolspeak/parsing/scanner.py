"""Finds markers in text that arrives in pieces.

A reader is a generator that moves the scanner's cursor, and yields when it needs text that has not come. `feed` adds
a piece and resumes it. Resuming costs more than all else, so a reader says before it waits which pieces it would only
pass over, and those go by without it. Only the unread text is searched, so a piece costs the same at any length.
"""

import re
from collections.abc import Callable, Generator, Iterable
from functools import lru_cache
from io import StringIO
from typing import NamedTuple, TypeVar

from toolspeak.events import Stop
from toolspeak.schemas.automata import Dfa

T = TypeVar("T")
Step = Generator[None, None, T]
"""A reader: it yields to wait for more text, and returns what it read."""
Emit = Callable[[str], object]
Passes = Callable[[str], re.Match[str] | None]
"""Matches text that a reader would pass over. If the match has a group, that part waits for the next piece."""

LONGEST_LOOKAHEAD = 512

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
    """Return a cached `Markers`. Empty texts stand for markers that a format does not have, and are left out."""
    return Markers(text for text in texts if text)


def _branches(texts: frozenset[str]) -> list[str]:
    branches = []
    for first in sorted({text[0] for text in texts if text}):
        rests = frozenset(text[1:] for text in texts if text.startswith(first))
        endings = [*_branches(rests), "" if "" in rests else r"\Z"]
        branches.append(f"{re.escape(first)}(?:{'|'.join(endings)})")
    return branches


class Lookahead(NamedTuple):
    text: str
    """The longest match, or an empty string if there is none."""
    ran_out: bool = False
    """There is no match, but the output ended in what could have become one."""
    too_long: bool = False


class Scanner:
    def __init__(self) -> None:
        self.stop: Stop | None = None
        """Why the output ended, once it has."""
        self._text = ""
        self._position = 0
        self._base = 0
        """The offset of `_text` in the output."""
        self._output = StringIO(newline="")
        self._record = self._output.write
        self._reader: Step[object] | None = None
        self._backlog: list[str] = []
        self._wakes_on = ""
        self._passes: Passes | None = None
        self._emit: Emit | None = None

    def start(self, reader: Step[object]) -> None:
        self._reader = reader

    def feed(self, piece: str) -> bool:
        """Add a piece, and return whether it may have produced events."""
        if self._wakes_on not in piece:
            self._backlog.append(piece)
            return False
        if self._backlog:
            piece = "".join(self._backlog) + piece
            self._backlog.clear()
        if self._passes and (passed := self._passes(piece)):
            if passed.lastindex:
                self._backlog.append(passed[1])
                piece = piece[: passed.start(1)]
            self._base += self._record(piece)
            if self._emit and piece:
                self._emit(piece)
                return True
            return False
        self._add(piece)
        next(self._reader)  # type: ignore[arg-type]
        return True

    def end(self, stop: Stop, last_piece: str = "") -> None:
        """Note that the output has ended. After this, no reader waits for more."""
        self._add("".join(self._backlog) + last_piece)
        self.stop = stop

    def _add(self, piece: str) -> None:
        self._record(piece)
        self._base += self._position
        self._text = self._text[self._position :] + piece
        self._position = 0
        self._wakes_on, self._passes = "", None

    def spare(self, passes: Passes, emit: Emit | None = None, wakes_on: str = "") -> None:
        """Let pieces go by without resuming the reader. A reader calls this just before it yields.

        Pieces that `passes` matches go to `emit`. With no `emit`, all pieces are collected until one contains
        `wakes_on`.
        """
        self._wakes_on = "" if emit else wakes_on
        if self._position == len(self._text):
            self._base += self._position
            self._text, self._position, self._passes, self._emit = "", 0, passes, emit

    @property
    def offset(self) -> int:
        return self._base + self._position

    @property
    def at_end(self) -> bool:
        return self.stop is not None and self._position == len(self._text)

    def between(self, start: int, end: int) -> str:
        if start >= self._base:
            return self._text[start - self._base : end - self._base]
        self._output.seek(start)
        text = self._output.read(end - start)
        self._output.seek(0, 2)
        return text

    def since(self, start: int) -> str:
        return self.between(start, self.offset)

    def advance(self, length: int) -> None:
        self._position += length

    def rewind(self, offset: int) -> None:
        if offset < self._base:
            self._text = self.between(offset, self._base) + self._text
            self._base = offset
        self._position = offset - self._base

    def skip_to_end(self) -> None:
        self._position = len(self._text)

    def sees(self, pattern: re.Pattern[str]) -> bool:
        """Whether the pattern matches at the cursor, in the text so far."""
        return pattern.match(self._text, self._position) is not None

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Read what the pattern matches in the text so far."""
        match = pattern.match(self._text, self._position)
        self._position = match.end() if match else self._position
        return match[0] if match else ""

    def next_character(self) -> Step[str]:
        """Return the character at the cursor, or an empty string at the end of the output."""
        while self._position == len(self._text) and not self.stop:
            yield
        return self._text[self._position : self._position + 1]

    def peek(self, wanted: Markers) -> Step[str]:
        """Return the marker at the cursor without reading it, or an empty string if there is none."""
        while wanted.whole:
            match = (wanted.whole_pattern if self.stop else wanted.pattern).match(self._text, self._position)
            found = match[0] if match else ""
            reaches_the_end = self._position + len(found) == len(self._text)
            may_grow = reaches_the_end and (not found or found in wanted.beginnings)
            if self.stop or not may_grow:
                return found if found in wanted.whole else ""
            yield
        return ""

    def take(self, wanted: Markers) -> Step[str]:
        found = yield from self.peek(wanted)
        self._position += len(found)
        return found

    def ends_before(self, wanted: Markers) -> bool:
        """Whether the output ends here, or in the middle of one of these markers."""
        if not self.stop:
            return False
        match = wanted.pattern.match(self._text, self._position)
        half_written = match is not None and match[0] not in wanted.whole
        return half_written or self.at_end

    def follows(self, automaton: Dfa, limit: int = LONGEST_LOOKAHEAD) -> Step[Lookahead]:
        """Look at what the automaton matches from the cursor, which stays where it is."""
        state = seen = matched = 0
        while automaton.edges and automaton.edges[state] and seen < limit:
            if self._position + seen < len(self._text):
                following = automaton.step(state, self._text[self._position + seen])
                if following is None:
                    break
                state, seen = following, seen + 1
                matched = seen if state in automaton.accepting else matched
            elif not self.stop:
                yield
            elif matched:
                break
            else:
                return Lookahead("", ran_out=True)
        if seen == limit:
            return Lookahead("", too_long=True)
        return Lookahead(self._text[self._position : self._position + matched])

    def run(self, characters: re.Pattern[str], limit: int | None = None) -> Step[str]:
        """Read what `characters`, a starred class, matches; give up once that is longer than `limit`."""
        start = self.offset
        while True:
            end = len(self._text) if limit is None else start - self._base + limit + 1
            match = characters.match(self._text, self._position, end)
            self._position = match.end() if match else self._position
            is_too_long = limit is not None and self.offset - start > limit
            if self.stop or self._position < len(self._text) or is_too_long:
                return self.since(start)
            yield

    def space(self) -> Step[str]:
        return self.run(_SPACE)

    def until(self, wanted: Markers, emit: Emit | None = None, wakes_on: str = "", halves: bool = False) -> Step[str]:
        """Advance to the next marker and return it unread, or to the end of the output and return nothing.

        With `halves`, a marker that the end of the output cut short is returned too, as far as it goes.
        """
        while True:
            text, start = self._text, self._position
            match = (wanted.whole_pattern if self.stop and not halves else wanted.pattern).search(text, start)
            end = self._position = match.start() if match else len(text)
            if emit and end > start:
                emit(text[start:end])
            if match and (self.stop or match.end() < len(text) or match[0] not in wanted.beginnings):
                return match[0]
            if self.stop:
                return ""
            self.spare(wanted.is_free_of, emit, wakes_on)
            yield


def result_of(reader: Step[T]) -> T:
    """Run a reader whose scanner has ended."""
    try:
        next(reader)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a reader waited for text after the end of the output")
