"""Translates OpenAI's kinds of tool to the plain functions that models know, and their calls back again."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from toolspeak.apis.common.custom_tools import custom_input, custom_parameters
from toolspeak.apis.common.openai_built_ins import BUILT_INS, runs_on_the_client
from toolspeak.apis.common.toolbox import Toolbox
from toolspeak.apis.common.wire import hosted_tool_note
from toolspeak.conversation import ChatMessage, LoadedTools, Tool, ToolChoice, read_tools
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic, ToolCall
from toolspeak.json_codec import as_text


@dataclass(frozen=True)
class _Origin:
    kind: str
    name: str
    namespace: str = ""


def flat_name(item: dict[str, Any]) -> str:
    name, namespace = as_text(item.get("name")), as_text(item.get("namespace"))
    return f"{namespace.rstrip('_')}__{name}" if namespace and name else name


class ToolSet:
    def __init__(self, tools: Sequence[Any], api: Literal["chat", "responses"], notes: list[Diagnostic]) -> None:
        self._api = api
        self._notes = notes
        self._origins: dict[str, _Origin] = {}
        objects = [tool for tool in tools if isinstance(tool, dict)]
        self._taken = {as_text(_fields(tool).get("name")) for tool in objects}
        # Without a search that the client runs, a deferred tool could never be found.
        self._defers = any(tool.get("type") == "tool_search" and runs_on_the_client(tool) for tool in objects)
        self._toolbox = Toolbox(self._read(tools), notes)

    def load(self, tools: Any) -> LoadedTools:
        return self._toolbox.load(self._read(tools if isinstance(tools, list) else []))

    def usable(self, history: Sequence[ChatMessage], choice: ToolChoice) -> tuple[Tool, ...]:
        return self._toolbox.usable(history, choice.names)

    def name_of_built_in(self, kind: str) -> str:
        return f"built_in_{kind}" if kind in self._taken else kind

    def is_custom(self, name: str) -> bool:
        return name in self._origins and self._origins[name].kind == "custom"

    def item(self, call: ToolCall) -> dict[str, Any]:
        """Return the fields of a call's item in the Responses API."""
        origin = self._origins.get(call.name) or _Origin("function", call.name)
        # Arguments that do not make such an item go out as a function call, so that nothing is invented or lost.
        with suppress(msgspec.DecodeError):
            if origin.kind in BUILT_INS:
                return {
                    "type": f"{origin.kind}_call",
                    "call_id": call.id,
                    **BUILT_INS[origin.kind].item(call.arguments),
                }
        named = {"call_id": call.id, "name": origin.name} | (
            {"namespace": origin.namespace} if origin.namespace else {}
        )
        if origin.kind == "custom":
            return {"type": "custom_tool_call", **named, "input": custom_input(call.arguments)}
        return {"type": "function_call", **named, "arguments": call.arguments}

    def choice(self, choice: str | dict[str, Any] | None, parallel: bool | None) -> ToolChoice:
        parallel = parallel is not False
        match choice:
            case None | "auto":
                return ToolChoice("auto", parallel=parallel)
            case "none":
                return ToolChoice("none")
            case "required" | "any":
                return ToolChoice("required", parallel=parallel)
            case {"allowed_tools": dict(allowed)}:
                return self.choice(allowed, parallel)
            case {"mode": "auto" | "required" as mode, "tools": list(tools)}:
                names = tuple(dict.fromkeys(name for tool in tools for name in self._names_meant(tool)))
                if mode == "required" and not names:
                    self._notes.append(Diagnostic("tool-left-out", "a call is required, but no tool here is allowed"))
                return ToolChoice(mode, names, parallel) if names else ToolChoice("none")
            case dict() if names := tuple(self._names_meant(choice)):
                return ToolChoice("required", names, parallel=False)
        raise RequestError(f"tool_choice must be 'auto', 'none', 'required' or a named function, not {as_text(choice)}")

    def _names_meant(self, tool: Any) -> list[str]:
        """Return the names of the functions that a tool choice stands for. A hosted tool stands for none."""
        kind = tool.get("type") or "function" if isinstance(tool, dict) else "function"
        if kind == "namespace":
            return [name for name, origin in self._origins.items() if origin.namespace == tool.get("name")]
        if kind not in ("function", "custom", "tool"):
            return [name for name, origin in self._origins.items() if origin.kind == kind]
        if not (isinstance(tool, dict) and (name := flat_name(_fields(tool)))):
            raise RequestError(f"tool_choice has a function with no name: {as_text(tool)[:100]}")
        return [name]

    def _read(self, tools: Sequence[Any]) -> list[Tool]:
        found = [pair for tool in tools for pair in self._functions(tool)]
        return [
            replace(tool, deferred=is_deferred, may_stream=self._may_stream(self._origins[tool.name].kind))
            for tool, (_, is_deferred) in zip(read_tools([function for function, _ in found]), found, strict=True)
        ]

    def _may_stream(self, kind: str) -> bool:
        """Whether a call can be sent in pieces.

        In Chat, nothing would show that a custom tool's input is unfinished.
        """
        return kind == "function" or (kind == "custom" and self._api == "responses")

    def _functions(self, tool: Any, namespace: str = "") -> Iterator[tuple[dict[str, Any], bool]]:
        """Yield the functions that a tool stands for, each with whether it is deferred."""
        if not isinstance(tool, dict):
            raise RequestError(f"each tool must be an object, not {as_text(tool)[:100]}")
        kind, given = as_text(tool.get("type", "function")), _fields(tool)
        if self._api == "responses" and kind == "namespace" and isinstance(tool.get("tools"), list):
            members = [
                found for member in tool["tools"] for found in self._functions(member, as_text(tool.get("name")))
            ]
            for first, _ in members[:1]:
                descriptions = map(as_text, (tool.get("description"), first["description"]))
                first["description"] = "\n\n".join(filter(None, descriptions))
            yield from members
        elif self._api == "responses" and runs_on_the_client(tool):
            name = self.name_of_built_in(kind)
            self._origins[name] = _Origin(kind, name)
            yield {"name": name, **BUILT_INS[kind].function(tool)}, False
        elif kind in ("function", "custom"):
            name = flat_name({"name": given.get("name"), "namespace": namespace})
            self._origins[name] = _Origin(kind, as_text(given.get("name")), namespace)
            yield self._function(kind, name, given), self._defers and given.get("defer_loading") is True
        else:
            self._notes.append(hosted_tool_note(kind))

    def _function(self, kind: str, name: str, given: dict[str, Any]) -> dict[str, Any]:
        function = {"name": name, "description": given.get("description")}
        if kind == "custom":
            return {**function, "parameters": custom_parameters(given.get("format"))}
        if self._api == "chat":
            return {"function": given}
        return {**function, "parameters": given.get("parameters"), "strict": given.get("strict") or None}


def _fields(tool: dict[str, Any]) -> dict[str, Any]:
    """Return a tool's own fields. Chat nests them under the name of the tool's type."""
    return next((tool[key] for key in ("function", "custom") if isinstance(tool.get(key), dict)), tool)
