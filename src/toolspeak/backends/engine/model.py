"""A model on an engine, opened for one request. toolspeak writes its prompt and its grammar, and parses its output."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from toolspeak.backends.engine.defaults import with_thinking_defaults
from toolspeak.backends.engine.plan import Plan
from toolspeak.backends.engine.prefix_cache import AnsweredTurn, previous_prompt
from toolspeak.backends.engine.profile import ModelProfile
from toolspeak.backends.engine.protocol import Engine, EngineOutput, Generation
from toolspeak.backends.engine.turn import EngineTurn
from toolspeak.concurrency import in_a_thread
from toolspeak.conversation import Image, Request
from toolspeak.journal.record import Author, StoredTurn
from toolspeak.turns.settings import TurnSettings


@dataclass(frozen=True)
class EngineModel:
    """Implements `toolspeak.backends.protocol.Model`."""

    engine: Engine
    profile: ModelProfile
    settings: TurnSettings
    on_answer: Callable[[AnsweredTurn], None] | None = None

    @property
    def author(self) -> Author:
        return self.profile.author

    def begin(self, request: Request, find_previous: Callable[[], StoredTurn | None]) -> EngineTurn:
        plan = Plan(self.profile, request, self.settings)
        return EngineTurn(plan, previous_prompt(plan, find_previous()), self.on_answer)

    def stream(self, ask: Generation) -> AsyncGenerator[EngineOutput, None]:
        return self.engine.generate(ask)

    async def count_tokens(self, request: Request) -> int:
        return await self.engine.count_tokens(await in_a_thread(self._prompt, request))

    def _prompt(self, request: Request) -> list[str | Image]:
        profile = self.profile
        request = with_thinking_defaults(request, profile, self.settings)
        rendering = profile.renderer_for(request).render(request, profile.no_vision_reason)
        return rendering.parts(rendering.prefill)
