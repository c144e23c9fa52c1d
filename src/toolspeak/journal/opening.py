"""Opens the journal that `--journal` names."""

from importlib.util import find_spec
from pathlib import Path

from toolspeak.errors import SetupError
from toolspeak.journal.protocol import Journal
from toolspeak.journal.sql.journal import SqlJournal
from toolspeak.journal.sqlite.connection import SqliteConnection


def open_journal(place: str | Path | None, capacity: int) -> Journal:
    """`place` is a file, a PostgreSQL URL, or None for a journal in memory. `capacity` is in bytes."""
    if not (isinstance(place, str) and "://" in place):
        return SqlJournal(SqliteConnection(Path(place).expanduser() if place else None), capacity)
    if not place.startswith(("postgresql://", "postgres://")):
        raise SetupError("the journal must be a file, or a URL that begins with postgresql://")
    if not find_spec("psycopg"):
        raise SetupError("a journal in PostgreSQL needs psycopg. Install toolspeak again with its `postgres` extra.")
    from toolspeak.journal.postgres.connection import PostgresConnection

    return SqlJournal(PostgresConnection(place), capacity)
