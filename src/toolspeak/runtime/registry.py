"""All the models that are served, by the names that requests choose them with. Nothing here loads or wakes a model."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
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
    others: tuple["ModelRoute", ...] = ()
    """The model's other replicas."""

    @property
    def replicas(self) -> tuple["ModelRoute", ...]:
        return self, *self.others

    @property
    def address(self) -> str:
        return self.backend.transport.address

    @property
    def name(self) -> str:
        return self.model.name

    def with_address(self) -> "ModelRoute":
        return ModelRoute(replace(self.model, name=f"{self.name}@{self.address}"), self.backend)

    def takes_as_replica(self, other: "ModelRoute") -> bool:
        """Engines that have one template under one name are replicas. One that is not loaded yet is trusted to be."""
        templates = {route.model.template for route in (*self.replicas, other)}
        is_elsewhere = all(route.backend is not other.backend for route in self.replicas)
        return is_elsewhere and None not in templates and len(templates - {""}) < 2

    def with_replica(self, other: "ModelRoute") -> "ModelRoute":
        # An agent must compact its history in time for whichever replica gets it.
        context = min(filter(None, (self.model.context, other.model.context)), default=None)
        return ModelRoute(replace(self.model, context=context), self.backend, (*self.others, other))


class Registry:
    def __init__(self, backends: Sequence[Backend], allowed: Collection[str] | None = None) -> None:
        """With `allowed`, it is as if there were only the models that have one of those names."""
        self.backends = backends
        self._allowed = allowed

    async def find(self, name: object) -> ModelRoute:
        """Return the route that a request's `model` field chooses. If there is only one model, any name chooses it.

        This raises if the model's backend is down, unless it has replicas.
        """
        if known := self._named(name):
            if not known.others:
                await known.backend.models()
            if route := self._named(name):
                return route
        _, failures = await self._ask_all(lambda backend: backend.models())
        if route := self._named(name):
            if route.backend in failures and not route.others:
                raise failures[route.backend]
            return route
        # It may be the model of an engine that has never answered.
        if unseen := [failure for backend, failure in failures.items() if not backend.known_models]:
            raise unseen[0]
        # With several backends, a misspelled name must not send a prompt to a provider.
        only, *others = self.backends
        model = only.unlisted_model(name) if not others and isinstance(name, str) and name else None
        if model and self._allows(unlisted := ModelRoute(model, only)):
            return unlisted
        asked = f"there is no model named {name!r}" if name else "the request names no model"
        names = ", ".join(route.name for route in self.routes()[:50])
        raise ModelNotFoundError(f"{asked}; the models are {names}" if names else f"{asked}, and there is none to use")

    async def available(self) -> list[ModelRoute]:
        """Return the models that could take a turn now. This raises if no backend is up."""
        listings, failures = await self._ask_all(lambda backend: backend.models())
        if not listings:
            raise next(iter(failures.values()))
        return [route for route in self.routes() if any(each.backend not in failures for each in route.replicas)]

    async def health(self) -> Health:
        """Raise unless some backend answers, and otherwise return the longest silence of any."""
        answers, failures = await self._ask_all(lambda backend: backend.health())
        if not answers:
            raise next(iter(failures.values()))
        if all(health.frozen_reason for health in answers):
            raise EngineUnavailableError(answers[0].frozen_reason)
        return Health(silent_seconds=max(health.silent_seconds for health in answers))

    def routes(self) -> list[ModelRoute]:
        """Return the models as they were last listed."""
        return list(filter(self._allows, self._all_routes()))

    def _all_routes(self) -> list[ModelRoute]:
        """Where models have one name and are no replicas, the later ones get their address."""
        routes: dict[str, ModelRoute] = {}
        for route in self._under_own_names():
            if first := routes.get(route.name):
                route = first.with_replica(route) if first.takes_as_replica(route) else route.with_address()
            routes[route.name] = route
        return list(routes.values())

    def _allows(self, route: ModelRoute) -> bool:
        names = route.name, route.name.removesuffix(f"@{route.address}"), *route.model.aliases
        return self._allowed is None or any(name in self._allowed for name in names)

    def _under_own_names(self) -> list[ModelRoute]:
        return [ModelRoute(model, backend) for backend in self.backends for model in backend.known_models]

    def _named(self, name: object) -> ModelRoute | None:
        routes = self._all_routes()
        is_the_only_model = len(routes) == 1 and len(routes[0].replicas) == len(self.backends)
        # A mistyped address must not pass for a replica that was chosen.
        is_the_only_model &= len(self.backends) == 1 or "@" not in str(name)
        candidates = chain(
            (route for route in routes if route.name == name),
            (route for route in routes if name in route.model.aliases),
            # A name with an address always works, so it does not depend on whether an earlier backend is up.
            (route for route in map(ModelRoute.with_address, self._under_own_names()) if route.name == name),
            routes if is_the_only_model else (),
        )
        return route if (route := next(candidates, None)) and self._allows(route) else None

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
