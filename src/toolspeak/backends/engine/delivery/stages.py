"""Takes the parser's events to the client, through four stages that each have a module:

resume_filter ─► holding ─► stop_strings ─► layout
"""

from collections.abc import Sequence

from toolspeak.backends.engine.delivery.filters import Layout, ResumeFilter, StopStrings
from toolspeak.events import CallEvent, ContentDelta, Diagnostic, Event, ReasoningDelta, TextDelta
from toolspeak.turns.hold_buffer import HoldBuffer
from toolspeak.turns.repetition import CallRun


class Delivery:
    def __init__(
        self, resume_filter: ResumeFilter, holds_answer: bool, stops: Sequence[str], layout: Layout, ends_loops: bool
    ) -> None:
        self.sent: list[Event] = []
        self._resume_filter = resume_filter
        self._holds_answer = holds_answer
        self._stops = stops
        self._layout = layout
        self._ends_loops = ends_loops
        self._live_stops = StopStrings(stops)
        self.restart()

    def restart(self) -> None:
        """The turn's text is about to be parsed from its beginning."""
        if not self._layout.has_answer:
            self._layout.restart()
            self._resume_filter.forget_content()
            self._live_stops = StopStrings(self._stops)
        self._resume_filter.rewind()
        self._hold_buffer = HoldBuffer(self._holds_answer)
        self._held_stops = StopStrings(self._stops)
        self.diagnostics: list[Diagnostic] = []
        """Those of the current parse."""
        self.stop_string: str | None = None
        self.has_looped = False
        """The turn ends with the call that was repeated, whatever was written after it."""
        self._call_run = CallRun()
        self._flowing: type[TextDelta] | None = None
        """The kind of text that has just passed every stage untouched. More of it will too, so it can skip them."""

    @property
    def held(self) -> Sequence[TextDelta | CallEvent]:
        return self._hold_buffer.held

    def accept(self, event: Event) -> Sequence[TextDelta]:
        """Take one event of the parser, and return what goes to the client now."""
        if self._flowing and isinstance(event, self._flowing) and event.text[-1:] != "\n" and not event.broken:
            self._resume_filter.add(event)
            self.sent.append(event)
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
            return self._hold_call(event)
        if not (new := self._resume_filter.new_part(event)):
            return ()
        # Text after a call ends the generation at a stop string too, though it is cut there only on release.
        if self._hold_buffer.until_checked and isinstance(new, ContentDelta) and not (new.broken or self._holds_answer):
            self._held_stops.passed(new.text)
            self.stop_string = self._held_stops.hit
        passed = self._pass_on(self._hold_buffer.passed(new))
        if len(passed) == 1 and passed[0] is event and not (self._hold_buffer.held or self._may_stop(event)):
            self._flowing = type(event)
        return passed

    def release(self, calls: Sequence[CallEvent]) -> list[TextDelta | CallEvent]:
        """The turn has been checked: deliver the held text, and then these of the calls."""
        text = self._all_of(self._hold_buffer.release())
        self.sent += calls
        return [*text, *calls]

    def hold_from_here(self) -> list[TextDelta]:
        self._flowing = None
        return self._all_of(self._hold_buffer.hold_from_here())

    def _hold_call(self, event: CallEvent) -> list[TextDelta]:
        drafts = self._pass_on(self._hold_buffer.passed(event))
        if self._ends_loops and (loop := self._call_run.becomes_a_loop_with(event)):
            self._hold_buffer.drop(self._call_run.calls[1:])
            self.diagnostics.append(loop)
            self.has_looped = True
        return drafts

    def _all_of(self, held: Sequence[TextDelta]) -> list[TextDelta]:
        """With what might have become a stop string."""
        text = self._pass_on(held)
        if rest := self._layout.content(self._live_stops.flush()):
            text.append(ContentDelta(rest))
            self.sent.append(text[-1])
        return text

    def _may_stop(self, event: TextDelta) -> bool:
        return bool(self._stops) and isinstance(event, ContentDelta)

    def _pass_on(self, events: Sequence[TextDelta]) -> list[TextDelta]:
        passed: list[TextDelta] = []
        for event in events:
            self._resume_filter.add(event)
            if isinstance(event, ReasoningDelta):
                if text := self._layout.reasoning(event.text):
                    passed.append(event if text is event.text else ReasoningDelta(text))
            elif not self._live_stops.hit:
                if text := self._layout.content(self._live_stops.passed(event.text)):
                    passed.append(event if text is event.text and not event.broken else ContentDelta(text))
                self.stop_string = self._live_stops.hit or self.stop_string
        self.sent += passed
        return passed
