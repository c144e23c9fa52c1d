"""One engine's address: waits for it, restarts it if it is ours, and keeps a backend for each model that it has."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from toolspeak.backends.engine.adapters.discovery import Listed, list_models
from toolspeak.backends.engine.child.process import ChildEngine
from toolspeak.backends.engine.health import HealthMonitor
from toolspeak.backends.engine.loader import Backend, Serving
from toolspeak.backends.engine.warming import CacheWarmer
from toolspeak.backends.transport import LONGEST_CHECK, Transport
from toolspeak.concurrency import SingleFlight
from toolspeak.errors import EngineUnavailableError, SetupError, ToolspeakError

log = logging.getLogger("toolspeak")

_REPORT_EVERY = 10
_LONGEST_PAUSE = 60


@dataclass(frozen=True)
class Servings:
    default: Serving
    by_name: Mapping[str, Serving]
    only: str | None = None
    """Where the address has several models, serve just this one."""

    def of(self, listed: Listed, is_alone: bool) -> Serving:
        for name in (listed.name, *listed.aliases):
            if name in self.by_name:
                own = self.by_name[name]
                return replace(own, options=replace(own.options, file=self.default.options.file))
        return self.default if is_alone else self.of_any

    @property
    def of_any(self) -> Serving:
        return replace(self.default, options=replace(self.default.options, name=None))


class Host:
    def __init__(self, client: Transport, servings: Servings, child: ChildEngine | None = None) -> None:
        self.client = client
        self.backends: list[Backend] = []
        """As of the last time that the engine answered."""
        self.warming = CacheWarmer()
        self.monitor = HealthMonitor(client)
        self._servings = servings
        self._child = child
        self._is_up = False
        self._has_started = False
        self._listing = SingleFlight(self._list_again)
        self._watchers: list[asyncio.Task[None]] = []

    async def refresh(self) -> None:
        """Raises if the engine could not serve a request now. No model is loaded or woken."""
        if not self._is_up:
            raise EngineUnavailableError(
                "the model is still loading" if self._child else f"{self.client.name} is absent or still loading"
            )
        await self._listing.result()

    async def start(self) -> None:
        if self._child:
            await self._start_child(self._child)
            self._watchers.append(asyncio.create_task(self._supervise(self._child)))
        else:
            await self._wait_until_up()
        self._watchers.append(asyncio.create_task(self.monitor.keep()))
        self._has_started = True

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
            await asyncio.wait([watcher])
        await self.warming.close()
        await asyncio.gather(self._listing.cancel(), *(backend.close() for backend in self.backends))
        await self.client.close()
        if self._child:
            await self._child.stop()

    async def is_frozen(self, asked_at: float) -> bool:
        return await self.monitor.is_frozen(asked_at)

    def backend_for_unlisted(self, name: str) -> Backend | None:
        return None

    def describe(self) -> str:
        return ", ".join(
            backend.describe(backend.known) if backend.known else f"{backend.name} (loaded when it is asked for)"
            for backend in self.backends
        )

    async def _list(self) -> list[Listed]:
        return await list_models(self.client)

    def _backend(self, listed: Listed, serving: Serving) -> Backend:
        return Backend(listed, serving, announces=self._has_started or listed.on_demand or not listed.is_awake)

    async def _list_again(self) -> None:
        try:
            async with asyncio.timeout(LONGEST_CHECK):
                listing = await self._list()
        except TimeoutError:
            return
        self._keep(listing)

    def _keep(self, listing: list[Listed]) -> None:
        if len(listing) > 1 and (only := self._servings.only):
            names = ", ".join(listed.name for listed in listing[:50])
            if not (listing := [listed for listed in listing if only in (listed.name, *listed.aliases)]):
                raise SetupError(f"{self.client.name} has no model named {only!r}, only {names}")
        earlier = {backend.listed.name: backend for backend in self.backends}
        self.backends = []
        for listed in listing:
            listed = replace(listed, arguments=self._child.arguments) if self._child else listed
            backend = earlier.get(listed.name)
            if not backend or backend.listed.identity != listed.identity:
                backend = self._backend(listed, self._servings.of(listed, is_alone=len(listing) == 1))
            backend.listed = listed
            self.backends.append(backend)

    async def _start_child(self, child: ChildEngine) -> None:
        await child.start()
        loading, exit_ = asyncio.create_task(self._wait_until_up()), asyncio.create_task(child.exited())
        try:
            await asyncio.wait([loading, exit_], return_when=asyncio.FIRST_COMPLETED)
            if loading.done() and loading.exception():
                # A dying engine drops connections before it exits, and its own words say more.
                await asyncio.wait([exit_], timeout=1)
            if exit_.done():
                raise exit_.result()
            loading.result()
        finally:
            loading.cancel()
            exit_.cancel()

    async def _supervise(self, child: ChildEngine) -> None:
        while True:
            failure: ToolspeakError | None = await child.exited()
            self._is_up, pause = False, 0.1
            while failure:
                log.error("Restarting the engine: %s", failure)
                await child.stop()
                await asyncio.sleep(pause)
                try:
                    await self._start_child(child)
                    failure = None
                except ToolspeakError as error:
                    failure, pause = error, min(pause * 4, _LONGEST_PAUSE)

    async def _wait_until_up(self) -> None:
        clock = asyncio.get_running_loop().time
        began = report_at = clock()
        while not self._is_up:
            try:
                self._keep(await self._list())
                for backend in self.backends:
                    await backend.loaded_if_harmless()
                self._is_up = True
            except EngineUnavailableError as reason:
                if clock() >= report_at:
                    report_at += _REPORT_EVERY
                    if child := self._child:
                        log.info("Loading %s (%d s) %s", child.model.name, clock() - began, child.latest_line)
                    else:
                        log.info("Waiting (%d s): %s", clock() - began, reason)
                await asyncio.sleep(0.1 if clock() - began < 10 else 1)
