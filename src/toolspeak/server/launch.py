"""Puts a gateway together from the operator's options, and takes it down again."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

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

_THREADS = 128


def running(config: Config, timeouts: Timeouts = Timeouts()) -> AbstractAsyncContextManager[str]:
    """Prepare a gateway, which may block on downloads. Entering the result gives its URL once all backends are up."""
    guards = guards_for(config)
    runtime = Runtime(config)

    @asynccontextmanager
    async def serving() -> AsyncIterator[str]:
        def announce(backend: Backend) -> None:
            log.info("Serving %s at %s/v1; the inspector is at %s", backend.describe(), url, url)

        try:
            async with Gateway(runtime, guards, timeouts).listening(config.host, config.port) as url:
                await runtime.start(waits_for_servers=True, announce=announce)
                yield url
        finally:
            await runtime.close()

    return serving()


def serve_until_signalled(config: Config, on_ready: Callable[[str], None] = lambda url: None) -> None:
    """Run a gateway. The first SIGINT or SIGTERM lets running turns finish, and a second one ends them."""
    gateway = running(config)

    async def serve() -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        # The default executor has only a few threads, so a few slow requests could hold up everyone else.
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        async with gateway as url:
            # Long requests allocate enough to set off full collections, which need not walk what start-up made.
            gc.freeze()
            # Every stream waits during a garbage collection, and during a busy thread's slice of time.
            gc.set_threshold(20_000, 10, 100)
            sys.setswitchinterval(0.001)
            on_ready(url)
            await asyncio.Event().wait()

    with asyncio.Runner(loop_factory=new_event_loop) as runner, suppress(asyncio.CancelledError):
        runner.run(serve())
