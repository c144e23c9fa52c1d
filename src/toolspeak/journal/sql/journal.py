"""Keeps recent turns in SQLite, so that the model can be given back what it wrote and people can see what happened.

The size is bounded. Prompts serve only people, so they go first, down to a quarter of the whole. After them go whole
conversations, least recently used first: losing just the start of a live one would change its prompt, and force a full
prefill, at every step. Stored responses have a bound of their own, which is half of the whole.
"""

import logging
import os
import secrets
import sqlite3
import time
from collections.abc import Collection
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import msgspec

from toolspeak.errors import SetupError
from toolspeak.journal.record import Author, Details, News, RecalledTurn, StoredTurn, Summary, TurnRecord, WrittenTurn
from toolspeak.journal.sql import prompts, responses
from toolspeak.journal.sql.database import Database
from toolspeak.journal.sqlite.presence import Presence

log = logging.getLogger("toolspeak")

VERSION = 1
_LIVE_FOR = 3600
"""A conversation is taken to be still going on for this many seconds after its last use."""
_APPLICATION_ID = 0x7453706B
_SCHEMA = f"""
BEGIN;
CREATE TABLE conversations (id TEXT PRIMARY KEY, used REAL NOT NULL);
CREATE INDEX conversations_by_use ON conversations (used);
CREATE TABLE turns (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    summary BLOB NOT NULL,
    written BLOB NOT NULL,
    details BLOB NOT NULL
);
CREATE INDEX turns_by_conversation ON turns (conversation, number);
CREATE TABLE keys (key TEXT PRIMARY KEY, turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE) WITHOUT ROWID;
CREATE INDEX keys_by_turn ON keys (turn);
{prompts.SCHEMA}
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""

_RUNNING_SCHEMA = """
CREATE TABLE IF NOT EXISTS running (id TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS running_in (id TEXT PRIMARY KEY REFERENCES running ON DELETE CASCADE, gateway TEXT NOT NULL);
"""

_encode = msgspec.json.Encoder().encode
_WRITTEN_TURN = msgspec.json.Decoder(WrittenTurn)


class SqliteJournal:
    """Implements `Journal`. With no path it is kept in memory."""

    def __init__(self, path: Path | None, capacity: int) -> None:
        self._capacity = capacity
        self._unwritten: dict[str, RecalledTurn] = {}
        try:
            self._presence = Presence(path) if path else None
            with self._presence.opening() if self._presence else nullcontext():
                connection = _opened(path)
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"cannot use {path} as the journal: {error}") from error
        self._database = Database(connection, self._evict)
        self._prompts = prompts.StoredPrompts(connection)
        self.responses = responses.StoredResponses(self._database, capacity // 2)
        self._instance = secrets.token_hex(4)
        self._database.change(self._add_the_interrupted)

    def close(self) -> None:
        self._database.close()
        if self._presence:
            self._presence.leave()

    def flush(self) -> None:
        self._database.flush()

    def find(self, keys: Collection[str]) -> dict[str, RecalledTurn]:
        found = {key: turn for key in keys if (turn := self._unwritten.get(key))}
        with self._database.reading():
            rows = self._database.execute(
                "SELECT key, id, conversation, written FROM keys JOIN turns ON number = turn "
                "WHERE key IN (SELECT value FROM json_each(?))",
                [_encode(list(keys)).decode()],
            ).fetchall()
            for key, turn_id, conversation, data in rows:
                found.setdefault(key, RecalledTurn(turn_id, conversation, self._written(turn_id, data)))
        for conversation in {turn.conversation for turn in found.values()}:
            self._database.change(partial(self._touch, conversation))
        return found

    def add_if_killed(self, record: TurnRecord, keys: Collection[str]) -> None:
        def insert(gateway: str) -> None:
            self._database.execute("INSERT INTO running VALUES (?, ?)", [record.summary.id, _encode((record, keys))])
            self._database.execute("INSERT INTO running_in VALUES (?, ?)", [record.summary.id, gateway])

        if self._presence:
            self._database.change(partial(insert, self._presence.name))

    def forget_key(self, key: str) -> None:
        self._database.change(partial(self._database.execute, "DELETE FROM keys WHERE key = ?", [key]))

    def add(self, record: TurnRecord, keys: Collection[str]) -> None:
        self._unwritten |= dict.fromkeys(
            keys, RecalledTurn(record.summary.id, record.summary.conversation, record.written)
        )
        written = self._database.change(partial(self._insert, record, keys))
        written.add_done_callback(lambda _: [self._unwritten.pop(key, None) for key in keys])

    def summaries(self, limit: int, before: str | None = None) -> list[Summary]:
        self.flush()
        summaries = []
        with self._database.reading():
            for (data,) in self._database.execute(
                "SELECT summary FROM turns WHERE ?1 IS NULL OR number < (SELECT number FROM turns WHERE id = ?1) "
                "ORDER BY number DESC LIMIT ?2",
                [before, limit],
            ):
                summaries.append(msgspec.json.decode(data, type=Summary))
        return summaries

    def news(self, edition: str, after: int) -> News | None:
        self.flush()
        with self._database.reading():
            last, count = self._database.execute("SELECT coalesce(max(number), 0), count(*) FROM turns").fetchone()
            current = f"{self._instance}-{last - count}"
            query = "SELECT summary FROM turns WHERE number > ? ORDER BY number"
            rows = self._database.execute(query, [min(after, last) if edition == current else 0])
            return News(current, last, [msgspec.json.decode(data, type=Summary) for (data,) in rows])
        return None

    def turn(self, turn_id: str) -> StoredTurn | None:
        self.flush()
        with self._database.reading():
            query = "SELECT number, summary, details FROM turns WHERE id = ?"
            if row := self._database.execute(query, [turn_id]).fetchone():
                return self._stored(*row)
        return None

    def previous(self, conversation: str, model: str, turn_id: str) -> StoredTurn | None:
        with self._database.reading():
            row = self._database.execute(
                "SELECT number, summary, details FROM turns WHERE conversation = ?1 "
                "AND number < coalesce((SELECT number FROM turns WHERE id = ?2), number + 1) "
                "AND json_extract(CAST(summary AS TEXT), '$.usage.completion_tokens') "
                "AND json_extract(CAST(summary AS TEXT), '$.model') = ?3 ORDER BY number DESC LIMIT 1",
                [conversation, turn_id, model],
            ).fetchone()
            return self._stored(*row) if row else None
        return None

    def _stored(self, number: int, summary: bytes, details: bytes) -> StoredTurn:
        decoded = msgspec.json.decode(summary, type=Summary)
        prompt = self._prompts.get(number, decoded.conversation)
        return StoredTurn(decoded, msgspec.json.decode(details, type=Details), prompt)

    def _add_the_interrupted(self) -> None:
        alive = self._presence.everyone() if self._presence else set()
        query = "SELECT record, gateway FROM running LEFT JOIN running_in USING (id) ORDER BY running.rowid"
        for data, gateway in self._database.execute(query).fetchall():
            if gateway not in alive:
                self._insert(*msgspec.json.decode(data, type=tuple[TurnRecord, list[str]]))

    def _insert(self, record: TurnRecord, keys: Collection[str]) -> None:
        summary = record.summary
        self._database.execute("DELETE FROM running WHERE id = ?", [summary.id])
        # A gateway of an earlier release that opened this file has taken the turn for interrupted.
        self._database.execute("DELETE FROM turns WHERE id = ?", [summary.id])
        self._touch(summary.conversation)
        number = self._database.execute(
            "INSERT INTO turns (id, conversation, summary, written, details) VALUES (?, ?, ?, ?, ?)",
            [summary.id, summary.conversation, *map(_encode, (summary, record.written, record.details))],
        ).lastrowid
        assert number
        for key in keys:
            self._database.execute("INSERT OR REPLACE INTO keys VALUES (?, ?)", [key, number])
        if len(record.prompt) < self._capacity // 8:
            self._prompts.add(number, summary.conversation, record.prompt, _encode(record.tools))

    def _written(self, turn_id: str, data: bytes) -> WrittenTurn:
        written = _WRITTEN_TURN.decode(data)
        if written.author is None:
            model, format = self._database.execute(
                "SELECT json_extract(CAST(summary AS TEXT), '$.model'), "
                "json_extract(CAST(details AS TEXT), '$.format') FROM turns WHERE id = ?",
                [turn_id],
            ).fetchone()
            written.author = Author(model, format)
        return written

    def _size(self) -> int:
        pages, free, page_size = (
            int(self._database.execute(f"PRAGMA {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * page_size

    def _touch(self, conversation: str) -> None:
        self._database.execute(
            "INSERT INTO conversations VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET used = ?2",
            [conversation, time.time()],
        )

    def _evict(self) -> None:
        while self._size() > self._capacity:
            has_spare_prompts = self._prompts.size() > self._capacity // 4
            if not ((has_spare_prompts and self._prompts.evict()) or self._evict_conversation()):
                return

    def _evict_conversation(self) -> bool:
        execute = self._database.execute
        newest = execute("SELECT number, conversation FROM turns ORDER BY number DESC LIMIT 1").fetchone()
        if not newest:
            return False
        oldest = execute("SELECT id, used FROM conversations WHERE id != ? ORDER BY used LIMIT 1", newest[1:])
        if other := oldest.fetchone():
            conversation, used = other
            is_live = time.time() - used < _LIVE_FOR and self._has_steps(conversation)
            execute("DELETE FROM conversations WHERE id = ?", [conversation])
        else:
            # One conversation has filled the journal alone. Starting it afresh costs one prefill, not one at each step.
            conversation, is_live = newest[1], True
            self._prompts.keep_only_the_newest()
            if not execute("DELETE FROM turns WHERE number < ?", newest[:1]).rowcount:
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
        query = (
            "SELECT count(*) > 1 OR sum(json_extract(CAST(summary AS TEXT), '$.outcome') = 'tool_calls') "
            "FROM turns WHERE conversation = ?"
        )
        return bool(self._database.execute(query, [conversation]).fetchone()[0])


def _opened(path: Path | None) -> sqlite3.Connection:
    if path:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    database = sqlite3.connect(path.absolute() if path else ":memory:", check_same_thread=False, timeout=1)
    application, version, tables = (
        database.execute(query).fetchone()[0]
        for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
    )
    if tables and (application, version) != (_APPLICATION_ID, VERSION):
        database.close()
        ours = application == _APPLICATION_ID
        cause = f"has version {version}, and this toolspeak reads {VERSION}" if ours else "is some other program's"
        raise SetupError(f"the journal {path} {cause}; it was left as it is")
    if (damage := _damage(database)) != "ok":
        database.close()
        raise SetupError(f"the journal {path} is damaged ({damage}); move it aside to start a new one")
    if path:
        # SQLite gives its side files the same permissions.
        path.chmod(0o600)
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;")
    if not tables:
        database.executescript(_SCHEMA)
    # Earlier releases pass over these tables, so the version stays.
    database.executescript(f"BEGIN; {responses.SCHEMA} {_RUNNING_SCHEMA} COMMIT;")
    return database


def _damage(database: sqlite3.Connection) -> str:
    try:
        return str(database.execute("PRAGMA quick_check(1)").fetchone()[0]).splitlines()[-1]
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        return str(error)
