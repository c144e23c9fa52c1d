"""Reads a whole answer of an upstream, and takes out the calls and the reasoning that it left in the text.

The parser and its rules are those of a turn over an engine, but two things are unknown here. One is whether the prompt
opened the reasoning: a closer with no opener says that it did. The other may be the format: each built-in one whose
markers are there is tried, and the one that reads the most calls to declared tools is taken.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from toolspeak.backends.chat.unknown_markup import start_of_unknown_call
from toolspeak.conversation import Tool
from toolspeak.events import CallEvent, Channel, Diagnostic, Event, Stop, TextDelta, fold
from toolspeak.formats import FORMATS, GENERIC
from toolspeak.formats.description import Format
from toolspeak.parsing.calls import Guess
from toolspeak.parsing.parser import StreamParser
from toolspeak.syntax.turns.blocks.part import Blocks
from toolspeak.turns import review
from toolspeak.turns.hold_buffer import HoldBuffer
from toolspeak.turns.verdict import Finding


@dataclass
class Rescued:
    reasoning: str
    content: str
    format: Format = GENERIC
    starts_in: Channel = "content"
    calls: list[CallEvent] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Broken calls, and values with two readings. The text of a broken call is in neither text."""
    notes: list[Diagnostic] = field(default_factory=list)
    is_plain: bool = False
    """The upstream's text had no markup, and so every character of it is to be delivered."""

    @property
    def offsets(self) -> list[int]:
        """Where its calls begin, whole or faulty."""
        return [*(event.offset for event in self.calls), *(finding.offset for finding in self.findings)]


@dataclass(frozen=True)
class Rescue:
    format: Format | None
    tools: Sequence[Tool]
    bare_calls: bool
    confirmed: Collection[Guess] = ()

    def read(self, reasoning: str, content: str, stop: Stop, has_native_calls: bool) -> Rescued:
        if content.strip():
            rescued = self._best(content, stop, "content", may_have_opened=not reasoning)
            rescued.reasoning = reasoning + rescued.reasoning
            if stop == "eos" and not (rescued.calls or rescued.findings or has_native_calls):
                self._take_out_unknown_call(rescued)
        elif has_native_calls:
            return Rescued(reasoning, "")  # So any call in the reasoning was a draft.
        else:
            return self._best(reasoning, stop, "reasoning", may_have_opened=False)
        drafts = [event for event in rescued.calls if event.channel == "reasoning" and has_native_calls]
        # At the limit nothing runs that is not in the content.
        return self.read(reasoning, content, "length", False) if drafts else rescued

    def _take_out_unknown_call(self, rescued: Rescued) -> None:
        if not self.bare_calls or any(note.kind == "quoted-call" for note in rescued.notes):
            return
        if (start := start_of_unknown_call(rescued.content, (tool.name for tool in self.tools))) is not None:
            reason = "its markup cannot be read"
            rescued.notes.append(Diagnostic("broken-call", reason, rescued.content[start:]))
            rescued.findings.append(review.broken_call(reason, start))
            rescued.content = rescued.content[:start]

    def _best(self, text: str, stop: Stop, channel: Channel, may_have_opened: bool) -> Rescued:
        def parsed(format: Format, tools: Sequence[Tool], may_reopen: bool = may_have_opened) -> Rescued:
            parser, events = self._parse(text, format, tools, channel, stop)
            if not may_reopen or (closer_at := _lone_closer(text, format, parser, events)) is None:
                return _sorted_out(format, channel, parser, events)
            reopened = self._parse(text, format, tools, "reasoning", stop)
            if reopened[0].reasoning_end == closer_at:
                return _sorted_out(format, "reasoning", *reopened)
            # The reasoning mentions a closer before its real one.
            answer = _sorted_out(format, "reasoning", *self._parse(text[closer_at:], format, tools, "reasoning", stop))
            return replace(answer, reasoning=text[:closer_at] + answer.reasoning)

        if self.format:
            return parsed(self.format, self.tools)
        readings = [parsed(format, self.tools) for format in self._candidates(text)]
        quoted = {note.offset: note for reading in readings for note in reading.notes if note.kind == "quoted-call"}
        # One format's call may stand inside another's wrapper, and only that format sees where the quotation began.
        spans = [range(start + 1, start + len(note.text)) for start, note in quoted.items() if start is not None]
        meant = (each for each in readings if not any(offset in span for offset in each.offsets for span in spans))
        best = max(meant, key=partial(self._merit, text), default=None)
        if best and self._merit(text, best)[0]:
            return best
        format = _by_its_reasoning(text)
        # A quoted call may hold a code fence of its own. Only its format's reader then knows which closers are quoted.
        is_closer_quoted = any(
            reading.starts_in == channel and reading.format.reasoning.closer == format.reasoning.closer
            for reading in readings
            if any(note.kind == "quoted-call" for note in reading.notes)
        )
        plain = parsed(format, (), may_have_opened and not is_closer_quoted)
        return replace(plain, notes=[*plain.notes, *quoted.values()])

    def _candidates(self, text: str) -> Iterator[Format]:
        for format in FORMATS.values() if self.tools else ():
            may_be_bare = self.bare_calls and (format.name == "hermes" or not format.markup.openers)
            signs = (*format.markup.call_markers, *(call.opener for call in format.markup.unmarked_calls))
            if format is not GENERIC and (may_be_bare or any(sign in text for sign in signs)):
                yield format

    def _merit(self, text: str, reading: Rescued) -> tuple[bool, int, int, int, int]:
        """The first is whether this reading counts at all.

        It does if it is of declared tools, or if the turn ends in the format's own markup, whatever that names.
        """
        by_name = {tool.name: tool for tool in self.tools}
        names = [event.call.name for event in reading.calls]
        faulty = [note.text[:300] for note in reading.notes if note.kind in ("broken-call", "cut-call")]
        names_a_tool = any(name in text for name in by_name for text in faulty)
        is_declared = all(name in by_name for name in names) and (bool(names) or names_a_tool)
        has_an_opener = any(opener in text for opener in reading.format.markup.openers)
        counts = is_declared or (has_an_opener and bool(names or reading.findings) and _ends_in_a_call(text, reading))
        repairs = sum(note.kind == "repair" for note in reading.notes)
        return counts, len(names), repairs - len(reading.notes), -len(reading.content.strip()), -repairs

    def _parse(
        self, text: str, format: Format, tools: Sequence[Tool], starts_in: Channel, stop: Stop
    ) -> tuple[StreamParser, list[Event]]:
        parser = StreamParser(format, tools, starts_in, self.bare_calls, self.confirmed, is_from_upstream=True)
        return parser, [event for event in (*parser.feed(text), *parser.finish(stop)) if isinstance(event, Event)]


def _ends_in_a_call(text: str, reading: Rescued) -> bool:
    markup = reading.format.markup
    ends = (*markup.closers, *markup.turn_ends, *([] if markup.call.end else "}])"))
    is_framed = isinstance(turn := reading.format.turn, Blocks) and text.rstrip().endswith(turn.framing)
    return is_framed or text.rstrip().endswith(ends)


def _by_its_reasoning(text: str) -> Format:
    """For text with no call. `generic` has no end tokens, so it takes nothing away from an answer that mentions one."""
    for format in FORMATS.values():
        block, turn = format.reasoning, format.turn
        first = (block.opener,) if isinstance(turn, Blocks) else (turn.channel, turn.opener)
        # Where the prompt has opened a part, only the markup that ends it shows the format.
        closers = (block.closer, block.stray_token, turn.answer_closer) if isinstance(turn, Blocks) else ()
        is_seen = text.lstrip().startswith(first) or any(closer in text for closer in closers if closer)
        if is_seen and block.opener != GENERIC.reasoning.opener:
            return format
    return GENERIC


def _lone_closer(text: str, format: Format, parser: StreamParser, events: list[Event]) -> int | None:
    """Find a closer that shows that the upstream's prompt had opened the reasoning."""
    block = format.reasoning
    if parser.reasoning_end is not None or block.answer_opener or is_json(text):
        return None
    # The closer also ends a drafted call that the model left unfinished.
    faulty = (event for event in events if isinstance(event, Diagnostic) and event.kind in ("broken-call", "cut-call"))
    in_drafts = [(note.offset or 0) + note.text.index(block.closer) for note in faulty if block.closer in note.text]
    return min([*in_drafts, *([] if parser.lone_closer is None else [parser.lone_closer])], default=None)


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _sorted_out(format: Format, starts_in: Channel, parser: StreamParser, events: list[Event]) -> Rescued:
    holding, passed = HoldBuffer(holds_answer=False), list[TextDelta]()
    notes = [event for event in events if isinstance(event, Diagnostic) and event.kind not in review.STALLS]
    for event in events:
        passed += () if isinstance(event, Diagnostic) else holding.passed(event)
    calls = [event for event in holding.held if isinstance(event, CallEvent)]
    findings = [*review.faults_in_reading([*holding.held, *notes], parser, format.markup.call_markers)]
    has_broken_calls = any(finding.kind == "broken-call" for finding in findings)
    passed += [event for event in holding.release() if not (has_broken_calls and event.broken)]
    message = fold(passed, "eos")
    return Rescued(message.reasoning, message.content, format, starts_in, calls, findings, notes)
