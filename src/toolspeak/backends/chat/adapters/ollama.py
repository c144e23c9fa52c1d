"""Ollama, through its own `/api/chat`. Only there can it be told not to cut a long prompt in silence."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec import Struct

from toolspeak.backends.chat.adapters.ollama_tools import as_ollama_keeps_it
from toolspeak.backends.chat.protocol import (
    CallFragment,
    ChatOutput,
    Json,
    MessageFields,
    ScoredToken,
    Scores,
    Stopped,
    UsageReport,
)
from toolspeak.backends.transport import Transport
from toolspeak.conversation import Usage, read_answer_format
from toolspeak.errors import ContextOverflowError, ToolspeakError
from toolspeak.events import ContentDelta, ReasoningDelta
from toolspeak.json_codec import as_text

_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "stop")},
    **{name: name for name in ("presence_penalty", "frequency_penalty", "repeat_penalty", "repeat_last_n")},
    "repetition_penalty": "repeat_penalty",
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
}
_OTHERWISE_SERVED = (
    *("options", "keep_alive", "think", "response_format", "logprobs", "top_logprobs"),
    *("tool_choice", "parallel_tool_calls", "stream_options", "user", "metadata", "store", "prompt_cache_key"),
)


class _Function(Struct):
    name: str = ""
    arguments: msgspec.Raw = msgspec.Raw(b"{}")


class _Call(Struct):
    function: _Function
    id: str = ""


class _Message(Struct, gc=False):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_Call] | None = None


class _Line(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    logprobs: list[ScoredToken] | None = None
    error: Any = None


class _Model(Struct):
    name: str
    digest: str = ""
    context_length: int | None = None


class Models(Struct):
    models: list[_Model] | None = None


_LINE = msgspec.json.Decoder(_Line)


async def contexts_in_force(transport: Transport) -> dict[str, int | None]:
    """Return the context size of each model that Ollama has loaded."""
    with suppress(ToolspeakError):
        return {model.name: model.context_length for model in (await transport.call("/api/ps", Models)).models or ()}
    return {}


class Ollama:
    """Implements `Upstream`."""

    def __init__(self, transport: Transport, capabilities: Collection[str], context: int | None) -> None:
        """If `context` is None, Ollama uses its own setting for the context size."""
        self._transport = transport
        self._capabilities = capabilities
        self._context = context

    def ignored(self, fields: Json) -> list[str]:
        return [name for name in fields if name not in _OPTIONS and name not in _OTHERWISE_SERVED]

    async def answer(self, body: Json) -> AsyncGenerator[ChatOutput, None]:
        transport, is_done = self._transport, False
        try:
            async with aclosing(transport.events("/api/chat", self._native(body), is_json_lines=True)) as lines:
                async for data in lines:
                    line = transport.decode(data, _LINE)
                    if line.error:
                        raise transport.failure(200, data)
                    is_done |= line.done
                    for piece in _read(line) or (MessageFields(),):
                        yield piece
        except ContextOverflowError:
            limit = (await contexts_in_force(transport)).get(body["model"], self._context)
            held = f"Ollama holds {limit} tokens of it" if limit else "Ollama's context is too small"
            cure = f"{held}, so start toolspeak with a larger --ctx-size, or Ollama with OLLAMA_CONTEXT_LENGTH"
            raise ContextOverflowError(None, limit, cure) from None
        if not is_done:
            raise transport.ended_early()

    def _native(self, body: Json) -> Json:
        options = {_OPTIONS[name]: value for name, value in body.items() if name in _OPTIONS}
        options |= {"num_ctx": self._context} if self._context else {}
        options |= body["options"] if isinstance(body.get("options"), dict) else {}
        wanted, choice, tools = (
            read_answer_format(body.get("response_format")),
            body.get("tool_choice"),
            body.get("tools"),
        )
        # Ollama has no `tool_choice`, so the model is shown only the tools that it may call.
        if choice == "none" or isinstance(choice, dict):
            tools = [
                tool
                for tool in tools or ()
                if choice != "none" and tool["function"]["name"] == choice["function"]["name"]
            ]
        native = {
            "model": body["model"],
            "messages": _messages(body["messages"]),
            "tools": tools and list(map(as_ollama_keeps_it, tools)),
            "options": options,
            "format": wanted and wanted.schema,
            "think": body.get("think") if "thinking" in self._capabilities else None,
            **{name: body.get(name) for name in ("keep_alive", "logprobs", "top_logprobs")},
            "truncate": False,
            "shift": False,
        }
        return {name: value for name, value in native.items() if value is not None}


def _read(line: _Line) -> list[ChatOutput]:
    message, pieces = line.message or _Message(), list[ChatOutput]()
    if line.logprobs:
        pieces.append(Scores(tuple(token.score for token in line.logprobs)))
    if message.thinking:
        pieces += MessageFields(reasoning_field="reasoning_content"), ReasoningDelta(message.thinking)
    if message.content:
        pieces.append(ContentDelta(message.content))
    for call in message.tool_calls or ():
        arguments = bytes(call.function.arguments).decode(errors="replace")
        pieces.append(CallFragment(id=call.id, name=call.function.name, arguments=arguments, is_whole=True))
    if line.done:
        pieces.append(UsageReport(Usage(line.prompt_eval_count, 0, line.eval_count)))
        pieces.append(Stopped("length" if line.done_reason == "length" else "eos"))
    return pieces


def _messages(messages: list[Json]) -> list[Json]:
    native, names = [], dict[str, str]()
    for message in messages:
        content = message.get("content") or ""
        parts: list[Json] = content if isinstance(content, list) else [{"text": content}]
        own: Json = {"role": message["role"], "content": "".join(as_text(part.get("text")) for part in parts)}
        own["images"] = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
        own["thinking"] = message.get("reasoning_content", "")
        for call in message.get("tool_calls", ()):
            names[call["id"]] = call["function"]["name"]
            function = {"name": names[call["id"]], "arguments": msgspec.Raw(call["function"]["arguments"])}
            own.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if call_id := message.get("tool_call_id"):
            own |= {"tool_call_id": call_id, "tool_name": names[call_id]}
        native.append(own)
    return native
