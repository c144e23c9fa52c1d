"""The Responses API's kinds of tool, as the plain functions that models know, and back."""

import json
from dataclasses import dataclass
from typing import Any

from toolspeak.apis.wire import as_text, hosted_tool_note
from toolspeak.conversation import Tool, read_tools, well_formed
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic, ToolCall


@dataclass(frozen=True)
class _Origin:
    name: str
    namespace: str = ""
    custom: bool = False


def flat_name(item: dict[str, Any]) -> str:
    name, namespace = as_text(item.get("name")), as_text(item.get("namespace"))
    return f"{namespace.rstrip('_')}__{name}" if namespace and name else name


def custom_arguments(raw_input: Any) -> str:
    return json.dumps({"input": as_text(raw_input)}, ensure_ascii=False)


class ToolSet:
    def __init__(self, tools: list[Any], notes: list[Diagnostic]) -> None:
        self._origins: dict[str, _Origin] = {}
        self._notes = notes
        self.tools: tuple[Tool, ...] = read_tools([function for tool in tools for function in self._functions(tool)])

    def item(self, call: ToolCall) -> dict[str, Any]:
        """The fields of the output item for a call."""
        origin = self._origins.get(call.name) or _Origin(call.name)
        named = {
            "call_id": call.id,
            "name": origin.name,
            **({"namespace": origin.namespace} if origin.namespace else {}),
        }
        if not origin.custom:
            return {"type": "function_call", **named, "arguments": call.arguments}
        match json.loads(call.arguments, parse_int=str):
            case {"input": str(text)}:
                return {"type": "custom_tool_call", **named, "input": well_formed(text)}
        return {"type": "custom_tool_call", **named, "input": call.arguments}

    def _functions(self, tool: Any, namespace: str = "") -> list[dict[str, Any]]:
        if not isinstance(tool, dict):
            raise RequestError(f"each tool must be an object, not {as_text(tool)[:100]}")
        kind = tool.get("type", "function")
        if kind == "namespace" and isinstance(tool.get("tools"), list):
            members = [
                found for member in tool["tools"] for found in self._functions(member, as_text(tool.get("name")))
            ]
            for first in members[:1]:
                descriptions = map(as_text, (tool.get("description"), first["description"]))
                first["description"] = "\n\n".join(filter(None, descriptions))
            return members
        if kind not in ("function", "custom"):
            self._notes.append(hosted_tool_note(kind))
            return []
        given = tool["function"] if isinstance(tool.get("function"), dict) else tool
        name = flat_name({**given, "namespace": namespace})
        self._origins[name] = _Origin(as_text(given.get("name")), namespace, custom=kind == "custom")
        function = {"name": name, "description": given.get("description")}
        if kind == "custom":
            return [{**function, "parameters": _one_string(given.get("format"))}]
        return [{**function, "parameters": given.get("parameters"), "strict": given.get("strict") or None}]


def _one_string(input_format: Any) -> dict[str, Any]:
    description = "The tool's whole input, as plain text."
    match input_format:
        case {"definition": str(definition)}:
            description += f" It must match this {as_text(input_format.get('syntax'))} grammar:\n{definition}"
    properties = {"input": {"type": "string", "description": description}}
    return {"type": "object", "properties": properties, "required": ["input"], "additionalProperties": False}
