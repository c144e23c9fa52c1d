"""Keeps recent turns, so that the model can be given back what it wrote and people can see what happened."""

import time
from collections.abc import Collection, Sequence
from copy import copy
from functools import partial
from hashlib import blake2b
from typing import Any

import msgspec

from toolspeak.errors import JournalUnavailableError
from toolspeak.journal.record import (
    Author,
    Details,
    InputMessage,
    News,
    RecalledTurn,
    StoredRun,
    StoredStep,
    StoredTurn,
    Summary,
    TurnRecord,
    WrittenTurn,
)
from toolspeak.journal.sql import steps
from toolspeak.journal.sql.database import Connection, Database
from toolspeak.journal.sql.eviction import Eviction
from toolspeak.journal.sql.prompts import StoredPrompts
from toolspeak.journal.sql.responses import LIVE_FOR, StoredResponses

_IS_THE_TEAMS = "(?2 = '' OR EXISTS (SELECT 1 FROM turn_teams WHERE turn_teams.turn = number AND team = ?2))"
"""A condition on `turns`, for queries whose second parameter is the team."""
_BEFORE = "number < coalesce((SELECT number FROM turns WHERE id = {turn}), {otherwise})"
_TURNS_BACK = 20
"""How far back to look for a model's previous turn, past those that failed or that another model wrote."""
_TURNS_AT_ONCE = 500
"""A search holds the connection for only this many turns at a time, so that running turns need not wait for it."""

_encode = msgspec.json.Encoder().encode
_written_turn = msgspec.json.Decoder(WrittenTurn).decode
_summary = msgspec.json.Decoder(Summary).decode
_details = msgspec.json.Decoder(Details).decode
_running_turn = msgspec.json.Decoder(tuple[TurnRecord, list[str]]).decode


class SqlJournal:
    """Implements `Journal`."""

    def __init__(self, connection: Connection, capacity: int) -> None:
        self._capacity = capacity
        self._team = ""
        self._unwritten: dict[str, TurnRecord] = {}
        self._connection = connection
        self._execute = connection.execute
        self._prompts = StoredPrompts(connection)
        self._steps = steps.StoredSteps(connection, capacity // 8)
        self._database = Database(connection, Eviction(connection, capacity, self._prompts, self._steps).make_room)
        self.responses = StoredResponses(self._database, capacity // 2)

    def of_team(self, team: str) -> "SqlJournal":
        view = copy(self)
        view._team, view.responses = team, self.responses.of_team(team)
        return view

    @property
    def outage(self) -> str:
        return self._database.outage

    def close(self) -> None:
        self._database.close()

    def flush(self) -> None:
        self._database.flush()

    def find(self, keys: Collection[str]) -> dict[str, RecalledTurn]:
        found = {
            key: RecalledTurn(record.summary.id, record.summary.conversation, record.written)
            for key in keys
            if (record := self._unwritten.get(key)) and self._team in ("", record.summary.team)
        }
        with self._database.reading():
            rows = self._execute(
                "SELECT key, id, conversation, written FROM keys JOIN turns ON number = keys.turn "
                f"WHERE key IN ({self._connection.items_of_a_list}) AND {_IS_THE_TEAMS}",
                [_encode(list(filter(str.isprintable, keys))).decode(), self._team],
            ).fetchall()
            for key, turn_id, conversation, data in rows:
                found.setdefault(key, RecalledTurn(turn_id, conversation, self._written(turn_id, data)))
        for conversation in {turn.conversation for turn in found.values()}:
            self._database.change(partial(self._touch, conversation))
        return found

    def unanswered(self, answer_key: str) -> list[RecalledTurn]:
        with self._database.reading():
            rows = self._execute(
                "SELECT turns.id, conversation, written FROM steps JOIN turns ON number = steps.turn "
                "JOIN conversations ON conversations.id = conversation "
                f"WHERE answer_key = ?1 AND {_IS_THE_TEAMS} AND used > ?3 AND {steps.IS_UNANSWERED} "
                f"ORDER BY number DESC LIMIT {_TURNS_BACK}",
                [answer_key, self._team, time.time() - LIVE_FOR],
            )
            return [RecalledTurn(turn_id, conversation, _written_turn(data)) for turn_id, conversation, data in rows]
        return []

    def add_if_killed(self, record: TurnRecord, keys: Collection[str]) -> None:
        def insert() -> None:
            self._execute("INSERT INTO running VALUES (?1, ?2)", [record.summary.id, _encode((record, list(keys)))])
            self._execute("INSERT INTO running_in VALUES (?1, ?2)", [record.summary.id, self._connection.gateway])

        if self._connection.gateway:
            self._database.change(insert)

    def running_elsewhere(self) -> list[Summary]:
        running = []
        with self._database.reading():
            query = (
                "SELECT record, gateway FROM running LEFT JOIN running_in USING (id) WHERE coalesce(gateway, '') != ?1"
            )
            rows = self._execute(query, [self._connection.gateway]).fetchall()
            alive = self._connection.gateways() if rows else set()
            turns = [(_running_turn(data)[0].summary, gateway in alive) for data, gateway in rows]
            for summary, is_alive in sorted(turns, key=lambda turn: turn[0].started):
                if not is_alive:
                    self._database.change(partial(self._add_as_killed, summary.id))
                elif self._team in ("", summary.team):
                    running.append(summary)
        return running[::-1]

    def forget_key(self, key: str) -> None:
        self._database.change(partial(self._execute, "DELETE FROM keys WHERE key = ?1", [key]))

    def add(self, record: TurnRecord, keys: Collection[str]) -> None:
        self._unwritten.update(dict.fromkeys(keys, record))
        written = self._database.change(partial(self._insert, record, keys))
        written.add_done_callback(lambda _: [self._unwritten.pop(key, None) for key in keys])

    def summaries(self, limit: int, before: str | None = None) -> list[Summary]:
        self.flush()
        summaries = []
        with self._database.reading():
            older = _BEFORE.format(turn="?3", otherwise=0) if before else "?3 = ''"
            query = f"SELECT summary FROM turns WHERE {older} AND {_IS_THE_TEAMS} ORDER BY number DESC LIMIT ?1"
            for (data,) in self._execute(query, [limit, self._team, before or ""]):
                summaries.append(_summary(data))
        return summaries

    def search(self, text: str, limit: int, before: str | None = None) -> list[Summary]:
        self.flush()
        older = _BEFORE.format(turn="?1", otherwise=0) if before else "?1 = ''"
        ((oldest, newest),) = self._rows(f"SELECT min(number), max(number) FROM turns WHERE {older}", [before or ""])
        # The turns of an earlier release have no searchable text, so their details are read instead.
        query = (
            "SELECT summary, CASE WHEN steps.turn IS NULL THEN details END "
            "FROM turns LEFT JOIN steps ON steps.turn = number "
            f"WHERE number > ?3 AND number <= ?4 AND {_IS_THE_TEAMS} "
            f"AND (steps.turn IS NULL OR {steps.HOLDS_THE_TEXT}) ORDER BY number DESC"
        )
        text, found = steps.searchable(text), list[Summary]()
        for last in range(newest or 0, (oldest or 1) - 1, -_TURNS_AT_ONCE):
            for summary, details in self._rows(query, [text, self._team, last - _TURNS_AT_ONCE, last]):
                if details is None or steps.holds(_details(details).delivered, text):
                    found.append(_summary(summary))
            if len(found) >= limit:
                break
        return found[:limit]

    def messages_after(self, turn_id: str) -> tuple[InputMessage, ...] | None:
        with self._database.reading():
            query = (
                "SELECT messages FROM steps JOIN inputs USING (turn) JOIN turns ON number = steps.turn "
                # An agent may also go on from the turn with a side request, which has no results.
                f"WHERE parent = ?1 AND {_IS_THE_TEAMS} ORDER BY results = '', number DESC LIMIT 1"
            )
            if row := self._execute(query, [turn_id, self._team]).fetchone():
                return steps.read_messages(row[0])
        return None

    def run(self, conversation: str) -> StoredRun | None:
        self.flush()
        query = (
            "SELECT summary, details, written, parent, messages FROM turns "
            "LEFT JOIN steps ON steps.turn = number LEFT JOIN inputs ON inputs.turn = number "
            f"WHERE turns.conversation = ?1 AND {_IS_THE_TEAMS} ORDER BY number"
        )
        with self._database.reading():
            found = [_step(*row) for row in self._execute(query, [conversation, self._team])]
            offered = (tool for tools in self._prompts.tools_of(conversation) for tool in msgspec.json.decode(tools))
            tools = {tool["function"]["name"]: tool for tool in offered}
            return StoredRun(found, list(tools.values())) if found else None
        raise self._unreadable()

    def news(self, edition: str, after: int) -> News | None:
        self.flush()
        with self._database.reading():
            last, count, first = self._execute(
                "SELECT coalesce(max(number), 0), count(*), (SELECT id FROM turns ORDER BY number LIMIT 1) FROM turns"
            ).fetchone()
            # Every gateway gives the same edition. It is hashed, since the first turn may be another team's.
            current = blake2b(f"{first}-{last - count}".encode(), digest_size=6).hexdigest()
            query = f"SELECT summary FROM turns WHERE number > ?1 AND {_IS_THE_TEAMS} AND number <= ?3 ORDER BY number"
            rows = self._execute(query, [min(after, last) if edition == current else 0, self._team, last])
            return News(current, last, [_summary(data) for (data,) in rows])
        return None

    def turn(self, turn_id: str) -> StoredTurn | None:
        self.flush()
        with self._database.reading():
            query = f"SELECT number, summary FROM turns WHERE id = ?1 AND {_IS_THE_TEAMS}"
            if row := self._execute(query, [turn_id, self._team]).fetchone():
                return self._stored(row[0], _summary(row[1]))
        return None

    def previous(self, conversation: str, model: str, turn_id: str) -> StoredTurn | None:
        with self._database.reading():
            query = (
                f"SELECT number, summary FROM turns WHERE conversation = ?1 AND {_IS_THE_TEAMS} "
                f"AND {_BEFORE.format(turn='?3', otherwise='number + 1')} "
                f"ORDER BY number DESC LIMIT {_TURNS_BACK}"
            )
            for number, data in self._execute(query, [conversation, self._team, turn_id]).fetchall():
                if (summary := _summary(data)).usage.completion_tokens and summary.model == model:
                    return self._stored(number, summary)
        return None

    def _rows(self, query: str, values: Sequence[object]) -> list[Any]:
        with self._database.reading():
            return list(self._execute(query, values))
        raise self._unreadable()

    def _unreadable(self) -> JournalUnavailableError:
        return JournalUnavailableError("the journal cannot be read; the log says why")

    def _stored(self, number: int, summary: Summary) -> StoredTurn | None:
        """Return None if another gateway has just evicted the turn."""
        if not (row := self._execute("SELECT details FROM turns WHERE number = ?1", [number]).fetchone()):
            return None
        return StoredTurn(summary, _details(row[0]), self._prompts.get(number, summary.conversation))

    def _add_as_killed(self, turn_id: str) -> None:
        if row := self._execute("SELECT record FROM running WHERE id = ?1", [turn_id]).fetchone():
            self._insert(*_running_turn(row[0]))

    def _insert(self, record: TurnRecord, keys: Collection[str]) -> None:
        summary, execute = record.summary, self._execute
        if not execute("DELETE FROM running WHERE id = ?1", [summary.id]).rowcount:
            # Another gateway may have taken the turn for killed, while this one had lost the database.
            execute("DELETE FROM turns WHERE id = ?1", [summary.id])
        self._touch(summary.conversation)
        execute(
            "INSERT INTO turns (id, conversation, summary, written, details) VALUES (?1, ?2, ?3, ?4, ?5)",
            [summary.id, summary.conversation, *map(_encode, (summary, record.written, record.details))],
        )
        (number,) = execute("SELECT number FROM turns WHERE id = ?1", [summary.id]).fetchone()
        if summary.team:
            execute("INSERT INTO turn_teams VALUES (?1, ?2)", [number, summary.team])
        for key in keys:
            execute("INSERT INTO keys VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET turn = ?2", [key, number])
        self._steps.add(number, record)
        if len(record.prompt) < self._capacity // 8:
            self._prompts.add(number, summary.conversation, record.prompt, _encode(record.tools))

    def _written(self, turn_id: str, data: bytes) -> WrittenTurn:
        written = _written_turn(data)
        if written.author is None:
            for summary, details in self._execute("SELECT summary, details FROM turns WHERE id = ?1", [turn_id]):
                written.author = Author(_summary(summary).model, _details(details).format)
        return written

    def _touch(self, conversation: str) -> None:
        query = "INSERT INTO conversations VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET used = ?2"
        self._execute(query, [conversation, time.time()])


def _step(summary: bytes, details: bytes, written: bytes, parent: str | None, messages: bytes | None) -> StoredStep:
    read = _details(details)
    inputs = None if messages is None else steps.read_messages(messages)
    return StoredStep(_summary(summary), read.format, read.delivered, _written_turn(written), parent, inputs)
