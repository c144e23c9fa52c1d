"""All the models that are served, by the names that requests choose them with. Nothing here loads or wakes a model."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from toolspeak.backends.protocol import Backend, Health
from toolspeak.errors import EngineUnavailableError, ModelNotFoundError, ToolspeakError
from toolspeak.models.info import ModelInfo

T = TypeVar("T")


@dataclass(frozen=True)
class ModelRoute:
    """A model under the name that a client uses for it, and the backend that has it."""

    model: ModelInfo
    backend: Backend

    @property
    def name(self) -> str:
        return self.model.name

    def with_address(self) -> "ModelRoute":
        address = self.backend.transport.url.partition("://")[2]
        return ModelRoute(replace(self.model, name=f"{self.name}@{address}"), self.backend)


class Registry:
    def __init__(self, backends: Sequence[Backend]) -> None:
        self.backends = backends

    async def find(self, name: object) -> ModelRoute:
        """Return the route that a request's `model` field chooses. If there is only one model, any name chooses it."""
        if known := self._named(name):
            await known.backend.models()
            if route := self._named(name):
                return route
        _, failures = await self._ask_all(lambda backend: backend.models())
        if route := self._named(name):
            if route.backend in failures:
                raise failures[route.backend]
            return route
        # It may be the model of an engine that has never answered.
        if unseen := [failure for backend, failure in failures.items() if not backend.known_models]:
            raise unseen[0]
        # With several backends, a misspelled name must not send a prompt to a provider.
        only, *others = self.backends
        if not others and isinstance(name, str) and name and (model := only.unlisted_model(name)):
            return ModelRoute(model, only)
        asked = f"there is no model named {name!r}" if name else "the request names no model"
        raise ModelNotFoundError(f"{asked}; the models are {', '.join(route.name for route in self.routes()[:50])}")

    async def available(self) -> list[ModelRoute]:
        """Return the models that could take a turn now. This raises if no backend is up."""
        listings, failures = await self._ask_all(lambda backend: backend.models())
        if not listings:
            raise next(iter(failures.values()))
        return [route for route in self.routes() if route.backend not in failures]

    async def health(self) -> Health:
        """Raise unless some backend answers, and otherwise return the longest silence of any."""
        answers, failures = await self._ask_all(lambda backend: backend.health())
        if not answers:
            raise next(iter(failures.values()))
        if all(health.frozen_reason for health in answers):
            raise EngineUnavailableError(answers[0].frozen_reason)
        return Health(silent_seconds=max(health.silent_seconds for health in answers))

    def routes(self) -> list[ModelRoute]:
        """Return the models as they were last listed. Where several have one name, the later ones get their address."""
        routes: dict[str, ModelRoute] = {}
        for route in self._under_own_names():
            route = route.with_address() if route.name in routes else route
            routes[route.name] = route
        return list(routes.values())

    def _under_own_names(self) -> list[ModelRoute]:
        return [ModelRoute(model, backend) for backend in self.backends for model in backend.known_models]

    def _named(self, name: object) -> ModelRoute | None:
        routes = self.routes()
        if len(routes) == len(self.backends) == 1:
            return routes[0]
        # A name with an address always works, so it does not depend on whether an earlier backend is up.
        with_address = (route.with_address() for route in self._under_own_names())
        return (
            next((route for route in routes if route.name == name), None)
            or next((route for route in routes if name in route.model.aliases), None)
            or next((route for route in with_address if route.name == name), None)
        )

    async def _ask_all(self, ask: Callable[[Backend], Awaitable[T]]) -> tuple[list[T], dict[Backend, ToolspeakError]]:
        answers: list[T] = []
        failures: dict[Backend, ToolspeakError] = {}

        async def ask_one(backend: Backend) -> None:
            try:
                answers.append(await ask(backend))
            except ToolspeakError as error:
                failures[backend] = error

        await asyncio.gather(*map(ask_one, self.backends))
        return answers, failures
