"""A model on an upstream, opened for one request. The upstream writes the prompt, and toolspeak checks its answer."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from toolspeak.backends.chat.protocol import ChatOutput, Json, Upstream
from toolspeak.backends.chat.providers import Quirks, UpstreamProfile
from toolspeak.backends.chat.turn import ChatTurn
from toolspeak.conversation import Request
from toolspeak.errors import NotFoundError
from toolspeak.journal.record import Author, StoredTurn
from toolspeak.turns.settings import TurnSettings


@dataclass(frozen=True)
class ChatModel:
    """Implements `toolspeak.backends.protocol.Model`."""

    upstream: Upstream
    profile: UpstreamProfile
    settings: TurnSettings
    quirks: Quirks
    remember: Callable[[Quirks], None]

    @property
    def author(self) -> Author:
        return self.profile.author

    def begin(self, request: Request, find_previous: Callable[[], StoredTurn | None]) -> ChatTurn:
        return ChatTurn(self.profile, self.upstream, request, self.settings, self.quirks, self.remember)

    def stream(self, ask: Json) -> AsyncGenerator[ChatOutput, None]:
        return self.upstream.answer(ask)

    async def count_tokens(self, request: Request) -> int:
        raise NotFoundError("tokens cannot be counted for an upstream, because it makes the prompt itself")
