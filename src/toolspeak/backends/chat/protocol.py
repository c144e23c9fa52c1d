"""What the pipeline needs from an upstream."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any, Protocol

from toolspeak.conversation import Timings, Usage
from toolspeak.errors import EngineError, RequestError
from toolspeak.events import Stop, TextDelta

Json = dict[str, Any]


class UpstreamRefusedError(RequestError):
    """It found fault with the request, perhaps with a part that the client did not ask for."""

    def __init__(self, message: str, said: str) -> None:
        super().__init__(message)
        self.said = said


class UnreadableCallError(EngineError):
    """Its own parser failed on what the model wrote."""


@dataclass
class NativeCall:
    """One that the upstream parsed itself. Nothing in it has been checked."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    fields: Json = field(default_factory=dict)


@dataclass
class ChatResponse:
    """What an upstream has said so far, in reply to one request."""

    reasoning: list[str] = field(default_factory=list)
    content: list[str] = field(default_factory=list)
    calls: list[NativeCall] = field(default_factory=list)
    fields: Json = field(default_factory=dict)
    """The rest of its message, to be sent back as it is."""
    reasoning_field: str = ""
    stop: Stop | None = None
    usage: Usage | None = None
    knows_cache: bool = False
    timings: Timings = field(default_factory=dict)
    events: int = 0
    """For an upstream that counts no tokens, this is the nearest thing."""


class Upstream(Protocol):
    takes_image_urls: bool

    def ignored(self, fields: Json) -> list[str]:
        """Those of a request's that it has no place for."""

    def answer(self, body: Json, answer: ChatResponse) -> AsyncGenerator[TextDelta | None, None]:
        """Send a Chat request and fill in `answer`. Yields its text, and None for other news. Closing this hangs up."""
