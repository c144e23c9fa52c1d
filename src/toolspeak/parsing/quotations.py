"""Tells markup that the model only quotes from markup that it means.

A call that a model quotes in order to explain or refuse it must never run. Markup is quoted in these places:

    it stands                                    and then
    right after an opening backtick              nothing more is needed
    on a line that starts with `>`               nothing more is needed
    in a code fence                              the fence closes
    in a code span or in quotation marks         those close on the line where the markup ends
    in indented code                             more text follows
    in a sentence                                more text follows on the line where the markup ends

The text before a marker has gone out already, and `Markdown` says which of these places the marker is in. Mostly it is
in none, and nothing more is done. Otherwise the markup is read once as a trial, to find its end. What follows it then
decides, and the cursor goes back: either to pass the markup on as text, or to let it be read for real.

The text of an upstream has already been judged by its server to hold no call. There a call must also end the turn or
have its lines to itself.
"""

import re
from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

from toolspeak.events import CallEvent, Diagnostic, TextDelta
from toolspeak.parsing.markdown import SENTENCE_ENDS, Markdown, is_word, opens_a_span
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Emit, Step, markers

_BLANKS = re.compile(r"[ \t\r]*")
_BACKTICKS = re.compile(r"`*")
_PUNCTUATION = ",;:)]|*\"'，；、）" + SENTENCE_ENDS
_ENDS_AS_PROSE = re.compile(r" [^\W\d_]+[.!?:](?:\s*\Z| [A-Z])")
_FREE_TRIALS, _TRIALS_PER_CHARACTER = 1 << 20, 8
"""Trials that begin with no whole call may read this many characters, plus so many for each character of the output.

Without that limit, a long run of markers would be read again from each of them.
"""


class MarkerKinds(NamedTuple):
    all: Sequence[str]
    openers: Sequence[str]
    """The markers at which a call may begin."""
    framing: Sequence[str]
    """The markers that end a part of the turn. A model writes these straight after any text, even a quotation."""
    turn_ends: Sequence[str]
    answer_closer: str = ""


class _Markup(NamedTuple):
    """A run of markers and calls with nothing between them."""

    end: int
    has_call: bool = False
    is_faulty: bool = False
    """It has a call that is broken or cut off, so its end is uncertain."""
    is_unfinished: bool = False
    ends_turn: bool = False
    framing_at: int = 0
    """Where framing first follows another marker, if it does."""


class Quotations:
    def __init__(self, reading: Reading, kinds: MarkerKinds, read_calls: Callable[[], Step[bool]]) -> None:
        """`read_calls` reads the calls at an opener, and returns False if none begins there."""
        self._scanner = reading.scanner
        self._output = reading.output
        self._is_from_upstream = reading.is_from_upstream
        self._markers = markers(*kinds.all, *kinds.openers)
        self._openers, self._framing, self._turn_ends = kinds.openers, kinds.framing, kinds.turn_ends
        self._answer_closer = kinds.answer_closer
        self._read_calls = read_calls
        self._wasted = 0
        self._fence_closes_at = 0
        self._meant_at = -1
        self._unclosed_fences: set[str] = set()
        self._searched: dict[str, range] = {}
        """For each closer of a span or a quotation, a stretch up to the end of a line that is known not to have it."""
        self.begin(has_fences=True)

    def begin(self, has_fences: bool) -> None:
        """Start afresh, for another part of the turn."""
        self._markdown = Markdown(has_fences)
        self._events_seen = len(self._output.events)

    def text_so_far(self) -> Markdown:
        """Bring the Markdown up to date. This is done only at a marker, so plain text costs nothing as it streams."""
        markdown, events, texts = self._markdown, self._output.events, []
        for event in events[self._events_seen :]:
            if isinstance(event, TextDelta) and not event.broken:
                texts.append(event.text)
            elif isinstance(event, CallEvent):
                markdown.read("".join(texts))
                markdown.has_real_call, texts = True, []
        markdown.read("".join(texts))
        self._events_seen = len(events)
        return markdown

    def read_if_quoted(self, marker: str, emit: Emit, fence_needs_a_call: bool = False) -> Step[bool]:
        """If the markup at the cursor is quoted, pass it on as text. Otherwise leave the cursor where it is."""
        scanner, output, start, text = self._scanner, self._output, self._scanner.offset, self.text_so_far()
        is_opener = marker in self._openers
        is_enclosed = bool(text.fence or text.span or text.closing_mark or text.is_after_opening_backticks)
        is_in_prose = text.is_in_a_sentence and (is_opener or text.is_after_a_gap)
        is_doubtful = (
            is_in_prose or text.is_block_quote or text.is_indented_code or (is_opener and self._is_from_upstream)
        )
        if not (is_enclosed or is_doubtful) or start == self._meant_at:
            return False
        with output.undecided(is_enclosed):
            markup = yield from self._try(marker)
            if text.fence and (markup.has_call or not fence_needs_a_call):
                end = yield from self._in_a_fence(text, start + len(marker), markup)
            else:
                end = yield from self._outside_a_fence(text, marker, start, markup)
            scanner.rewind(start + len(marker))
            is_wrapped_call = end and is_opener and text.is_block_quote and (yield from self._quote_goes_on())
        scanner.rewind(end or start)
        if end:
            self._pass_on(start, emit, markup.has_call or markup.is_faulty or bool(is_wrapped_call))
        return bool(end)

    def read_if_quoted_in_reasoning(self, marker: str, emit: Emit, is_closer: bool) -> Step[bool]:
        """Do the same in reasoning, where a quoted call is a draft anyway and a closer is believed more readily."""
        scanner, start, text = self._scanner, self._scanner.offset, self.text_so_far()
        if not is_closer and marker not in self._openers:
            return (yield from self.read_if_quoted(marker, emit))
        scanner.advance(len(marker))
        if text.is_after_opening_backticks or not is_closer:
            is_quoted = text.is_after_opening_backticks or text.is_block_quote
        elif text.span and text.opened_on_this_line:
            with self._output.undecided(is_enclosed=True):
                is_quoted = yield from self._span_closes(text.span, on_the_next_line=False)
        else:
            is_quoted = text.has_just_opened_a_quotation and (yield from scanner.next_character()) == text.closing_mark
        scanner.rewind(start + len(marker) if is_quoted else start)
        if is_quoted:
            self._pass_on(start, emit, has_call=False)
        return is_quoted

    def is_whole_answer(self, read_calls: Callable[[], Step[bool]], may_be_broken: bool = True) -> Step[bool]:
        """Whether nothing but markup follows the calls at the cursor."""
        start = self._scanner.offset
        with self._output.trial() as events:
            yield from read_calls()
        is_broken = any(isinstance(event, Diagnostic) and event.kind == "broken-call" for event in events)
        is_last = (may_be_broken or not is_broken) and (yield from self._nothing_follows())
        self._scanner.rewind(start)
        return is_last

    def may_close_reasoning(self, closer: str) -> Step[bool]:
        """Whether a closer that has no opener stands where reasoning would end, and not where a word would."""
        scanner, start, text = self._scanner, self._scanner.offset, self.text_so_far()
        scanner.advance(len(closer))
        following = yield from self._next_on_the_line()
        if text.is_in_a_sentence:
            may_close = not text.line.endswith((" ", "(")) and (
                not following or (yield from scanner.peek(self._markers))
            )
        else:
            may_close = not (text.line.strip() and following and (following.islower() or following in _PUNCTUATION))
        scanner.rewind(start)
        return bool(may_close)

    def _pass_on(self, start: int, emit: Emit, has_call: bool) -> None:
        written = self._scanner.since(start)
        if has_call:
            self._output.note(
                Diagnostic("quoted-call", "a call that the model only quoted was left as text", written, start)
            )
        emit(written)
        self._events_seen = len(self._output.events)
        self._markdown.pass_over_markup()
        self._markdown.has_quoted_call |= has_call

    def _try(self, marker: str) -> Step[_Markup]:
        """Read the markup at the cursor without reporting anything, and leave the cursor at its end."""
        scanner, output, start = self._scanner, self._output, self._scanner.offset
        is_within_budget = self._wasted < _FREE_TRIALS + _TRIALS_PER_CHARACTER * start
        is_opener, ends_turn, fault, framing_at = marker in self._openers, False, None, 0
        with output.trial() as events:
            while marker and not fault:
                before = scanner.offset
                framing_at = framing_at or (before if before > start and marker in self._framing else 0)
                if marker in self._openers and is_within_budget and (yield from self._read_calls()):
                    last = events[-1] if events else None
                    fault = last if isinstance(last, Diagnostic) and last.kind in ("broken-call", "cut-call") else None
                else:
                    scanner.rewind(before + len(marker))
                ends_turn |= marker in self._turn_ends
                marker = (yield from scanner.peek(self._markers)) if is_within_budget else ""
            call = output.calls.get(fault.offset or 0) if fault else None
            is_unfinished = fault is not None and (call is None or call.unfinished)
        has_call = any(isinstance(event, CallEvent) for event in events)
        markup = _Markup(scanner.offset, has_call, fault is not None, is_unfinished, ends_turn, framing_at)
        if markup.is_faulty or not (markup.has_call and is_opener):
            self._wasted += markup.end - start
        return markup

    def _in_a_fence(self, text: Markdown, after_marker: int, markup: _Markup) -> Step[int]:
        """Return where the quoted markup ends, or 0 if the model only forgot to close the fence."""
        scanner, end = self._scanner, after_marker if markup.is_faulty else markup.end
        if end <= self._fence_closes_at:
            return end
        if text.fence in self._unclosed_fences:
            return 0
        scanner.rewind(end)
        ahead, wanted = copy(text), markers("\n", *self._openers)
        ahead.pass_over_markup()
        while True:
            start = scanner.offset
            marker = yield from scanner.until(wanted)
            ahead.read(scanner.since(start) + ("\n" if marker in ("\n", "") else ""))
            if not ahead.fence or (not marker and scanner.stop == "length"):
                self._fence_closes_at = scanner.offset
                return end
            if not marker:
                self._unclosed_fences.add(text.fence)
                return 0
            after_marker = scanner.offset + len(marker)
            if marker != "\n":
                later = yield from self._try(marker)
                after_marker = after_marker if later.is_faulty else later.end
                ahead.pass_over_markup()
            scanner.rewind(after_marker)

    def _outside_a_fence(self, text: Markdown, marker: str, start: int, markup: _Markup) -> Step[int]:
        """Return where the quoted markup ends, or 0 if it is meant."""
        scanner, after_marker = self._scanner, start + len(marker)
        is_a_call = markup.has_call or markup.is_faulty
        may_be_in_a_block = text.is_after_a_gap or marker not in (*self._framing, *self._turn_ends)
        if text.is_after_opening_backticks or (text.is_block_quote and may_be_in_a_block):
            if markup.framing_at and not markup.is_faulty and (yield from self._nothing_follows()):
                # Only one closer of the answer is the real one. If the markup has no second, the first is it.
                is_real = marker == self._answer_closer and marker not in scanner.between(after_marker, markup.end)
                if is_real and not text.is_after_opening_backticks:
                    return 0
                self._meant_at = markup.framing_at
                return markup.framing_at
            return after_marker if markup.is_faulty else markup.end
        for end in (after_marker, markup.end) if markup.is_faulty else (markup.end,):
            scanner.rewind(end)
            if (yield from self._enclosure_closes(text, markup)):
                return end
        scanner.rewind(markup.end)
        if text.is_indented_code and may_be_in_a_block and not (yield from self._nothing_follows()):
            return markup.end
        scanner.rewind(markup.end)
        if (yield from self._is_inside_a_sentence(text, marker, start, markup)):
            return markup.end
        scanner.rewind(markup.end)
        if self._is_from_upstream and is_a_call and not (yield from self._stands_apart(text)):
            return markup.end
        return 0

    def _enclosure_closes(self, text: Markdown, markup: _Markup) -> Step[bool]:
        scanner, end = self._scanner, self._scanner.offset
        if not (text.span or text.closing_mark):
            return False
        if text.span and (yield from self._span_closes(text.span, on_the_next_line=True)):
            return True
        scanner.rewind(end)
        if text.closing_mark and (yield from self._mark_closes(text.closing_mark)):
            return True
        # At the token limit nobody knows whether it would have closed, and so the call must not run.
        return scanner.at_end and scanner.stop == "length" and markup.has_call and not markup.is_faulty

    def _span_closes(self, span: str, on_the_next_line: bool) -> Step[bool]:
        scanner, start = self._scanner, self._scanner.offset
        if start in self._searched.get(span, ()):
            return False
        while (found := (yield from scanner.until(markers("`", "\n")))) == "`":
            before = scanner.between(scanner.offset - 1, scanner.offset)
            if (yield from scanner.run(_BACKTICKS)) == span:
                is_last = yield from scanner.peek(markers(*self._framing, *self._turn_ends))
                return bool(is_last) or not opens_a_span(before, (yield from scanner.next_character()))
        self._searched[span] = range(start, scanner.offset)
        if not (found and on_the_next_line):
            return False
        scanner.advance(1)
        yield from scanner.run(_BLANKS)
        return (yield from scanner.run(_BACKTICKS)) == span and not is_word((yield from scanner.next_character()))

    def _mark_closes(self, mark: str) -> Step[bool]:
        scanner, start = self._scanner, self._scanner.offset
        if start in self._searched.get(mark, ()):
            return False
        while (yield from scanner.until(markers(mark, "\n"))) == mark:
            scanner.advance(1)
            if not is_word((yield from scanner.next_character())):
                return True
        self._searched[mark] = range(start, scanner.offset)
        return False

    def _is_inside_a_sentence(self, text: Markdown, marker: str, start: int, markup: _Markup) -> Step[bool]:
        scanner, is_a_call = self._scanner, markup.has_call or markup.is_faulty
        if not text.is_in_a_sentence or (is_a_call and text.has_real_call):
            return False
        if markup.has_call and text.has_quoted_call and text.is_after_a_gap:
            return True  # The sentence lists several calls, and ends with this one.
        if not is_a_call and (
            not text.is_after_a_gap or (markup.end == start + len(marker) and marker in self._openers)
        ):
            return False  # A lone opener may begin a call that cannot be read, which is not for this module to judge.
        following = yield from self._next_on_the_line()
        has_gap = scanner.offset > markup.end
        if not following:
            # A broken call that has no closer has swallowed the rest of its sentence.
            swallowed = scanner.between(start, markup.end).partition("\n")[0]
            is_a_sketch = markup.is_faulty and not markup.is_unfinished and text.is_after_a_gap
            return is_a_sketch and _ENDS_AS_PROSE.search(swallowed.rpartition('"')[2]) is not None
        if (yield from scanner.peek(self._markers)):
            return False
        if is_a_call and text.is_after_a_gap and (has_gap or not markup.ends_turn):
            return True
        return following in _PUNCTUATION or (has_gap and not following.isupper()) or not following.isascii()

    def _stands_apart(self, text: Markdown) -> Step[bool]:
        """Whether the calls before the cursor end the turn, or have their lines to themselves."""
        scanner, end = self._scanner, self._scanner.offset
        following = yield from self._next_on_the_line()
        # Some models begin a remark straight after a call's closing token, which prose about a call never does.
        ends_line = not following or (scanner.offset == end and following.isupper())
        return (text.is_line_start and ends_line) or (yield from self._nothing_follows())

    def _next_on_the_line(self) -> Step[str]:
        """Advance over blanks and return the next character, or an empty string at the end of the line."""
        yield from self._scanner.run(_BLANKS)
        return (yield from self._scanner.next_character()).strip()

    def _nothing_follows(self) -> Step[bool]:
        """Whether the rest of the turn has only whitespace and markers."""
        scanner = self._scanner
        while True:
            yield from scanner.space()
            marker = yield from scanner.take(self._markers)
            if not marker or marker in self._turn_ends:
                return bool(marker) or not (yield from scanner.next_character())

    def _quote_goes_on(self) -> Step[bool]:
        """Whether an opener ends its line in a block quote that goes on. A call there has a `>` before each line."""
        scanner = self._scanner
        if (yield from self._next_on_the_line()) or not (yield from scanner.take(markers("\n"))):
            return False
        return (yield from self._next_on_the_line()) == ">"
