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
from toolspeak.journal.record import NO_DETAILS, Author, Summary, TurnRecord, WrittenTurn
from toolspeak.journal.sqlite.journal import Journal
from toolspeak.runtime.recall import answer_key, recall, retry_key
from toolspeak.turns.progress import Account, Standing, Visit

UNREADABLE = "refused"
"""The conversation of all requests that could not even be read."""
_NOBODY = Author("", "")


class Recorder:
    def __init__(self, journal: Journal, report: Callable[[TurnRecord], None]) -> None:
        self.journal = journal
        self._report = report
        self._running: dict[str, tuple[Visit, Account]] = {}

    def recalled(self, visit: Visit, request: Request, model: Author) -> Request:
        """With what that model wrote restored. This also finds the visit's conversation, and may be slow."""
        request, visit.conversation = recall(request, self.journal, model)
        if visit.conversation == request.id:
            visit.retry_key = retry_key(request.history)
            if failed := self.journal.find([visit.retry_key]).get(visit.retry_key):
                visit.conversation = failed.conversation
        return request

    @asynccontextmanager
    async def preparing(self, visit: Visit, request: Request) -> AsyncIterator[None]:
        try:
            yield
        except BaseException as error:
            await self.failed_early(visit, request, error)
            raise

    async def failed_early(self, visit: Visit, request: Request | None, error: BaseException) -> None:
        """A request that never became a turn stops an agent just as well."""
        if request and not visit.conversation:
            await asyncio.to_thread(self.recalled, visit, request, _NOBODY)
        record = _without_texts(visit, request, problems.ending_of(visit, request, Standing(), error))
        self.journal.add(record, _keys_of_a_failure(visit))
        self._report(record)

    @contextmanager
    def recording(self, visit: Visit, account: Account) -> Iterator[None]:
        """The turn can be watched for the length of the block, and is in the journal after it."""
        self._running[account.request.id] = visit, account
        visit.heard_at, killed = time.time(), problem("killed")
        if_killed = _without_texts(visit, account.request, Ending("killed", killed.cause, [killed]))
        self.journal.add_if_killed(if_killed, _keys_of_a_failure(visit))
        try:
            yield
        except BaseException as error:
            self._ended(visit, account, error)
            raise
        self._ended(visit, account, None)

    def running(self) -> list[Summary]:
        return [_so_far(*watched) for watched in reversed(self._running.values())]

    def running_turn(self, turn_id: str) -> TurnRecord | None:
        watched = self._running.get(turn_id)
        return _with_texts(_so_far(*watched), watched[1]) if watched else None

    def _ended(self, visit: Visit, account: Account, error: BaseException | None) -> None:
        request = account.request
        self._running.pop(request.id, None)
        account.close()
        standing = account.standing()
        ending = problems.ending_of(visit, request, standing, error)
        record = _with_texts(_summary(visit, request, standing, ending), account)
        calls = record.written.tool_calls
        # Calls that went out live stand, however the turn ended.
        if error and not calls:
            self.journal.add(record, _keys_of_a_failure(visit))
        else:
            keys = [call.id for call in calls] or [answer_key(request.history, record.written.content)]
            self.journal.add(record, [request.id, *keys])
            if visit.retry_key and visit.conversation != request.id:
                self.journal.forget_key(visit.retry_key)
        self._report(record)


def _keys_of_a_failure(visit: Visit) -> list[str]:
    return [visit.retry_key] if visit.retry_key else []


def _so_far(visit: Visit, account: Account) -> Summary:
    standing = account.standing()
    return _summary(visit, account.request, standing, problems.so_far(visit, account.request, standing))


def _with_texts(summary: Summary, account: Account) -> TurnRecord:
    texts = account.texts()
    return TurnRecord(summary, texts.details, texts.written, texts.prompt, texts.tools)


def _without_texts(visit: Visit, request: Request | None, ending: Ending) -> TurnRecord:
    return TurnRecord(_summary(visit, request, Standing(), ending), NO_DETAILS, WrittenTurn(), "", [])


def _summary(visit: Visit, request: Request | None, standing: Standing, ending: Ending) -> Summary:
    now, message = time.time(), standing.finished.message if standing.finished else None
    return Summary(
        id=request.id if request else new_id(),
        conversation=visit.conversation or UNREADABLE,
        api=visit.api,
        model=visit.model,
        started=visit.started,
        seconds=now - visit.started,
        seconds_to_first_token=(standing.first_token_at or now) - visit.started,
        usage=standing.usage,
        calls=[call.name for call in message.tool_calls] if message else [],
        finish_reason=message.finish_reason if message else None,
        outcome=ending.outcome,
        ending=ending.sentence,
        repairs=list(dict.fromkeys(note.kind for note in standing.diagnostics)),
        task=labels.task_of(request.history) if request else "",
        client=visit.client,
        gist=labels.gist_of(message) if message else "",
        problems=ending.problems,
        tally=problems.tally(standing),
        progress=None if standing.writing else standing.progress,
        knows_cache=standing.knows_cache,
    )
