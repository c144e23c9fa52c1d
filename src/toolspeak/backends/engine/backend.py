"""An engine as a backend. It waits for the engine, restarts one that toolspeak started, and tracks its models."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from toolspeak.backends.engine.adapters.discovery import ModelEndpoint, list_models
from toolspeak.backends.engine.child.process import ChildEngine
from toolspeak.backends.engine.health import HealthMonitor
from toolspeak.backends.engine.loader import ModelLoader
from toolspeak.backends.engine.model import EngineModel
from toolspeak.backends.engine.protocol import Engine
from toolspeak.backends.engine.warming import CacheWarmer
from toolspeak.backends.options import BackendConfig
from toolspeak.backends.protocol import Health, ProxyTarget, openai_target, wait_until_up
from toolspeak.backends.transport import LONGEST_CHECK, Transport
from toolspeak.concurrency import SingleFlight
from toolspeak.errors import EngineUnavailableError, ToolspeakError
from toolspeak.journal.record import Problem
from toolspeak.models.info import ModelInfo

log = logging.getLogger("toolspeak")

_LONGEST_PAUSE = 60


class EngineBackend:
    """Implements `toolspeak.backends.protocol.Backend`."""

    def __init__(self, transport: Transport, config: BackendConfig, child: ChildEngine | None = None) -> None:
        self.transport = transport
        self._config = config
        self._child = child
        self._loaders: dict[str, ModelLoader] = {}
        """One for each model that the engine had when it last answered, by the model's id."""
        self._warmer = CacheWarmer()
        self._monitor = HealthMonitor(transport)
        self._is_up = False
        self._has_started = False
        self._listing = SingleFlight(self._list_again)
        self._watchers: list[asyncio.Task[None]] = []

    @property
    def known_models(self) -> Sequence[ModelInfo]:
        return [loader.info for loader in self._loaders.values()]

    @property
    def problems(self) -> Sequence[Problem]:
        return self._monitor.problems

    async def start(self, waits_for_server: bool) -> None:
        if self._child:
            await self._start_child(self._child)
            self._watchers.append(asyncio.create_task(self._supervise(self._child)))
        else:
            await wait_until_up(self._come_up, waits_for_server)
        self._watchers.append(asyncio.create_task(self._monitor.watch()))
        self._has_started = True

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
            await asyncio.wait([watcher])
        await self._warmer.close()
        await asyncio.gather(self._listing.cancel(), *(loader.close() for loader in self._loaders.values()))
        await self.transport.close()
        if self._child:
            await self._child.stop()

    async def models(self) -> Sequence[ModelInfo]:
        if not self._is_up:
            raise EngineUnavailableError(
                "the model is still loading" if self._child else f"{self.transport.name} is absent or still loading"
            )
        await self._listing.result()
        return self.known_models

    def unlisted_model(self, name: str) -> ModelInfo | None:
        return None

    async def open(self, model: ModelInfo) -> EngineModel:
        loader = self._loader_of(model)
        await self._warmer.wait_until_stopped()
        loaded = await loader.load()
        profile = loaded.profile if loaded.profile.name == model.name else replace(loaded.profile, name=model.name)
        warm = partial(self._warmer.after, partial(self._awake_engine, loader))
        return EngineModel(loaded.engine, profile, loader.settings, warm if loader.settings.warm_cache else None)

    async def health(self) -> Health:
        asked_at = monotonic()
        await self.models()
        is_frozen = await self._monitor.is_frozen(asked_at)
        return Health(self._monitor.finding if is_frozen else "", self.transport.activity.silent_seconds)

    def in_use(self) -> AbstractContextManager[None]:
        return self._warmer.paused()

    def read_ahead(self, model: ModelInfo, segments: Sequence[str]) -> None:
        if (loader := self._loader_of(model)).settings.warm_cache:
            self._warmer.before(partial(self._awake_engine, loader), segments)

    def proxy_target(self, model: ModelInfo, path: str, body: dict[str, Any] | None) -> ProxyTarget:
        endpoint = self._loader_of(model).endpoint
        # llama-server takes any model name, and has routes of its own without `/v1`.
        if endpoint.is_llama:
            return ProxyTarget(endpoint.transport, path, body)
        return openai_target(endpoint.transport, model, path, body)

    def describe(self) -> str:
        return ", ".join(loader.describe() for loader in self._loaders.values())

    def _loader_of(self, model: ModelInfo) -> ModelLoader:
        if model.id not in self._loaders:
            raise EngineUnavailableError(f"{self.transport.name} no longer has the model {model.id!r}")
        return self._loaders[model.id]

    async def _awake_engine(self, loader: ModelLoader) -> Engine | None:
        """Return the engine of a model, or None if using it might load or wake the model."""
        await self.models()
        is_there = loader in self._loaders.values() and loader.endpoint.is_awake
        return loader.known.engine if is_there and loader.known else None

    async def _come_up(self) -> None:
        await self._adopt(listing := await list_models(self.transport))
        if any(endpoint.is_swapped for endpoint in listing):
            log.warning(
                "llama-swap applies no setParams, setParamsByID or stripParams on the route that toolspeak uses, so an "
                "alias acts like its model. Set sampling and thinking in the agent, or in toolspeak's options."
            )
        self._is_up = True

    async def _list_again(self) -> None:
        listing = None
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_CHECK):
                listing = await list_models(self.transport)
        if listing is not None:
            await self._adopt(listing)

    async def _adopt(self, listing: Sequence[ModelEndpoint]) -> None:
        """Keep the loaders of the models that are unchanged, and make new ones for the rest."""
        listing, child, loaders = self._config.select(listing, self.transport.name), self._child, {}
        for endpoint in listing:
            endpoint = replace(endpoint, arguments=child.arguments) if child else endpoint
            loader = self._loaders.get(endpoint.name)
            if not loader or loader.endpoint.identity != endpoint.identity:
                config = self._config.of(endpoint, is_alone=len(listing) == 1)
                announces = self._has_started or endpoint.on_demand or not endpoint.is_awake
                loader = ModelLoader(endpoint, config, child.model if child else None, announces)
            loader.endpoint = endpoint
            loaders[endpoint.name] = loader
        self._loaders = loaders
        for loader in loaders.values():
            await loader.load_if_harmless()

    async def _start_child(self, child: ChildEngine) -> None:
        await child.stop()  # An earlier try may have left its process behind.
        await child.start()

        def report_loading(seconds: float) -> None:
            log.info("Loading %s (%d s) %s", child.model.name, seconds, child.latest_line)

        waiting = wait_until_up(self._come_up, True, report_loading)
        loading, exit_ = asyncio.create_task(waiting), asyncio.create_task(child.exited())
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
                await asyncio.sleep(pause)
                try:
                    await self._start_child(child)
                    failure = None
                except ToolspeakError as error:
                    failure, pause = error, min(pause * 4, _LONGEST_PAUSE)
