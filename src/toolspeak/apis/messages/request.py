"""Reads an Anthropic Messages request."""

import re
from typing import Annotated, Any

from msgspec import Meta, structs

from toolspeak.apis.common.content import content_of, on_lines, parts_of, text_of
from toolspeak.apis.common.fields import CommonBody, with_common_fields
from toolspeak.apis.common.toolbox import Toolbox
from toolspeak.apis.common.wire import add_to_turn, convert, hosted_tool_note
from toolspeak.apis.messages.built_in_tools import built_in_function, server_block_text
from toolspeak.conversation import (
    ChatMessage,
    Content,
    ContentPart,
    Request,
    ToolChoice,
    read_answer_format,
    read_tools,
)
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic, ToolCall
from toolspeak.json_codec import as_text

# Claude Code starts its system prompt with a hash that changes, which would keep prompts from sharing a prefix.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_ALL = ("all", {"type": "all"})
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_SUMMARY = "This is a summary of the conversation so far:\n\n"


class MessagesBody(CommonBody, kw_only=True):
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    system: Any = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: dict[str, Any] | None = None
    max_tokens: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = None
    stop_sequences: list[str] | None = None
    output_config: dict[str, Any] | None = None
    output_format: dict[str, Any] | None = None


def read_messages(decoded: Any) -> tuple[Request, MessagesBody]:
    body = convert(decoded, MessagesBody)
    if decoded.get("compaction") is not None:
        raise RequestError("toolspeak cannot compact a conversation; ask the model for a summary instead")
    if isinstance(thread := decoded.get("thread"), dict) and thread.get("type") == "continue":
        raise RequestError(
            "toolspeak keeps no threads, so it cannot continue one; send the whole history in `messages`"
        )
    reader = _Reader(body.tools or [], body.system)
    for message in body.messages:
        reader.add(message)
    config = body.output_config or {}
    wanted = config.get("format") if isinstance(config.get("format"), dict) else body.output_format
    choice = _tool_choice(body.tool_choice or {"type": "auto"})
    tools = reader.toolbox.usable(reader.history, choice.names)
    request = Request(
        history=tuple(reader.history),
        tools=tools,
        tool_choice=reader.toolbox.narrowed(choice, tools),
        max_tokens=body.max_tokens,
        stop=tuple(filter(None, body.stop_sequences or ())),
        answer_format=read_answer_format(wanted and {**wanted, "strict": True}),
        diagnostics=tuple(reader.notes),
        api="messages",
    )
    request = with_common_fields(request, body, decoded, config.get("effort"))
    return _with_context_edits(request, decoded.get("context_management")), body


def _with_context_edits(request: Request, management: Any) -> Request:
    """Claude Code asks for its old reasoning to be kept with an edit that clears none of it."""
    edits = parts_of(management.get("edits")) if isinstance(management, dict) else []
    keeping = [
        edit for edit in edits if as_text(edit.get("type")).startswith("clear_thinking") and edit.get("keep") in _ALL
    ]
    if not keeping:
        return request
    others = {name: value for name, value in request.other_fields.items() if name != "context_management"}
    return structs.replace(
        request,
        template_variables={"preserve_thinking": True, **request.template_variables},
        other_fields=others if keeping == edits else request.other_fields,
    )


def _tool_choice(choice: dict[str, Any]) -> ToolChoice:
    parallel = not choice.get("disable_parallel_tool_use")
    match choice:
        case {"type": "auto" | "none" as mode}:
            return ToolChoice(mode, parallel=parallel)
        case {"type": "any"}:
            return ToolChoice("required", parallel=parallel)
        case {"type": "tool", "name": str(name)}:
            return ToolChoice("required", (name,), parallel=False)
    raise RequestError(f"tool_choice must be of type auto, any, none, or tool with a name, not {as_text(choice)}")


def _function(tool: dict[str, Any]) -> dict[str, Any] | None:
    """Return a tool as an OpenAI function, or None for a hosted tool."""
    if "input_schema" not in tool and tool.get("type") not in (None, "custom"):
        return built_in_function(tool)
    return {"name": tool.get("name"), "description": tool.get("description"), "parameters": tool.get("input_schema")}


class _Reader:
    def __init__(self, tools: list[dict[str, Any]], system: Any) -> None:
        self.history: list[ChatMessage] = []
        self.notes: list[Diagnostic] = []
        own = [(tool, function) for tool in tools if (function := _function(tool))]
        hosted = [as_text(tool["type"]) for tool in tools if not _function(tool)]
        self.notes += map(hosted_tool_note, hosted)
        # Without the hosted search that would have loaded them, deferred tools could never be found.
        can_defer = not any(kind.startswith("tool_search") for kind in hosted)
        declared = (
            structs.replace(
                tool, strict=given.get("strict") is True, deferred=can_defer and given.get("defer_loading") is True
            )
            for tool, (given, _) in zip(read_tools([function for _, function in own]), own, strict=True)
        )
        self.toolbox = Toolbox(declared, self.notes)
        self._add_system(system)
        self._instructions = len(self.history)

    def _add_system(self, content: Any) -> None:
        parts: list[ContentPart] = []
        for block in parts_of(content):
            read = [_BILLING_HEADER.sub("", part) if isinstance(part, str) else part for part in self._parts(block)]
            if any(read):
                parts += ["\n\n", *read] if parts else read
        if parts:
            self.history.append(ChatMessage("system", tuple(parts)))

    def add(self, message: dict[str, Any]) -> None:
        given = parts_of(message.get("content"))
        blocks = self._after_compaction(given)
        if given and not blocks:
            return
        if message.get("role") in ("system", "developer"):
            self._add_system(blocks)
        elif message.get("role") == "assistant":
            # Citations cut one sentence into several blocks.
            between_blocks = "" if any(block.get("citations") for block in blocks) else "\n"
            for index, block in enumerate(blocks):
                if block.get("type") in _TOOL_CHANGES:
                    self._add_system([block])
                else:
                    add_to_turn(self.history, self._said(block), between_blocks if index else "\n\n")
        else:
            self.history += [self._result(block) for block in blocks if block.get("type") == "tool_result"]
            others = [block for block in blocks if block.get("type") != "tool_result"]
            if others or not blocks:
                self.history.append(ChatMessage("user", self._content(others)))

    def _after_compaction(self, blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Let each compaction block replace the history before it, and return the blocks that are left."""
        left: list[dict[str, Any]] = []
        for block in blocks:
            if block.get("type") != "compaction":
                left.append(block)
            elif summary := as_text(block.get("content")):  # A compaction that failed has none, and changes nothing.
                for change in parts_of(block.get("tool_changes")):
                    self._parts(change)
                # The messages that loaded tools are gone, so those tools are described again.
                loaded = (self.toolbox.loaded,) if self.toolbox.loaded.tools else ()
                self.history[self._instructions :], left = [ChatMessage("user", (_SUMMARY + summary, *loaded))], []
        return left

    def _said(self, block: dict[str, Any]) -> ChatMessage:
        match block.get("type"):
            case "thinking" | "redacted_thinking":
                return ChatMessage(
                    "assistant", reasoning=as_text(block.get("thinking")), turn_id=as_text(block.get("signature"))
                )
            case "tool_use":
                name = as_text(block.get("name")) or "unknown"
                return ChatMessage(
                    "assistant", calls=(ToolCall(as_text(block.get("id")), name, as_text(block.get("input"))),)
                )
        return ChatMessage("assistant", (server_block_text(block) or text_of([block], self.notes),))

    def _result(self, block: dict[str, Any]) -> ChatMessage:
        content = self._content(parts_of(block.get("content")))
        result = ChatMessage("tool", content, call_id=as_text(block.get("tool_use_id")))
        if block.get("is_error") and "error" not in result.text[:100].lower():
            return structs.replace(result, content=("Error: ", *content))
        return result

    def _content(self, blocks: list[dict[str, Any]]) -> Content:
        return on_lines(part for block in blocks for part in self._parts(block))

    def _parts(self, block: dict[str, Any]) -> Content:
        match block:
            case {"type": "tool_reference", "tool_name": str(name)}:
                tool = self.toolbox.by_name.get(name)
                return (self.toolbox.load([tool]) if tool else f"The tool {name} is no longer there.",)
            case {"type": "tool_addition", "tool": {"type": "tool_reference", "name": str(name)}} if (
                name in self.toolbox.by_name
            ):
                return (self.toolbox.load([self.toolbox.by_name[name]]),)
            case {"type": "tool_addition", "tool": {"definition": {"name": str(name)} as given}} if name and (
                function := _function(given)
            ):
                (defined,) = read_tools([function])
                return (self.toolbox.load([structs.replace(defined, strict=given.get("strict") is True)]),)
            case {"type": "tool_removal", "tool": {"type": "tool_reference", "name": str(name)}}:
                self.toolbox.removed.add(name)
                return (f"The tool {name} can no longer be called.",)
            case {"type": kind} if kind in _TOOL_CHANGES:
                message = f"left out a {kind} block, whose tool is unknown or is one that toolspeak cannot run"
                self.notes.append(Diagnostic("tool-left-out", message, as_text(block)[:2000]))
                return ()
        return content_of(server_block_text(block) or [block], self.notes)
