"""Three small filters that text passes on its way from the parser to the client."""

from collections.abc import Sequence

from toolspeak.errors import RequestError
from toolspeak.events import ContentDelta, Message, ReasoningDelta, TextDelta


class ResumeFilter:
    """When a turn is resumed, its text is parsed again. This drops the text that has already gone out."""

    def __init__(self, reasoning: str, content: str) -> None:
        """`reasoning` and `content` are those of a prefill, which the client has already."""
        self._lengths = {ReasoningDelta: len(reasoning), ContentDelta: len(content)}
        self._to_skip = dict(self._lengths)

    def add(self, event: TextDelta) -> None:
        self._lengths[type(event)] += len(event.text)

    def forget_content(self, beyond: int = 0) -> None:
        """Note that the content has been cut back to this length, so that what comes after it is new."""
        self._lengths[ContentDelta] = min(self._lengths[ContentDelta], beyond)

    def rewind(self) -> None:
        self._to_skip = dict(self._lengths)

    def new_part(self, event: TextDelta) -> TextDelta | None:
        kind = type(event)
        if not (skip := self._to_skip[kind]):
            return event
        self._to_skip[kind] = max(skip - len(event.text), 0)
        return kind(event.text[skip:], event.broken) if skip < len(event.text) else None


MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 1000


class StopStrings:
    """Ends the answer at the first of the client's stop strings."""

    def __init__(self, stops: Sequence[str]) -> None:
        if len(stops) > MAX_STOP_STRINGS or any(len(stop) > MAX_STOP_LENGTH for stop in stops):
            raise RequestError(
                f"there are too many stop strings, or one is too long: "
                f"the limit is {MAX_STOP_STRINGS} stop strings of {MAX_STOP_LENGTH} characters"
            )
        self.strings = stops
        self._tail = ""
        self.hit: str | None = None

    def passed(self, text: str) -> str:
        """Take more text, and return the part that is now certain to come before any stop string."""
        if not self.strings:
            return text
        text = self._tail + text
        # Take the stop string that ends first, as would happen if the text came one character at a time.
        if found := [(at + len(stop), at, stop) for stop in self.strings if (at := text.find(stop)) >= 0]:
            _, start, self.hit = min(found)
            self._tail = ""
            return text[:start]
        start = min(_where_it_may_begin(stop, text) for stop in self.strings)
        self._tail = text[start:]
        return text[:start]

    def flush(self) -> str:
        tail, self._tail = self._tail, ""
        return tail


def _where_it_may_begin(stop: str, text: str) -> int:
    start = max(len(text) - len(stop), -1)
    while (start := text.find(stop[0], start + 1)) >= 0:
        if stop.startswith(text[start:]):
            return start
    return len(text)


class Layout:
    """Removes the whitespace that the template puts around the reasoning and before the answer."""

    def __init__(self, prefilled: Message, around_reasoning: bool = False, before_answer: str = "") -> None:
        """Describe the template: whether it puts newlines around the reasoning, and what it puts before the answer."""
        self.has_answer = bool(prefilled.content.strip())
        self._has_reasoning = bool(prefilled.reasoning.strip())
        self._around_reasoning = around_reasoning
        self._before_answer = before_answer
        self._leading_space = ""
        self._waiting_newlines = 0

    def restart(self) -> None:
        """Forget the whitespace that was waiting, because it may have been cut from the turn."""
        self._leading_space = ""

    def reasoning(self, text: str) -> str:
        """Pass on reasoning. Newlines at its end wait until more reasoning follows them."""
        if not self._around_reasoning:
            return text
        if not (kept := text.rstrip("\n")):
            self._waiting_newlines += len(text)
            return ""
        passed = "\n" * self._waiting_newlines + kept if self._has_reasoning else kept.lstrip("\n")
        self._has_reasoning, self._waiting_newlines = True, len(text) - len(kept)
        return passed

    def content(self, text: str) -> str:
        """Pass on content.

        Content that is only whitespace never goes out, because clients would show it as an answer.
        """
        if self.has_answer:
            return text
        if not text.strip():
            self._leading_space += text
            return ""
        self.has_answer, text = True, self._leading_space + text
        # The first line keeps its indentation.
        return text.lstrip("\n") if "\n" in self._before_answer else text.removeprefix(self._before_answer)
