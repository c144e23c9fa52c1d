"""Writes down how each request went, whether or not it became a turn."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from toolspeak.conversation import Request
from toolspeak.diagnosis import labels, problems
from toolspeak.diagnosis.advice import problem
from toolspeak.diagnosis.problems import Ending
from toolspeak.events import new_id
from toolspeak.journal.protocol import Journal
from toolspeak.journal.record import NO_DETAILS, Author, Summary, TurnRecord, WrittenTurn
from toolspeak.runtime.recall import answer_key, recall, retry_key
from toolspeak.turns.progress import Account, RequestContext, TurnProgress

UNREADABLE = "refused"
"""The conversation of all requests that could not even be read."""
_NOBODY = Author("", "")


class Recorder:
    def __init__(self, journal: Journal, report: Callable[[TurnRecord], None]) -> None:
        self.journal = journal
        self._report = report
        self._running: dict[str, tuple[RequestContext, Account]] = {}

    def recalled(self, context: RequestContext, request: Request, model: Author) -> Request:
        """With what that model wrote restored. This also finds the context's conversation, and may be slow."""
        request, context.conversation = recall(request, self.journal, model)
        if context.conversation == request.id:
            context.retry_key = retry_key(request.history)
            if failed := self.journal.find([context.retry_key]).get(context.retry_key):
                context.conversation = failed.conversation
        return request

    @asynccontextmanager
    async def preparing(self, context: RequestContext, request: Request) -> AsyncIterator[None]:
        try:
            yield
        except BaseException as error:
            await self.failed_early(context, request, error)
            raise

    async def failed_early(self, context: RequestContext, request: Request | None, error: BaseException) -> None:
        """A request that never became a turn stops an agent just as well."""
        if request and not context.conversation:
            await asyncio.to_thread(self.recalled, context, request, _NOBODY)
        record = _without_texts(context, request, problems.ending_of(context, request, TurnProgress(), error))
        self.journal.add(record, _keys_of_a_failure(context))
        self._report(record)

    @contextmanager
    def recording(self, context: RequestContext, account: Account) -> Iterator[None]:
        """The turn can be watched for the length of the block, and is in the journal after it."""
        self._running[account.request.id] = context, account
        context.heard_at, killed = time.time(), problem("killed")
        if_killed = _without_texts(context, account.request, Ending("killed", killed.cause, [killed]))
        self.journal.add_if_killed(if_killed, _keys_of_a_failure(context))
        try:
            yield
        except BaseException as error:
            self._ended(context, account, error)
            raise
        self._ended(context, account, None)

    def running(self) -> list[Summary]:
        return [_so_far(*watched) for watched in reversed(self._running.values())]

    def running_turn(self, turn_id: str) -> TurnRecord | None:
        watched = self._running.get(turn_id)
        return _with_texts(_so_far(*watched), watched[1]) if watched else None

    def _ended(self, context: RequestContext, account: Account, error: BaseException | None) -> None:
        request = account.request
        self._running.pop(request.id, None)
        account.close()
        progress = account.standing()
        ending = problems.ending_of(context, request, progress, error)
        record = _with_texts(_summary(context, request, progress, ending), account)
        calls = record.written.tool_calls
        # Calls that went out live stand, however the turn ended.
        if error and not calls:
            self.journal.add(record, _keys_of_a_failure(context))
        else:
            keys = [call.id for call in calls] or [answer_key(request.history, record.written.content)]
            self.journal.add(record, [request.id, *keys])
            if context.retry_key and context.conversation != request.id:
                self.journal.forget_key(context.retry_key)
        self._report(record)


def _keys_of_a_failure(context: RequestContext) -> list[str]:
    return [context.retry_key] if context.retry_key else []


def _so_far(context: RequestContext, account: Account) -> Summary:
    progress = account.standing()
    return _summary(context, account.request, progress, problems.so_far(context, account.request, progress))


def _with_texts(summary: Summary, account: Account) -> TurnRecord:
    texts = account.texts()
    return TurnRecord(summary, texts.details, texts.written, texts.prompt, texts.tools)


def _without_texts(context: RequestContext, request: Request | None, ending: Ending) -> TurnRecord:
    return TurnRecord(_summary(context, request, TurnProgress(), ending), NO_DETAILS, WrittenTurn(), "", [])


def _summary(context: RequestContext, request: Request | None, progress: TurnProgress, ending: Ending) -> Summary:
    now, message = time.time(), progress.finished.message if progress.finished else None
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
        task=labels.task_of(request.history) if request else "",
        client=context.client,
        gist=labels.gist_of(message) if message else "",
        problems=ending.problems,
        tally=problems.tally(progress),
        progress=None if progress.writing else progress.progress,
        knows_cache=progress.knows_cache,
    )
