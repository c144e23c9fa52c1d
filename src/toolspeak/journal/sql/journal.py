"""Keeps recent turns, so that the model can be given back what it wrote and people can see what happened.

The size is bounded. Prompts serve only people, so they go first, down to a quarter of the whole. After them go whole
conversations, least recently used first: losing just the start of a live one would change its prompt, and force a full
prefill, at every step. Stored responses have a bound of their own, which is half of the whole.
"""

import logging
import time
from collections.abc import Collection
from copy import copy
from functools import partial
from hashlib import blake2b

import msgspec

from toolspeak.journal.record import Author, Details, News, RecalledTurn, StoredTurn, Summary, TurnRecord, WrittenTurn
from toolspeak.journal.sql.database import Connection, Database
from toolspeak.journal.sql.prompts import StoredPrompts
from toolspeak.journal.sql.responses import LIVE_FOR, StoredResponses

log = logging.getLogger("toolspeak")

_IS_THE_TEAMS = "(?2 = '' OR EXISTS (SELECT 1 FROM turn_teams WHERE turn_teams.turn = number AND team = ?2))"
"""A condition on `turns`, for queries whose second parameter is the team."""
_BEFORE = "number < coalesce((SELECT number FROM turns WHERE id = ?3), {})"
_TURNS_BACK = 20
"""How far back to look for a model's previous turn, past those that failed or that another model wrote."""

_encode = msgspec.json.Encoder().encode
_written_turn = msgspec.json.Decoder(WrittenTurn).decode
_summary = msgspec.json.Decoder(Summary).decode
_running_turn = msgspec.json.Decoder(tuple[TurnRecord, list[str]]).decode


class SqlJournal:
    """Implements `Journal`."""

    def __init__(self, connection: Connection, capacity: int) -> None:
        self._capacity = capacity
        self._team = ""
        self._unwritten: dict[str, TurnRecord] = {}
        self._connection = connection
        self._execute = connection.execute
        self._database = Database(connection, self._evict)
        self._prompts = StoredPrompts(connection)
        self.responses = StoredResponses(self._database, capacity // 2)
        self.running_elsewhere()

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
            older = _BEFORE.format("0") if before else "?3 = ''"
            query = f"SELECT summary FROM turns WHERE {older} AND {_IS_THE_TEAMS} ORDER BY number DESC LIMIT ?1"
            for (data,) in self._execute(query, [limit, self._team, before or ""]):
                summaries.append(_summary(data))
        return summaries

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
                f"AND {_BEFORE.format('number + 1')} ORDER BY number DESC LIMIT {_TURNS_BACK}"
            )
            for number, data in self._execute(query, [conversation, self._team, turn_id]).fetchall():
                if (summary := _summary(data)).usage.completion_tokens and summary.model == model:
                    return self._stored(number, summary)
        return None

    def _stored(self, number: int, summary: Summary) -> StoredTurn | None:
        """Return None if another gateway has just evicted the turn."""
        if not (row := self._execute("SELECT details FROM turns WHERE number = ?1", [number]).fetchone()):
            return None
        details = msgspec.json.decode(row[0], type=Details)
        return StoredTurn(summary, details, self._prompts.get(number, summary.conversation))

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
        if len(record.prompt) < self._capacity // 8:
            self._prompts.add(number, summary.conversation, record.prompt, _encode(record.tools))

    def _written(self, turn_id: str, data: bytes) -> WrittenTurn:
        written = _written_turn(data)
        if written.author is None:
            for summary, details in self._execute("SELECT summary, details FROM turns WHERE id = ?1", [turn_id]):
                written.author = Author(_summary(summary).model, msgspec.json.decode(details, type=Details).format)
        return written

    def _touch(self, conversation: str) -> None:
        query = "INSERT INTO conversations VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET used = ?2"
        self._execute(query, [conversation, time.time()])

    def _evict(self) -> None:
        while self._connection.size() > self._capacity:
            has_spare_prompts = self._prompts.size() > self._capacity // 4
            if not ((has_spare_prompts and self._prompts.evict()) or self._evict_conversation()):
                return

    def _evict_conversation(self) -> bool:
        execute = self._execute
        newest = execute("SELECT number, conversation FROM turns ORDER BY number DESC LIMIT 1").fetchone()
        if not newest:
            return False
        oldest = execute("SELECT id, used FROM conversations WHERE id != ?1 ORDER BY used LIMIT 1", newest[1:])
        if other := oldest.fetchone():
            conversation, used = other
            is_live = time.time() - used < LIVE_FOR and self._has_steps(conversation)
            execute("DELETE FROM conversations WHERE id = ?1", [conversation])
        else:
            # One conversation has filled the journal alone. Starting it afresh costs one prefill, not one at each step.
            conversation, is_live = newest[1], True
            self._prompts.keep_only_the_newest()
            if not execute("DELETE FROM turns WHERE number < ?1", newest[:1]).rowcount:
                return False
        if is_live:
            log.warning(
                "the journal is full, so it forgot the conversation %s, which may still be going on: the model loses "
                "the reasoning that its client does not replay. Raise --journal-size.",
                conversation,
            )
        return True

    def _has_steps(self, conversation: str) -> bool:
        """Whether a conversation is more than a single answer, such as a title, whose loss would not matter."""
        rows = self._execute("SELECT summary FROM turns WHERE conversation = ?1 LIMIT 2", [conversation]).fetchall()
        return len(rows) > 1 or any(_summary(data).outcome == "tool_calls" for (data,) in rows)
