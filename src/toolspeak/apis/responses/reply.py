"""Encodes the reply to a request of OpenAI's Responses API."""

import time
from collections.abc import Sequence
from itertools import count
from typing import Any, assert_never

from msgspec import to_builtins

from toolspeak.apis.common.custom_tools import InputStream
from toolspeak.apis.common.openai_replies import error_body, logprobs
from toolspeak.apis.common.openai_tools import ToolSet
from toolspeak.apis.common.wire import named_event
from toolspeak.apis.responses.echo import echoed_settings, echoed_tool
from toolspeak.apis.responses.request import ResponsesBody, sealed
from toolspeak.conversation import (
    ArgumentsDelta,
    CallBegun,
    CallEnded,
    Finished,
    Planned,
    Progress,
    ReplyEvent,
    Request,
    ScoredDelta,
    Started,
    TokenScore,
    Usage,
)
from toolspeak.errors import ToolspeakError
from toolspeak.events import CallEvent, ContentDelta, ReasoningDelta, ToolCall

_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_STREAMED_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
_PART_TYPES = {"reasoning": "reasoning_text", "message": "output_text"}


class ResponsesReply:
    def __init__(
        self, request: Request, body: ResponsesBody, given: dict[str, Any], tools: ToolSet, model: str
    ) -> None:
        """`given` is the request as it was decoded."""
        self.stream = bool(body.stream)
        self._turn_id = request.id
        self._tools = tools
        self._head = {
            "id": f"resp_{request.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "tool_choice": body.tool_choice or "auto",
            # Keep-alives repeat this object, and an agent's tools and instructions run to tens of kilobytes.
            "tools": [],
            "instructions": None,
            "store": body.store is not False,
            "previous_response_id": body.previous_response_id,
            "error": None,
            "incomplete_details": None,
            "completed_at": None,
            "usage": None,
            **echoed_settings(request, body, given),
        }
        self._long_fields = {"tools": list(map(echoed_tool, body.tools or ())), "instructions": body.instructions}
        self._sequence = count()
        self._items: list[dict[str, Any]] = []
        self._open = ""
        self._place: dict[str, Any] = {}
        self._texts: list[str] = []
        self._scores: list[TokenScore] = []
        self._open_call: dict[str, Any] | None = None
        """The item of a call that has begun to go out. `_texts` holds the pieces that have been sent."""
        self._input = InputStream()
        self._has_begun = False
        self._ending: dict[str, Any] | None = None

    def event(self, event: ReplyEvent) -> bytes:
        match event:
            case ReasoningDelta():
                return self._text("reasoning", event.text)
            case ContentDelta():
                return self._text("message", event.text, event.scores if isinstance(event, ScoredDelta) else ())
            case Progress():
                return self._event("response.in_progress", response=self._in_progress(), **to_builtins(event))
            case Started():
                self._has_begun = True
                return self._event("response.created", response=self._in_progress()) + self.keep_alive()
            case ArgumentsDelta():
                return self._more_of_the_call(event.text)
            case CallBegun():
                opening = self._close() + self._begin_call(
                    self._item(self._tools.item(ToolCall(event.id, event.name, "{}")))
                )
                return opening + self._more_of_the_call(event.arguments)
            case CallEnded():
                return self._end_call(self._item(self._tools.item(event.call)))
            case CallEvent():
                closing, item = self._close(), self._item(self._tools.item(event.call))
                return closing + self._begin_call(item) + self._end_call(item)
            case Planned():
                return b""
            case Finished():
                closing, response = self._close(_status(event)), self._finished(event)
                return closing + self._event(f"response.{response['status']}", response=response, timings=event.timings)
            case _:
                assert_never(event)

    def keep_alive(self) -> bytes:
        # Codex does not count comments as signs of life.
        return self._event("response.in_progress", response=self._in_progress())

    def error_event(self, error: ToolspeakError) -> bytes:
        # The SDK raises on the first of these events, and Codex acts on the second.
        fields = error_body(error)["error"]
        failure = {"code": error.code if error.fault == "client" else "server_error", "message": str(error)}
        self._ending = {"status": "failed", "error": failure}
        failed = {**self._head, **self._ending, "output": self._output()}
        first = self._event("error", code=error.code, message=str(error), param=None, error=fields)
        return first + self._event("response.failed", response=failed)

    def whole(self, finished: Finished) -> dict[str, Any]:
        turn, self._scores = finished.message, list(finished.scores or ())
        for kind, text in (("reasoning", turn.reasoning), ("message", turn.content)):
            if text:
                self._items.append(self._text_item(kind, text))
        for call in turn.tool_calls:
            self._items.append(self._item(self._tools.item(call)))
        if self._items and not turn.tool_calls:
            self._items[-1]["status"] = _status(finished)
        return self._finished(finished)

    def to_store(self) -> dict[str, Any] | None:
        """Return the response to store, if any.

        A client that has seen its id may refer to it, however the turn ended.
        """
        is_known = self._ending or self._has_begun
        return self._response() if self._head["store"] and is_known else None

    def _response(self) -> dict[str, Any]:
        ending = self._ending or {"status": "cancelled"}
        return {**self._head, **self._long_fields, "output": self._output(), **ending}

    def _output(self) -> list[dict[str, Any]]:
        if call := self._open_call:
            unfinished = {**call, _STREAMED_FIELDS[call["type"]]: "".join(self._texts)}
        elif self._open:
            unfinished = self._text_item(self._open, "".join(self._texts))
        else:
            return self._items
        return [*self._items, {**unfinished, "status": "incomplete"}]

    def _in_progress(self) -> dict[str, Any]:
        return {**self._head, "status": "in_progress", "output": []}

    def _finished(self, finished: Finished) -> dict[str, Any]:
        self._ending = {"status": _status(finished), "usage": _usage(finished.usage)}
        if finished.message.finish_reason == "length":
            self._ending["incomplete_details"] = {"reason": "max_output_tokens"}
        else:
            self._ending["completed_at"] = int(time.time())
        return self._response()

    def _item(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            "id": f"{_ID_PREFIXES.get(fields['type'], 'tc')}_{self._turn_id}_{len(self._items)}",
            **fields,
            "status": "completed",
        }

    def _text_item(self, kind: str, text: str) -> dict[str, Any]:
        part = {"type": _PART_TYPES[kind], "text": text}
        if kind == "message":
            extras = {"annotations": [], "logprobs": logprobs(self._scores)}
            return self._item({"type": kind, "role": "assistant", "content": [{**part, **extras}]})
        return self._item(
            {"type": kind, "summary": [], "content": [part], "encrypted_content": sealed(self._turn_id, text)}
        )

    def _text(self, kind: str, text: str, scores: Sequence[TokenScore] = ()) -> bytes:
        opening = b""
        if self._open != kind:
            opening = self._close()
            self._open, item = kind, self._text_item(kind, "")
            opening += self._added(item, content=[])
            self._place["content_index"] = 0
            opening += self._event("response.content_part.added", **self._place, part=item["content"][0])
        self._texts.append(text)
        self._scores += scores
        return opening + self._text_event("delta", scores, delta=text)

    def _text_event(self, step: str, scores: Sequence[TokenScore], **fields: Any) -> bytes:
        if self._open == "message":
            fields["logprobs"] = logprobs(scores)
        return self._event(f"response.{_PART_TYPES[self._open]}.{step}", **self._place, **fields)

    def _close(self, status: str = "completed") -> bytes:
        if not self._open:
            return b""
        text = "".join(self._texts)
        item = {**self._text_item(self._open, text), "status": status}
        closing = self._text_event("done", self._scores, text=text)
        closing += self._event("response.content_part.done", **self._place, part=item["content"][0])
        self._open, self._texts, self._scores = "", [], []
        return closing + self._done(item)

    def _begin_call(self, item: dict[str, Any]) -> bytes:
        self._open_call, self._input = item, InputStream()
        field = _STREAMED_FIELDS.get(item["type"])
        return self._added(item, **({field: ""} if field else {}))

    def _more_of_the_call(self, arguments: str) -> bytes:
        assert self._open_call
        kind = self._open_call["type"]
        return self._call_delta(kind, self._input.feed(arguments) if kind == "custom_tool_call" else arguments)

    def _call_delta(self, kind: str, text: str) -> bytes:
        self._texts.append(text)
        return (
            self._event(f"response.{kind}_{_STREAMED_FIELDS[kind]}.delta", **self._place, delta=text) if text else b""
        )

    def _end_call(self, item: dict[str, Any]) -> bytes:
        events = b""
        if field := _STREAMED_FIELDS.get(kind := item["type"]):
            events = self._call_delta(kind, item[field][sum(map(len, self._texts)) :])
            done = {field: item[field], "name": item["name"]}
            events += self._event(f"response.{kind}_{field}.done", **self._place, **done)
        self._open_call, self._texts = None, []
        return events + self._done(item)

    def _added(self, item: dict[str, Any], **emptied: Any) -> bytes:
        self._place = {"item_id": item["id"], "output_index": len(self._items)}
        begun = {**item, **emptied, "status": "in_progress"}
        return self._event("response.output_item.added", output_index=len(self._items), item=begun)

    def _done(self, item: dict[str, Any]) -> bytes:
        self._items.append(item)
        return self._event("response.output_item.done", output_index=len(self._items) - 1, item=item)

    def _event(self, kind: str, **fields: Any) -> bytes:
        return named_event(kind, sequence_number=next(self._sequence), **fields)


def _status(finished: Finished) -> str:
    return "incomplete" if finished.message.finish_reason == "length" else "completed"


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
