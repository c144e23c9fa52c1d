"""Notices a model going round in circles.

Across turns that is only reported, since a poll looks the same as a loop. Within a turn it is ended.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from toolspeak.conversation import ChatMessage, Image
from toolspeak.events import CallEvent, Diagnostic, Message, ToolCall

REPEATED_STEPS = 3
_LONGEST_CYCLE = 3
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+(\.\d+)?")
TOKENS_BETWEEN_CHECKS = 128
_SAMPLE, _LONGEST_PERIOD, _REPEATS, _SHORTEST_RUN = 100, 4000, 4, 400
_RUN_OF_SENTENCES, _RUN_OF_WORDS = 800, 4000
"""In characters: how long a run must be before the reasoning is closed."""
_SENTENCE_END = re.compile(r"[.!?…](\s|$)|[。！？]")
_FENCES = re.compile("```|~~~")


@dataclass
class _Step:
    """Most are never compared, so this is lazy."""

    made: Sequence[ToolCall]
    answers: list[ChatMessage]

    @cached_property
    def calls(self) -> list[tuple[str, str]]:
        return _comparable(self.made)

    @cached_property
    def results(self) -> list[str]:
        return sorted(entry.text for entry in self.answers)

    @cached_property
    def but_for_numbers(self) -> tuple[list[str], list[str]]:
        images = [part.digest for entry in self.answers for part in entry.content if isinstance(part, Image)]
        return sorted(_NUMBER.sub("0", result) for result in self.results), sorted(images)

    def is_like(self, other: "_Step") -> bool:
        return self.calls == other.calls and self.but_for_numbers == other.but_for_numbers


def repeated_calls(history: Sequence[ChatMessage]) -> list[Diagnostic]:
    """Whether the history ends in a few steps that go round and round, and bring nothing new."""
    steps, period = _cycle_at_the_end(history)
    if not steps:
        return []
    names = " and then ".join(", ".join(name for name, _ in step.calls) for step in reversed(steps[:period]))
    is_exact = all(step.results == earlier.results for step, earlier in zip(steps, steps[period:], strict=False))
    results = "the same result" if is_exact else "results that differ only in numbers"
    message = f"the model is in a loop: it called {names} {len(steps) // period} times alike, with {results}"
    return [Diagnostic("loop", message)]


def leaves(history: Sequence[ChatMessage], turn: Message) -> bool:
    """Whether this turn does something else than the loop that the history ends in."""
    steps, period = _cycle_at_the_end(history)
    return not steps or _comparable(turn.tool_calls) != steps[period - 1].calls


def _cycle_at_the_end(history: Sequence[ChatMessage]) -> tuple[list[_Step], int]:
    """Its steps, the latest first, and its period."""
    steps: list[_Step] = []
    answers: list[ChatMessage] = []
    for entry in reversed(history):
        if entry.role == "tool":
            answers.append(entry)
        elif entry.role == "assistant":
            if not entry.calls:
                break
            steps.append(_Step(entry.calls, answers))
            answers = []
    for period in range(1, _LONGEST_CYCLE + 1):
        length = period + sum(takewhile(bool, map(_Step.is_like, steps, steps[period:])))
        if length >= period * REPEATED_STEPS:
            return steps[:length], period
    return [], 0


def _comparable(calls: Sequence[ToolCall]) -> list[tuple[str, str]]:
    return [(call.name, _canonical(call.arguments)) for call in calls]


def repeated_text(text: str) -> list[Diagnostic]:
    for end in range(len(text), _SHORTEST_RUN - 1, -_SHORTEST_RUN):
        if unit := _unit_repeated_up_to(end, text, _SHORTEST_RUN):
            message = f"the model is in a loop: its text repeats every {len(unit)} characters"
            return [Diagnostic("loop", message, unit, end - max(len(unit) * _REPEATS, _SHORTEST_RUN))]
    return []


def runaway_reasoning(text: str) -> Diagnostic | None:
    """Whether the text ends in prose that repeats. Tables, data and code may do that with good reason."""
    tail = text[-_LONGEST_PERIOD * (_REPEATS + 1) :]
    unit = _unit_repeated_up_to(len(tail), tail, _RUN_OF_SENTENCES)
    if not unit or not _is_prose(unit):
        return None
    if not _SENTENCE_END.search(unit + unit[0]) and not _unit_repeated_up_to(len(tail), tail, _RUN_OF_WORDS):
        return None
    if len(_FENCES.findall(text)) % 2 and not _FENCES.search(unit * 2):
        return None
    message = f"the model was in a loop: its reasoning repeated every {len(unit)} characters, so it was closed"
    return Diagnostic("loop", message, unit, len(text) - len(unit))


@dataclass(frozen=True)
class RunawayCalls:
    first: int
    """The index of the first of the identical calls."""
    diagnostic: Diagnostic


def runaway_calls(calls: Sequence[CallEvent]) -> RunawayCalls | None:
    """Find the first run of identical calls that is too long to have been meant."""
    first = 0
    for index, event in enumerate(calls):
        first = first if are_alike(calls[first].call, event.call) else index
        if index - first + 1 == _REPEATS:
            call = event.call
            message = (
                f"the model was in a loop: it called {call.name} {_REPEATS} times alike, so the turn ended with one"
            )
            return RunawayCalls(first, Diagnostic("loop", message, call.arguments, calls[first + 1].offset))
    return None


def ends_in_runaway_calls(calls: Sequence[CallEvent]) -> bool:
    return runaway_calls(calls[-_REPEATS:]) is not None


def _unit_repeated_up_to(end: int, text: str, shortest_run: int) -> str:
    """The text that repeats there, if any does."""
    if end < shortest_run:
        return ""
    earlier = text.rfind(text[end - _SAMPLE : end], max(end - _SAMPLE - _LONGEST_PERIOD, 0), end - 1)
    period = end - _SAMPLE - earlier
    start = end - max(period * _REPEATS, shortest_run)
    repeats = earlier >= 0 and start >= 0 and text[start : end - period] == text[start + period : end]
    return text[end - period : end] if repeats else ""


def _is_prose(text: str) -> bool:
    visible = "".join(text.split())
    has_words = " " in text or not text.isascii()
    return has_words and "|" not in text and "\t" not in text and sum(map(str.isalpha, visible)) > 0.7 * len(visible)


def are_alike(one: ToolCall, other: ToolCall) -> bool:
    return one.name == other.name and _canonical(one.arguments) == _canonical(other.arguments)


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
