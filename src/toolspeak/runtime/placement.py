"""Chooses which of a model's replicas takes a turn, and moves the turn if that one fails.

A conversation stays on the replica that wrote its last turn, since its cache is there. The journal says which that is,
so all gateways agree. A new conversation goes to the least busy replica, and among equals to the one that has waited
longest for one. A model with no replicas is the simplest case of this.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from toolspeak.backends.protocol import Model
from toolspeak.errors import (
    EngineDiedError,
    EngineError,
    EngineUnavailableError,
    MovedError,
    ToolspeakError,
    UnreachableError,
)
from toolspeak.runtime.registry import ModelRoute
from toolspeak.turns.progress import RequestContext

log = logging.getLogger("toolspeak")


class Balancer:
    def __init__(self) -> None:
        self._running = Counter[str]()
        self._last_given = Counter[str]()
        """For each address, the number of the last turn that came to it without having been there before."""

    def ranked(self, route: ModelRoute, home: str, busy_elsewhere: Iterable[str] = ()) -> list[ModelRoute]:
        """Put the replicas in the order in which to try them.

        `busy_elsewhere` has an address for each turn that another gateway is running.
        """
        running = self._running + Counter(busy_elsewhere)

        def rank(replica: ModelRoute) -> tuple[bool, bool, int, int]:
            address = replica.address
            return bool(replica.backend.problems), address != home, running[address], self._last_given[address]

        return sorted(route.replicas, key=rank)

    @contextmanager
    def using(self, replica: ModelRoute, is_new_there: bool) -> Iterator[None]:
        self._running[replica.address] += 1
        if is_new_there:
            self._last_given[replica.address] = 1 + max(self._last_given.values(), default=0)
        try:
            with replica.backend.in_use():
                yield
        finally:
            self._running[replica.address] -= 1


class Placement(ExitStack):
    """Where one turn runs. The replica counts as in use until this is closed."""

    model: Model[Any, Any]

    def __init__(self, balancer: Balancer, context: RequestContext) -> None:
        super().__init__()
        self._balancer = balancer
        self._context = context
        self._untried: list[ModelRoute] = []

    async def open(self, route: ModelRoute, home: str, busy_elsewhere: Iterable[str]) -> None:
        self._untried, self._context.has_replicas = (
            self._balancer.ranked(route, home, busy_elsewhere),
            bool(route.others),
        )
        await self._open_the_next(home)

    async def moved_after(self, error: ToolspeakError) -> ToolspeakError:
        """Move to another replica if this error means that the engine is gone. Return what to tell the turn."""
        if not (self._untried and type(error) in (EngineDiedError, UnreachableError, EngineUnavailableError)):
            return error
        format = self.model.author.format
        try:
            await self._open_the_next(home="")
        except EngineError:
            return error
        return (
            MovedError(f"{error}, so the turn went on at {self._context.address}")
            if self.model.author.format == format
            else error
        )

    async def _open_the_next(self, home: str) -> None:
        while True:
            replica = self._untried.pop(0)
            self.close()
            self.enter_context(self._balancer.using(replica, replica.address != home))
            self._context.address = replica.address
            try:
                if self._context.has_replicas:  # Otherwise the registry has just asked.
                    await replica.backend.models()
                self.model = await replica.backend.open(replica.model)
                return
            except EngineError as error:
                if not self._untried:
                    raise
                log.warning("Trying another replica of %s: %s", replica.name, error)


async def any_that_is_up(route: ModelRoute) -> ModelRoute:
    """Choose a replica for work that belongs to no conversation."""
    for replica in route.replicas[:-1]:
        with suppress(EngineError):
            await replica.backend.models()
            return replica
    return route.replicas[-1]
