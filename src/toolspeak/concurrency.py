"""Takes slow work off the event loop, in such a way that it stops when its client leaves."""

import asyncio
from collections.abc import Callable, Coroutine
from threading import Event
from typing import Any, Generic, TypeVar

from toolspeak.cpu_budget import abandon_when, checkpoint

T = TypeVar("T")


async def in_a_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Run work in a thread.

    If cancelled, wait for the work's next `checkpoint`, so that it never outlives its caller.
    """
    abandoned = Event()

    def run() -> T:
        abandon_when(abandoned)
        checkpoint()
        return work(*arguments)

    running = asyncio.ensure_future(asyncio.to_thread(run))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        abandoned.set()
        await asyncio.gather(running, return_exceptions=True)
        raise


class SingleFlight(Generic[T]):
    """Lets callers that arrive at the same time share one run of some work."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._task: asyncio.Task[T] | None = None

    async def result(self) -> T:
        """Return the result of the run under way, or of a new run. The run goes on if a waiter is cancelled."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
            # If every waiter has left, nobody else retrieves its error.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._task)

    async def cancel(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
