"""What the recorder is told of a request, in terms that every kind of pipeline has."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from toolspeak.conversation import Finished, PromptProgress, Request, Timings, Usage
from toolspeak.events import Channel, Diagnostic
from toolspeak.journal.record import Details, Problem, WrittenTurn


@dataclass
class RequestContext:
    """One request's stay at the gateway, filled in as more becomes known."""

    api: str = ""
    client: str = ""
    model: str = ""
    server: str = "engine"
    """Or "upstream"."""
    started: float = field(default_factory=time.time)
    heard_at: float = field(default_factory=time.time)
    """When the engine last sent anything of it."""
    conversation: str = ""
    retry_key: str = ""
    """Set if nothing in the history says which conversation this is."""
    cut_off: Literal["", "shut-down", "client-stuck"] = ""
    """Why the gateway itself ended the reply."""


@dataclass(frozen=True)
class TurnProgress:
    """How far a turn has come. This is cheap to make, however long its texts are."""

    usage: Usage = field(default_factory=Usage)
    writing: Literal[Channel, "call", ""] = ""
    """Nothing before the first token."""
    first_token_at: float | None = None
    progress: PromptProgress | None = None
    knows_cache: bool = False
    diagnostics: Sequence[Diagnostic] = ()
    finished: Finished | None = None
    limit: int | None = None
    limit_of: Literal["client", "gateway", "engine"] = "engine"
    context: int | None = None
    temperature: float | None = None
    cache_miss: Problem | None = None


@dataclass(frozen=True)
class TurnTexts:
    details: Details
    written: WrittenTurn
    prompt: str
    tools: list[dict[str, Any]]


class Account(Protocol):
    """A turn, as the recorder sees it."""

    @property
    def request(self) -> Request: ...

    def standing(self) -> TurnProgress: ...

    def texts(self) -> TurnTexts: ...

    def close(self) -> None:
        """The turn is over, however it ended."""


def readable_tools(request: Request) -> list[dict[str, Any]]:
    readable = () if request.tool_choice.mode == "none" else request.tools
    return [{"type": "function", "function": tool.function} for tool in readable]


def measured_timings(usage: Usage, reading_seconds: float, writing_seconds: float) -> Timings:
    """For an engine that gives none, and for a turn that was cut short or took several attempts."""
    timings: Timings = {"cache_n": usage.cached_tokens}
    for stage, tokens, seconds in (
        ("prompt", max(usage.prompt_tokens - usage.cached_tokens, 0), reading_seconds),
        ("predicted", usage.completion_tokens, writing_seconds),
    ):
        timings[f"{stage}_n"] = tokens
        timings[f"{stage}_ms"] = seconds * 1000
        timings[f"{stage}_per_token_ms"] = seconds * 1000 / tokens if tokens else 0
        timings[f"{stage}_per_second"] = tokens / seconds if seconds > 0 else 0
    return timings
