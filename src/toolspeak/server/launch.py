"""Puts a gateway together from the operator's options, and takes it down again."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from toolspeak.backends.protocol import Backend
from toolspeak.config import Config
from toolspeak.runtime.runtime import Runtime
from toolspeak.server.app import Gateway
from toolspeak.server.guards import guards_for
from toolspeak.server.streaming import Timeouts

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    # Waking up for each token is most of the gateway's work, and uvloop does that faster.
    from uvloop import new_event_loop

log = logging.getLogger("toolspeak")

T = TypeVar("T")
_THREADS = 128


class Server:
    def __init__(self, config: Config, timeouts: Timeouts = Timeouts(), agent: str = "") -> None:
        """Prepare a gateway, which may block on downloads. `agent` names its only client, if it was started for one."""
        guards = guards_for(config)
        self.runtime = Runtime(config)
        self._config = config
        self._gateway = Gateway(self.runtime, guards, timeouts, agent)

    @asynccontextmanager
    async def running(self, waits_for_servers: bool = True) -> AsyncIterator[str]:
        """Serve for the length of the block, which begins once all backends are up and is given the URL."""

        def announce(backend: Backend) -> None:
            log.info("Serving %s at %s/v1; the inspector is at %s", backend.describe(), url, url)

        try:
            async with self._gateway.listening(self._config.host, self._config.port) as url:
                await self.runtime.start(waits_for_servers, announce)
                yield url
        finally:
            await self.runtime.close()


def run_until_signalled(main: Callable[[], Awaitable[T]]) -> T | None:
    """Run the main task of a gateway's process. Each SIGINT or SIGTERM cancels it, and the result is then None."""

    async def run() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        # The default executor has only a few threads, so a few slow requests could hold up everyone else.
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        return await main()

    with asyncio.Runner(loop_factory=new_event_loop) as runner, suppress(asyncio.CancelledError):
        return runner.run(run())
    return None


def tune_for_streaming() -> None:
    """Call this once the gateway is up."""
    # Long requests allocate enough to set off full collections, which need not walk what start-up made.
    gc.freeze()
    # Every stream waits during a garbage collection, and during a busy thread's slice of time.
    gc.set_threshold(20_000, 10, 100)
    sys.setswitchinterval(0.001)


def serve_until_signalled(config: Config, on_ready: Callable[[str], None] = lambda url: None) -> None:
    """Run a gateway. The first SIGINT or SIGTERM lets running turns finish, and a second one ends them."""
    server = Server(config)

    async def serve() -> None:
        async with server.running() as url:
            tune_for_streaming()
            on_ready(url)
            await asyncio.Event().wait()

    run_until_signalled(serve)
