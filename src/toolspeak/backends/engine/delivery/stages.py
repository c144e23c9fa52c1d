"""Takes the parser's events to the client, through four stages:

    resume filter ─► hold buffer ─► stop strings ─► layout

`SentOutput` remembers what has gone out, and lives as long as the turn. `Delivery` holds what has not gone out yet, and
lives as long as one attempt.
"""

from collections.abc import Sequence

from toolspeak.backends.engine.delivery.filters import Layout, ResumeFilter, StopStrings
from toolspeak.events import CallEvent, ContentDelta, Diagnostic, Event, ReasoningDelta, TextDelta
from toolspeak.turns.hold_buffer import HoldBuffer
from toolspeak.turns.loop_guard import ends_in_runaway_calls


class SentOutput:
    def __init__(self, resume_filter: ResumeFilter, stops: Sequence[str], layout: Layout) -> None:
        self.events: list[Event] = []
        self.resume_filter = resume_filter
        self.stops = StopStrings(stops)
        self._layout = layout

    @property
    def has_answer(self) -> bool:
        return self._layout.has_answer

    def rewind(self) -> None:
        """Prepare for an attempt, which parses the turn's text again from its beginning."""
        if not self._layout.has_answer:
            self._layout.restart()
            self.resume_filter.forget_content()
            self.stops = StopStrings(self.stops.strings)
        self.resume_filter.rewind()

    def send(self, events: Sequence[TextDelta]) -> list[TextDelta]:
        """Pass text through the stop strings and the layout, and return what is left of it."""
        passed: list[TextDelta] = []
        for event in events:
            self.resume_filter.add(event)
            if isinstance(event, ReasoningDelta):
                if text := self._layout.reasoning(event.text):
                    passed.append(event if text is event.text else ReasoningDelta(text))
            elif not self.stops.hit and (text := self._layout.content(self.stops.passed(event.text))):
                passed.append(event if text is event.text and not event.broken else ContentDelta(text))
        self.events += passed
        return passed

    def flush(self) -> list[TextDelta]:
        """Return the text that was waiting because it might have become a stop string."""
        if not (rest := self._layout.content(self.stops.flush())):
            return []
        self.events.append(delta := ContentDelta(rest))
        return [delta]


class Delivery:
    def __init__(self, sent: SentOutput, holds_answer: bool, guards_loops: bool) -> None:
        sent.rewind()
        self.sent = sent
        self.diagnostics: list[Diagnostic] = []
        self.calls: list[CallEvent] = []
        self.stop_string: str | None = None
        self.has_looped = False
        """The model has repeated one call so often that nothing after it is read."""
        self._holds_answer = holds_answer
        self._guards_loops = guards_loops
        self._hold_buffer = HoldBuffer(holds_answer)
        self._held_stops = StopStrings(sent.stops.strings)
        self._flowing: type[TextDelta] | None = None
        """The kind of text that has just passed every stage untouched. More of that kind can skip the stages."""

    @property
    def held(self) -> Sequence[TextDelta | CallEvent]:
        return self._hold_buffer.held

    def accept(self, event: Event) -> Sequence[TextDelta]:
        """Take one event of the parser, and return what goes to the client now."""
        if self._flowing and isinstance(event, self._flowing) and event.text[-1:] != "\n" and not event.broken:
            self.sent.resume_filter.add(event)
            self.sent.events.append(event)
            return (event,)
        self._flowing = None
        if self.has_looped:
            return ()
        if isinstance(event, Diagnostic):
            self.diagnostics.append(event)
            return ()
        if self.stop_string:
            return ()
        if isinstance(event, CallEvent):
            self.calls.append(event)
            self.has_looped = self._guards_loops and ends_in_runaway_calls(self.calls)
            return self._send(self._hold_buffer.passed(event))
        if not (new := self.sent.resume_filter.new_part(event)):
            return ()
        # A stop string in the text after a call ends the generation too, although that text is cut only on release.
        if self._hold_buffer.until_checked and isinstance(new, ContentDelta) and not (new.broken or self._holds_answer):
            self._held_stops.passed(new.text)
            self.stop_string = self._held_stops.hit
        passed = self._send(self._hold_buffer.passed(new))
        may_stop = self.sent.stops.strings and isinstance(event, ContentDelta)
        if len(passed) == 1 and passed[0] is event and not (self._hold_buffer.held or may_stop):
            self._flowing = type(event)
        return passed

    def release(self, calls: Sequence[CallEvent]) -> list[TextDelta | CallEvent]:
        """Deliver the held text and then these calls. This comes after the review."""
        text = self._send(self._hold_buffer.release()) + self.sent.flush()
        self.sent.events += calls
        return [*text, *calls]

    def hold_from_here(self) -> list[TextDelta]:
        """Deliver the text before a call that goes out live, and hold all text after that call."""
        self._flowing = None
        return self._send(self._hold_buffer.hold_from_here()) + self.sent.flush()

    def _send(self, events: Sequence[TextDelta]) -> list[TextDelta]:
        hit_before = self.sent.stops.hit
        passed = self.sent.send(events)
        if not hit_before:
            self.stop_string = self.sent.stops.hit or self.stop_string
        return passed
