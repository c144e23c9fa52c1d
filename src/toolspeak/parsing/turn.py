"""Reads one turn: an optional reasoning block and then content, with calls, drafts and quotations in either."""

import re
from collections.abc import Mapping

from toolspeak.conversation import Tool
from toolspeak.events import Diagnostic
from toolspeak.formats.description import Format
from toolspeak.parsing.blocks import BlockReader
from toolspeak.parsing.calls import CallContext
from toolspeak.parsing.output import Output
from toolspeak.parsing.scanner import Scanner, Step, markers

_BACKTICKS = re.compile(r"`+")


class TurnReader:
    def __init__(
        self, family: Format, tools: Mapping[str, Tool], scanner: Scanner, output: Output, bare_calls: bool
    ) -> None:
        self._family = family
        self._scanner = scanner
        self._output = output
        self._bare_calls = bare_calls
        self._blocks = BlockReader(family, tools, scanner, output)
        self.content_offset = 0
        self._quoting = False
        """An opening backtick stood right before a marker, and has not been closed."""

    @property
    def open_call(self) -> CallContext | None:
        real = self._output.channel == "content" and not self._output.fence
        return self._blocks.context if real else None

    def read(self) -> Step[None]:
        """Read to the end of the output, or to the marker that ends the turn."""
        family, scanner, output = self._family, self._scanner, self._output
        yield from self._opening()
        turn_ends = (*family.role_markers, *family.end_tokens)
        wanted = markers("`", family.reasoning.closer, *self._blocks.openers, *turn_ends)
        while marker := (yield from scanner.until(wanted, output.text)):
            if marker == "`":
                yield from self._backticks()
            elif self._quoting and output.tail.rstrip().endswith(family.markers):
                self._as_text(marker)
            elif marker in self._blocks.openers:
                if not (yield from self._blocks.read()):
                    self._as_text(marker)
            elif marker in turn_ends and not output.fence:
                return
            elif marker == family.reasoning.closer and not output.has_content:
                if output.channel == "content":
                    output.note(Diagnostic("repair", "dropped a closer that closed nothing", marker, scanner.offset))
                scanner.position += len(marker)
                yield from self._begin_content()
            else:
                self._as_text(marker)

    def _opening(self) -> Step[None]:
        scanner, output = self._scanner, self._output
        yield from scanner.space()
        if opener := (yield from scanner.take(markers(self._family.reasoning.opener))):
            if output.channel == "reasoning":
                output.note(Diagnostic("repair", "dropped an opener that the prompt had already written", opener, 0))
            output.enter("reasoning")
            return
        scanner.rewind(0)
        if output.channel == "content":
            yield from self._begin_content()

    def _begin_content(self) -> Step[None]:
        self._output.enter("content")
        self.content_offset = self._scanner.offset
        self._quoting = False
        if self._bare_calls:
            yield from self._blocks.read_bare()

    def _as_text(self, marker: str) -> None:
        self._scanner.position += len(marker)
        self._output.text(marker)

    def _backticks(self) -> Step[None]:
        scanner, output = self._scanner, self._output
        before, count = output.tail, 0
        while (yield from scanner.next_character()) and (run := _BACKTICKS.match(scanner.text, scanner.position)):
            count += len(run[0])
            self._as_text(run[0])
        self._quoting = False
        if count == 1 and (before[-1].isspace() or before[-1] == "("):
            if quoted := (yield from scanner.peek(markers(*self._family.markers))):
                self._as_text(quoted)
                self._quoting = True
        elif count >= 3 and output.channel == "content" and before.rstrip(" \t").endswith("\n"):
            if not output.fence:
                output.fence = count
            elif count >= output.fence:
                output.release_as_text()
                output.fence = 0
