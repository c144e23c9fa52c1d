"""The way of a request through toolspeak, from its neutral form to the events of its reply. It knows no HTTP.

recall ─► prompt ─► grammar ─► engine ─► parse ─► check ─► (again from a prefix) ─► record
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from toolspeak.backends.engine.defaults import with_thinking_defaults
from toolspeak.backends.engine.plan import Plan, require_readable_schemas
from toolspeak.backends.engine.prefix_cache import precedent_of
from toolspeak.backends.engine.profile import ModelProfile
from toolspeak.backends.engine.protocol import (
    Engine,
    FieldRefusedError,
    Generation,
    GrammarRefusedError,
    SharedContextFullError,
)
from toolspeak.backends.engine.record import TurnAccount
from toolspeak.backends.engine.turn import EngineTurn
from toolspeak.concurrency import in_a_thread
from toolspeak.conversation import Image, ReplyEvent, Request
from toolspeak.errors import ContextOverflowError
from toolspeak.runtime.recorder import Recorder
from toolspeak.turns.progress import RequestContext
from toolspeak.turns.settings import TurnSettings

Load = Callable[[], Awaitable[tuple[Engine, ModelProfile]]]


class Pipeline:
    def __init__(
        self, load: Load, settings: TurnSettings, recorder: Recorder, warm_after: Callable[[EngineTurn], None]
    ) -> None:
        self._warm_after = warm_after
        self._load = load
        self._settings = settings
        self._recorder = recorder

    async def run(self, request: Request, visit: RequestContext) -> AsyncGenerator[ReplyEvent, None]:
        """Closing this stops the engine. The turn is recorded however it ends."""
        async with self._recorder.preparing(visit, request):
            engine, model = await self._load()
            turn, account, generation = await in_a_thread(self._begin, request, model, visit)
        with self._recorder.recording(visit, account):
            yield turn.plan.foreseen
            while generation:
                try:
                    async with aclosing(engine.generate(generation)) as outputs:
                        async for output in outputs:
                            visit.heard_at = time.time()
                            is_slow = turn.may_check_a_call
                            for event in await in_a_thread(turn.read, output) if is_slow else turn.read(output):
                                yield event
                            if not turn.is_listening:
                                break
                except (
                    GrammarRefusedError,
                    FieldRefusedError,
                    ContextOverflowError,
                    SharedContextFullError,
                ) as refusal:
                    turn.recover(refusal)
                for event in turn.end_attempt():
                    yield event
                generation = await in_a_thread(_next_generation, turn)
            last_events = turn.conclude()
        if self._settings.warm_cache and turn.has_answered:
            self._warm_after(turn)
        # A call's result may come back at once, so calls go out only when the journal has their turn.
        await in_a_thread(self._recorder.journal.flush)
        for event in last_events:
            yield event

    def _begin(
        self, request: Request, model: ModelProfile, visit: RequestContext
    ) -> tuple[EngineTurn, TurnAccount, Generation | None]:
        plan = Plan(model, self._recalled(request, model, visit), self._settings)
        previous = self._recorder.journal.previous(visit.conversation, model.name, request.id)
        turn = EngineTurn(plan)
        return turn, TurnAccount(turn, precedent_of(plan, previous)), _next_generation(turn)

    def _recalled(self, request: Request, model: ModelProfile, visit: RequestContext) -> Request:
        require_readable_schemas(request)
        return self._recorder.recalled(visit, request, model.author)

    async def count_tokens(self, request: Request) -> int:
        engine, model = await self._load()

        def render() -> list[str | Image]:
            recalled = with_thinking_defaults(self._recalled(request, model, RequestContext()), model, self._settings)
            rendering = model.renderer_for(request).render(recalled, model.no_vision_reason)
            return rendering.parts(rendering.prefill)

        return await engine.count_tokens(await in_a_thread(render))


def _next_generation(turn: EngineTurn) -> Generation | None:
    if turn.prefill_was_finished:
        turn.begin_afresh()
    return turn.generation() if turn.next_attempt() else None
