"""Opens the journal that `--journal` names."""

import sys
from importlib.util import find_spec
from pathlib import Path

from toolspeak.errors import SetupError
from toolspeak.journal.protocol import Journal
from toolspeak.journal.sql.database import Connection
from toolspeak.journal.sql.journal import SqlJournal
from toolspeak.journal.sqlite.connection import SqliteConnection


def open_journal(place: str | Path | None, capacity: int) -> Journal:
    """`place` is a file, a PostgreSQL URL, or None for a journal in memory. `capacity` is in bytes."""
    journal = SqlJournal(_connection(place, is_for_reading=False), capacity)
    journal.running_elsewhere()  # This records the turns that a killed gateway has left behind.
    return journal


def read_journal(place: str | Path) -> Journal:
    """Open a journal that exists, only to read it. Gateways may be using it meanwhile."""
    return SqlJournal(_connection(place, is_for_reading=True), sys.maxsize)


def _connection(place: str | Path | None, is_for_reading: bool) -> Connection:
    if not (isinstance(place, str) and "://" in place):
        return SqliteConnection(Path(place).expanduser() if place else None, as_a_copy=is_for_reading)
    if not place.startswith(("postgresql://", "postgres://")):
        raise SetupError("the journal must be a file, or a URL that begins with postgresql://")
    if not find_spec("psycopg"):
        raise SetupError("a journal in PostgreSQL needs psycopg. Install toolspeak again with its `postgres` extra.")
    from toolspeak.journal.postgres.connection import PostgresConnection

    return PostgresConnection(place, may_create=not is_for_reading)
