"""Writes down how each turn went."""

import time
from collections.abc import AsyncGenerator, Callable
from functools import partial

from msgspec.structs import replace

from toolspeak.conversation import ReplyEvent
from toolspeak.errors import ToolspeakError
from toolspeak.events import fold
from toolspeak.prompt.inert import unmasked
from toolspeak.turns import loops
from toolspeak.turns.journal import Journal
from toolspeak.turns.recall import answer_key
from toolspeak.turns.record import Details, Summary, TurnRecord, Written
from toolspeak.turns.turn import Turn


class Recorder:
    def __init__(self, journal: Journal, report: Callable[[TurnRecord], None]) -> None:
        self.journal = journal
        self._report = report

    def run(self, turn: Turn, api: str, conversation: str, started: float) -> AsyncGenerator[ReplyEvent, None]:
        return turn.events(partial(self._ended, turn, api, conversation, started))

    def _ended(self, turn: Turn, api: str, conversation: str, started: float, error: BaseException | None) -> None:
        if error and not isinstance(error, ToolspeakError) and not turn.parser.message:
            turn.diagnostics += turn.delivery.diagnostics
        turn.diagnostics += loops.repeated_text(turn.transcript.generated)
        record = _record(turn, api, conversation, started, *_ending(turn, error))
        calls = record.written.tool_calls
        keys = [call.id for call in calls] or [answer_key(turn.plan.request.history, record.written.content)]
        self.journal.add(record, [] if error else [record.summary.id, *keys])
        self._report(record)


def _record(turn: Turn, api: str, conversation: str, started: float, outcome: str, ending: str) -> TurnRecord:
    plan, now = turn.plan, time.time()
    sent = turn.finished.message if turn.finished else fold(turn.delivery.sent, turn.stop)
    parsed = turn.parser.message or sent
    summary = Summary(
        id=plan.request.id,
        conversation=conversation,
        api=api,
        model=plan.model.name,
        started=started,
        seconds=now - started,
        seconds_to_first_token=(turn.first_token_at or now) - started,
        usage=turn.usage,
        calls=[call.name for call in sent.tool_calls],
        finish_reason=sent.finish_reason if turn.finished else None,
        outcome=outcome,
        ending=ending,
        repairs=list(dict.fromkeys(note.kind for note in turn.diagnostics)),
    )
    details = Details(
        format=plan.model.family.name,
        starts_in=plan.rendering.starts_in,
        stop=turn.stop,
        output=unmasked(turn.transcript.text),
        delivered=Written(sent.reasoning, sent.content, sent.tool_calls),
        diagnostics=[replace(note, text=unmasked(note.text)) for note in turn.diagnostics],
    )
    written = Written(unmasked(parsed.reasoning), unmasked(parsed.content), sent.tool_calls)
    tools = [{"type": "function", "function": tool.function} for tool in plan.request.tools]
    return TurnRecord(summary, details, written, unmasked(plan.rendering.masked), tools)


def _ending(turn: Turn, error: BaseException | None) -> tuple[str, str]:
    if isinstance(error, ToolspeakError):
        blame = {"client": "The request was refused", "engine": "The engine failed", "model": "The model failed"}
        return f"{error.fault}_error", f"{blame.get(error.fault, 'toolspeak failed')}: {str(error).rstrip('.')}."
    if isinstance(error, Exception):
        return "gateway_error", f"toolspeak failed with {type(error).__name__}, which is a bug."
    if not turn.finished:
        return "hung_up", "The client hung up, or the gateway shut down, before the turn was over."
    message, kinds = turn.finished.message, {note.kind for note in turn.diagnostics}
    if message.finish_reason == "length":
        limit = turn.plan.max_tokens
        cause = (
            f"The limit of {limit} tokens was reached"
            if turn.usage.completion_tokens >= limit
            else "The context filled up"
        )
        place = "in a call" if "cut-call" in kinds else f"in the {turn.parser.channel}"
        return "length", f"{cause} while the model was still {place}."
    if message.tool_calls:
        return "tool_calls", f"The model called {', '.join(call.name for call in message.tool_calls)}."
    if turn.finished.stop_string:
        return "stop", "The model wrote one of the client's stop strings."
    if "role-marker" in kinds:
        return "stop", "The model began to write someone else's message, which ended its turn."
    return "stop", "The model chose to stop with an answer and no call."
