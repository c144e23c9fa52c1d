"""What the APIs share: the description of an API, the shape of a reply's encoder, and helpers for reading."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import msgspec

from toolspeak.conversation import ChatMessage, Finished, ReplyEvent, Request
from toolspeak.errors import RequestError, ToolspeakError
from toolspeak.events import Diagnostic
from toolspeak.journal.protocol import ResponseStore
from toolspeak.json_codec import encode

T = TypeVar("T")


_STATUS_BY_CODE = {
    "invalid_api_key": 401,
    "insufficient_quota": 402,
    "forbidden": 403,
    "not_found": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_exceeded": 429,
    "engine_unavailable": 503,
    "journal_unavailable": 503,
    "upstream_timeout": 504,
}


class Reply(Protocol):
    """Encodes the reply to one request."""

    stream: bool

    def event(self, event: ReplyEvent) -> bytes: ...

    def keep_alive(self) -> bytes: ...

    def error_event(self, error: ToolspeakError) -> bytes: ...

    def whole(self, finished: Finished) -> dict[str, Any]: ...


@dataclass(frozen=True)
class ParsedRequest:
    request: Request
    reply: Reply
    save: Callable[[], None] | None = None
    """Stores the reply. This blocks. It must be called however the turn ends, before the client is told that it has."""


@dataclass(frozen=True)
class StoreRoute:
    """A route that works on one stored response."""

    method: str
    path: str
    """It has the response's id in the place of `{id}`."""
    handle: Callable[[ResponseStore, str, Mapping[str, str]], dict[str, Any]]
    """Makes the answer from the store, the id and the query. This blocks."""


@dataclass(frozen=True)
class Api:
    """All that the server needs to know to offer one API. Its paths are served with and without `/v1`."""

    name: str
    path: str
    count_path: str
    """The route that counts a request's tokens."""
    count_fields: Mapping[str, str]
    """The fields that the answer of that route has beside `input_tokens`."""
    read: Callable[[dict[str, Any], str, ResponseStore], ParsedRequest]
    """Reads a decoded body. It is also given the served model's name."""
    error_body: Callable[[ToolspeakError], dict[str, Any]]
    reads_store: Callable[[dict[str, Any]], bool] = lambda _: False
    """Whether reading this body needs the store, and so blocks."""
    store_routes: Sequence[StoreRoute] = ()


def named_event(kind: str, /, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))


def hosted_tool_note(kind: Any) -> Diagnostic:
    return Diagnostic("tool-left-out", f"left out a tool of type {kind!r}, which toolspeak cannot run")


def add_to_turn(history: list[ChatMessage], part: ChatMessage, between: str = "\n\n") -> None:
    """Append to the history; some APIs send one turn of the model as several items."""
    if part.role != "assistant" or not history or history[-1].role != "assistant":
        history.append(part)
        return
    turn = history[-1]
    another_turn = part.turn_id and turn.turn_id and part.turn_id != turn.turn_id and turn.calls
    # Joining copies the turn, so without a bound on its size a hostile history would take quadratic time.
    if another_turn or len(turn.calls) > 1000 or len(turn.text) + len(turn.reasoning) > 1 << 20:
        history.append(part)
        return
    between = "" if part.turn_id and part.turn_id == turn.turn_id else between
    history[-1] = ChatMessage(
        "assistant",
        (joined(turn.text, between, part.text),),
        joined(turn.reasoning, between, part.reasoning),
        turn.calls + part.calls,
        turn_id=part.turn_id or turn.turn_id,
        is_finished=part.is_finished,
    )


def joined(first: str, between: str, second: str) -> str:
    return first + between + second if would_run_together(first, second) else first + second


def would_run_together(first: str, second: str) -> bool:
    return bool(first[-1:].strip() and second[:1].strip())


def http_status(error: ToolspeakError) -> int:
    return _STATUS_BY_CODE.get(error.code) or {"client": 400, "engine": 502, "model": 502, "gateway": 500}[error.fault]


def convert(body: Any, shape: type[T]) -> T:
    if isinstance(body, dict):
        # JSON has one kind of number, and some clients write every number with a point.
        body = {key: int(value) if _is_whole(value) else value for key, value in body.items()}
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise RequestError(f"invalid request: {error}") from None


def _is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < 2**53
