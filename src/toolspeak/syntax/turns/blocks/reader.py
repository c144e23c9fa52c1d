"""Reads a turn made of blocks: from marker to marker, deciding for each whether it is markup, quoted or stray."""

import re
from functools import partial

from toolspeak.events import Diagnostic
from toolspeak.parsing.quotations import MarkerKinds, Quotations
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Step, markers
from toolspeak.schemas.patterns import automaton_of
from toolspeak.syntax.label import LAYOUT, NAME, any_of
from toolspeak.syntax.turns.blocks.list_reader import ListReader, Surroundings
from toolspeak.syntax.turns.blocks.markers import BlockMarkers
from toolspeak.syntax.turns.blocks.unread import UnreadMarkup
from toolspeak.syntax.turns.markup import Markup

_SHORTEST_CUT_OPENER = 3


class BlockReader:
    def __init__(self, turn: BlockMarkers, markup: Markup, reading: Reading) -> None:
        self._markup = markup
        self._framing = turn.framing
        self._separator = turn.separator
        self._recipient = NAME.join(map(re.escape, turn.recipient.strip().split("{name}")))
        self._reading = reading
        self._scanner = reading.scanner
        self._output = reading.output
        around = Surroundings(markup.reasoning.closers, markup.turn_ends, turn.framing, turn.markers(markup))
        self._lists = ListReader(markup.call_list, markup.calls, around, reading)
        self._unmarked = ListReader(markup.call_list, markup.unmarked_calls, around, reading)
        self._unmarked_lines = tuple("\n" + opener for opener in self._unmarked.openers if markup.unmarked_calls)
        ends_of_parts = (*turn.framing, *markup.reasoning.closers, turn.separator)
        kinds = MarkerKinds(
            around.all_markers, self._lists.openers, ends_of_parts, markup.turn_ends, turn.answer_closer
        )
        self._quotes = Quotations(reading, kinds, self._lists.read)
        self._unread = UnreadMarkup(markup, turn.framing, reading)
        self._call_markers = markup.call_markers if reading.tools else ()
        self._closers = (*markup.closers, *markup.call.arguments.closers)
        self._shows_reasoning = False
        """Whether the answer has mentioned the reasoning's opener, so that a later closer may belong to that mention.
        """

    def read(self) -> Step[None]:
        scanner, output, markup = self._scanner, self._output, self._markup
        reasoning = markup.reasoning
        around_the_parts = (reasoning.opener, *reasoning.closers, *self._framing, self._separator, *markup.turn_ends)
        wanted = markers(*around_the_parts, *self._call_markers, *self._unmarked_lines, reasoning.stray_token)
        yield from self._begin_block()
        while marker := (yield from scanner.until(wanted, output.text, halves=True)):
            in_reasoning = output.channel == "reasoning"
            if marker not in wanted.whole:
                self._half_written(marker)
            elif marker in self._unmarked_lines:
                self._as_text("\n")
                yield from self._unmarked_call()
            elif (yield from self._read_if_quoted(marker)):
                pass
            elif marker in self._call_markers:
                yield from self._call_markup(marker)
            elif marker in markup.turn_ends:
                return
            elif marker in reasoning.closers and in_reasoning:
                output.reasoning_end = scanner.offset
                scanner.advance(len(marker))
                output.enter("content")
                yield from self._begin_block()
            elif marker == self._separator and not in_reasoning:
                yield from self._next_message()
            elif marker in self._framing:
                scanner.advance(len(marker))
                if not in_reasoning:
                    self._quotes.begin(has_fences=True)
                    yield from self._begin_message()
            elif reasoning.stray_token:
                yield from self._stray_marker(marker)
            elif in_reasoning or output.has_content:
                self._shows_reasoning |= marker == reasoning.opener
                is_spent = (
                    marker in reasoning.closers and output.reasoning_end is not None and not self._shows_reasoning
                )
                if not (is_spent and (yield from self._drop_if_alone_on_its_line(marker))):
                    self._as_text(marker)
            elif marker == reasoning.opener:
                yield from self._begin_block()
            else:
                if not reasoning.lone_closer:
                    output.note(Diagnostic("repair", "dropped a closer that closed nothing", marker, scanner.offset))
                scanner.advance(len(marker))
                yield from self._begin_block()

    def _read_if_quoted(self, marker: str) -> Step[bool]:
        output, quotes, is_closer = self._output, self._quotes, marker in self._markup.reasoning.closers
        if output.channel == "reasoning":
            return (yield from quotes.read_if_quoted_in_reasoning(marker, output.text, is_closer))
        if (yield from quotes.read_if_quoted(marker, output.text)):
            return True
        may_be_lone = is_closer and self._reading.is_from_upstream and output.lone_closer is None
        if may_be_lone and not self._shows_reasoning and (yield from quotes.may_close_reasoning(marker)):
            output.lone_closer = self._scanner.offset
        return False

    def _begin_block(self) -> Step[None]:
        """Read the start of the content.

        As long as no content has come, the reasoning's opener still opens the reasoning.
        """
        scanner, output, start = self._scanner, self._output, self._scanner.offset
        yield from scanner.space()
        opener = yield from scanner.take(markers(self._markup.reasoning.opener))
        if opener or (not start and (opener := (yield from self._lost_opener()))):
            if output.channel == "reasoning":
                message = "dropped an opener that the prompt had already written"
                output.note(Diagnostic("repair", message, opener, start))
            output.enter("reasoning")
        else:
            scanner.rewind(start)
        self._quotes.begin(has_fences=output.channel == "content")
        if output.channel == "content":
            output.content_offset = start
            if not (yield from self._begin_message()):
                yield from self._lists.read_lone_object()
                yield from self._unmarked_call()

    def _stray_marker(self, marker: str) -> Step[None]:
        """Read a marker of the reasoning, in a format whose model scatters those."""
        scanner, output, reasoning, start = self._scanner, self._output, self._markup.reasoning, self._scanner.offset
        if marker == reasoning.opener:
            yield from self._begin_block()
            return
        scanner.advance(len(marker))
        if marker == reasoning.stray_token:
            # The token is meant to be followed by the name of a channel.
            name = (
                yield from scanner.follows(automaton_of(rf"[a-z]{{1,16}}(?:\n|{re.escape(reasoning.closer)})"))
            ).text
            scanner.advance(len(name.removesuffix(reasoning.closer)))
        output.note(Diagnostic("repair", "dropped a stray marker of the reasoning", scanner.since(start), start))
        if output.channel == "content" and not output.has_content:
            yield from self._begin_block()

    def _unmarked_call(self) -> Step[None]:
        """Read calls that lack their first token. They look like prose, so they count only if they end the turn."""
        scanner, output, start = self._scanner, self._output, self._scanner.offset
        if not self._unmarked_lines or output.channel == "reasoning":
            return
        may_begin = (yield from scanner.peek(markers(*self._unmarked.openers))) and not self._quotes.text_so_far().fence
        if may_begin and (yield from self._quotes.is_whole_answer(self._unmarked.read, may_be_broken=False)):
            output.note(Diagnostic("repair", "the call's first token is missing", offset=start))
            yield from self._unmarked.read()

    def _lost_opener(self) -> Step[str]:
        """Read the word that names the reasoning's channel, if its token is lost and its closer comes later."""
        scanner, reasoning, start = self._scanner, self._markup.reasoning, self._scanner.offset
        word = reasoning.bare_opener
        if not (word and (yield from scanner.peek(markers(word + "\n", word + reasoning.closer)))):
            return ""
        is_closed = (yield from scanner.until(markers(reasoning.closer, reasoning.opener))) == reasoning.closer
        scanner.rewind(start + len(word) if is_closed else start)
        if is_closed and self._output.channel == "content":
            self._output.note(Diagnostic("repair", "the token that opens the reasoning is missing", word, start))
        return word if is_closed else ""

    def _begin_message(self) -> Step[bool]:
        """Read the markup that only the start of a message can have, if any is there."""
        scanner, markup, start = self._scanner, self._markup, self._scanner.offset
        if not (markup.reasoning.answer_opener or self._recipient or markup.bare_binding):
            return False
        yield from scanner.space()
        if (yield from scanner.take(markers(markup.reasoning.answer_marker))):
            return True
        if self._recipient and self._reading.tools:
            addressed = automaton_of(self._recipient + LAYOUT + any_of(markup.openers))
            found = yield from scanner.follows(addressed, self._reading.longest_head)
            if header := re.match(self._recipient, found.text):
                scanner.advance(header.end())
                return True
        scanner.rewind(start)
        if not (markup.bare_binding and self._reading.tools):
            return False
        begun = yield from scanner.follows(markup.bare_binding, self._reading.longest_head)
        read_calls = partial(self._lists.read, bare=True)
        # An upstream's answer may begin with JSON or with a link that only looks like a call.
        if not begun.text or (
            self._reading.is_from_upstream and not (yield from self._quotes.is_whole_answer(read_calls))
        ):
            return False
        return (yield from read_calls())

    def _next_message(self) -> Step[None]:
        """Read a separator. It may be as plain as `>>>`, so it counts as text unless a message follows it."""
        scanner, start = self._scanner, self._scanner.offset
        scanner.advance(len(self._separator))
        if (yield from self._begin_message()):
            return
        yield from scanner.space()
        reopening = self._markup.reasoning.opener
        beginning = yield from scanner.peek(markers(reopening, *self._lists.openers))
        if not (beginning or scanner.at_end):
            scanner.rewind(start)
            self._as_text(self._separator)
        elif beginning == reopening:
            yield from self._begin_block()

    def _call_markup(self, marker: str) -> Step[None]:
        scanner, output, start = self._scanner, self._output, self._scanner.offset
        if marker in self._lists.openers:
            if (yield from self._lists.read()):
                return
            scanner.rewind(start)
        is_content = output.channel == "content"
        if is_content and output.has_call and marker in self._closers:
            scanner.advance(len(marker))
            output.markup(marker, [Diagnostic("repair", "dropped a surplus closer", marker, start)])
        elif is_content and (yield from self._unread.read_as_broken(marker)):
            return
        elif not (output.has_call and (yield from self._drop_if_alone_on_its_line(marker))):
            # Only one character is consumed, because the rest may hold the beginning of another marker.
            self._as_text(marker[0])

    def _drop_if_alone_on_its_line(self, marker: str) -> Step[bool]:
        """Drop a stray marker that has a line to itself.

        That is no mention of it, but a sign that the model lost its way.
        """
        scanner, output, start = self._scanner, self._output, self._scanner.offset
        if output.channel == "reasoning" or not output.tail.endswith("\n"):
            return False
        scanner.advance(len(marker))
        if (yield from scanner.next_character()) not in ("\n", ""):
            scanner.rewind(start)
            return False
        output.note(Diagnostic("repair", "dropped a marker that stood alone on its line", marker, start))
        return True

    def _half_written(self, fragment: str) -> None:
        """Handle a marker that the end of the output cut short.

        It is dropped only if ordinary text would not end that way.
        """
        scanner, output, start = self._scanner, self._output, self._scanner.offset
        is_quoted = output.tail.endswith("`") or bool(self._quotes.text_so_far().span)
        opens_a_call = any(opener.startswith(fragment) for opener in self._lists.openers)
        is_cut_opener = scanner.stop == "length" and opens_a_call and len(fragment) >= _SHORTEST_CUT_OPENER
        holds_a_token = any(token in fragment for token in self._markup.tokens)
        if is_quoted or not (is_cut_opener or holds_a_token):
            self._as_text(fragment[0])
        elif is_cut_opener:
            output.markup(fragment, [self._reading.cut_call(start)])
        else:
            output.note(Diagnostic("repair", "dropped a half-written marker", fragment, start))
            scanner.advance(len(fragment))

    def _as_text(self, marker: str) -> None:
        self._scanner.advance(len(marker))
        self._output.text(marker)
