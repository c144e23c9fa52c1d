"""Encodes the reply to an Anthropic Messages request."""

from typing import Any, assert_never

from msgspec import Raw, to_builtins

from toolspeak.apis.common.wire import Api, ParsedRequest, http_status, named_event
from toolspeak.apis.messages.request import read_messages
from toolspeak.conversation import (
    ArgumentsDelta,
    CallBegun,
    CallEnded,
    Finished,
    Planned,
    Progress,
    ReplyEvent,
    Request,
    Started,
    Usage,
)
from toolspeak.errors import ToolspeakError
from toolspeak.events import CallEvent, ContentDelta, ReasoningDelta, ToolCall
from toolspeak.journal.protocol import ResponseStore

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


def error_body(error: ToolspeakError) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(http_status(error), "api_error")
    return {"type": "error", "error": {"type": kind, "code": error.code, "message": str(error)}}


class MessagesReply:
    """A thinking block's signature is the id of its turn, by which the journal finds it again."""

    def __init__(self, request: Request, model: str, stream: bool) -> None:
        self.stream = stream
        self._turn_id = request.id
        self._head = {"id": f"msg_{request.id}", "type": "message", "role": "assistant", "model": model}
        self._idle_block = ""
        """The kind of block to open as a keep-alive. It is only ever one that the reply would have begun with anyway.
        """
        self._is_in_a_call = False
        self._open = ""
        self._index = -1

    def event(self, event: ReplyEvent) -> bytes:
        match event:
            case ReasoningDelta():
                return self._text("thinking", event.text)
            case ContentDelta():
                return self._text("text", event.text)
            case Progress():
                return named_event("ping", **to_builtins(event))
            case Started():
                empty: dict[str, Any] = {
                    "content": [],
                    "stop_reason": None,
                    "stop_sequence": None,
                    "usage": _usage(event.usage),
                }
                return named_event("message_start", message={**self._head, **empty})
            case CallEvent():
                return self._begin_call(event.call)
            case ArgumentsDelta():
                return self._delta(type="input_json_delta", partial_json=event.text)
            case CallBegun():
                self._is_in_a_call = True
                return self._begin_call(ToolCall(event.id, event.name, event.arguments))
            case CallEnded():
                self._is_in_a_call = False
                return self._close()
            case Planned():
                self._idle_block = {"reasoning": "thinking", "content": "text", "call": ""}[event.begins_with]
                return b""
            case Finished():
                ending = named_event("message_delta", delta=_stop(event), usage=_usage(event.usage))
                return (b"" if self._is_in_a_call else self._close()) + ending + named_event("message_stop")
            case _:
                assert_never(event)

    def keep_alive(self) -> bytes:
        # Claude Code gives up after ten minutes of pings, but not while a block is being written.
        if self._open == "tool_use":
            return named_event("ping") + self._delta(type="input_json_delta", partial_json="")
        block = self._open or (self._idle_block if self._index < 0 else "")
        return named_event("ping") + (self._text(block, "") if block else b"")

    def error_event(self, error: ToolspeakError) -> bytes:
        return named_event("error", error=error_body(error)["error"])

    def whole(self, finished: Finished) -> dict[str, Any]:
        turn = finished.message
        blocks: list[dict[str, Any]] = []
        if turn.reasoning:
            blocks.append({"type": "thinking", "thinking": turn.reasoning, "signature": self._turn_id})
        if turn.content:
            blocks.append({"type": "text", "text": turn.content})
        blocks += map(_tool_use, turn.tool_calls)
        return {**self._head, "content": blocks, **_stop(finished), "usage": _usage(finished.usage)}

    def _text(self, kind: str, text: str) -> bytes:
        opening = b""
        if self._open != kind:
            opening = self._begin({"type": kind, kind: "", **({"signature": ""} if kind == "thinking" else {})})
        return opening + self._delta(type=f"{kind}_delta", **{kind: text})

    def _begin_call(self, call: ToolCall) -> bytes:
        opening = self._begin({**_tool_use(call), "input": {}})
        return opening + self._delta(type="input_json_delta", partial_json=call.arguments)

    def _begin(self, block: dict[str, Any]) -> bytes:
        closing = self._close()
        self._open, self._index = block["type"], self._index + 1
        return closing + named_event("content_block_start", index=self._index, content_block=block)

    def _delta(self, **delta: str) -> bytes:
        return named_event("content_block_delta", index=self._index, delta=delta)

    def _close(self) -> bytes:
        closed, self._open = self._open, ""
        signature = self._delta(type="signature_delta", signature=self._turn_id) if closed == "thinking" else b""
        return signature + named_event("content_block_stop", index=self._index) if closed else b""


def _tool_use(call: ToolCall) -> dict[str, Any]:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": Raw(call.arguments)}


def _stop(finished: Finished) -> dict[str, Any]:
    reason = (
        "model_context_window_exceeded" if finished.is_context_full else _STOP_REASONS[finished.message.finish_reason]
    )
    if reason == "end_turn" and finished.stop_string:
        return {"stop_reason": "stop_sequence", "stop_sequence": finished.stop_string}
    return {"stop_reason": reason, "stop_sequence": None}


def _usage(usage: Usage) -> dict[str, int]:
    """In this API the three input counts add up to the prompt."""
    return {
        "input_tokens": max(usage.prompt_tokens - usage.cached_tokens, 0),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }


def _read(decoded: dict[str, Any], model: str, _: ResponseStore) -> ParsedRequest:
    request, body = read_messages(decoded)
    return ParsedRequest(request, MessagesReply(request, model, bool(body.stream)))


MESSAGES = Api("messages", "/messages", "/messages/count_tokens", {}, _read, error_body)
