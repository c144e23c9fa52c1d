"""Collects events, and holds back markup that may still turn out to be a draft or a quotation."""

from collections.abc import Sequence

from toolspeak.events import CallEvent, Channel, ContentDelta, Diagnostic, Event, ReasoningDelta

_TAIL = 64


class Output:
    def __init__(self, channel: Channel) -> None:
        self.events: list[Event] = []
        self.has_content = False
        self.reasoning_end: int | None = None
        self.content_offset = 0
        self.fence = 0
        """The number of backticks that opened the code fence we are in."""
        self._held_as_text: list[ReasoningDelta | ContentDelta] = []
        self._held_as_calls: list[Event] = []
        self.enter(channel)

    def enter(self, channel: Channel) -> None:
        self.channel = channel
        self.delta = ReasoningDelta if channel == "reasoning" else ContentDelta
        self.tail = "\n"
        """The channel's latest text, which decides whether a backtick opens a quotation."""

    @property
    def holds_markup(self) -> bool:
        return bool(self._held_as_text)

    def text(self, text: str, broken: bool = False) -> None:
        self.tail = (self.tail + text)[-_TAIL:]
        if not self.has_content and self.channel == "content":
            self.has_content = not text.isspace()
        if self.fence and (self._held_as_text or broken):
            self._hold(text, [self.delta(text, broken)])
        elif self._held_as_text and text.isspace():
            self._hold(text, [self.delta(text)])
        else:
            if self._held_as_text:
                self.release_as_text(broken and self.channel == "reasoning")
            self.events.append(self.delta(text, broken))

    def markup(self, written: str, meaning: Sequence[Event]) -> None:
        """Add call markup, with the events that it stands for unless it proves to be only text."""
        if self.channel == "reasoning" or self.fence:
            self._hold(written, meaning)
        else:
            self.release_as_text()
            self.events += meaning

    def note(self, diagnostic: Diagnostic) -> None:
        (self._held_as_calls if self.fence and self._held_as_text else self.events).append(diagnostic)

    def release_as_text(self, broken: bool = False) -> None:
        if any(isinstance(event, CallEvent) for event in self._held_as_calls):
            written = "".join(delta.text for delta in self._held_as_text).rstrip()
            if self.fence:
                self.events.append(Diagnostic("quoted-call", "a call inside a code fence was left as text", written))
            else:
                self.events.append(Diagnostic("draft", "a call drafted in the reasoning was not run", written))
        self.events += [type(delta)(delta.text, broken) for delta in self._held_as_text]
        self._held_as_text, self._held_as_calls = [], []

    def release_as_calls(self) -> None:
        self.events += self._held_as_calls
        self._held_as_text, self._held_as_calls = [], []

    def _hold(self, written: str, meaning: Sequence[Event]) -> None:
        self._held_as_text.append(self.delta(written))
        self._held_as_calls += meaning
