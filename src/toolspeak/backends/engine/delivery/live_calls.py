"""Sends calls out while they are being written, and checks each one before it is closed.

Each call still passes through the delivery and is reviewed with its turn. But what has gone out cannot be written
again. A call goes out live only if all calls before it did. Any other call is held as usual, and can be retried.
"""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from toolspeak.backends.engine.delivery.stages import Delivery
from toolspeak.conversation import ArgumentsDelta, CallBegun, CallEnded, ReplyEvent, Request
from toolspeak.errors import LiveCallError
from toolspeak.events import CallDelta, CallEvent, Diagnostic, Parsed, Stop, ToolCall, new_id
from toolspeak.parsing.parser import StreamParser
from toolspeak.turns import review
from toolspeak.turns.verdict import Finding


class LiveCalls:
    def __init__(self, request: Request, guards_loops: bool) -> None:
        self.begun: dict[int, CallBegun] = {}
        """The calls that have begun to go out, by their offsets."""
        self.open_at: int | None = None
        """The offset of the call that has begun to go out and is not closed yet."""
        self.has_failed = False
        """The open call has proved faulty, and will never be closed."""
        self._request = request
        self._guards_loops = guards_loops
        self._held_tools = {tool.name for tool in request.tools if not tool.may_stream}
        self._sent: list[str] = []
        self._read_again = 0
        """How many characters of the open call have gone out, and are yet to be parsed again by this attempt."""
        self._last_closed: ToolCall | None = None
        self._echo: CallDelta | None = None
        """The call being written, for as long as it is the same as the call before. It is held, in case it is a loop.
        """

    def accept(self, event: Parsed, parser: StreamParser, delivery: Delivery) -> Sequence[ReplyEvent]:
        """Take one event of the parser, pass it to the delivery, and return what goes to the client now."""
        if isinstance(event, CallDelta):
            if self._echo and self._echo.offset == event.offset and not event.name:
                event = replace(self._echo, text=self._echo.text + event.text)
            return self._begin(event, parser, delivery) if event.name else self._add(event)
        if isinstance(event, CallEvent) and event.offset in self.begun:
            event = replace(event, call=replace(event.call, id=self.begun[event.offset].id))
            delivery.accept(event)
            return self._close(event, parser, delivery) if event.offset == self.open_at else ()
        if isinstance(event, Diagnostic) and event.kind == "broken-call" and event.offset == self.open_at:
            self.has_failed = True
        return delivery.accept(event)

    def release(self, calls: Sequence[CallEvent], delivery: Delivery) -> list[ReplyEvent]:
        """Have the delivery release its held text, and those of these calls that have not gone out live."""
        unsent = [event for event in calls if event.offset not in self.begun]
        has_text = any(not isinstance(event, CallEvent) and event.text.strip() for event in delivery.held)
        # To send more text, the Messages API would have to close an open call's block. Mere whitespace is not worth a
        # block.
        if self.open_at is not None or (self.begun and not unsent and not has_text):
            return []
        return [*delivery.release(unsent)]

    def restricted(self, finding: Finding) -> Finding:
        """Forbid a retry that would change what has gone out, or that would follow a call that was left open."""
        if self.open_at is None and finding.offset > max(self.begun, default=-1):
            return finding
        error = LiveCallError if finding.error and finding.error.fault == "model" else finding.error
        return dataclasses.replace(finding, error=error, can_retry=False)

    def require_closed(self, stop: Stop) -> None:
        """Raise if a call that has begun to go out was left open for any reason but the token limit."""
        if self.open_at is not None and (stop != "length" or self.has_failed):
            raise LiveCallError(
                f"the call to {self.begun[self.open_at].name} differs from what was already streamed of it"
            )

    def _begin(self, first: CallDelta, parser: StreamParser, delivery: Delivery) -> Sequence[ReplyEvent]:
        if first.offset in self.begun:  # The turn is being parsed again.
            self._read_again = sum(map(len, self._sent)) if first.offset == self.open_at else 0
            return [*delivery.hold_from_here(), *self._add(first)]
        self._echo = first if self._may_repeat(first) else None
        if self._echo or not self._may_begin(first.name, parser, delivery):
            return ()
        begun = self.begun[first.offset] = CallBegun(new_id("call_"), first.name, first.text)
        self.open_at, self._sent = first.offset, [first.text]
        return [*delivery.hold_from_here(), begun]

    def _may_repeat(self, so_far: CallDelta) -> bool:
        last = self._last_closed if self._guards_loops else None
        return last is not None and last.name == so_far.name and last.arguments.startswith(so_far.text)

    def _may_begin(self, name: str, parser: StreamParser, delivery: Delivery) -> bool:
        if self.open_at is not None or delivery.stop_string or delivery.has_looped or name in self._held_tools:
            return False
        if self.begun and not self._request.tool_choice.parallel:
            return False
        broken = {note.offset for note in delivery.diagnostics if note.kind == "broken-call"}
        whole = {event.offset for event in delivery.calls}
        earlier = whole | {
            offset for offset, call in parser.calls.items() if offset in broken and call.channel == "content"
        }
        return earlier <= self.begun.keys()

    def _add(self, delta: CallDelta) -> Sequence[ReplyEvent]:
        if delta.offset != self.open_at:
            return ()
        text, self._read_again = delta.text[self._read_again :], max(self._read_again - len(delta.text), 0)
        self._sent.append(text)
        return (ArgumentsDelta(text),) if text else ()

    def _close(self, event: CallEvent, parser: StreamParser, delivery: Delivery) -> Sequence[ReplyEvent]:
        call, sent = event.call, "".join(self._sent)
        is_as_sent = call.name == self.begun[event.offset].name and call.arguments.startswith(sent)
        misfit = review.check_call(event, self._request.allowed_tools) if is_as_sent else None
        if not is_as_sent or (misfit and misfit.error) or any(review.guesses_in(event, parser.calls[event.offset])):
            self.has_failed = True
            return ()
        self.open_at, self._last_closed = None, call
        delivery.sent.events.append(event)
        return ArgumentsDelta(call.arguments[len(sent) :]), CallEnded(call)
