"""Any server with OpenAI's `/chat/completions`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec import Struct

from toolspeak.backends.chat.protocol import ChatResponse, Json, NativeCall
from toolspeak.backends.transport import DONE, Transport
from toolspeak.conversation import Usage
from toolspeak.errors import EngineError, ForbiddenError
from toolspeak.events import ContentDelta, ReasoningDelta, TextDelta
from toolspeak.json_codec import as_text

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_NOT_SENT_BACK = ("role", "token_id", "channel", "index", "annotations")
_FAILED = ("error", "abort", "insufficient_system_resource", "network_error")


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None
    """DeepSeek's name."""
    cached_tokens: int | None = None
    """Moonshot's."""


class _Choice(Struct, gc=False):
    delta: Json | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None
    """Moonshot has it here."""


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: Json | None = None
    error: Any = None


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _CallPiece(Struct):
    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: _Function | None = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class ChatApi:
    def __init__(self, transport: Transport, takes_image_urls: bool = True) -> None:
        self.takes_image_urls = takes_image_urls
        self._transport = transport

    def ignored(self, fields: Json) -> list[str]:
        return []

    async def answer(self, body: Json, answer: ChatResponse) -> AsyncGenerator[TextDelta | None, None]:
        transport, by_index = self._transport, dict[int | None, NativeCall]()
        async with aclosing(transport.events("/v1/chat/completions", {**body, "stream": True})) as events:
            async for data in events:
                if data == DONE:
                    answer.stop = answer.stop or ("eos" if answer.events else None)
                    break
                chunk = transport.decode(data, _CHUNK)
                if chunk.error:
                    raise transport.failure(200, data)
                if chunk.usage or chunk.timings:
                    _count(chunk.usage, chunk.timings or {}, answer)
                if not chunk.choices:
                    continue
                choice = chunk.choices[0]
                answer.events += 1
                delta = choice.delta or {}
                if len(delta) == 1 and type(text := delta.get("content")) is str:  # As nearly all are.
                    answer.content.append(text)
                    yield ContentDelta(text)
                else:
                    for piece in self._read(delta, answer, by_index) or (None,):
                        yield piece
                if choice.finish_reason:
                    self._finish(choice, answer)
        if not answer.stop:
            raise transport.ended_early()

    def _read(self, delta: Json, answer: ChatResponse, by_index: dict[int | None, NativeCall]) -> list[TextDelta]:
        thought = text = ""
        for name, value in delta.items():
            if value is None or name in _NOT_SENT_BACK:
                continue
            if name in REASONING_FIELDS and isinstance(value, str):
                # Some send it under two names.
                if value and not thought:
                    thought, answer.reasoning_field = value, name
                answer.reasoning_field = answer.reasoning_field or name
            elif name in ("content", "refusal"):
                more_thought, more_text = self._parts(value)
                thought, text = thought + more_thought, text + more_text
            elif name == "tool_calls":
                for piece in self._as(list[Json], value):
                    _add_to_calls(self._as(_CallPiece, piece), piece, answer, by_index)
            elif name == "reasoning_details":
                for detail in self._as(list[Json], value):
                    _add_detail(detail, answer.fields.setdefault(name, []))
                answer.fields.setdefault(name, [])
            elif isinstance(value, str | list) and type(answer.fields.get(name)) is type(value):
                answer.fields[name] += value
            else:
                answer.fields[name] = value
        if not thought and "reasoning" not in delta:
            thought = "".join(as_text(d.get("text") or d.get("summary")) for d in delta.get("reasoning_details") or ())
        answer.reasoning += [thought] * bool(thought)
        answer.content += [text] * bool(text)
        return [kind(piece) for kind, piece in ((ReasoningDelta, thought), (ContentDelta, text)) if piece]

    def _parts(self, content: Any) -> tuple[str, str]:
        """Reasoning and text. Mistral sends both as typed parts."""
        if isinstance(content, str):
            return "", content
        parts = self._as(list[Json], content)
        thoughts = ["".join(self._parts(part["thinking"])) for part in parts if part.get("thinking")]
        return "".join(thoughts), "".join(as_text(part.get("text")) for part in parts)

    def _as(self, shape: Any, value: Any) -> Any:
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            raise EngineError(f"{self._transport.name} sent a message that is unreadable: {error}") from None

    def _finish(self, choice: _Choice, answer: ChatResponse) -> None:
        if choice.finish_reason == "content_filter":
            raise ForbiddenError(f"the content filter of {self._transport.name} ended the turn")
        if choice.finish_reason in _FAILED:
            raise EngineError(f"{self._transport.name} gave up the turn, with the reason {choice.finish_reason}")
        answer.stop = "length" if choice.finish_reason in ("length", "max_tokens", "model_length") else "eos"
        _count(choice.usage, {}, answer)


def _count(usage: _Usage | None, timings: Json, answer: ChatResponse) -> None:
    answer.timings |= {name: value for name, value in timings.items() if isinstance(value, int | float)}
    if not usage:
        return
    of_prompt, of_output = usage.prompt_tokens_details or _Details(), usage.completion_tokens_details or _Details()
    cached = [n for n in (of_prompt.cached_tokens, usage.prompt_cache_hit_tokens, usage.cached_tokens) if n is not None]
    answer.knows_cache = bool(cached)
    answer.usage = Usage(
        usage.prompt_tokens or 0, max(cached, default=0), usage.completion_tokens or 0, of_output.reasoning_tokens or 0
    )


def _add_to_calls(piece: _CallPiece, raw: Json, answer: ChatResponse, by_index: dict[int | None, NativeCall]) -> None:
    """Some providers give no index, or the same to all calls. Some repeat the id and name in each piece."""
    function, call = piece.function or _Function(), by_index.get(piece.index)
    has_another_id = call and piece.id and call.id and piece.id != call.id
    begins_anew = call and call.arguments.rstrip().endswith("}") and as_text(function.arguments).startswith("{")
    if not call or (function.name and (has_another_id or (begins_anew and not piece.id))):
        call = by_index[piece.index] = NativeCall()
        answer.calls.append(call)
    call.id = call.id or piece.id or ""
    if name := function.name:
        call.name = name if name.startswith(call.name) else call.name + name
    call.arguments += as_text(function.arguments)
    call.fields |= {name: value for name, value in raw.items() if name not in _CallPiece.__struct_fields__ and value}


def _add_detail(piece: Json, details: list[Json]) -> None:
    """OpenRouter streams a detail in pieces, its signature last, and wants it back whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(piece.get("type")))
    last = details[-1] if details else {}
    is_same = all(None in (last.get(name), piece.get(name)) or last[name] == piece[name] for name in ("id", "index"))
    if key and is_same and last.get("type") == piece["type"] and not (last.get("signature") and piece.get(key)):
        text = as_text(last.get(key)) + as_text(piece.get(key))
        last |= {name: value for name, value in piece.items() if value or name not in last} | {key: text}
    else:
        details.append(dict(piece))
