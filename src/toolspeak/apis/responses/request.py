"""Reads a Responses request, whose references to stored responses have been resolved."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Any

from msgspec import Struct, structs

from toolspeak.apis.common.content import content_of, parts_of, text_of
from toolspeak.apis.common.custom_tools import custom_arguments
from toolspeak.apis.common.fields import Alternatives, CommonBody, Limit, with_common_fields
from toolspeak.apis.common.openai_built_ins import BUILT_INS, replayed_arguments, result_text
from toolspeak.apis.common.openai_tools import ToolSet, flat_name
from toolspeak.apis.common.wire import add_to_turn, convert
from toolspeak.conversation import ChatMessage, Content, Reporting, Request, Role, Thinking, read_answer_format
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic, ToolCall
from toolspeak.json_codec import as_text
from toolspeak.thinking_hints import read_thinking

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant"}
_SEAL = "toolspeak1"


class _Text(Struct):
    format: dict[str, Any] | None = None


class ResponsesBody(CommonBody):
    input: str | list[dict[str, Any]] | None = None
    instructions: Any = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    max_output_tokens: Limit | None = None
    include: list[str] | None = None
    top_logprobs: Alternatives | None = None
    text: _Text | None = None
    store: bool | None = None
    previous_response_id: str | None = None
    conversation: Any = None
    background: bool | None = None
    max_tool_calls: int | None = None
    """This limits only hosted tools, and toolspeak runs none."""


def sealed(turn_id: str, reasoning: str) -> str:
    """Make an `encrypted_content`.

    It is opaque but not secret, and carries the reasoning so that no journal is needed.
    """
    return f"{_SEAL}.{turn_id}.{urlsafe_b64encode(reasoning.encode()).decode()}"


def _unsealed(content: str) -> tuple[str, str]:
    try:
        seal, turn_id, reasoning = content.split(".")
        return (turn_id, urlsafe_b64decode(reasoning).decode()) if seal == _SEAL else ("", "")
    except ValueError:
        return "", ""


def read_responses(decoded: Any) -> tuple[Request, ResponsesBody, ToolSet]:
    body = convert(decoded, ResponsesBody)
    if body.conversation:
        raise RequestError("conversation is not supported; send previous_response_id, or the whole history in `input`")
    if body.background:
        raise RequestError("background responses are not supported")
    if not body.input and not body.instructions:
        raise RequestError("`input` is missing or empty")
    items = input_items(body.input)
    if items and items[-1].get("type") == "compaction_trigger":
        raise RequestError("toolspeak cannot compact a conversation; ask the model for a summary instead")
    notes: list[Diagnostic] = []
    tools = ToolSet(body.tools or (), "responses", notes)
    history = [ChatMessage("system", content_of(body.instructions, notes))] if body.instructions else []
    for item in items:
        if item.get("type") == "configuration_update":
            body = _updated(body, item, notes)
        elif entry := _entry(item, tools, notes):
            add_to_turn(history, entry)
    choice = tools.choice(body.tool_choice, body.parallel_tool_calls)
    wants_scores = body.top_logprobs or "message.output_text.logprobs" in (body.include or ())
    request = Request(
        history=tuple(history),
        tools=tools.usable(history, choice),
        tool_choice=choice,
        reporting=Reporting(body.top_logprobs or 0 if wants_scores else None),
        max_tokens=body.max_output_tokens,
        answer_format=read_answer_format(body.text.format if body.text else None),
        diagnostics=tuple(notes),
        api="responses",
    )
    return with_common_fields(request, body, decoded), body, tools


def _updated(body: ResponsesBody, update: dict[str, Any], notes: list[Diagnostic]) -> ResponsesBody:
    """Apply a `configuration_update` item, whose settings hold from its place in the history on."""
    changes: dict[str, Any] = {}
    if isinstance(reasoning := update.get("reasoning"), dict) and read_thinking({}, efforts=[reasoning]) != Thinking():
        changes["reasoning"] = reasoning
    with suppress(RequestError):
        if text := convert(update.get("text") or {}, _Text).format:
            read_answer_format(text)
            changes["text"] = _Text(text)
    left_out = [name for name in ("reasoning", "text", "tools") if update.get(name) and name not in changes]
    done = f"applied {' and '.join(changes) or 'nothing'}, and left out {' and '.join(left_out) or 'nothing'}"
    notes.append(Diagnostic("history", f"of a configuration_update, {done}", as_text(update)[:2000]))
    return structs.replace(body, **changes)


def input_items(given: str | list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    return [{"role": "user", "content": given}] if given and isinstance(given, str) else list(given or ())


def _entry(item: dict[str, Any], tools: ToolSet, notes: list[Diagnostic]) -> ChatMessage | None:
    kind, is_finished = as_text(item.get("type")) or "message", item.get("status") == "completed"
    role, tool = _ROLES.get(as_text(item.get("role")), "user"), kind.removesuffix("_call")
    is_hosted = item.get("execution") == "server"
    match kind:
        case "message" if role == "assistant":
            text = text_of(item.get("content"), notes)
            return ChatMessage(role, (text,), turn_id=turn_of(item), is_finished=is_finished)
        case "message":
            return ChatMessage(role, content_of(item.get("content"), notes))
        case "reasoning":
            turn_id, reasoning = _unsealed(as_text(item.get("encrypted_content")))
            content, summary = (
                "".join(as_text(p.get("text")) for p in parts_of(item.get(f))) for f in ("content", "summary")
            )
            reasoning, turn_id = content or reasoning or summary, turn_id or turn_of(item)
            return ChatMessage("assistant", reasoning=reasoning, turn_id=turn_id, is_finished=is_finished)
        case "additional_tools" | "tool_search_output" if is_hosted or kind == "additional_tools":
            return ChatMessage("system", (tools.load(item.get("tools")),))
        case "function_call":
            return _call(item, flat_name(item), as_text(item.get("arguments")))
        case "custom_tool_call":
            return _call(item, flat_name(item), custom_arguments(item.get("input")))
        case _ if tool in BUILT_INS and not is_hosted:
            return _call(item, tools.name_of_built_in(tool), replayed_arguments(tool, item))
        case _ if (result := _result(kind, item, tools, notes)) is not None:
            # The result of `local_shell` has the call's id as its own.
            own_id = item.get("id") if kind == "local_shell_call_output" else None
            return ChatMessage("tool", result, call_id=as_text(item.get("call_id") or own_id))
    notes.append(Diagnostic("history", f"left out an item of type {kind!r}", as_text(item)[:2000]))
    return None


def _call(item: dict[str, Any], name: str, arguments: str) -> ChatMessage:
    return ChatMessage("assistant", calls=(ToolCall(as_text(item.get("call_id")), name or "unknown", arguments),))


def _result(kind: str, item: dict[str, Any], tools: ToolSet, notes: list[Diagnostic]) -> Content | None:
    tool = kind.removesuffix("_call_output")
    if tool in ("function", "custom_tool"):
        return content_of(item.get("output"), notes)
    if kind == "tool_search_output":
        loaded = tools.load(item.get("tools"))
        return (loaded if loaded.tools else "No tools were found.",)
    return (result_text(tool, item),) if tool in BUILT_INS else None


def turn_of(item: dict[str, Any]) -> str:
    """Return the id of an item's turn. An item's id is made of its kind, its turn's id and its place in the turn."""
    return as_text(item.get("id")).partition("_")[2].partition("_")[0]
