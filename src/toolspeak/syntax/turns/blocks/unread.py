"""Call markup in the content that began no call: a mention, or a call that cannot be read.

An answer made of such markup would end an agent's run, so it is a broken call if the turn has no other call and ends
on its closer. Streamed text cannot be withdrawn, so unless the marker plainly is a mention, the reader looks ahead
for the end of the turn before it emits anything.
"""

import re

from toolspeak.events import Diagnostic
from toolspeak.parsing.markdown import SENTENCE_ENDS
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Step, markers
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.turns.markup import Markup

_WORD = re.compile(r"[\w.-]*")
_PUNCTUATION = ".,;:!?)'\""
_LONGEST_WORD = 128


class UnreadMarkup:
    def __init__(self, markup: Markup, framing: tuple[str, ...], reading: Reading) -> None:
        self._markup = markup
        self._framing = framing
        self._reading = reading
        self._scanner = reading.scanner
        self._output = reading.output
        self._judged_to = 0
        """The reader has already looked ahead up to this offset, so markers before it need no second look."""

    def read_as_broken(self, marker: str) -> Step[bool]:
        """Read from the marker at the cursor to the end of the turn, if that is a broken call."""
        scanner, output, start = self._scanner, self._output, self._scanner.offset
        mid_sentence = _is_mid_sentence(output.tail)
        binding = yield from scanner.follows(self._markup.binding(mid_sentence), self._reading.longest_head)
        binds = bool(binding.text) or binding.too_long
        if start >= self._judged_to and not output.has_call:
            if (yield from self._is_a_broken_call(marker, mid_sentence, binds)):
                output.text(scanner.since(start), broken=True)
                self._reading.report_broken("its markup cannot be read", start, self._reading.new_context(start))
                return True
            self._judged_to = scanner.offset
            scanner.rewind(start)
        if mid_sentence and output.tail.rstrip().endswith(tuple(SENTENCE_ENDS)):
            # The grammar expects a call after a sentence, as it does at the start of a line.
            mid_sentence, binding = (
                False,
                (yield from scanner.follows(self._markup.binding(False), self._reading.longest_head)),
            )
        if binds or binding.text or (binding.ran_out and not mid_sentence):
            message = "an opener was not followed by a call that can be read, and was left as text"
            output.note(Diagnostic("unread-call", message, binding.text or marker, start))
        return False

    def _is_a_broken_call(self, marker: str, mid_sentence: bool, binds: bool) -> Step[bool]:
        scanner, markup, start = self._scanner, self._markup, self._scanner.offset
        if marker in markup.closers:
            # A closer with no opener would close the text before it, as if that were a call.
            closes_text = self._output.has_content and not self._output.tail.endswith(("...", "…"))
            return closes_text and not mid_sentence and (yield from self._look_ahead()) == "closed"

        yield from self._skip_tag(marker)
        after_tag = scanner.offset
        yield from scanner.space()
        if not binds and marker in markup.openers and (yield from scanner.take(markers(*markup.closers))):
            return False
        scanner.rewind(after_tag)
        is_prose = not binds and (yield from self._prose_follows(mid_sentence))
        if is_prose and mid_sentence:
            scanner.rewind(after_tag)
            return False
        scanner.rewind(start)
        ending = yield from self._look_ahead(within_the_line=is_prose)
        return ending == "closed" or (ending == "open" and binds and not mid_sentence)

    def _skip_tag(self, marker: str) -> Step[None]:
        """Advance past the marker, or past the whole label that it opens."""
        call, written = self._markup.call, ""
        key = call.arguments.label if isinstance(call.arguments, TagArguments) else None
        for label in (call.label, key):
            if label and label.end and label.opener == marker:
                written = (yield from self._scanner.follows(label.automaton)).text
        self._scanner.advance(len(written or marker))

    def _prose_follows(self, mid_sentence: bool) -> Step[bool]:
        scanner = self._scanner
        gap = yield from scanner.space()
        if "\n" in gap and not mid_sentence:
            return False
        first = yield from scanner.next_character()
        if not first or not first.isascii():
            return True
        if first in _PUNCTUATION:
            scanner.advance(1)
            # A quotation mark may also begin a key.
            return first not in "'\"" or not (yield from scanner.next_character()).isalnum()
        word = yield from scanner.run(_WORD, _LONGEST_WORD)
        names_a_tool = any(name in self._reading.tools for name in (word, word.rpartition(".")[2]))
        return bool(gap and word) and not names_a_tool

    def _look_ahead(self, within_the_line: bool = False) -> Step[str]:
        """Advance through markup and text to see how the turn ends.

        Return "closed" if it ends on a call's closer, "open" if it ends without one, and an empty string if it goes on.
        """
        scanner, markup = self._scanner, self._markup
        line_end = "\n" if within_the_line else ""
        wanted = markers(*markup.call_markers, *self._framing, *markup.turn_ends, line_end)
        start, closed = scanner.offset, False
        while True:
            end = scanner.offset
            if closed:
                yield from scanner.space()
            marker = yield from (scanner.peek(wanted) if closed else scanner.until(wanted))
            if marker in markup.turn_ends or (scanner.stop == "eos" and scanner.at_end):
                scanner.rewind(end if closed else scanner.offset)
                return "closed" if closed else "open"
            if marker in ("", "\n") or (scanner.offset > start and (yield from self._call_begins(marker))):
                return ""
            scanner.advance(len(marker))
            closed = closed if marker in self._framing else marker in markup.closers

    def _call_begins(self, marker: str) -> Step[bool]:
        markup, limit = self._markup, self._reading.longest_head
        beginnings = [call.begins for call in markup.calls if call.opener == marker]
        if marker in markup.call_list.openers:
            beginnings.append(markup.binding(mid_sentence=True))
        for beginning in beginnings:
            if (yield from self._scanner.follows(beginning, limit)).text:
                return True
        return False


def _is_mid_sentence(before: str) -> bool:
    """Whether a marker after this text stands where a word would, and not where a model begins a call."""
    return not before.rstrip(" \t").endswith("\n") and (before[-1].isspace() or before[-1] in "(\"'")
