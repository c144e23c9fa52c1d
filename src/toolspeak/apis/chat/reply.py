"""Encodes the reply to a Chat Completions request."""

import time
from collections.abc import Sequence
from typing import Any, assert_never

from msgspec import to_builtins

from toolspeak.apis.chat.request import read_chat
from toolspeak.apis.common.custom_tools import custom_input
from toolspeak.apis.common.openai_replies import COUNT_FIELDS, error_body, logprobs
from toolspeak.apis.common.openai_tools import ToolSet
from toolspeak.apis.common.wire import Api, ParsedRequest
from toolspeak.conversation import (
    ArgumentsDelta,
    CallBegun,
    CallEnded,
    Finished,
    Planned,
    Progress,
    ReplyEvent,
    ScoredDelta,
    Started,
    Usage,
)
from toolspeak.errors import ToolspeakError
from toolspeak.events import CallEvent, ContentDelta, ReasoningDelta, ToolCall, chat_call
from toolspeak.journal.protocol import ResponseStore
from toolspeak.json_codec import encode


class ChatReply:
    def __init__(self, turn_id: str, model: str, tools: ToolSet, stream: bool, include_usage: bool) -> None:
        self.stream = stream
        self._tools = tools
        self._include_usage = include_usage
        self._head = {"id": f"chatcmpl-{turn_id}", "created": int(time.time()), "model": model}
        self._chunk_start = b"data: " + encode({**self._head, "object": "chat.completion.chunk"})[:-1]
        self._calls = 0
        self._has_sent_prompt_ids = False
        self._reasoning_chunk, self._content_chunk = map(self._with_a_slot, ("reasoning_content", "content"))

    def event(self, event: ReplyEvent) -> bytes:
        match event:
            case ReasoningDelta():
                return self._reasoning_chunk % encode(event.text)
            case ScoredDelta():
                choice = {"delta": {"content": event.text}, "logprobs": {"content": logprobs(event.scores)}}
                return self._chunk({"choices": [{"index": 0, **choice, "finish_reason": None}]})
            case ContentDelta():
                return self._content_chunk % encode(event.text)
            case Progress():
                return self._chunk(
                    {"choices": [{"index": 0, "delta": {}, "finish_reason": None}], **to_builtins(event)}
                )
            case Started():
                choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
                return self._chunk({"choices": [choice], **self._prompt_ids(event.prompt_token_ids)})
            case ArgumentsDelta():
                return self._call_delta({"function": {"arguments": event.text}})
            case CallEvent():
                self._calls += 1
                return self._call_delta(self._call(event.call))
            case CallBegun():
                self._calls += 1
                return self._call_delta(chat_call(ToolCall(event.id, event.name, event.arguments)))
            case Planned() | CallEnded():
                return b""
            case Finished():
                choices = [{"index": 0, "delta": {}, "finish_reason": event.message.finish_reason, **_ids(event)}]
                chunks: list[dict[str, Any]] = [{"choices": choices, **self._prompt_ids(event.prompt_token_ids)}]
                if self._include_usage:
                    chunks.append({"choices": [], "usage": _usage(event.usage)})
                chunks[-1]["timings"] = event.timings
                return b"".join(map(self._chunk, chunks)) + b"data: [DONE]\n\n"
            case _:
                assert_never(event)

    def keep_alive(self) -> bytes:
        return self._delta({})

    def error_event(self, error: ToolspeakError) -> bytes:
        return b"data: " + encode(error_body(error)) + b"\n\n"

    def whole(self, finished: Finished) -> dict[str, Any]:
        turn = finished.message
        scores = None if finished.scores is None else {"content": logprobs(finished.scores)}
        message = turn.to_chat() | ({"tool_calls": list(map(self._call, turn.tool_calls))} if turn.tool_calls else {})
        return {
            **self._head,
            "object": "chat.completion",
            "choices": [
                {
                    "index": 0,
                    "message": message,
                    "finish_reason": turn.finish_reason,
                    "logprobs": scores,
                    **_ids(finished),
                }
            ],
            **self._prompt_ids(finished.prompt_token_ids),
            "usage": _usage(finished.usage),
            "timings": finished.timings,
        }

    def _prompt_ids(self, ids: Sequence[int] | None) -> dict[str, Any]:
        """The ids go in the first chunk, as in vLLM. If a keep-alive has taken its place, they go in the last."""
        if ids is None or self._has_sent_prompt_ids:
            return {}
        self._has_sent_prompt_ids = True
        return {"prompt_token_ids": ids}

    def _call(self, call: ToolCall) -> dict[str, Any]:
        if not self._tools.is_custom(call.name):
            return chat_call(call)
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": custom_input(call.arguments)}}

    def _call_delta(self, fields: dict[str, Any]) -> bytes:
        return self._delta({"tool_calls": [{"index": self._calls - 1, **fields}]})

    def _delta(self, delta: dict[str, Any]) -> bytes:
        return b'%b,"choices":[{"index":0,"delta":%b,"finish_reason":null}]}\n\n' % (self._chunk_start, encode(delta))

    def _with_a_slot(self, field: str) -> bytes:
        """Encode a chunk once, with a slot for its text.

        Nearly all chunks are reasoning or content, and differ only in that.
        """
        before, _, after = self._delta({field: ""}).replace(b"%", b"%%").rpartition(b'""')
        return before + b"%b" + after

    def _chunk(self, fields: dict[str, Any]) -> bytes:
        return b"%b,%b\n\n" % (self._chunk_start, encode(fields)[1:])


def _ids(finished: Finished) -> dict[str, Any]:
    return {} if finished.token_ids is None else {"token_ids": finished.token_ids}


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _read(decoded: dict[str, Any], model: str, _: ResponseStore) -> ParsedRequest:
    request, body, tools = read_chat(decoded)
    includes_usage = bool((body.stream_options or {}).get("include_usage"))
    return ParsedRequest(request, ChatReply(request.id, model, tools, bool(body.stream), includes_usage))


CHAT = Api("chat", "/chat/completions", "/chat/completions/input_tokens", COUNT_FIELDS, _read, error_body)
