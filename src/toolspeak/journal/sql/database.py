"""The journal's connection. A turn is worth more than its record, so nothing here fails a turn or holds one up.

Changes queue for a thread of their own. While another process has the file's lock that thread keeps trying, reading
goes on, and nobody waits for the queue.
"""

import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition, Lock

import msgspec

log = logging.getLogger("toolspeak")

LONGEST_LOCK = 60
_LONGEST_WAIT = 2
_FAILURES = (sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError, zlib.error)


class Database:
    def __init__(self, connection: sqlite3.Connection, after_each_change: Callable[[], None]) -> None:
        connection.execute("PRAGMA busy_timeout = 0")
        self.execute = connection.execute
        self._connection = connection
        self._after_each_change = after_each_change
        self._lock = Lock()
        self._writer = ThreadPoolExecutor(1)
        self._progress = Condition()
        self._queued = self._done = 0
        self._is_locked_out = False
        self._longest_wait = LONGEST_LOCK

    def close(self) -> None:
        self._longest_wait = _LONGEST_WAIT
        self._writer.shutdown()
        with self._lock:
            self._connection.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the lock for reading.

        If the file proves to be damaged, the block is left early and a warning is logged.
        """
        with self._lock:
            try:
                yield
            except _FAILURES as error:
                log.warning("a part of the journal cannot be read, and is taken to be missing: %s", error)

    def change(self, write: Callable[[], object]) -> Future[None]:
        """Queue one transaction."""
        with self._progress:
            self._queued += 1
            return self._writer.submit(self._change, write, time.monotonic())

    def flush(self) -> None:
        """Wait for the changes that are queued now, if they can be written now."""
        with self._progress:
            queued = self._queued
            self._progress.wait_for(lambda: self._done >= queued or self._is_locked_out, _LONGEST_WAIT)

    def _change(self, write: Callable[[], object], queued_at: float) -> None:
        try:
            while not self._has_written(write):
                if not self._is_locked_out:
                    log.warning("another process has locked the journal; turns wait in memory for %d s", LONGEST_LOCK)
                self._report(is_locked_out=True)
                if time.monotonic() - queued_at > self._longest_wait:
                    raise sqlite3.OperationalError("it stayed locked")
                time.sleep(0.05)
        except Exception as error:
            log.warning("the journal failed, so a turn may not be remembered: %s", error)
        finally:
            self._report(self._is_locked_out, done=1)

    def _has_written(self, write: Callable[[], object]) -> bool:
        with self._lock, self._connection:
            try:
                self.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    return False
                raise
            self._is_locked_out = False
            write()
            self._after_each_change()
        return True

    def _report(self, is_locked_out: bool, done: int = 0) -> None:
        with self._progress:
            self._is_locked_out = is_locked_out
            self._done += done
            self._progress.notify_all()
