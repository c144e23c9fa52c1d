"""Repairs a history, so that however a client has cut, reordered or garbled it, the conversation can go on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from toolspeak.conversation import Entry
from toolspeak.events import Diagnostic, ToolCall

MISSING_RESULT = "No result was recorded for this call."
ORPHAN_RESULT = "Result of a tool call that is no longer in the conversation:\n"

_LEADING_THOUGHT = re.compile(r"\s*<think>(.*?)(</think>|\Z)", re.DOTALL)
_PUNCTUATION = re.compile(r"[^0-9A-Za-z]")


@dataclass
class Repaired:
    entries: list[Entry] = field(default_factory=list)
    """Each call is followed by exactly one result, in the order of the calls."""
    prefill: Entry | None = None
    """An unfinished last message of the assistant, which the model is to continue."""
    diagnostics: list[Diagnostic] = field(default_factory=list)


@dataclass
class _Unanswered:
    call: ToolCall
    turn: int
    slot: int


def repair(history: Sequence[Entry]) -> Repaired:
    repaired = Repaired()
    entries = repaired.entries
    unanswered: list[_Unanswered] = []
    latest_turn = -1

    def note(message: str, text: str = "") -> None:
        repaired.diagnostics.append(Diagnostic("history", message, text))

    for index, entry in enumerate(history):
        is_last = index == len(history) - 1
        if entry.role == "tool":
            if waiting := _answered_by(entry, unanswered, latest_turn):
                unanswered.remove(waiting)
                entries[waiting.slot] = replace(entry, call_id=waiting.call.id)
            else:
                note(f"the result {entry.call_id!r} answers no call, so it is shown as a user message")
                entries.append(Entry("user", ORPHAN_RESULT + entry.content))
        elif entry.role != "assistant":
            entries.append(entry)
        else:
            entry = split_thought(entry, is_last)
            if not entry.calls and not entry.content.strip() and not (is_last and entry.reasoning.strip()):
                note("left out an assistant message with no answer and no call", entry.reasoning)
            elif is_last and not entry.calls:
                repaired.prefill = entry
            else:
                latest_turn = len(entries)
                entries.append(entry)
                for call in entry.calls:
                    unanswered.append(_Unanswered(call, latest_turn, len(entries)))
                    entries.append(Entry("tool", MISSING_RESULT, call_id=call.id))
    for waiting in unanswered:
        note(f"the call {waiting.call.id!r} has no result, so a placeholder stands in")
    return repaired


def _answered_by(result: Entry, unanswered: list[_Unanswered], latest_turn: int) -> _Unanswered | None:
    fits = [waiting for waiting in unanswered if waiting.call.id == result.call_id]
    if not fits:
        # Clients strip punctuation from ids, and some send none.
        bare = _PUNCTUATION.sub("", result.call_id)
        for waiting in unanswered:
            own = _PUNCTUATION.sub("", waiting.call.id)
            if waiting.turn == latest_turn and (own == bare or not own or not bare):
                fits.append(waiting)
    # Models reuse ids from turn to turn, so the latest turn has the first claim.
    return max(fits, key=lambda waiting: waiting.turn, default=None)


def split_thought(entry: Entry, may_be_open: bool) -> Entry:
    """Some clients replay reasoning as a block at the start of the content."""
    thought = _LEADING_THOUGHT.match(entry.content)
    if not thought or not (thought[2] or may_be_open):
        return entry
    return replace(entry, reasoning=entry.reasoning or thought[1], content=entry.content[thought.end() :])
