"""An upstream's address, and its models. Nothing is studied, and nothing is asked of it before a turn."""

from dataclasses import replace
from time import monotonic

from toolspeak.backends.chat.adapters.discovery import Lister, Offered
from toolspeak.backends.chat.adapters.ollama import Ollama
from toolspeak.backends.chat.adapters.openai import ChatApi
from toolspeak.backends.chat.protocol import Upstream
from toolspeak.backends.chat.providers import Habits, UpstreamModel
from toolspeak.backends.engine.adapters.discovery import Listed
from toolspeak.backends.engine.backend import Host, Servings
from toolspeak.backends.engine.loader import Backend, Loaded, Serving
from toolspeak.backends.transport import Transport
from toolspeak.errors import EngineUnavailableError, ToolspeakError

_LIST_EVERY = 60
_MOST_NAMED = 5


class UpstreamBackend(Backend):
    def __init__(self, listed: Listed, serving: Serving, model: UpstreamModel) -> None:
        super().__init__(listed, serving, announces=False)
        self._model = model

    def model_named(self, name: str) -> UpstreamModel:
        return replace(self._model, name=name, context=self.listed.context)

    async def loaded_if_harmless(self) -> Loaded | None:
        return None


class UpstreamHost(Host):
    def __init__(self, client: Transport, servings: Servings, context: int | None) -> None:
        """`context` is the size to ask of Ollama, and to tell clients."""
        super().__init__(client, servings)
        self._upstream_client = client
        self._context = context
        self._lister = Lister(client)
        self._listed_at = monotonic()
        self._is_an_engine = False

    async def start(self) -> None:
        await self._wait_until_up()

    async def refresh(self) -> None:
        """Only an upstream that cannot be reached is an error here. Any other fault is the turn's to report."""
        if not self._is_up or monotonic() - self._listed_at > _LIST_EVERY:
            try:
                await super().refresh()
            except EngineUnavailableError:
                raise
            except ToolspeakError:
                pass
            self._listed_at = monotonic()

    async def is_frozen(self, asked_at: float) -> bool:
        return False

    def backend_for_unlisted(self, name: str) -> Backend | None:
        """Providers take names that they do not list, and are the ones to refuse a wrong one."""
        return self._backend(self._as_listed(self._lister.unlisted(name)), self._servings.of_any)

    def describe(self) -> str:
        names = [backend.name for backend in self.backends]
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        format = self._servings.default.options.format
        facts = f"from {self.client.name}; format {format.name if format else 'by its markers'}"
        if self._is_an_engine:
            facts += "; it is an engine that toolspeak can drive, and --engine does more: its own prompt, and a grammar"
        return f"{', '.join(names[:_MOST_NAMED]) or 'any model that a request names'}{more} ({facts})"

    async def _list(self) -> list[Listed]:
        offered = await self._lister.models()
        if not offered and (name := self._servings.only):
            offered = [self._lister.unlisted(name)]
        self._is_an_engine = any(model.provider == "engine" for model in offered)
        return [self._as_listed(model) for model in offered]

    def _as_listed(self, model: Offered) -> Listed:
        aliases = (model.id.removesuffix(":latest"),) if model.provider == "ollama" else ()
        identity, context = replace(model, context=None), self._context or model.context
        return Listed(
            model.id,
            self.client,
            identity,
            context,
            is_llama=False,
            aliases=aliases,
            supports_images=bool(model.supports_images),
        )

    def _backend(self, listed: Listed, serving: Serving) -> Backend:
        offered, client = listed.identity, self._upstream_client
        assert isinstance(offered, Offered)
        # An engine would fetch an image from inside the operator's network.
        upstream: Upstream = ChatApi(client, takes_image_urls=offered.provider != "engine")
        if offered.provider == "ollama":
            upstream = Ollama(client, offered.capabilities, self._context)
        no_vision_reason = (
            "the upstream lists this model as reading only text" if offered.supports_images is False else ""
        )
        habits, format = Habits.of(offered.provider), serving.options.format
        model = UpstreamModel(
            listed.name, offered.id, upstream, offered.provider, habits, format, None, no_vision_reason
        )
        return UpstreamBackend(listed, serving, model)
