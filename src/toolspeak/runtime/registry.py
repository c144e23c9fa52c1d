"""All the models that the gateway offers, by the names that requests choose them with."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

from toolspeak.backends.chat.backend import UpstreamBackend
from toolspeak.backends.chat.model import UpstreamPipeline
from toolspeak.backends.engine.backend import Host
from toolspeak.backends.engine.loader import Backend
from toolspeak.backends.engine.model import Pipeline
from toolspeak.backends.engine.profile import ModelProfile
from toolspeak.backends.engine.protocol import Engine
from toolspeak.errors import EngineUnavailableError, ModelNotFoundError, ToolspeakError
from toolspeak.runtime.recorder import Recorder
from toolspeak.turns.settings import TurnSettings


@dataclass(frozen=True)
class ModelRoute:
    name: str
    host: Host
    backend: Backend

    def pipeline(self, settings: TurnSettings, recorder: Recorder) -> Pipeline | UpstreamPipeline:
        if isinstance(self.backend, UpstreamBackend):
            return UpstreamPipeline(self.backend.model_named(self.name), settings, recorder)
        return Pipeline(self.load, settings, recorder, partial(self.host.warming.after, self.awake_engine))

    async def load(self) -> tuple[Engine, ModelProfile]:
        await self.host.warming.wait_until_stopped()
        loaded = await self.backend.loaded()
        return loaded.engine, loaded.model if loaded.model.name == self.name else replace(loaded.model, name=self.name)

    async def awake_engine(self) -> Engine | None:
        """None if to use it might load or wake a model."""
        await self.host.refresh()
        backend = self.backend
        is_there = backend in self.host.backends and backend.listed.is_awake
        return backend.known.engine if is_there and backend.known else None


class Catalog:
    def __init__(self, hosts: Sequence[Host]) -> None:
        self.hosts = hosts

    async def find(self, name: object) -> ModelRoute:
        """With one model, any name will do. No model is loaded or woken."""
        if known := self._named(name):
            await known.host.refresh()
            if offer := self._named(name):
                return offer
        failures = await self._refresh_all()
        if offer := self._named(name):
            if offer.host in failures:
                raise failures[offer.host]
            return offer
        # It may be the model of an engine that has never answered.
        if unseen := [failure for host, failure in failures.items() if not host.backends]:
            raise unseen[0]
        # With several hosts, a slip of the pen must not send a prompt to a provider.
        only, *others = self.hosts
        if not others and isinstance(name, str) and name and (backend := only.backend_for_unlisted(name)):
            return ModelRoute(name, only, backend)
        asked = f"there is no model named {name!r}" if name else "the request names no model"
        raise ModelNotFoundError(f"{asked}; the models are {', '.join(offer.name for offer in self.offers()[:50])}")

    async def available(self) -> list[ModelRoute]:
        """Those that could be served now. Raises if there are none. No model is loaded or woken."""
        failures = await self._refresh_all()
        for offer in self.offers():
            try:
                if offer.host not in failures:
                    await offer.backend.loaded_if_harmless()
            except ToolspeakError as error:
                failures[offer.host] = error
        if len(failures) == len(self.hosts):
            raise next(iter(failures.values()))
        return [offer for offer in self.offers() if offer.host not in failures]

    async def require_health(self) -> None:
        """Raises unless some model's engine answers."""
        asked_at = monotonic()
        hosts = list({offer.host for offer in await self.available()})
        if hosts and all(await asyncio.gather(*(host.is_frozen(asked_at) for host in hosts))):
            raise EngineUnavailableError(hosts[0].monitor.finding)

    def offers(self) -> list[ModelRoute]:
        """As last seen. Where engines have models of one name, the later ones get their address added."""
        offers: dict[str, ModelRoute] = {}
        for host in self.hosts:
            for backend in host.backends:
                name = backend.name
                name += f"@{host.client.url.partition('://')[2]}" * (name in offers)
                offers[name] = ModelRoute(name, host, backend)
        return list(offers.values())

    def _named(self, name: object) -> ModelRoute | None:
        offers = self.offers()
        if len(offers) == len(self.hosts) == 1:
            return offers[0]
        by_alias = (offer for offer in offers if name in offer.backend.listed.aliases)
        return next((offer for offer in offers if offer.name == name), None) or next(by_alias, None)

    async def _refresh_all(self) -> dict[Host, ToolspeakError]:
        failures: dict[Host, ToolspeakError] = {}

        async def refresh(host: Host) -> None:
            try:
                await host.refresh()
            except ToolspeakError as error:
                failures[host] = error

        await asyncio.gather(*map(refresh, self.hosts))
        return failures
