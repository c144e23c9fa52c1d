"""The way of a request over a Chat API. It knows no HTTP.

recall ─► upstream ─► rescue ─► check ─► (ask again) ─► record
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from toolspeak.backends.chat.protocol import Json, UnreadableCallError, UpstreamRefusedError
from toolspeak.backends.chat.providers import UpstreamModel
from toolspeak.backends.chat.record import UpstreamAccount
from toolspeak.backends.chat.turn import ChatTurn
from toolspeak.backends.engine.plan import require_readable_schemas
from toolspeak.concurrency import in_a_thread
from toolspeak.conversation import Planned, ReplyEvent, Request
from toolspeak.errors import NotFoundError
from toolspeak.runtime.recorder import Recorder
from toolspeak.turns.progress import RequestContext
from toolspeak.turns.settings import TurnSettings


class UpstreamPipeline:
    def __init__(self, model: UpstreamModel, settings: TurnSettings, recorder: Recorder) -> None:
        self._model = model
        self._settings = settings
        self._recorder = recorder

    async def run(self, request: Request, visit: RequestContext) -> AsyncGenerator[ReplyEvent, None]:
        """Closing this hangs up on the upstream. The turn is recorded however it ends."""
        async with self._recorder.preparing(visit, request):
            turn, body = await in_a_thread(self._begin, request, visit)
        with self._recorder.recording(visit, UpstreamAccount(turn)):
            yield Planned("reasoning" if request.thinking.enabled else "content")
            while body:
                try:
                    async with aclosing(self._model.upstream.answer(body, turn.answer)) as pieces:
                        async for piece in pieces:
                            visit.heard_at = time.time()
                            for event in turn.read(piece):
                                yield event
                except (UpstreamRefusedError, UnreadableCallError) as error:
                    turn.recover(error)
                body = await in_a_thread(_next_body, turn)
            last_events = turn.conclude()
        # A call's result may come back at once, so calls go out only when the journal has their turn.
        await in_a_thread(self._recorder.journal.flush)
        for event in last_events:
            yield event

    def _begin(self, request: Request, visit: RequestContext) -> tuple[ChatTurn, Json | None]:
        require_readable_schemas(request)
        turn = ChatTurn(self._model, self._recorder.recalled(visit, request, self._model.author), self._settings)
        return turn, turn.next_body()

    async def count_tokens(self, request: Request) -> int:
        raise NotFoundError("tokens cannot be counted for an upstream, which makes its own prompt")


def _next_body(turn: ChatTurn) -> Json | None:
    turn.end_attempt()
    return turn.next_body()
