"""Everything between a neutral `Request` and the events of its reply. The server and the Python client both use this.

recall ─► choose a replica ─► run_turn ─► record
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from toolspeak.backends.protocol import Backend
from toolspeak.backends.transport import TRACING_HEADERS
from toolspeak.concurrency import in_a_thread
from toolspeak.config import Config, Team
from toolspeak.conversation import ReplyEvent, Request
from toolspeak.errors import EngineUnavailableError, SetupError, ToolspeakError
from toolspeak.journal.opening import open_journal
from toolspeak.journal.record import TurnRecord
from toolspeak.runtime.log import log_text, log_turn
from toolspeak.runtime.metrics import Metrics
from toolspeak.runtime.openings import last_opening
from toolspeak.runtime.placement import Balancer, Placement, any_that_is_up
from toolspeak.runtime.recall import losses, recall, restore
from toolspeak.runtime.recorder import Recorder
from toolspeak.runtime.registry import ModelRoute, Registry
from toolspeak.runtime.setup import make_backends, warn_of_unknown_models
from toolspeak.runtime.tracing import tracer_from_the_environment
from toolspeak.turns.loop import OpenTurn, Turn, run_turn
from toolspeak.turns.progress import RequestContext
from toolspeak.turns.review import require_usable_schemas

log = logging.getLogger("toolspeak")

FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60
"""The seconds between tries to start a backend that has failed."""


class Runtime:
    def __init__(self, config: Config, backends: Sequence[Backend] | None = None) -> None:
        """Read the files that the options name, download what is missing, and open the journal. This blocks.

        `backends` takes the place of those that the options would make.
        """
        self._config = config
        self.backends = backends or make_backends(config)
        self._balancer = Balancer()
        self._tracer = tracer_from_the_environment()
        self.journal = open_journal(config.journal, config.journal_size << 20)
        self.recorder = Recorder(self.journal, self._report)
        self.metrics = Metrics(lambda: len(self._at_work), lambda: not self.journal.outage)
        self.listeners: list[Callable[[TurnRecord], None]] = []
        """Each is called with the record of every turn that ends."""
        self._at_work: set[Callable[[], object]] = set()
        """For each request that has a backend at work, a function that ends it."""
        self._is_draining = False
        self._restarts: list[asyncio.Task[None]] = []

    def known_routes(self, team: Team) -> list[ModelRoute]:
        """Return a team's models as they were last listed. This asks no backend."""
        return Registry(self.backends, team.models).routes()

    def registry(self, team: Team = Team()) -> Registry:
        """Return a team's models for a new request. This raises once the runtime has begun to drain."""
        if self._is_draining:
            raise shutting_down()
        return Registry(self.backends, team.models)

    async def start(self, waits_for_servers: bool, announce: Callable[[Backend], None] = lambda _: None) -> None:
        """Start all backends side by side. Each takes turns, and is announced, as soon as it is up.

        A backend that fails is tried again in the background, unless all have failed or an option is at fault.
        """
        failures: dict[Backend, ToolspeakError] = {}

        async def start_one(backend: Backend) -> None:
            try:
                await backend.start(waits_for_servers)
            except ToolspeakError as error:
                failures[backend] = error
                if isinstance(error, SetupError) or len(failures) == len(self.backends):
                    raise
                log.warning("Not serving %s yet, and trying again later: %s", backend.transport.name, error)
                self._restarts.append(asyncio.create_task(_keep_starting(backend, announce)))
            else:
                announce(backend)

        try:
            async with asyncio.TaskGroup() as starting:
                for backend in self.backends:
                    starting.create_task(start_one(backend))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        warn_of_unknown_models(self._config, [model for backend in self.backends for model in backend.known_models])

    async def drain(self, seconds: float) -> None:
        """Refuse new requests, wait for the running ones, and end those that are left. Cancelling skips the wait."""
        self._is_draining = True
        if self._at_work and seconds:
            log.info("Waiting for %d running turns to finish; signal again to end them", len(self._at_work))
        with suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(seconds):
                while self._at_work:
                    await asyncio.sleep(0.05)
        for end in list(self._at_work):
            end()

    async def close(self) -> None:
        for task in self._restarts:
            task.cancel()
        try:
            await asyncio.gather(*self._restarts, return_exceptions=True)
            await asyncio.gather(*(backend.close() for backend in self.backends))
        finally:
            self.journal.close()
            if self._tracer:
                await asyncio.to_thread(self._tracer.close)  # This waits for the last spans to be sent.

    @contextmanager
    def at_work(self, end: Callable[[], object]) -> Iterator[None]:
        """Count a request as running for the length of the block. `drain` calls `end` if it cannot wait any longer."""
        self._at_work.add(end)
        try:
            yield
        finally:
            self._at_work.remove(end)

    async def route(self, name: object, context: RequestContext, team: Team = Team()) -> ModelRoute:
        """Find the model that a request names, and note it in the request's context."""
        route = await self.registry(team).find(name)
        context.model, context.server = route.name, route.backend.transport.kind
        context.places = self._config.places(route.model.name, route.model.id, *route.model.aliases)
        return route

    def run(self, request: Request, route: ModelRoute, context: RequestContext) -> AsyncGenerator[ReplyEvent, None]:
        """Take one turn. Closing the generator stops the backend's work. The turn is recorded however it ends."""
        return run_turn(self._opened(request, route, context), context)

    async def expect(self, client: str, route: ModelRoute) -> None:
        """Load a model for a client that is about to start, and have it read that client's opening meanwhile."""
        route = await any_that_is_up(route)
        await route.backend.open(route.model)
        if opening := await in_a_thread(partial(last_opening, self.journal, client, route.name)):
            route.backend.read_ahead(route.model, opening)

    async def count_tokens(self, request: Request, route: ModelRoute, team: str) -> int:
        replica = await any_that_is_up(route)
        model = await replica.backend.open(replica.model)

        def restored() -> Request:
            require_usable_schemas(request)
            recollection = recall(request, self.journal.of_team(team), team, client="")
            return restore(request, recollection, model.author, self._other_replicas(route, replica.address))

        return await model.count_tokens(await in_a_thread(restored))

    @asynccontextmanager
    async def _opened(
        self, request: Request, route: ModelRoute, context: RequestContext
    ) -> AsyncIterator[OpenTurn[Any, Any]]:
        def begin() -> Turn[Any, Any]:
            require_usable_schemas(request)
            notes = (*request.diagnostics, *losses(request, recollection, outage))
            others = self._other_replicas(route, context.address)
            restored = restore(replace(request, diagnostics=notes), recollection, placement.model.author, others)
            previous = self.journal.of_team(context.team).previous
            return placement.model.begin(restored, partial(previous, context.conversation, route.name, request.id))

        def stream(ask: Any) -> AsyncGenerator[Any, None]:
            traceparent = self._tracer.begin_attempt(context) if self._tracer else context.traceparent
            TRACING_HEADERS.set({"traceparent": traceparent, "X-Request-Id": context.request_id})
            return placement.model.stream(ask)

        with Placement(self._balancer, context) as placement:
            async with self.recorder.preparing(context, request):
                recollection, outage = await self.recorder.recall(context, request), self.journal.outage
                is_to_be_placed = route.others and recollection.home not in (each.address for each in route.replicas)
                elsewhere = await asyncio.to_thread(self.journal.running_elsewhere) if is_to_be_placed else []
                await placement.open(route, recollection.home, [turn.replica for turn in elsewhere])
                turn = await in_a_thread(begin)
            with self.recorder.recording(context, turn):
                yield OpenTurn(turn, stream, placement.moved_after)
        await in_a_thread(self.journal.flush)

    def _other_replicas(self, route: ModelRoute, address: str) -> set[str]:
        """Return their addresses. An engine that has been down since this gateway started may be one of them."""
        unseen = (backend.transport.address for backend in self.backends if not backend.known_models)
        return {*unseen, *(replica.address for replica in route.replicas)} - {address}

    def _report(self, context: RequestContext, record: TurnRecord) -> None:
        if self._tracer:
            self._tracer.end_turn(context, record)
        log_turn(record)
        self.metrics.count(record.summary)
        if self._config.log_text:
            log_text(record)
        for listener in self.listeners:
            listener(record)


def shutting_down() -> EngineUnavailableError:
    return EngineUnavailableError("the gateway is shutting down")


async def _keep_starting(backend: Backend, announce: Callable[[Backend], None]) -> None:
    pause = FIRST_PAUSE
    while True:
        await asyncio.sleep(pause)
        with suppress(ToolspeakError):
            await backend.start(waits_for_server=True)
            announce(backend)
            return
        pause = min(pause * 2, _LONGEST_PAUSE)
