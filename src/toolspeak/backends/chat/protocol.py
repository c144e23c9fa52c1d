"""What a turn needs from an upstream's adapter, and the pieces in which the adapter passes on an answer."""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

from msgspec import Struct

from toolspeak.conversation import IMPOSSIBLE, Timings, TokenScore, Usage
from toolspeak.errors import ContextOverflowError, EngineError, RequestError, ToolspeakError
from toolspeak.events import Stop, TextDelta

Json = dict[str, Any]
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
"""The names under which providers put the reasoning in a message."""


class RefusalError(ToolspeakError):
    """An error with which the upstream may be objecting to something that toolspeak is free to change."""

    said = ""
    """The upstream's own words."""


class UpstreamRefusedError(RequestError, RefusalError):
    """The upstream found fault with the request."""


class UpstreamOverflowError(ContextOverflowError, RefusalError):
    """The prompt and the output limit together do not fit the context."""


class TemplateFailedError(EngineError, RefusalError):
    """The upstream's chat template raised, which some servers report as a fault of their own."""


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
    reason: str = "stop"
    """The upstream's finish reason. This is empty if the stream ended without one."""
    may_be_a_stop_string: bool = True
    """This is false if the upstream has said that no stop string ended the turn."""


class Scores(Struct, frozen=True):
    """The logprobs of the tokens that follow."""

    scores: tuple[TokenScore, ...]


class ScoredToken(Struct):
    """One token's logprob, as OpenAI's API and Ollama's both write it."""

    token: str = ""
    logprob: float | None = None
    bytes: tuple[int, ...] | None = None
    top_logprobs: "list[ScoredToken] | None" = None

    @property
    def score(self) -> TokenScore:
        others = tuple(other.score for other in self.top_logprobs or ())
        return TokenScore(self.token, IMPOSSIBLE if self.logprob is None else self.logprob, self.bytes, others)


CONTEXT_IS_FULL = "model_context_window_exceeded"
"""The finish reason with which z.ai reports a full context."""

ChatOutput = TextDelta | Scores | CallFragment | MessageFields | UsageReport | Stopped


class Upstream(Protocol):
    def ignored(self, fields: Json) -> list[str]:
        """List the fields of a request that this API has no place for."""

    def answer(self, body: Json) -> AsyncGenerator[ChatOutput, None]:
        """Send a Chat request and yield its answer, which includes `Stopped`. Closing the generator hangs up."""
