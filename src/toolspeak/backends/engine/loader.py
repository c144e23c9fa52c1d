"""One model of one engine. It is studied when first needed, and again when the engine has another in its place."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from toolspeak.backends.engine.adapters.discovery import Listed, detect_engine
from toolspeak.backends.engine.defaults import describe_defaults
from toolspeak.backends.engine.profile import ModelOptions, ModelProfile, load_profile
from toolspeak.backends.engine.protocol import Engine
from toolspeak.backends.transport import LONGEST_CHECK, NoSuchRouteError
from toolspeak.concurrency import SingleFlight
from toolspeak.turns.settings import TurnSettings

log = logging.getLogger("toolspeak")


@dataclass(frozen=True)
class Serving:
    """The operator's options for one model."""

    options: ModelOptions
    settings: TurnSettings


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    identity: object
    model: ModelProfile


class Backend:
    def __init__(self, listed: Listed, serving: Serving, announces: bool) -> None:
        self.listed = listed
        self.name = serving.options.name or listed.name
        self.settings = serving.settings
        self.known: Loaded | None = None
        self._options = replace(serving.options, name=self.name)
        self._announces = announces
        self._loading = SingleFlight(self._current)

    async def loaded(self) -> Loaded:
        """For a turn: this may load or wake a model that is not known yet."""
        return self.known if self.known and not self.listed.on_demand else await self._loading.result()

    async def loaded_if_harmless(self) -> Loaded | None:
        return await self.loaded() if self.listed.is_awake and not self.listed.on_demand else self.known

    async def close(self) -> None:
        await self._loading.cancel()

    def describe(self, loaded: Loaded) -> str:
        model = loaded.model
        facts = f"{model.described_format}, context {model.facts.context}, on {loaded.engine.kind}"
        sight = f"no images, since {model.no_vision_reason}" if model.no_vision_reason else "sees images"
        return f"{self.name} ({facts}; {describe_defaults(model, self.settings)}; {sight})"

    async def _current(self) -> Loaded:
        """A prompt in another model's format would fail without an error."""
        if self.known and (not self.listed.is_awake or await _is_unchanged(self.known)):
            return self.known
        engine = await detect_engine(self.listed.transport, self.listed.arguments)
        self.known = Loaded(engine, await engine.identity(), await load_profile(engine, self._options))
        if self._announces:
            log.info("Now serving %s", self.describe(self.known))
        return self.known


async def _is_unchanged(known: Loaded) -> bool:
    with suppress(NoSuchRouteError):
        try:
            async with asyncio.timeout(LONGEST_CHECK):
                return await known.engine.identity() == known.identity
        except TimeoutError:
            return True
    return False
