"""A server with a Chat API as a backend. It tracks the server's models and what each has been seen to refuse.

A provider's model list is a courtesy that may fail while its models work. So a list that cannot be fetched never fails
a turn: the last list stays in use, and the upstream itself gets to refuse a wrong name.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import monotonic
from typing import Any

from cachetools import LRUCache

from toolspeak.backends.chat.adapters.discovery import ListedModel, ModelLister
from toolspeak.backends.chat.adapters.ollama import Ollama
from toolspeak.backends.chat.adapters.openai import ChatApi
from toolspeak.backends.chat.model import ChatModel
from toolspeak.backends.chat.protocol import Upstream
from toolspeak.backends.chat.providers import Quirks, UpstreamProfile
from toolspeak.backends.options import BackendConfig, ModelConfig
from toolspeak.backends.protocol import Health, ProxyTarget, openai_target, wait_until_up
from toolspeak.backends.transport import LONGEST_CHECK, Transport
from toolspeak.concurrency import SingleFlight
from toolspeak.errors import EngineUnavailableError, ToolspeakError, UnreachableError
from toolspeak.journal.record import Problem
from toolspeak.models.info import ModelInfo
from toolspeak.turns.settings import DEFAULT_MAX_TOKENS

log = logging.getLogger("toolspeak")

LIST_EVERY = 60
_MOST_NAMED = 5
_MOST_MODELS_REMEMBERED, _MOST_REFUSALS_REMEMBERED = 1000, 100


class ChatBackend:
    """Implements `toolspeak.backends.protocol.Backend`."""

    problems: Sequence[Problem] = ()

    def __init__(self, transport: Transport, config: BackendConfig, context: int | None) -> None:
        """`context` is the context size to ask Ollama for, and to tell clients."""
        self.transport = transport
        self.known_models: Sequence[ModelInfo] = ()
        self._config = config
        self._context = context
        self._lister = ModelLister(transport)
        self._listed: dict[str, ListedModel] = {}
        self._listed_at: float | None = None
        self._listing = SingleFlight(self._list)
        self._quirks: LRUCache[str, Quirks] = LRUCache(_MOST_MODELS_REMEMBERED)
        self._adopt([])

    async def start(self, waits_for_server: bool) -> None:
        await wait_until_up(self._come_up, waits_for_server)
        for model in self._listed.values():
            if self._config_of(model).settings.thinking.budget and not model.provider.takes_reasoning_budget:
                log.warning("--reasoning-budget has no effect on %s, which takes no budget.", self.transport.name)
                break

    async def close(self) -> None:
        await self._listing.cancel()
        await self.transport.close()

    async def models(self) -> Sequence[ModelInfo]:
        if self._listed_at is None or monotonic() - self._listed_at > LIST_EVERY:
            try:
                await asyncio.wait_for(self._listing.result(), LONGEST_CHECK)
            except (TimeoutError, ToolspeakError) as error:
                if _is_down(error):
                    raise
                self._listed_at = None if self._listed_at is None else monotonic()
        return self.known_models

    def unlisted_model(self, name: str) -> ModelInfo:
        return self._info(self._lister.unlisted(name))

    async def open(self, model: ModelInfo) -> ChatModel:
        listed = self._listed.get(model.id) or self._lister.unlisted(model.id)
        config, provider = self._config_of(listed), listed.provider
        upstream: Upstream = ChatApi(self.transport)
        if provider.has_ollamas_api:
            upstream = Ollama(self.transport, listed.capabilities, self._context)
        no_vision_reason = (
            "the upstream lists this model as reading only text" if listed.supports_images is False else ""
        )
        profile = UpstreamProfile(model.name, model.id, provider, config.format, model.context, no_vision_reason)
        quirks = self._quirks.get(model.id, provider.quirks)
        return ChatModel(upstream, profile, config.settings, quirks, partial(self._remember, model.id))

    async def health(self) -> Health:
        await self.models()
        return Health(silent_seconds=self.transport.activity.silent_seconds)

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def read_ahead(self, model: ModelInfo, segments: Sequence[str]) -> None:
        """An upstream takes no raw prompt."""

    def proxy_target(self, model: ModelInfo, path: str, body: dict[str, Any] | None) -> ProxyTarget:
        return openai_target(self.transport, model, path, body)

    def describe(self) -> str:
        names = ", ".join(model.name for model in self.known_models[:_MOST_NAMED]) or "any model that a request names"
        if len(self.known_models) > _MOST_NAMED:
            names += f" and {len(self.known_models) - _MOST_NAMED} more"
        format = self._config.default.format
        facts = f"from {self.transport.name}; format {format.name if format else 'by its markers'}"
        if any(model.provider.is_an_engine for model in self._listed.values()):
            facts += "; it is an engine that toolspeak can drive, and --engine does more: its own prompt, and a grammar"
        return f"{names} ({facts})"

    async def _come_up(self) -> None:
        try:
            await self._listing.result()
        except EngineUnavailableError as error:
            if _is_down(error):
                raise
            log.warning("Serving without a list of models for now, because %s", error)

    async def _list(self) -> None:
        self._adopt(self._config.select(await self._lister.models(), self.transport.name))
        self._listed_at = monotonic()

    def _adopt(self, listing: Sequence[ListedModel]) -> None:
        if not listing and self._config.only:
            listing = [self._lister.unlisted(self._config.only)]
        self._listed = {model.id: model for model in listing}
        self.known_models = [self._info(model) for model in listing]

    def _config_of(self, model: ListedModel) -> ModelConfig:
        return self._config.of(model, is_alone=len(self._listed) == 1 and model.id in self._listed)

    def _info(self, model: ListedModel) -> ModelInfo:
        config = self._config_of(model)
        limit, context = config.settings.max_tokens or DEFAULT_MAX_TOKENS, self._context or model.context
        return ModelInfo(
            model.id, config.name or model.id, limit, model.names[1:], context, bool(model.supports_images)
        )

    def _remember(self, model_id: str, quirks: Quirks) -> None:
        if len(quirks.refused) <= _MOST_REFUSALS_REMEMBERED:
            self._quirks[model_id] = quirks


def _is_down(error: Exception) -> bool:
    """Whether a failure of the model list shows that no turn can succeed. llama-server says that it is loading."""
    is_loading = isinstance(error, EngineUnavailableError) and "loading model" in str(error).lower()
    return is_loading or isinstance(error, UnreachableError)
