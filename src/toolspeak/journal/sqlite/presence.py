"""Tells which gateways are using a journal's file, so that one does not take another's running turns for killed.

Each holds the lock of a file of its own beside the journal. The system frees a lock however its holder ends.
"""

import glob
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Presence:
    def __init__(self, journal: Path) -> None:
        self.name = secrets.token_hex(8)
        self._journal = journal.resolve()
        self._own = self._lock(f"gateway-{self.name}")

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Keep other gateways from making the journal's tables at the same time, and afterwards be present."""
        self._journal.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock("lock"):
            yield
            self._own.acquire()

    def everyone(self) -> set[str]:
        """Return the names of the gateways that are alive, and delete the files of the others."""
        alive = set()
        with self._lock("lock"):
            for file in self._journal.parent.glob(f"{glob.escape(self._journal.name)}-gateway-*"):
                name = file.name.rpartition("-")[2]
                try:
                    with self._lock(f"gateway-{name}").acquire(blocking=False):
                        file.unlink(missing_ok=True)
                except Timeout:
                    alive.add(name)
        return alive

    def leave(self) -> None:
        self._own.release()
        with suppress(OSError):
            Path(self._own.lock_file).unlink()

    def _lock(self, suffix: str) -> FileLock:
        return FileLock(f"{self._journal}-{suffix}", mode=0o600, thread_local=False)
