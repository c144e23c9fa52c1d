"""Drives a format's reader with pieces of text."""

from collections.abc import Collection, Iterable, Mapping
from typing import Protocol, get_args

from toolspeak.conversation import Tool
from toolspeak.errors import RequestError
from toolspeak.events import Channel, Diagnostic, Message, Parsed, ReasoningDelta, Stop, fold
from toolspeak.parsing.calls import CallContext, Guess
from toolspeak.parsing.output import Output
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Scanner, Step, markers, result_of


class Readable(Protocol):
    @property
    def end_tokens(self) -> tuple[str, ...]: ...

    def read_turn(self, reading: Reading) -> Step[None]:
        """Read to the end of the output, or to the marker that ends the turn."""


class StreamParser:
    """The parser, with the state that the gateway needs in order to steer a turn."""

    def __init__(
        self,
        format: Readable,
        tools: Iterable[Tool],
        starts_in: Channel,
        bare_calls: bool = True,
        confirmed: Collection[Guess] = (),
        live: bool = False,
        is_from_upstream: bool = False,
    ) -> None:
        if starts_in not in get_args(Channel):
            raise RequestError(f"starts_in must be 'content' or 'reasoning', not {starts_in!r}")
        self._scanner = Scanner()
        self._output = Output(starts_in)
        self._events = self._output.events
        self._reported = 0
        by_name = {tool.name: tool for tool in tools}
        reading = Reading(self._scanner, self._output, by_name, bare_calls, confirmed, live, is_from_upstream)
        self._steps = self._read(format, reading)
        self._scanner.start(self._steps)
        self.turn_ended_at: int | None = None
        """Where the model began another message; whatever follows is not part of its turn."""
        self.message: Message | None = None

    @property
    def channel(self) -> Channel:
        return self._output.channel

    @property
    def open_call(self) -> CallContext | None:
        """The call that is being read, unless it may prove to be a draft or a quotation."""
        output = self._output
        return output.open_call if output.channel == "content" and not output.is_enclosed else None

    @property
    def calls(self) -> Mapping[int, CallContext]:
        """What is known of each whole or broken call, by the offset that its event or diagnostic has."""
        return self._output.calls

    @property
    def content_offset(self) -> int:
        return self._output.content_offset

    @property
    def reasoning_end(self) -> int | None:
        """The offset of the marker that closed the reasoning, if one has."""
        return self._output.reasoning_end

    @property
    def lone_closer(self) -> int | None:
        return self._output.lone_closer

    @property
    def holds_markup(self) -> bool:
        return self._output.holds_markup

    def feed(self, piece: str) -> list[Parsed]:
        if self.message:
            raise RequestError("this parser has finished; use a new one for the next turn")
        if not self._scanner.feed(piece):
            return []
        events = self._events[self._reported :]
        self._reported += len(events)
        return events

    def finish(self, stop: Stop) -> list[Parsed]:
        if stop not in get_args(Stop):
            raise RequestError(f"stop must be 'eos' or 'length', not {stop!r}")
        if self.message:
            raise RequestError("this parser has finished already")
        self._scanner.end(stop)
        result_of(self._steps)
        if self.turn_ended_at is not None:
            stop = "eos"
        self._output.finish(stop)
        if stop == "eos":
            self._report_stall()
        self.message = fold(self._events, stop)
        return self._events[self._reported :]

    def _read(self, format: Readable, reading: Reading) -> Step[None]:
        scanner = self._scanner
        yield from format.read_turn(reading)
        start = scanner.offset
        if not (yield from scanner.next_character()):
            return
        self.turn_ended_at = start
        yield from scanner.until(markers())
        rest = scanner.since(start)
        if rest.strip() not in format.end_tokens:
            self._events.append(Diagnostic("role-marker", "the model went on into another message", rest, start))

    def _report_stall(self) -> None:
        if self._output.has_content or self._output.has_call:
            return
        if any(isinstance(event, ReasoningDelta) and event.text.strip() for event in self._events):
            self._events.append(Diagnostic("reasoning-only", "the turn ended with reasoning but no answer or call"))
        else:
            self._events.append(Diagnostic("empty-turn", "the turn ended with nothing in it"))
