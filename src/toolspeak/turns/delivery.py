"""Decides which of the parser's events reach the client, and when.

Reasoning and text go out live. From the first call on everything is held, because agents run a call the moment that
they see it. When a turn is resumed its text is parsed again, and what went out before is not sent twice.
"""

from collections.abc import Sequence

from toolspeak.events import CallEvent, ContentDelta, Diagnostic, Event, ReasoningDelta
from toolspeak.turns.stop_strings import StopStrings

Deliverable = ReasoningDelta | ContentDelta | CallEvent

_LONGEST_HELD_DRAFT = 4096


class Delivery:
    def __init__(self, stop_strings: Sequence[str], hold_content: bool) -> None:
        self.sent: list[Event] = []
        self.held: list[Deliverable] = []
        self.diagnostics: list[Diagnostic] = []
        """Those of the current parse."""
        self.stop_string: str | None = None
        self._stop_strings = stop_strings
        self._hold_content = hold_content
        self._live_stops: StopStrings | None = None
        self._passed_on = {ReasoningDelta: 0, ContentDelta: 0}
        self._leading_space: str | None = ""
        self.restart()

    def count_as_sent(self, reasoning: str, content: str) -> None:
        """For a prefill, which the client has already."""
        self._passed_on = {ReasoningDelta: len(reasoning), ContentDelta: len(content)}
        self._leading_space = None if content.strip() else ""

    def restart(self) -> None:
        if self._leading_space is not None:
            # No content has gone out, and the whitespace that was waiting may have been cut from the turn.
            self._leading_space, self._passed_on[ContentDelta] = "", 0
            self._live_stops = StopStrings(self._stop_strings) if self._stop_strings else None
        self._to_skip = dict(self._passed_on)
        self.held, self.diagnostics = [], []
        self._holding = False
        self._held_draft = 0
        self._held_stops = StopStrings(self._stop_strings) if self._stop_strings else None
        self.stop_string = None

    def accept(self, event: Event) -> Sequence[Deliverable]:
        """Take one event of the parser, and return what goes to the client now."""
        if isinstance(event, Diagnostic):
            self.diagnostics.append(event)
            return ()
        if self.stop_string:
            return ()
        if isinstance(event, CallEvent):
            drafts = self._release_drafts() if event.channel == "content" else ()
            self._holding = True
            self.held.append(event)
            return drafts
        kind = type(event)
        if skip := self._to_skip[kind]:
            self._to_skip[kind] = max(skip - len(event.text), 0)
            if skip >= len(event.text):
                return ()
            event = kind(event.text[skip:], event.broken)
        if not (self.held or event.broken or (self._hold_content and kind is ContentDelta)):
            return self._pass_on(event)
        return self._hold(event)

    def release(self, calls: Sequence[CallEvent]) -> list[Deliverable]:
        """The turn has been checked: deliver the held text, and then these of the calls."""
        text = self._pass_on_held_text()
        text += self._content(self._live_stops.flush()) if self._live_stops else ()
        self.sent += calls
        return [*text, *calls]

    def _hold(self, event: ReasoningDelta | ContentDelta) -> Sequence[Deliverable]:
        is_content = isinstance(event, ContentDelta)
        if is_content and (event.broken or self._hold_content) and not event.text.isspace():
            drafts = self._release_drafts()
            self._holding = True
            self.held.append(event)
            return drafts
        self.held.append(event)
        if self._holding:
            if is_content and self._held_stops:
                self._held_stops.passed(event.text)
                self.stop_string = self._held_stops.hit
            return ()
        # A broken call in the reasoning is rewritten if it was the last thing there, and is a draft otherwise.
        self._held_draft += len(event.text)
        undecided = event.text.isspace() or (event.broken and self._held_draft <= _LONGEST_HELD_DRAFT)
        return () if undecided else self._release_drafts()

    def _release_drafts(self) -> list[Deliverable]:
        if self._holding:
            return []
        self._held_draft = 0
        return self._pass_on_held_text()

    def _pass_on_held_text(self) -> list[Deliverable]:
        held, self.held = self.held, []
        return [sent for event in held if not isinstance(event, CallEvent) for sent in self._pass_on(event)]

    def _pass_on(self, event: ReasoningDelta | ContentDelta) -> Sequence[Deliverable]:
        self._passed_on[type(event)] += len(event.text)
        if isinstance(event, ReasoningDelta):
            self.sent.append(event)
            return (event,)
        if not self._live_stops:
            return self._content(event.text)
        if self._live_stops.hit:
            return ()
        text = self._live_stops.passed(event.text)
        self.stop_string = self._live_stops.hit or self.stop_string
        return self._content(text)

    def _content(self, text: str) -> Sequence[Deliverable]:
        """Content that is only whitespace is layout between markers, and clients would show it as an answer."""
        if self._leading_space is not None:
            if not text.strip():
                self._leading_space += text
                return ()
            text, self._leading_space = self._leading_space + text, None
        if not text:
            return ()
        event = ContentDelta(text)
        self.sent.append(event)
        return (event,)
