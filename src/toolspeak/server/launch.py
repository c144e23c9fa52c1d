"""Puts a gateway together from the operator's options, and takes it down again."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from toolspeak.backends.chat.adapters.http import upstream_transport
from toolspeak.backends.chat.backend import UpstreamHost
from toolspeak.backends.engine.adapters.http import engine_transport
from toolspeak.backends.engine.backend import Host
from toolspeak.backends.engine.child.process import ChildEngine
from toolspeak.journal.sqlite.journal import SqliteJournal
from toolspeak.runtime.registry import Catalog
from toolspeak.runtime.setup import Launch, Prepared, Source, prepare
from toolspeak.server.app import Gateway, GatewaySettings

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    # Waking for each token is most of the gateway's work.
    from uvloop import new_event_loop

log = logging.getLogger("toolspeak")

_THREADS = 128


@asynccontextmanager
async def running(prepared: Prepared) -> AsyncIterator[str]:
    """A gateway whose engines are all ready; the block is given its URL. Each is served as soon as it is."""
    launch = prepared.launch
    async with AsyncExitStack() as stack:
        journal = SqliteJournal(launch.journal and launch.journal.expanduser(), launch.journal_size << 20)
        stack.callback(journal.close)
        hosts = []
        for source in prepared.sources:
            hosts.append(_host(source))
            stack.push_async_callback(hosts[-1].close)
        gateway = Gateway(Catalog(hosts), journal, GatewaySettings(prepared.guards, launch.timeouts, launch.log_text))
        url = await stack.enter_async_context(gateway.listening(launch.host, launch.port))
        try:
            async with asyncio.TaskGroup() as starting:
                for host in hosts:
                    starting.create_task(_start(host, url))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        _warn_of_unused_options(launch, hosts)
        yield url


def _host(source: Source) -> Host:
    launch = source.launch
    if launch.upstream:
        client = upstream_transport(launch.upstream, launch.upstream_key, launch.upstream_timeout)
        return UpstreamHost(client, source.servings, launch.ctx_size)
    if source.weights is None:
        return Host(engine_transport(source.url or "", launch.engine_key), source.servings)
    child = ChildEngine(source.weights, launch.ctx_size, launch.engine_arguments)
    return Host(engine_transport(child.url, child.key), source.servings, child)


async def _start(host: Host, url: str) -> None:
    await host.start()
    log.info("Serving %s at %s/v1; the inspector is at %s", host.describe(), url, url)


def _warn_of_unused_options(launch: Launch, hosts: list[Host]) -> None:
    backends = [backend for host in hosts for backend in host.backends]
    names = {name for backend in backends for name in (backend.name, backend.listed.name, *backend.listed.aliases)}
    for name, options in launch.models.items():
        if name not in names and options.get("model_name") not in names:
            log.warning(
                "The settings for %s are unused so far: the models are %s.", name, ", ".join(sorted(names)[:50])
            )
    if launch.model_name and launch.model_name not in names:
        log.warning("--model-name is unused, since it is for one model and the engine has several.")


def run_until_signalled(work: Coroutine[Any, Any, None]) -> None:
    async def main() -> None:
        task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
        # The default is a few threads, which as many slow requests would keep from everyone else.
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        with suppress(asyncio.CancelledError):
            await task

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(main())


def serve_until_signalled(launch: Launch) -> None:
    async def serve(prepared: Prepared) -> None:
        async with running(prepared):
            # Long requests allocate enough to set off full collections, which need not walk what start-up made.
            gc.freeze()
            # Every stream waits during a collection, and during a busy thread's slice of time.
            gc.set_threshold(20_000, 10, 100)
            sys.setswitchinterval(0.001)
            await asyncio.Event().wait()

    run_until_signalled(serve(prepare(launch)))
