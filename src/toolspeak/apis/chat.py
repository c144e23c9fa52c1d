"""OpenAI Chat Completions."""

import time
from typing import Any, assert_never

from toolspeak.apis.chat_request import read_chat
from toolspeak.apis.wire import Api, Reply, encode
from toolspeak.conversation import Finished, ReplyEvent, Request, Started, Usage
from toolspeak.errors import ToolspeakError
from toolspeak.events import CallEvent, ContentDelta, ReasoningDelta, ToolCall


def error_body(error: ToolspeakError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.fault == "client" else "server_error"
    return {"type": "error", "error": {"type": kind, "code": error.code, "message": str(error), "param": None}}


class ChatReply:
    def __init__(self, turn_id: str, model: str, stream: bool, include_usage: bool) -> None:
        self.stream = stream
        self._include_usage = include_usage
        self._head = {"id": f"chatcmpl-{turn_id}", "created": int(time.time()), "model": model}
        self._chunk_start = b"data: " + encode({**self._head, "object": "chat.completion.chunk"})[:-1]
        self._calls = 0

    def event(self, event: ReplyEvent) -> bytes:
        match event:
            case ReasoningDelta():
                return self._delta({"reasoning_content": event.text})
            case ContentDelta():
                return self._delta({"content": event.text})
            case Started():
                return self._delta({"role": "assistant", "content": ""})
            case CallEvent():
                self._calls += 1
                return self._delta({"tool_calls": [{"index": self._calls - 1, **_call(event.call)}]})
            case Finished():
                choices = [{"index": 0, "delta": {}, "finish_reason": event.message.finish_reason}]
                last = self._chunk({"choices": choices})
                if self._include_usage:
                    last += self._chunk({"choices": [], "usage": _usage(event.usage)})
                return last + b"data: [DONE]\n\n"
            case _:
                assert_never(event)

    def keep_alive(self) -> bytes:
        return self._delta({})

    def error_event(self, error: ToolspeakError) -> bytes:
        return b"data: " + encode(error_body(error)) + b"\n\n"

    def whole(self, finished: Finished) -> dict[str, Any]:
        turn = finished.message
        message: dict[str, Any] = {"role": "assistant", "content": turn.content or (None if turn.tool_calls else "")}
        if turn.reasoning:
            message["reasoning_content"] = turn.reasoning
        if turn.tool_calls:
            message["tool_calls"] = [_call(call) for call in turn.tool_calls]
        return {
            **self._head,
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": turn.finish_reason, "logprobs": None}],
            "usage": _usage(finished.usage),
        }

    def _delta(self, delta: dict[str, Any]) -> bytes:
        return b'%b,"choices":[{"index":0,"delta":%b,"finish_reason":null}]}\n\n' % (self._chunk_start, encode(delta))

    def _chunk(self, fields: dict[str, Any]) -> bytes:
        return b"%b,%b\n\n" % (self._chunk_start, encode(fields)[1:])


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _read(decoded: Any, model: str) -> tuple[Request, Reply]:
    request, body = read_chat(decoded)
    return request, ChatReply(
        request.id, model, bool(body.stream), bool((body.stream_options or {}).get("include_usage"))
    )


CHAT = Api("chat", _read, error_body)
