"""What a turn needs from an upstream's adapter, and the pieces in which the adapter passes on an answer."""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

from msgspec import Struct

from toolspeak.conversation import Timings, Usage
from toolspeak.errors import EngineError, RequestError
from toolspeak.events import Stop, TextDelta

Json = dict[str, Any]
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
"""The names under which providers put the reasoning in a message."""


class UpstreamRefusedError(RequestError):
    """The upstream found fault with the request, perhaps with a part that toolspeak added."""

    def __init__(self, message: str, said: str) -> None:
        super().__init__(message)
        self.said = said


class UnreadableCallError(EngineError):
    """The upstream's own parser failed on a call that the model wrote."""


class CallFragment(Struct, frozen=True):
    """A part of a call that the upstream has parsed itself."""

    index: int | None = None
    id: str = ""
    name: str = ""
    arguments: str = ""
    fields: Json = {}
    """Whatever else the upstream put in the call, such as a signature."""
    is_whole: bool = False
    """The fragment is a complete call, and has nothing to do with the fragments before it."""


class MessageFields(Struct, frozen=True):
    """More of the message's other fields, which go back to the upstream as they are. It may be a mere sign of life."""

    fields: Json = {}
    reasoning_field: str = ""
    """The name under which the reasoning arrives, if this piece reveals that."""


class UsageReport(Struct, frozen=True):
    usage: Usage | None
    knows_cache: bool = False
    timings: Timings = {}


class Stopped(Struct, frozen=True):
    stop: Stop


ChatOutput = TextDelta | CallFragment | MessageFields | UsageReport | Stopped


class Upstream(Protocol):
    def ignored(self, fields: Json) -> list[str]:
        """List the fields of a request that this API has no place for."""

    def answer(self, body: Json) -> AsyncGenerator[ChatOutput, None]:
        """Send a Chat request and yield its answer, which includes `Stopped`. Closing the generator hangs up."""
