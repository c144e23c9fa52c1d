"""One gateway's connection to PostgreSQL, which is made again whenever it is lost.

All gateways write under one advisory lock, as they do in a SQLite file. So turns are numbered in the order in which
they become visible, and nothing is evicted while another gateway builds on it. Each gateway also holds a lock of its
own for as long as it is connected, which shows the others that it is alive.
"""

import re
import secrets
from collections.abc import Sequence
from time import monotonic
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from toolspeak.errors import JournalUnavailableError, SetupError
from toolspeak.journal.postgres.schema import TABLES, VERSION

_OUR_LOCKS = 0x7453706B
_WRITING = 0
_CONNECT_SECONDS, _QUERY_SECONDS = 2, 5
_SETTINGS = """
SET search_path = toolspeak;
SET lock_timeout = '100ms';
SET idle_in_transaction_session_timeout = '10s';
SET tcp_keepalives_idle = 30;
SET synchronous_commit = off;
SET jit = off;
"""
"""A frozen gateway must not keep the lock. A commit is visible at once, and need not wait for the disk.

No query runs for long enough to repay compiling it.
"""


class _Impatient(psycopg.Connection[Any]):
    """Gives up on a server that has frozen. Its own timeouts cannot help then, and psycopg has no option for it."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, timeout or _QUERY_SECONDS)


class PostgresConnection:
    """Implements `toolspeak.journal.sql.database.Connection`."""

    error: type[Exception] = psycopg.Error
    items_of_a_list = "SELECT jsonb_array_elements_text(CAST(?1 AS jsonb))"

    def __init__(self, url: str, may_create: bool = True) -> None:
        unreadable = SetupError(
            "the journal's URL cannot be read. It should look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @, /, ? or % in the password percent-encoded."
        )
        # libpq's own errors quote the parts of such a URL, and so the password.
        user = url.partition("://")[2].rpartition("@")[0]
        if ":" in user and re.search("[@/?]", user) and not re.search(r"\?\w+=", user):
            raise unreadable
        try:
            self._options: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, **conninfo_to_dict(url)}
        except psycopg.Error:
            raise unreadable from None
        self.gateway = str(1 + secrets.randbelow(2**31 - 1))
        self._connection: _Impatient | None = None
        self._is_in_a_transaction = False
        self._outage, self._next_try = "", 0.0
        try:
            self._prepare_the_tables(may_create)
        except (psycopg.Error, JournalUnavailableError, SetupError) as error:
            self.close()
            raise SetupError(f"cannot use PostgreSQL as the journal: {error}") from None

    def execute(self, query: str, values: Sequence[object] = ()) -> psycopg.RawCursor[Any]:
        # PostgreSQL's text cannot hold a NUL, and ids come from clients.
        values = [value.replace("\0", "") if isinstance(value, str) else value for value in values]
        # A connection may have been lost long ago, unnoticed, so one that was already there gets a second try.
        may_retry = self._connection is not None and not self._is_in_a_transaction
        began = monotonic()
        try:
            cursor = psycopg.RawCursor(self._connection or self._connect())
            return cursor.execute(query.replace("?", "$").encode(), values or None, binary=bool(values))
        except psycopg.errors.LockNotAvailable:
            raise
        except psycopg.Error as error:
            if not isinstance(error, psycopg.OperationalError) and self._connection and not self._connection.closed:
                raise
            self.close()
            waited = monotonic() - began
            if may_retry and waited < _CONNECT_SECONDS:
                return self.execute(query, values)
            # Every turn waits while a connection is tried, so a slow failure is followed by a long pause.
            self._outage, self._next_try = (
                " ".join(str(error).split()) or "it does not answer",
                monotonic() + 3 * waited,
            )
            raise JournalUnavailableError(self._outage) from None

    def begin(self) -> bool:
        try:
            self.execute(f"BEGIN; SELECT pg_advisory_xact_lock({_OUR_LOCKS}, {_WRITING})")
        except psycopg.errors.LockNotAvailable:
            self.execute("ROLLBACK")
            return False
        self._is_in_a_transaction = True
        return True

    def commit(self) -> None:
        self.execute("COMMIT")
        self._is_in_a_transaction = False

    def rollback(self) -> None:
        self._is_in_a_transaction = False
        if self._connection:
            self.execute("ROLLBACK")

    def size(self) -> int:
        return int(next(self.execute("SELECT sum(size) FROM sizes"))[0])

    def gateways(self) -> set[str]:
        query = f"SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = {_OUR_LOCKS}"
        return {str(number) for (number,) in self.execute(query)}

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._is_in_a_transaction = None, False

    def _connect(self) -> _Impatient:
        if monotonic() < self._next_try:
            raise JournalUnavailableError(self._outage)
        self._connection = _Impatient.connect(autocommit=True, **self._options)
        self._connection.execute(f"{_SETTINGS} SELECT pg_advisory_lock_shared({_OUR_LOCKS}, {self.gateway})".encode())
        return self._connection

    def _prepare_the_tables(self, may_create: bool) -> None:
        while not self.begin():
            pass  # Each try waits for the lock, which no gateway keeps for long.
        if not self.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'toolspeak'").fetchone():
            if not may_create:
                raise SetupError("no gateway has kept a journal in that database")
            # Even CREATE SCHEMA IF NOT EXISTS needs a right that the user may lack.
            if not self.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'toolspeak'").fetchone():
                self.execute("CREATE SCHEMA toolspeak")
            self.execute(TABLES)
        (version,) = next(self.execute("SELECT version FROM toolspeak.version"))
        if version != VERSION:
            raise SetupError(
                f"its tables have version {version}, and this toolspeak reads {VERSION}; they were left as they are"
            )
        self.commit()
