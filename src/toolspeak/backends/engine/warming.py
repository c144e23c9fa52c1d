"""Has an idle engine read what the next prompt will begin with, and gets out of the way of any real request."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from contextvars import Context
from functools import partial
from time import monotonic
from typing import NamedTuple

from toolspeak.backends.engine.prefix_cache import AnsweredTurn, read_ahead
from toolspeak.backends.engine.protocol import Engine, Generation
from toolspeak.concurrency import in_a_thread
from toolspeak.conversation import Sampling
from toolspeak.errors import ToolspeakError

log = logging.getLogger("toolspeak")

AwakeEngine = Callable[[], Awaitable[Engine | None]]

_NOTICES_WITHIN = 1.5
"""How many seconds llama-server may take to notice that a client has left. It looks once a second."""


class _Reading(NamedTuple):
    name: str
    """How the log begins its lines about this."""
    size: int
    prepare: Callable[[], Generation | None]
    awake_engine: AwakeEngine


class CacheWarmer:
    def __init__(self) -> None:
        self._requests = 0
        self._waiting: _Reading | None = None
        self._task: asyncio.Task[None] | None = None
        self._reading: Engine | None = None
        self._interrupted: tuple[Engine, float] | None = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop warming for the length of a real request, and resume when the last one has ended."""
        self._stop()
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._start_if_idle()

    def before(self, awake_engine: AwakeEngine, opening: Sequence[str]) -> None:
        """Read an agent's opening, unless a request has come first."""
        self._waiting = _Reading(
            "the agent's opening", 0, lambda: Generation(opening, Sampling(), 1, None, ()), awake_engine
        )
        self._start_if_idle()

    def after(self, awake_engine: AwakeEngine, turn: AnsweredTurn) -> None:
        """Queue an answer for warming.

        Of several, the longest conversation wins, since agents make titles on the side.
        """
        if not self._waiting or turn.prompt_tokens >= self._waiting.size:
            name = f"turn {turn.plan.request.id}"
            self._waiting = _Reading(name, turn.prompt_tokens, partial(read_ahead, turn), awake_engine)

    async def wait_until_stopped(self) -> None:
        """Wait until the engine has stopped warming.

        A request that came sooner would get another slot, with an empty cache.
        """
        while self._interrupted:
            engine, interrupted_at = self._interrupted
            has_noticed = monotonic() - interrupted_at > _NOTICES_WITHIN
            # The engine answers between batches, so the last answer comes when the slot is free.
            if not await engine.is_busy() or has_noticed:
                self._interrupted = None
            else:
                await asyncio.sleep(0.05)

    async def close(self) -> None:
        self._stop()
        if self._task:
            await asyncio.wait([self._task])

    def _stop(self) -> None:
        if self._reading:
            self._interrupted = self._reading, monotonic()
        if self._task:
            self._task.cancel()
        self._waiting = self._reading = None

    def _start_if_idle(self) -> None:
        if self._waiting and not self._requests:
            # An empty context keeps the last turn's tracing headers out of these requests.
            self._task, self._waiting = asyncio.create_task(self._warm(self._waiting), context=Context()), None

    async def _warm(self, reading: _Reading) -> None:
        try:
            if not (generation := await in_a_thread(reading.prepare)):
                return
            while (engine := await reading.awake_engine()) and await engine.is_busy():
                await asyncio.sleep(1)
            if engine:
                log.info("%s: warmed the cache in %.1fs", reading.name, await self._read(engine, generation))
        except ToolspeakError as error:
            log.warning("%s: could not warm the cache: %s", reading.name, error)

    async def _read(self, engine: Engine, generation: Generation) -> float:
        self._reading, began = engine, monotonic()
        try:
            async with aclosing(engine.generate(generation)) as outputs:
                async for _ in outputs:
                    pass
        finally:
            self._reading = None
        return monotonic() - began
