"""Normalizes a history, so that however a client has cut, reordered or garbled it, the conversation can go on."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from toolspeak.conversation import ChatMessage
from toolspeak.events import Diagnostic, ToolCall

MISSING_RESULT = "No result was recorded for this call."
ORPHAN_RESULT = "Result of a tool call that is no longer in the conversation:\n"

_OPENER, _CLOSER = re.compile(r"\A\s*<think>"), "</think>"
_LEADING_THOUGHT = re.compile(rf"{_OPENER.pattern}(.*?)({_CLOSER}|\Z)", re.DOTALL)
_PUNCTUATION = re.compile(r"[^0-9A-Za-z]")


@dataclass(frozen=True)
class Prefill:
    """An unfinished last message of the assistant, which the model is to continue."""

    reasoning: str
    content: str
    speaker: str
    closes_reasoning: bool = False
    """The prefill ends exactly where its reasoning ends."""


@dataclass
class Normalized:
    entries: list[ChatMessage] = field(default_factory=list)
    """Each call is followed by exactly one result, in the order of the calls."""
    prefill: Prefill | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)


class _Unanswered:
    """The calls that still lack a result.

    Models reuse ids from turn to turn, so a result goes to the latest such call.
    """

    def __init__(self) -> None:
        self.slots: set[int] = set()
        self._turns_by_id: dict[str, list[deque[int]]] = defaultdict(list)
        self._latest_by_bare_id: dict[str, deque[int]] = {}
        self._latest: deque[int] = deque()

    def expect(self, calls: Sequence[ToolCall], first_slot: int) -> None:
        by_id: dict[str, deque[int]] = defaultdict(deque)
        self._latest_by_bare_id, self._latest = defaultdict(deque), deque()
        for slot, call in enumerate(calls, first_slot):
            self.slots.add(slot)
            for queue in (by_id[call.id], self._latest_by_bare_id[_PUNCTUATION.sub("", call.id)], self._latest):
                queue.append(slot)
        for call_id, queue in by_id.items():
            self._turns_by_id[call_id].append(queue)

    def claim(self, call_id: str) -> int | None:
        turns = self._turns_by_id.get(call_id, [])
        while turns:
            if (slot := self._first_free(turns[-1])) is not None:
                return slot
            turns.pop()
        # Clients strip punctuation from ids, and some send none.
        bare, by_bare = _PUNCTUATION.sub("", call_id), self._latest_by_bare_id
        return self._first_free(by_bare.get(bare) or by_bare.get("", deque()) if bare else self._latest)

    def _first_free(self, queue: deque[int]) -> int | None:
        while queue:
            if (slot := queue.popleft()) in self.slots:
                self.slots.remove(slot)
                return slot
        return None


def normalize(history: Sequence[ChatMessage]) -> Normalized:
    normalized = Normalized()
    entries = normalized.entries
    unanswered = _Unanswered()

    def note(message: str, text: str = "") -> None:
        normalized.diagnostics.append(Diagnostic("history", message, text))

    for index, entry in enumerate(history):
        may_be_open = index == len(history) - 1 and not entry.is_finished
        if entry.role == "tool":
            if (slot := unanswered.claim(entry.call_id)) is not None:
                entries[slot] = replace(entry, call_id=entries[slot].call_id)
            else:
                note(f"the result {entry.call_id!r} answers no call, so it is shown as a user message")
                entries.append(ChatMessage("user", (ORPHAN_RESULT, *entry.content)))
        elif entry.role != "assistant":
            entries.append(entry)
        elif may_be_open and not entry.calls and (prefill := _as_prefill(entry)):
            normalized.prefill = prefill
        else:
            entry = split_thought(entry, may_be_open)
            if entry.calls or entry.text.strip():
                entries.append(entry)
                unanswered.expect(entry.calls, len(entries))
                entries += [ChatMessage("tool", (MISSING_RESULT,), call_id=call.id) for call in entry.calls]
            else:
                note("left out an assistant message with no answer and no call", entry.reasoning)
    for slot in sorted(unanswered.slots):
        note(f"the call {entries[slot].call_id!r} has no result, so a placeholder stands in")
    return normalized


def _as_prefill(entry: ChatMessage) -> Prefill | None:
    # Where the prompt opens the reasoning, a client writes only its closer.
    thought, closer, rest = entry.text.partition(_CLOSER)
    if closer and not rest.strip():
        return Prefill(entry.reasoning or _OPENER.sub("", thought), "", entry.speaker, closes_reasoning=True)
    entry = split_thought(entry, may_be_open=True)
    says_anything = entry.text.strip() or entry.reasoning.strip() or entry.speaker
    return Prefill(entry.reasoning, entry.text, entry.speaker) if says_anything else None


def split_thought(entry: ChatMessage, may_be_open: bool) -> ChatMessage:
    """Move a leading reasoning block out of a message's content, since some clients replay reasoning that way."""
    thought = _LEADING_THOUGHT.match(entry.text)
    if not thought or not (thought[2] or may_be_open):
        return entry
    return replace(entry, reasoning=entry.reasoning or thought[1], content=(entry.text[thought.end() :],))
