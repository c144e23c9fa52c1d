"""Limits the CPU time of work in a thread, where nothing can interrupt it. Long loops call `checkpoint` as they go."""

import gc
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Lock, local


class StoppedError(Exception):
    pass


class AbandonedError(StoppedError):
    """Nobody is waiting for the result any more."""


class OverBudgetError(StoppedError):
    pass


_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class _Collections(local):
    """The CPU time that this thread has spent on full garbage collections."""

    seconds = 0.0
    began_at: float | None = None


_collections = _Collections()
_limits_lock = Lock()
_limits_in_force = 0


def _time_collection(phase: str, facts: dict[str, int]) -> None:
    if facts["generation"] == 2:
        now, began_at = time.thread_time(), _collections.began_at
        _collections.began_at = now if phase == "start" else None
        if phase == "stop" and began_at is not None:
            _collections.seconds += now - began_at


def _count_limits(change: int) -> None:
    """Watch the garbage collector only while a limit is in force, because it belongs to the program that imports us."""
    global _limits_in_force
    with _limits_lock:
        if not _limits_in_force:
            gc.callbacks.append(_time_collection)
        _limits_in_force += change
        if not _limits_in_force:
            gc.callbacks.remove(_time_collection)


def _own_time() -> float:
    """Return this thread's CPU time without full garbage collections, which work on the whole process's objects."""
    return time.thread_time() - _collections.seconds


def checkpoint() -> None:
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise AbandonedError
    if (deadline := _deadline.get()) < math.inf and _own_time() > deadline:
        raise OverBudgetError


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Limit the block to this much of its thread's CPU time. Where limits are nested, the innermost one applies."""
    _count_limits(+1)
    token = _deadline.set(_own_time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)
        _count_limits(-1)


def abandon_when(abandoned: Event) -> None:
    """Make `checkpoint` raise, anywhere in the current context, once this event is set."""
    _abandoned.set(abandoned)


class CpuBudget:
    """A budget of CPU time for a series of jobs, in which no single job may use it all."""

    def __init__(self, seconds: float, for_each: float) -> None:
        self._end = _own_time() + seconds
        self._for_each = for_each

    @contextmanager
    def job(self) -> Iterator[None]:
        with cpu_limit(min(self._for_each, self._end - _own_time())):
            checkpoint()
            yield
