"""Reads a Chat Completions request."""

from typing import Annotated, Any

from msgspec import Meta

from toolspeak.apis.common.content import content_of, parts_of, text_of
from toolspeak.apis.common.custom_tools import custom_arguments
from toolspeak.apis.common.fields import Alternatives, CommonBody, with_common_fields
from toolspeak.apis.common.openai_tools import ToolSet
from toolspeak.apis.common.wire import convert
from toolspeak.conversation import ChatMessage, Reporting, Request, Role
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic, ToolCall
from toolspeak.json_codec import as_text

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_REASONING_FIELDS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "thinking",
    "thinking_blocks",
    "reasoning_details",
)
_REASONING_PARTS = ("thinking", "reasoning", "redacted_thinking")


class ChatBody(CommonBody):
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    stream_options: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    logprobs: bool | Alternatives | None = None
    top_logprobs: Alternatives | None = None
    n_probs: Alternatives | None = None
    return_token_ids: bool | None = None
    modalities: list[str] | None = None
    functions: list[Any] | None = None


def read_chat(decoded: Any) -> tuple[Request, ChatBody, ToolSet]:
    body = convert(decoded, ChatBody)
    _refuse_other_shapes(body)
    notes: list[Diagnostic] = []
    tools = ToolSet(body.tools or (), "chat", notes)
    history = tuple(_entry(message, index, tools, notes) for index, message in enumerate(body.messages))
    choice = tools.choice(body.tool_choice, body.parallel_tool_calls)
    request = Request(
        history=history,
        tools=tools.usable(history, choice),
        tool_choice=choice,
        reporting=Reporting(_alternatives(body), token_ids=bool(body.return_token_ids)),
        chat_fields={name: value for name, value in decoded.items() if name not in ("messages", "tools")},
        diagnostics=tuple(notes),
        api="chat",
    )
    return with_common_fields(request, body, decoded), body, tools


def _refuse_other_shapes(body: ChatBody) -> None:
    if set(body.modalities or ()) - {"text"}:
        raise RequestError(f"modalities is {body.modalities}, but the only output is text")
    if body.functions and not body.tools:
        raise RequestError("the old `functions` field is not supported; send `tools`")


def _alternatives(body: ChatBody) -> int | None:
    if body.logprobs is True:
        return body.top_logprobs or 0
    if body.top_logprobs and not body.logprobs:
        raise RequestError("top_logprobs needs logprobs to be true")
    return body.top_logprobs or body.logprobs or body.n_probs or None


def _entry(message: dict[str, Any], index: int, tools: ToolSet, notes: list[Diagnostic]) -> ChatMessage:
    role = _ROLES.get(as_text(message.get("role")))
    if role is None:
        notes.append(Diagnostic("history", f"messages[{index}] has the role {message.get('role')!r}, read as user"))
    content = message.get("content")
    if role != "assistant":
        # Moonshot's API declares tools in a system message, from which on they can be called.
        loaded = (tools.load(message["tools"]),) if role == "system" and message.get("tools") else ()
        return ChatMessage(
            role or "user", (*content_of(content, notes), *loaded), call_id=as_text(message.get("tool_call_id"))
        )
    parts = parts_of(content)
    thoughts = [part for part in parts if part.get("type") in _REASONING_PARTS]
    sources = [*(message.get(name) for name in _REASONING_FIELDS), thoughts]
    calls = message.get("tool_calls") or message.get("function_call") or []
    text = text_of([part for part in parts if part.get("type") not in _REASONING_PARTS], notes)
    return ChatMessage(
        "assistant",
        (text or as_text(message.get("refusal")),),
        reasoning=next(filter(None, map(_reasoning_text, sources)), ""),
        calls=tuple(_call(call) for call in (calls if isinstance(calls, list) else [calls]) if isinstance(call, dict)),
        reasoning_details=tuple(part for part in parts_of(message.get("reasoning_details")) if _is_a_detail(part)),
        is_finished=message.get("partial") is False,
        speaker=as_text(message.get("name")) if message.get("partial") else "",
    )


def _is_a_detail(part: dict[str, Any]) -> bool:
    return as_text(part.get("type")).startswith("reasoning.")


def _reasoning_text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_reasoning_text, value))
    if isinstance(value, dict):
        return _reasoning_text(next(filter(None, map(value.get, ("thinking", "text", "reasoning", "content"))), ""))
    return value if isinstance(value, str) else ""


def _call(call: dict[str, Any]) -> ToolCall:
    if isinstance(custom := call.get("custom"), dict):
        name = as_text(custom.get("name")) or "unknown"
        return ToolCall(as_text(call.get("id")), name, custom_arguments(custom.get("input")))
    function = call["function"] if isinstance(call.get("function"), dict) else call
    return ToolCall(
        as_text(call.get("id")), as_text(function.get("name")) or "unknown", as_text(function.get("arguments"))
    )
