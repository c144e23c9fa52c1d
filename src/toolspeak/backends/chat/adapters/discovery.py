"""Asks an upstream which kind of server it is, and which models it has."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from yarl import URL

from toolspeak.backends.chat.adapters.http import is_at_the_root
from toolspeak.backends.chat.adapters.ollama import Models, contexts_in_force
from toolspeak.backends.chat.protocol import Json
from toolspeak.backends.chat.providers import OLLAMA, ProviderProfile, provider_of
from toolspeak.backends.transport import Transport
from toolspeak.errors import EngineUnavailableError, NotFoundError, ToolspeakError

_CONTEXT_FIELDS = ("context_length", "context_window", "max_model_len", "max_context_length", "n_ctx")


@dataclass(frozen=True)
class ListedModel:
    """One model in an upstream's listing."""

    id: str
    provider: ProviderProfile
    context: int | None = None
    supports_images: bool | None = None
    """This is None if the upstream does not say whether the model takes images."""
    capabilities: tuple[str, ...] = ()
    """Ollama lists what a model can do, such as "vision" or "thinking"."""

    @property
    def names(self) -> tuple[str, ...]:
        """The id, followed by its aliases. Ollama lets the tag `latest` be left out."""
        return (self.id, self.id.removesuffix(":latest")) if self.provider.has_ollamas_api else (self.id,)


class ModelLister:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._is_ollama: bool | None = None
        self._capabilities: dict[str, tuple[str, ...]] = {}
        """The capabilities of Ollama's models, by each model's digest."""

    def unlisted(self, name: str) -> ListedModel:
        return ListedModel(name, OLLAMA if self._is_ollama else self._provider({"id": name}))

    async def models(self) -> list[ListedModel]:
        """List the upstream's models. The list is empty if the upstream has no route for it."""
        if self._is_ollama is None:
            self._is_ollama = is_at_the_root(self._transport) and await self._has_ollamas_routes()
        if self._is_ollama:
            return await self._of_ollama()
        try:
            listing: Any = await self._transport.call("/v1/models", object)
        except NotFoundError:
            return []
        cards = listing.get("data") if isinstance(listing, dict) else listing
        return [
            self._read_card(card) for card in cards or () if isinstance(card, dict) and isinstance(card.get("id"), str)
        ]

    async def _has_ollamas_routes(self) -> bool:
        """Whether this is Ollama.

        llama-server imitates some of its routes, but not the one that lists loaded models.
        """
        try:
            return "models" in await self._transport.call("/api/ps", Json)
        except EngineUnavailableError:
            raise
        except ToolspeakError:
            return False

    async def _of_ollama(self) -> list[ListedModel]:
        transport, listed = self._transport, []
        contexts = await contexts_in_force(transport)
        for model in (await transport.call("/api/tags", Models)).models or ():
            if model.digest not in self._capabilities:
                with suppress(ToolspeakError):
                    shown = await transport.call("/api/show", Json, {"model": model.name})
                    self._capabilities[model.digest] = tuple(shown.get("capabilities") or ())
            able = self._capabilities.get(model.digest, ())
            listed.append(
                ListedModel(model.name, OLLAMA, contexts.get(model.name), "vision" in able if able else None, able)
            )
        return listed

    def _read_card(self, card: Json) -> ListedModel:
        facts = card | {
            k: v for name in ("meta", "architecture") if isinstance(card.get(name), dict) for k, v in card[name].items()
        }
        context = next((facts[name] for name in _CONTEXT_FIELDS if isinstance(facts.get(name), int)), None)
        takes = facts.get("input_modalities")
        supports_images = "image" in takes if isinstance(takes, list) else facts.get("supports_image_in")
        return ListedModel(
            card["id"], self._provider(card), context, supports_images if isinstance(supports_images, bool) else None
        )

    def _provider(self, card: Json) -> ProviderProfile:
        return provider_of(URL(self._transport.url).host or "", card)
