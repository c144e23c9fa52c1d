"""Shares a connection among threads. A turn is worth more than its record, so nothing here fails a turn.

Changes queue for a thread of their own. While the database is down, or another process keeps its lock, that thread
keeps trying and nobody waits for the queue.
"""

import logging
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition, Lock
from typing import Any, Protocol

import msgspec

from toolspeak.errors import JournalUnavailableError

log = logging.getLogger("toolspeak")

LONGEST_LOCK = 60
_LONGEST_WAIT = 2
_USUAL_LOCK = 1
"""Another gateway's changes take less than this many seconds, and are waited for."""
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, zlib.error)


class Connection(Protocol):
    """What differs between the databases. Any method may raise `JournalUnavailableError`."""

    error: type[Exception]
    """The base of the driver's errors."""
    items_of_a_list: str
    """A query for the strings in the JSON list that is its first parameter."""
    gateway: str
    """The name by which other gateways know this one. It is empty if no other can open the journal."""

    def execute(self, query: str, values: Sequence[object] = ()) -> Any:
        """Run a query whose parameters are ?1, ?2 and so on, and return its cursor."""

    def begin(self) -> bool:
        """Begin the one transaction that may write, or return False if another gateway is writing."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def size(self) -> int: ...

    def gateways(self) -> set[str]:
        """Return the names of the gateways that are using the journal now."""

    def close(self) -> None: ...


class Database:
    def __init__(self, connection: Connection, after_each_change: Callable[[], None]) -> None:
        self.execute = connection.execute
        self.outage = ""
        """Why the database could not be reached when it was last tried. This is empty if it could."""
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
        """Hold the connection. If the database is down or damaged, the block is left early and a warning is logged."""
        with self._lock:
            try:
                yield
                self._note_outage("")
            except JournalUnavailableError as error:
                self._note_outage(str(error))
            except (self._connection.error, *_UNREADABLE) as error:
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
            self._progress.wait_for(lambda: self._done >= queued or self._is_locked_out or self.outage, _LONGEST_WAIT)

    def _change(self, write: Callable[[], object], queued_at: float) -> None:
        try:
            while not self._has_written(write):
                waited = time.monotonic() - queued_at
                if waited > _USUAL_LOCK and not (self._is_locked_out or self.outage):
                    log.warning("another process has locked the journal; turns wait in memory for %d s", LONGEST_LOCK)
                    self._is_locked_out = True
                self._report(done=0)
                if waited > self._longest_wait:
                    raise TimeoutError("it stayed down" if self.outage else "it stayed locked")
                time.sleep(min(0.001 + waited / 10, 0.25))
        except Exception as error:
            log.warning("the journal failed, so a turn may not be remembered: %s", error)
        finally:
            self._report(done=1)

    def _has_written(self, write: Callable[[], object]) -> bool:
        with self._lock:
            try:
                if not self._connection.begin():
                    return False
                self._is_locked_out = False
                try:
                    write()
                    self._after_each_change()
                    self._connection.commit()
                except BaseException:
                    self._connection.rollback()
                    raise
            except JournalUnavailableError as error:
                self._note_outage(str(error))
                return False
            self._note_outage("")
        return True

    def _note_outage(self, cause: str) -> None:
        if cause and not self.outage:
            log.warning(
                "the journal's database is down; turns go on, and wait in memory for %d s: %s", LONGEST_LOCK, cause
            )
        elif self.outage and not cause:
            log.info("The journal's database answers again")
        self.outage = cause

    def _report(self, done: int) -> None:
        with self._progress:
            self._done += done
            self._progress.notify_all()
