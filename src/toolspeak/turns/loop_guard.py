"""Notices a model that repeats itself within one turn, so that the turn can be ended. Both backends use this.

Much sound output repeats: tables, logs, a key that is pressed several times. So how long a run may be depends on what
is repeated. The guard looks only at the reasoning and the answer, and never at a call's arguments.

    what repeats                                characters in the reasoning     in the answer
    text that the prompt holds or asks for      32,000                          32,000
    a sequence with no whitespace               32,000                          32,000
    sentences                                   800                             3,500
    one character, or words on one line         3,500                           3,500
    anything else, such as data or code         8,500                           32,000
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from toolspeak.conversation import Request
from toolspeak.events import CallEvent, Channel, Diagnostic, ReasoningDelta, Stop, TextDelta
from toolspeak.parsing.markdown import Markdown
from toolspeak.text import shared_length
from toolspeak.turns.repetition import are_alike

MOST_IDENTICAL_CALLS = 16
_SHORT_RUN, _MEDIUM_RUN, _DATA_RUN, _LONG_RUN = 800, 3500, 8500, 32_000
_CHECK_EVERY = 128
_SAMPLE, _LONGEST_PERIOD, _FEWEST_REPEATS = 100, 4000, 4
_SENTENCE_END = re.compile(r"[.!?…](?:\s|$)|[。！？]")
_DATA_OR_CODE = re.compile(r"[|│\t]|^\s*(?:#|//)|^  |,\S.*,\S|[=;{}]\s*$| = ")
_WORDS = re.compile(r"[^\W\d_]+(?:,? [^\W\d_]+)*,? ?")
_BETWEEN_PHRASES = re.compile(r"\n|[.!?…]\s|[。！？]")
_NOT_WORDS = re.compile(r"[\W_]+")
_ASKS_FOR_REPETITION = re.compile(r"(?i)\brepeat|\btimes\b|重复|\d\s*[遍次]")
_SHORTEST_QUOTATION = 8


@dataclass(frozen=True)
class Runaway:
    channel: Channel
    unit: str
    """The text that repeats."""
    length: int
    """How many characters at the end of the text are repetitions of what stands before them."""

    @property
    def message(self) -> str:
        part = "reasoning" if self.channel == "reasoning" else "answer"
        return f"the model was in a loop: its {part} repeated every {len(self.unit)} characters"

    def diagnostic(self, consequence: str = "") -> Diagnostic:
        return Diagnostic("loop", f"{self.message}, so {consequence}" if consequence else self.message, self.unit)


class LoopGuard:
    """Watches the text of one attempt."""

    def __init__(self, request: Request, has_looped: bool = False) -> None:
        """If the model `has_looped` earlier in this turn, its answer gets less benefit of the doubt."""
        self.runaway: Runaway | None = None
        self.suspect: Runaway | None = None
        """Sentences that the answer repeats unasked, although not yet for long enough to be ended."""
        self._request = request
        self._has_looped = has_looped
        self._kind: type[TextDelta] = ReasoningDelta
        self._pieces: list[str] = []
        self._unchecked = 0
        self._tail = ""

    def add(self, delta: TextDelta) -> None:
        """Take more text. This sets `runaway` once the text has repeated itself for too long."""
        if type(delta) is not self._kind:
            self._kind, self._pieces, self._unchecked, self._tail = type(delta), [], 0, ""
        self._pieces.append(delta.text)
        self._unchecked += len(delta.text)
        if self._unchecked >= _CHECK_EVERY:
            self._check()

    def _check(self) -> None:
        self._tail = (self._tail + "".join(self._pieces))[-_LONG_RUN - _LONGEST_PERIOD :]
        self._pieces, self._unchecked = [], 0
        channel: Channel = "reasoning" if self._kind is ReasoningDelta else "content"
        is_bound = channel == "content" and (self._request.answer_format or self._request.answer_grammar)
        if self.runaway or is_bound or not (unit := _repeated_unit(self._tail, _SHORT_RUN)):
            return
        length = _length_of_the_run(self._tail, len(unit))
        longest = self._longest_run(unit, channel, self._tail[: -length or None])
        if length + len(unit) >= longest and (length + len(unit) >= _LONG_RUN or not self._is_asked_for(unit, channel)):
            self.runaway = Runaway(channel, unit, length)
        elif longest == _MEDIUM_RUN and _is_prose(unit) and not self._is_asked_for(unit, channel):
            self.suspect = Runaway(channel, unit, length)

    def _longest_run(self, unit: str, channel: Channel, before: str) -> int:
        text = Markdown()
        text.read(before)
        is_code = bool(text.fence) and text.fence not in unit * 2
        if _is_prose(unit) and not is_code:
            return _SHORT_RUN if channel == "reasoning" or self._has_looped else _MEDIUM_RUN
        if len(unit) == 1 or (" " in unit and _WORDS.fullmatch((unit * 2).strip(", ")) and not is_code):
            return _SHORT_RUN if channel == "content" and self._has_looped else _MEDIUM_RUN
        is_a_sequence = len(unit) > 2 and unit.split() == [unit]
        return _DATA_RUN if channel == "reasoning" and not is_a_sequence else _LONG_RUN

    def _is_asked_for(self, unit: str, channel: Channel) -> bool:
        """Whether the model is quoting its prompt, or has been told to repeat something in its answer."""
        question = next((entry.text for entry in reversed(self._request.history) if entry.role == "user"), "")
        if channel == "content" and len(question) < 2000 and _ASKS_FOR_REPETITION.search(question):
            return True
        phrases = [_only_words(phrase) for phrase in _phrases(unit)]
        if sum(map(len, phrases)) < _SHORTEST_QUOTATION:
            return any(unit * (_SAMPLE // len(unit) + 1) in entry.text for entry in self._request.history)
        return 2 * sum(len(phrase) for phrase in phrases if phrase in self._prompt) > sum(map(len, phrases))

    @cached_property
    def _prompt(self) -> str:
        """The model's own earlier turns are left out, so that one loop does not excuse the next."""
        return _only_words(" ".join(entry.text for entry in self._request.history if entry.role != "assistant"))


def unended_loop(guard: LoopGuard, output: str, stop: Stop) -> list[Diagnostic]:
    """Report a loop that was not ended, because the guard is off or the turn was over first."""
    if found := guard.runaway or guard.suspect:
        return [found.diagnostic()]
    if stop == "length" and (unit := _repeated_unit(output, _SHORT_RUN // 2)):
        return [Diagnostic("loop", f"the model is in a loop: its text repeats every {len(unit)} characters", unit)]
    return []


def _repeated_unit(text: str, shortest_run: int) -> str:
    """Return what the end of the text repeats, if it does so at least four times and for `shortest_run` characters."""
    end = len(text)
    if end < shortest_run:
        return ""
    earlier = text.rfind(text[-_SAMPLE:], max(end - _SAMPLE - _LONGEST_PERIOD, 0), end - 1)
    period = end - _SAMPLE - earlier
    start = end - max(period * _FEWEST_REPEATS, shortest_run)
    return text[-period:] if earlier >= 0 and start >= 0 and text[start:-period] == text[start + period :] else ""


@dataclass(frozen=True)
class RunawayCalls:
    first: int
    """The index of the first of the identical calls."""
    diagnostic: Diagnostic


def runaway_calls(calls: Sequence[CallEvent]) -> RunawayCalls | None:
    """Find the first run of identical calls that is too long to have been meant."""
    first = 0
    for index, event in enumerate(calls):
        first = first if index == first or are_alike(calls[first].call, event.call) else index
        if index - first + 1 == MOST_IDENTICAL_CALLS:
            call = event.call
            message = f"the model was in a loop: it called {call.name} {MOST_IDENTICAL_CALLS} times alike"
            note = Diagnostic("loop", f"{message}, so the turn ended with one", call.arguments, calls[first + 1].offset)
            return RunawayCalls(first, note)
    return None


def ends_in_runaway_calls(calls: Sequence[CallEvent]) -> bool:
    last = [event.call for event in calls[-MOST_IDENTICAL_CALLS:]]
    return len(last) == MOST_IDENTICAL_CALLS and all(are_alike(last[-1], call) for call in last[:-1])


def _length_of_the_run(text: str, period: int) -> int:
    return shared_length(text[::-1], text[-period - 1 :: -1])


def _phrases(unit: str) -> Iterator[str]:
    """Split a repeating text into its lines and sentences, although it may begin in the middle of one."""
    first = _BETWEEN_PHRASES.search(unit * 2)
    start = first.end() % len(unit) if first else unit.find(" ") + 1
    yield from _BETWEEN_PHRASES.split(unit[start:] + unit[:start])


def _is_prose(unit: str) -> bool:
    """Whether most of the text is in lines that have sentences."""
    start = unit.find("\n") + 1
    lines = (unit[start:] + unit[:start]).splitlines() if start else [(unit * 2).strip()]
    prose = "".join(line for line in lines if _SENTENCE_END.search(line) and not _DATA_OR_CODE.search(line))
    return 2 * sum(map(str.isalpha, prose)) > len("".join("".join(lines).split()))


def _only_words(text: str) -> str:
    return _NOT_WORDS.sub(" ", text.casefold()).strip()
