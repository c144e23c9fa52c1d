"""Writes down how each request went, whether or not it became a turn."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from msgspec.structs import replace

from toolspeak.conversation import Request
from toolspeak.diagnosis import labels, problems
from toolspeak.diagnosis.advice import problem, with_places
from toolspeak.diagnosis.problems import Ending
from toolspeak.events import new_id
from toolspeak.journal.protocol import Journal
from toolspeak.journal.record import NO_DETAILS, InputMessage, Summary, TurnRecord, WrittenTurn
from toolspeak.runtime.recall import Recollection, answer_keys, recall
from toolspeak.turns.loop import Turn
from toolspeak.turns.progress import RequestContext, TurnProgress

UNREADABLE = "refused"
"""The name of the conversation under which requests are listed that could not even be read."""


class Recorder:
    def __init__(self, journal: Journal, report: Callable[[RequestContext, TurnRecord], None]) -> None:
        self.journal = journal
        self._report = report
        self._running: dict[str, tuple[RequestContext, Turn[Any, Any]]] = {}

    async def recall(self, context: RequestContext, request: Request) -> Recollection:
        """Look up the request's earlier turns, and note in the context which conversation it belongs to."""
        busy = {other.input.parent for other, _ in self._running.values() if other.input}
        journal = self.journal.of_team(context.team)
        recollection = await asyncio.to_thread(recall, request, journal, context.team, context.client, busy)
        context.input = recollection.input
        context.conversation, context.retry_key = recollection.conversation, recollection.retry_key
        return recollection

    @asynccontextmanager
    async def preparing(self, context: RequestContext, request: Request) -> AsyncIterator[None]:
        """Record the request as failed if the block raises."""
        try:
            yield
        except BaseException as error:
            await self.failed_early(context, request, error)
            raise

    async def failed_early(self, context: RequestContext, request: Request | None, error: BaseException) -> None:
        """Record a request that failed before its turn began, since that stops an agent just as a failed turn does."""
        if request and not context.conversation:
            await self.recall(context, request)
        record = _without_texts(context, request, problems.ending_of(context, request, TurnProgress(), error))
        self.journal.add(record, _keys_of_a_failure(context))
        self._report(context, record)

    @contextmanager
    def recording(self, context: RequestContext, turn: Turn[Any, Any]) -> Iterator[None]:
        """List the turn as running for the length of the block, and put it in the journal when the block ends."""
        self._running[turn.request.id] = context, turn
        context.heard_at, killed = time.time(), problem("killed")
        if_killed = _without_texts(context, turn.request, Ending("killed", killed.cause, [killed]))
        self.journal.add_if_killed(if_killed, _keys_of_a_failure(context))
        try:
            yield
        except BaseException as error:
            self._ended(context, turn, error)
            raise
        self._ended(context, turn, None)

    async def running(self, team: str) -> list[Summary]:
        """List the running turns of all gateways that share the journal, the newest first."""
        here = [_so_far(context, turn) for context, turn in self._running.values() if team in ("", context.team)]
        elsewhere = await asyncio.to_thread(self.journal.of_team(team).running_elsewhere)
        return sorted([*here, *map(_as_running_elsewhere, elsewhere)], key=lambda turn: turn.started, reverse=True)

    def running_turn(self, turn_id: str, team: str) -> TurnRecord | None:
        watched = self._running.get(turn_id)
        return _with_texts(_so_far(*watched), watched[1]) if watched and team in ("", watched[0].team) else None

    async def messages_after(self, turn_id: str, team: str) -> tuple[InputMessage, ...] | None:
        """Return what the client sent in reply to a turn, even if the next turn is still running."""
        for context, _ in self._running.values():
            if context.input and context.input.parent == turn_id and team in ("", context.team):
                return context.input.messages
        return await asyncio.to_thread(self.journal.of_team(team).messages_after, turn_id)

    def _ended(self, context: RequestContext, turn: Turn[Any, Any], error: BaseException | None) -> None:
        request = turn.request
        self._running.pop(request.id, None)
        turn.close()
        progress = turn.progress
        ending = problems.ending_of(context, request, progress, error)
        record = _with_texts(_summary(context, request, progress, ending), turn)
        calls, record.written.server = record.written.tool_calls, context.address
        record.input = context.input
        # Calls that went out live stand, however the turn ended.
        if error and not calls:
            self.journal.add(record, _keys_of_a_failure(context))
        else:
            keys = [call.id for call in calls]
            if not calls:
                keys += answer_keys(request.history, record.written.content, context.team, context.client)
                record.answer_key = keys[0]
            self.journal.add(record, [request.id, *keys])
            if context.retry_key and context.conversation != request.id:
                self.journal.forget_key(context.retry_key)
        self._report(context, record)


def _as_running_elsewhere(if_killed: Summary) -> Summary:
    ending = "Another gateway is running this turn. Its text will be here when it has ended."
    return replace(if_killed, outcome="running", ending=ending, problems=[], seconds=time.time() - if_killed.started)


def _keys_of_a_failure(context: RequestContext) -> list[str]:
    return [context.retry_key] if context.retry_key else []


def _so_far(context: RequestContext, turn: Turn[Any, Any]) -> Summary:
    progress = turn.progress
    return _summary(context, turn.request, progress, problems.so_far(context, turn.request, progress))


def _with_texts(summary: Summary, turn: Turn[Any, Any]) -> TurnRecord:
    texts = turn.texts()
    tools = [{"type": "function", "function": tool.function} for tool in turn.request.recognized_tools]
    return TurnRecord(summary, texts.details, texts.written, texts.prompt, tools)


def _without_texts(context: RequestContext, request: Request | None, ending: Ending) -> TurnRecord:
    summary = _summary(context, request, TurnProgress(), ending)
    return TurnRecord(summary, NO_DETAILS, WrittenTurn(), "", [], context.input)


def _summary(context: RequestContext, request: Request | None, progress: TurnProgress, ending: Ending) -> Summary:
    now, message = time.time(), progress.finished.message if progress.finished else None
    task = labels.task_of(request.history) if request else ""
    return Summary(
        id=request.id if request else new_id(),
        conversation=context.conversation or UNREADABLE,
        api=context.api,
        model=context.model,
        started=context.started,
        seconds=now - context.started,
        seconds_to_first_token=(progress.first_token_at or now) - context.started,
        usage=progress.usage,
        calls=[call.name for call in message.tool_calls] if message else [],
        finish_reason=message.finish_reason if message else None,
        outcome=ending.outcome,
        ending=ending.sentence,
        repairs=list(dict.fromkeys(note.kind for note in progress.diagnostics)),
        task=task,
        client=context.client,
        gist=labels.gist_of(message) if message else "",
        problems=[with_places(found, context.places) for found in ending.problems],
        tally=problems.tally(progress),
        progress=None if progress.writing else progress.prompt_progress,
        knows_cache=progress.knows_cache,
        team=context.team,
        replica=context.address if context.has_replicas else "",
        request_id=context.request_id,
        traceparent=context.traceparent,
        is_small_talk=labels.is_small_talk(task),
    )
