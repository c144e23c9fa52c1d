"""The adapter for any server that has OpenAI's `/chat/completions`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec import Struct

from toolspeak.backends.chat.protocol import (
    CONTEXT_IS_FULL,
    REASONING_FIELDS,
    CallFragment,
    ChatOutput,
    Json,
    MessageFields,
    ScoredToken,
    Scores,
    Stopped,
    UsageReport,
)
from toolspeak.backends.transport import DONE, PROGRESS, Transport
from toolspeak.conversation import Usage
from toolspeak.errors import EngineError, ForbiddenError
from toolspeak.events import ContentDelta, ReasoningDelta
from toolspeak.json_codec import as_text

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
    """This is DeepSeek's name for the cached tokens."""
    cached_tokens: int | None = None
    """This is Moonshot's name for the cached tokens."""


class _Logprobs(Struct):
    content: list[ScoredToken] | None = None


class _Choice(Struct, gc=False):
    delta: Json | None = None
    logprobs: _Logprobs | None = None
    stop_reason: Any = ""
    matched_stop: Any = ""
    """vLLM and SGLang name the stop string that fired in these fields. If none did, they put a token or null there."""
    finish_reason: str | None = None
    usage: _Usage | None = None
    """Moonshot reports the usage inside the choice."""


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
    """Implements `Upstream`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def ignored(self, fields: Json) -> list[str]:
        return []

    async def answer(self, body: Json) -> AsyncGenerator[ChatOutput, None]:
        transport, has_begun, has_stopped, reasoning_field = self._transport, False, False, ""
        async with aclosing(transport.events("/v1/chat/completions", {**body, "stream": True})) as events:
            async for data in events:
                if data == PROGRESS:
                    yield MessageFields()
                    continue
                if data == DONE:
                    if has_begun and not has_stopped:
                        has_stopped = True
                        yield Stopped("eos", reason="")
                    break
                chunk = transport.decode(data, _CHUNK)
                if chunk.error:
                    raise transport.failure(200, data)
                if chunk.usage or chunk.timings:
                    yield _usage_report(chunk.usage, chunk.timings or {})
                if not chunk.choices:
                    continue
                has_begun, choice = True, chunk.choices[0]
                delta = choice.delta or {}
                if choice.logprobs and choice.logprobs.content:
                    yield Scores(tuple(token.score for token in choice.logprobs.content))
                if len(delta) == 1 and type(text := delta.get("content")) is str and text:  # Most chunks are just this.
                    yield ContentDelta(text)
                else:
                    if (named := _reasoning_field(delta, reasoning_field)) != reasoning_field:
                        yield MessageFields(reasoning_field=(reasoning_field := named))
                    for piece in self._read(delta) or (MessageFields(),):
                        yield piece
                if choice.finish_reason:
                    has_stopped = True
                    yield _usage_report(choice.usage, {})
                    yield self._stopped(choice.finish_reason, choice)
        if not has_stopped:
            raise transport.ended_early()

    def _read(self, delta: Json) -> list[ChatOutput]:
        thought = text = ""
        fields, fragments = Json(), list[CallFragment]()
        for name, value in delta.items():
            if value is None or name in _NOT_SENT_BACK:
                continue
            if name in REASONING_FIELDS and isinstance(value, str):
                thought = thought or value  # Some providers send the same text under two names.
            elif name in ("content", "refusal"):
                more_thought, more_text = self._parts(value)
                thought, text = thought + more_thought, text + more_text
            elif name == "tool_calls":
                fragments += map(self._fragment, self._as(list[Json], value))
            else:
                fields[name] = self._as(list[Json], value) if name == "reasoning_details" else value
        if not thought and "reasoning" not in delta:
            thought = "".join(as_text(d.get("text") or d.get("summary")) for d in fields.get("reasoning_details", ()))
        texts = [kind(piece) for kind, piece in ((ReasoningDelta, thought), (ContentDelta, text)) if piece]
        return [*texts, *fragments, MessageFields(fields)] if fields else [*texts, *fragments]

    def _fragment(self, raw: Json) -> CallFragment:
        piece: _CallPiece = self._as(_CallPiece, raw)
        function = piece.function or _Function()
        fields = {name: value for name, value in raw.items() if name not in _CallPiece.__struct_fields__ and value}
        return CallFragment(piece.index, piece.id or "", function.name or "", as_text(function.arguments), fields)

    def _parts(self, content: Any) -> tuple[str, str]:
        """Split content into reasoning and text. Mistral sends both in one list of typed parts."""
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

    def _stopped(self, reason: str, choice: _Choice) -> Stopped:
        if reason == "content_filter":
            raise ForbiddenError(f"the content filter of {self._transport.name} ended the turn")
        if reason in _FAILED:
            raise EngineError(f"{self._transport.name} gave up the turn, with the reason {reason}")
        is_cut = reason in ("length", "max_tokens", "model_length", CONTEXT_IS_FULL)
        may_be_a_string = isinstance(choice.stop_reason, str) and isinstance(choice.matched_stop, str)
        return Stopped("length" if is_cut else "eos", reason, may_be_a_string)


def _reasoning_field(delta: Json, so_far: str) -> str:
    """Return the name under which the reasoning arrives. A field that has text counts for more than an empty one."""
    names = [name for name, value in delta.items() if name in REASONING_FIELDS and isinstance(value, str)]
    return next((name for name in names if delta[name]), so_far or next(iter(names), ""))


def _usage_report(usage: _Usage | None, timings: Json) -> UsageReport:
    numbers = {name: value for name, value in timings.items() if isinstance(value, int | float)}
    if not usage:
        return UsageReport(None, timings=numbers)
    of_prompt, of_output = usage.prompt_tokens_details or _Details(), usage.completion_tokens_details or _Details()
    cached = [n for n in (of_prompt.cached_tokens, usage.prompt_cache_hit_tokens, usage.cached_tokens) if n is not None]
    counted = Usage(
        usage.prompt_tokens or 0, max(cached, default=0), usage.completion_tokens or 0, of_output.reasoning_tokens or 0
    )
    return UsageReport(counted, bool(cached), numbers)
