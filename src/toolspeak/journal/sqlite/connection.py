"""Opens a journal's file, and refuses one that is damaged or is not ours."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from toolspeak.errors import SetupError
from toolspeak.journal.sqlite.presence import Presence
from toolspeak.journal.sqlite.schema import ADDED_TABLES, APPLICATION_ID, FIRST_TABLES, VERSION


class SqliteConnection:
    """Implements `toolspeak.journal.sql.database.Connection`. With no path the journal is kept in memory."""

    error: type[Exception] = sqlite3.Error
    items_of_a_list = "SELECT value FROM json_each(?1)"

    def __init__(self, path: Path | None, as_a_copy: bool = False) -> None:
        """With `as_a_copy`, the file is only read, and all queries go to a temporary copy of it."""
        try:
            self._presence = Presence(path) if path and not as_a_copy else None
            with self._presence.opening() if self._presence else nullcontext():
                self._database = _copied(path) if path and as_a_copy else _opened(path)
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"cannot use {path} as the journal: {error}") from error
        self.gateway = self._presence.name if self._presence else ""
        self.execute("PRAGMA busy_timeout = 0")

    def execute(self, query: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        return self._database.execute(query, values)

    def begin(self) -> bool:
        try:
            self.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return False
            raise
        return True

    def commit(self) -> None:
        self._database.commit()

    def rollback(self) -> None:
        self._database.rollback()

    def size(self) -> int:
        pages, free, page_size = (
            int(self.execute(f"PRAGMA {name}").fetchone()[0]) for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * page_size

    def gateways(self) -> set[str]:
        return self._presence.everyone() if self._presence else set()

    def close(self) -> None:
        self._database.close()
        if self._presence:
            self._presence.leave()


def _opened(path: Path | None) -> sqlite3.Connection:
    if path:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    database = sqlite3.connect(path.absolute() if path else ":memory:", check_same_thread=False, timeout=1)
    is_new = _check(database, path)
    if path:
        # SQLite gives its side files the same permissions.
        path.chmod(0o600)
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;")
    if is_new:
        database.executescript(FIRST_TABLES)
    database.executescript(ADDED_TABLES)
    return database


def _copied(path: Path) -> sqlite3.Connection:
    path.open("rb").close()  # The system's error says more than SQLite's.
    database = sqlite3.connect("", check_same_thread=False)
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as original:
        original.backup(database)
    if _check(database, path):
        database.close()
        raise SetupError(f"{path} is empty, and so is not a journal")
    database.executescript(ADDED_TABLES)
    return database


def _check(database: sqlite3.Connection, path: Path | None) -> bool:
    """Refuse a database that is damaged or is not a journal, and return whether it is still empty."""
    application, version, tables = (
        database.execute(query).fetchone()[0]
        for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
    )
    if tables and (application, version) != (APPLICATION_ID, VERSION):
        database.close()
        ours = application == APPLICATION_ID
        cause = f"has version {version}, and this toolspeak reads {VERSION}" if ours else "is some other program's"
        raise SetupError(f"the journal {path} {cause}; it was left as it is")
    if (damage := _damage(database)) != "ok":
        database.close()
        raise SetupError(f"the journal {path} is damaged ({damage}); move it aside to start a new one")
    return not tables


def _damage(database: sqlite3.Connection) -> str:
    try:
        return str(database.execute("PRAGMA quick_check(1)").fetchone()[0]).splitlines()[-1]
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        return str(error)
