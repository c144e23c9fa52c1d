"""Holds back what may yet be written again.

Reasoning and text go out live. From the first call on everything is held, because agents run a call the moment that
they see it. A broken call in the reasoning is held only until what follows shows it to have been a draft.
"""

from collections.abc import Sequence

from toolspeak.events import CallEvent, ContentDelta, TextDelta

_LONGEST_HELD_DRAFT = 4096


class HoldBuffer:
    def __init__(self, holds_answer: bool) -> None:
        self.held: list[TextDelta | CallEvent] = []
        self.until_checked = False
        """Once this is set, nothing more passes until the turn has been reviewed."""
        self._holds_answer = holds_answer
        self._draft_length = 0

    def passed(self, event: TextDelta | CallEvent) -> Sequence[TextDelta]:
        """Take one event, and return the text that may go out now."""
        if isinstance(event, CallEvent):
            return self._hold_until_checked(event, after_drafts=event.channel == "content")
        may_be_rewritten = event.broken or (self._holds_answer and isinstance(event, ContentDelta))
        if not (self.held or self.until_checked or may_be_rewritten):
            return (event,)
        if may_be_rewritten and isinstance(event, ContentDelta) and not event.text.isspace():
            return self._hold_until_checked(event, after_drafts=True)
        self.held.append(event)
        self._draft_length += len(event.text)
        is_undecided = event.text.isspace() or (event.broken and self._draft_length <= _LONGEST_HELD_DRAFT)
        return () if self.until_checked or is_undecided else self.release()

    def hold_from_here(self) -> list[TextDelta]:
        """A call is going out live. The text before it goes first, and what follows waits as after any call."""
        calls = [event for event in self.held if isinstance(event, CallEvent)]
        text = self.release()
        self.held, self.until_checked = [*calls], True
        return text

    def release(self) -> list[TextDelta]:
        """Return all the held text, and drop the held calls."""
        held, self.held, self._draft_length = self.held, [], 0
        return [event for event in held if not isinstance(event, CallEvent)]

    def _hold_until_checked(self, event: TextDelta | CallEvent, after_drafts: bool) -> Sequence[TextDelta]:
        drafts = self.release() if after_drafts and not self.until_checked else []
        self.until_checked = True
        self.held.append(event)
        return drafts
