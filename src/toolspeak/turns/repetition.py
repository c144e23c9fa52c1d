"""Notices a model that takes the same steps over and over, from one turn to the next.

A loop is reported, unless its results show a poll's progress. It may be broken only if its results are the same byte
for byte, because nothing else tells it from a poll.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from toolspeak.conversation import ChatMessage, Image
from toolspeak.events import Diagnostic, Message, ToolCall

REPEATED_STEPS = 3
ROUNDS_BEFORE_A_BREAK = 4
STEPS_BETWEEN_BREAKS = 4
_LONGEST_CYCLE = 3
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+(\.\d+)?")
_TIME_OR_ADDRESS = re.compile(
    r"0x[0-9a-fA-F]+|\d{4}-\d\d-\d\d|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?|\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds?)\b"
)


@dataclass
class _Step:
    """One turn's calls with their results. Most steps are never compared, so the comparable forms are made lazily."""

    made: Sequence[ToolCall]
    answers: list[ChatMessage]
    had_loop_break: bool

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

    def is_exactly(self, other: "_Step") -> bool:
        has_same_results = [entry.content for entry in self.answers] == [entry.content for entry in other.answers]
        return has_same_results and bool(self.answers) and self.calls == other.calls

    def is_like(self, other: "_Step") -> bool:
        return self.calls == other.calls and self.but_for_numbers == other.but_for_numbers


def repeated_calls(history: Sequence[ChatMessage]) -> list[Diagnostic]:
    """Report it if the history ends in a few steps that go round and round and bring nothing new."""
    steps, period = _cycle_at_the_end(history)
    if not steps:
        return []
    names = " and then ".join(", ".join(name for name, _ in step.calls) for step in reversed(steps[:period]))
    is_exact = all(step.results == earlier.results for step, earlier in zip(steps, steps[period:], strict=False))
    results = "the same result" if is_exact else "results that differ only in numbers"
    message = f"the model is in a loop: it called {names} {len(steps) // period} times alike, with {results}"
    return [Diagnostic("loop", message)]


def leaves(history: Sequence[ChatMessage], turn: Message) -> bool:
    """Whether this turn breaks out of the loop that the history ends in."""
    steps, period = _cycle_at_the_end(history)
    return not steps or _comparable(turn.tool_calls) != steps[period - 1].calls


def next_calls_of_a_stuck_run(history: Sequence[ChatMessage]) -> Sequence[ToolCall]:
    """If the history ends in a loop that may be broken now, return the calls with which the loop would go on."""
    steps = _last_steps(history)
    if any(step.had_loop_break for step in steps[:STEPS_BETWEEN_BREAKS]):
        return ()
    for period in range(1, _LONGEST_CYCLE + 1):
        rounds = steps[: period * ROUNDS_BEFORE_A_BREAK]
        if len(rounds) == period * ROUNDS_BEFORE_A_BREAK and all(map(_Step.is_exactly, rounds, rounds[period:])):
            return steps[period - 1].made
    return ()


def are_all_alike(calls: Sequence[ToolCall], others: Sequence[ToolCall]) -> bool:
    return _comparable(calls) == _comparable(others)


def _last_steps(history: Sequence[ChatMessage]) -> list[_Step]:
    """Return the steps since the model's last answer, the latest first."""
    steps: list[_Step] = []
    answers: list[ChatMessage] = []
    for entry in reversed(history):
        if entry.role == "tool":
            answers.append(entry)
        elif entry.role == "assistant":
            if not entry.calls:
                break
            steps.append(_Step(entry.calls, answers, entry.had_loop_break))
            answers = []
    return steps


def _cycle_at_the_end(history: Sequence[ChatMessage]) -> tuple[list[_Step], int]:
    """Return the steps of the loop that the history ends in, the latest first, and the loop's period."""
    steps = _last_steps(history)
    for period in range(1, _LONGEST_CYCLE + 1):
        length = period + sum(takewhile(bool, map(_Step.is_like, steps, steps[period:])))
        if length >= period * REPEATED_STEPS and not any(
            _shows_progress(steps[n:length:period]) for n in range(period)
        ):
            return steps[:length], period
    return [], 0


def _shows_progress(alike: Sequence[_Step]) -> bool:
    """Whether a number in the latest results of these steps moves only one way. Times and addresses do not count."""
    texts = (_TIME_OR_ADDRESS.sub("", " ".join(step.results)) for step in alike[:REPEATED_STEPS])
    columns = zip(*([float(number[0]) for number in _NUMBER.finditer(text)] for text in texts), strict=False)
    return any(
        numbers[0] != numbers[-1] and list(numbers) in (sorted(numbers), sorted(numbers)[::-1]) for numbers in columns
    )


def _comparable(calls: Sequence[ToolCall]) -> list[tuple[str, str]]:
    return [(call.name, _canonical(call.arguments)) for call in calls]


def are_alike(one: ToolCall, other: ToolCall) -> bool:
    return one.name == other.name and (
        one.arguments == other.arguments or _canonical(one.arguments) == _canonical(other.arguments)
    )


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
