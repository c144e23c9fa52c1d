"""Collects events, and decides what becomes a call.

Markup is a call when the request has tools and it passes four tests, in this order:

    test                                        if it fails                         decided in
    it is not quoted                            text                                parsing.quotations
    a call's beginning follows the opener       text, or a broken call if the       syntax.call, syntax.turns.blocks
                                                turn ends on its closer
    it can be read to its end                   a cut call at the token limit,      the call's head and arguments
                                                else a broken one, which is text
    it is no draft                              text                                `VERDICTS`, below

A call in the reasoning is a draft unless it is the last thing that the model wrote. Until that is known, the markup is
held in both its meanings, as text and as calls, and so is the whitespace after it. No event is ever withdrawn.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from toolspeak.events import CallEvent, Channel, ContentDelta, Diagnostic, Event, Parsed, ReasoningDelta, Stop
from toolspeak.parsing.calls import CallContext

Sequel = Literal["whitespace", "text", "markup in reasoning", "markup in content", "eos", "length"]

VERDICTS: dict[Sequel, Literal["wait", "text", "calls"]] = {
    "whitespace": "wait",
    "text": "text",  # More thought or an answer follows, which may well reject the call.
    "markup in reasoning": "wait",
    "markup in content": "text",  # The model has made the call that it settled on.
    "eos": "calls",  # The model only forgot to close its reasoning.
    "length": "text",  # Nobody knows what the model would have said next.
}
"""What a call in the reasoning proves to be, by what follows it."""

_TAIL = 64


class Output:
    def __init__(self, channel: Channel) -> None:
        self.events: list[Parsed] = []
        self.calls: dict[int, CallContext] = {}
        """Each call that began, whole or not, by its offset."""
        self.open_call: CallContext | None = None
        self.has_content = False
        self.has_call = False
        self.reasoning_end: int | None = None
        self.lone_closer: int | None = None
        """In an upstream's content, the offset of a closer that shows the text before it to have been reasoning."""
        self.content_offset = 0
        self.is_enclosed = False
        """The markup being read stands in a fence, a span or quotation marks, and is text if those close."""
        self._is_undecided = False
        self._held_as_text: list[ReasoningDelta | ContentDelta] = []
        self._held_as_calls: list[Event] = []
        self.enter(channel)

    def enter(self, channel: Channel) -> None:
        self.channel = channel
        self.delta = ReasoningDelta if channel == "reasoning" else ContentDelta
        self.tail = "\n"
        """The latest text of this channel."""

    @property
    def holds_markup(self) -> bool:
        """Whether a call is being written, or is waiting for what follows to show whether it is one."""
        return bool(self._held_as_text) or self._is_undecided or self.open_call is not None

    def text(self, text: str, broken: bool = False) -> None:
        self.tail = (self.tail + text)[-_TAIL:]
        if not self.has_content and self.channel == "content":
            self.has_content = not text.isspace()
        if self._held_as_text:
            # Calls that were drafted just before a broken one belong to the same block.
            self._decide("whitespace" if text.isspace() else "text", broken and self.channel == "reasoning")
        if self._held_as_text:
            self._hold(text, [self.delta(text, broken)])
        else:
            self.events.append(self.delta(text, broken))

    def markup(self, written: str, meaning: Sequence[Event]) -> None:
        """Add call markup, with the events that it stands for unless it proves to be a draft."""
        if self.channel == "reasoning":
            self._decide("markup in reasoning")
            self._hold(written, meaning)
        else:
            self._decide("markup in content")
            self._emit(meaning)

    def note(self, diagnostic: Diagnostic) -> None:
        self.events.append(diagnostic)

    def finish(self, stop: Stop) -> None:
        self._decide(stop)

    @contextmanager
    def undecided(self, is_enclosed: bool) -> Iterator[None]:
        """Note, for the length of the block, that a reader is looking ahead to see whether markup is quoted."""
        self._is_undecided, self.is_enclosed = True, is_enclosed
        yield
        self._is_undecided = self.is_enclosed = False

    @contextmanager
    def trial(self) -> Iterator[list[Parsed]]:
        """Collect the events that a reader reports during the block, and then undo all that it did here."""
        saved, known_calls = dict(vars(self)), len(self.calls)
        self.events, self._held_as_text, self._held_as_calls = [], [], []
        yield self.events
        while len(self.calls) > known_calls:
            self.calls.popitem()
        vars(self).update(saved)

    def _decide(self, sequel: Sequel, broken: bool = False) -> None:
        if not self._held_as_text or VERDICTS[sequel] == "wait":
            return
        if VERDICTS[sequel] == "calls":
            self._emit(self._held_as_calls)
        else:
            if any(isinstance(event, CallEvent) for event in self._held_as_calls):
                written = "".join(delta.text for delta in self._held_as_text).rstrip()
                self.events.append(Diagnostic("draft", "a call drafted in the reasoning was not run", written))
            self.events += [type(delta)(delta.text, broken) for delta in self._held_as_text]
        self._held_as_text, self._held_as_calls = [], []

    def _emit(self, events: Sequence[Event]) -> None:
        self.events += events
        self.has_call |= any(isinstance(event, CallEvent) for event in events)

    def _hold(self, written: str, meaning: Sequence[Event]) -> None:
        self._held_as_text.append(self.delta(written))
        self._held_as_calls += meaning
