"""Studies one model of an engine when it is first needed, and again when the engine has another model in its place."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from toolspeak.backends.engine.adapters.discovery import ModelEndpoint, detect_engine
from toolspeak.backends.engine.defaults import default_sampling, describe_defaults, output_limit
from toolspeak.backends.engine.profile import ModelProfile, load_profile
from toolspeak.backends.engine.protocol import Engine
from toolspeak.backends.options import ModelConfig
from toolspeak.backends.transport import LONGEST_CHECK, NoSuchRouteError
from toolspeak.concurrency import SingleFlight
from toolspeak.models.info import ModelInfo

log = logging.getLogger("toolspeak")


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    identity: object
    profile: ModelProfile
    temperature: float
    """The temperature for a request that sets none."""


class ModelLoader:
    def __init__(self, endpoint: ModelEndpoint, config: ModelConfig, file: Path | None, announces: bool) -> None:
        """`file` is the GGUF of an engine that toolspeak started. With `announces`, each new model is logged."""
        self.endpoint = endpoint
        self.settings = config.settings
        self.known: LoadedModel | None = None
        self._name = config.name or endpoint.name
        self._config = replace(config, name=self._name)
        self._file = file
        self._announces = announces
        self._loading = SingleFlight(self._current)

    @property
    def info(self) -> ModelInfo:
        endpoint, known = self.endpoint, self.known
        profile = known.profile if known else None
        return ModelInfo(
            endpoint.name,
            self._name,
            output_limit(profile, self.settings),
            endpoint.aliases,
            context=profile.facts.context if profile else endpoint.context,
            supports_images=not profile.no_vision_reason if profile else endpoint.supports_images,
            temperature=known.temperature if known else None,
            format=profile.format.name if profile else None,
            template=profile.template if profile else "",
        )

    async def load(self) -> LoadedModel:
        """Return the model for a turn. This may load or wake a model that is not known yet."""
        return self.known if self.known and not self.endpoint.on_demand else await self._loading.result()

    async def load_if_harmless(self) -> None:
        """Study the model, unless asking about it would make the engine load or wake it."""
        if self.endpoint.is_awake and not self.endpoint.on_demand:
            await self.load()

    async def close(self) -> None:
        await self._loading.cancel()

    def describe(self) -> str:
        if not self.known:
            return f"{self._name} (loaded when it is asked for)"
        profile = self.known.profile
        facts = f"{profile.described_format}, context {profile.facts.context}, on {self.known.engine.kind}"
        sight = f"no images, since {profile.no_vision_reason}" if profile.no_vision_reason else "sees images"
        return f"{self._name} ({facts}; {describe_defaults(profile, self.settings)}; {sight})"

    async def _current(self) -> LoadedModel:
        """Check that the engine still has the known model. A prompt in another model's format would fail in silence."""
        if self.known and (not self.endpoint.is_awake or await _is_unchanged(self.known)):
            return self.known
        engine = await detect_engine(self.endpoint.transport, self.endpoint.arguments)
        identity, profile = await engine.identity(), await load_profile(engine, self._config, self._file)
        temperature = default_sampling(profile, self.settings)["temperature"].value
        self.known = LoadedModel(engine, identity, profile, temperature)
        if self._announces:
            log.info("Now serving %s", self.describe())
        return self.known


async def _is_unchanged(known: LoadedModel) -> bool:
    with suppress(NoSuchRouteError):
        try:
            async with asyncio.timeout(LONGEST_CHECK):
                return await known.engine.identity() == known.identity
        except TimeoutError:
            return True
    return False
