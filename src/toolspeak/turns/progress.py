"""What the recorder learns about a request and its turn, in terms that are the same for every backend."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolspeak.conversation import Finished, PromptProgress, Timings, Usage
from toolspeak.events import Channel, Diagnostic
from toolspeak.journal.record import Details, Problem, TurnInput, WrittenTurn


@dataclass
class RequestContext:
    """Facts about one request, which are filled in as they become known."""

    api: str = ""
    client: str = ""
    model: str = ""
    server: str = "engine"
    """What messages call the backend: "engine" or "upstream"."""
    team: str = ""
    address: str = ""
    """The address of the backend that has the turn now."""
    has_replicas: bool = False
    request_id: str = ""
    traceparent: str = ""
    spans: list[Any] = field(default_factory=list)
    """If the request is traced, the turn's span and then that of its latest attempt."""
    started: float = field(default_factory=time.time)
    heard_at: float = field(default_factory=time.time)
    """When the backend last sent anything for this request."""
    conversation: str = ""
    retry_key: str = ""
    """A hash of the history. It is set only if nothing in the history says which conversation this is."""
    input: TurnInput | None = None
    places: Mapping[str, str] = field(default_factory=dict)
    """For each flag whose option was set in another place, such as a config file, the words for that place."""
    cut_off: Literal["", "shut-down", "client-stuck"] = ""
    """Why the gateway itself ended the reply, if it did."""


@dataclass(frozen=True)
class TurnProgress:
    """How far a turn has come. This is cheap to make, however long the turn's texts are."""

    usage: Usage = field(default_factory=Usage)
    """Everything that was paid for. Over an upstream that includes the prompt of each attempt."""
    writing: Literal[Channel, "call", ""] = ""
    """What the model is writing now. This is empty before the first token."""
    first_token_at: float | None = None
    prompt_progress: PromptProgress | None = None
    knows_cache: bool = False
    """Whether the backend has said how much of the prompt it had in its cache."""
    diagnostics: Sequence[Diagnostic] = ()
    finished: Finished | None = None
    limit: int | None = None
    limit_of: Literal["client", "gateway", "engine"] = "engine"
    """Who set the output limit."""
    context: int | None = None
    temperature: float | None = None
    cache_miss: Problem | None = None
    prompt_token_ids: Sequence[int] | None = None


@dataclass(frozen=True)
class TurnTexts:
    """The parts of a turn's record that may be long."""

    details: Details
    written: WrittenTurn
    prompt: str


def measured_timings(usage: Usage, began_at: float, first_token_at: float | None, now: float) -> Timings:
    """Work out timings for a backend that reports none, or for a turn that was cut short or took several attempts."""
    first_token_at = first_token_at or now
    timings: Timings = {"cache_n": usage.cached_tokens}
    for stage, tokens, seconds in (
        ("prompt", max(usage.prompt_tokens - usage.cached_tokens, 0), first_token_at - began_at),
        ("predicted", usage.completion_tokens, now - first_token_at),
    ):
        timings[f"{stage}_n"] = tokens
        timings[f"{stage}_ms"] = seconds * 1000
        timings[f"{stage}_per_token_ms"] = seconds * 1000 / tokens if tokens else 0
        timings[f"{stage}_per_second"] = tokens / seconds if seconds > 0 else 0
    return timings
