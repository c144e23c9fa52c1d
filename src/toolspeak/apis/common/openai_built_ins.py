"""The Responses API's own tools that the client runs. OpenAI's models know them; any other is shown a function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, structs

from toolspeak.json_codec import as_text

Fields = dict[str, Any]


@dataclass(frozen=True)
class BuiltIn:
    function: Callable[[Fields], Fields]
    """Makes a function's description and parameters from the client's tool object."""
    item: Callable[[str], Fields]
    """Makes the fields of a call's item from its arguments. It raises `msgspec.DecodeError` if they do not fit."""
    field: str
    """The field of the item that holds the arguments."""


class _Operation(Struct):
    type: Literal["create_file", "update_file", "delete_file"]
    path: str
    diff: str | None = None

    def __post_init__(self) -> None:
        if self.diff is None and self.type != "delete_file":
            raise ValueError("the diff is missing")


class _ShellAction(Struct):
    commands: list[str]
    timeout_ms: int | None = None
    max_output_length: int | None = None


class _LocalShellAction(Struct):
    command: list[str]
    env: dict[str, str] = {}
    working_directory: str | None = None
    timeout_ms: int | None = None


def _object(required: list[str], **properties: Fields) -> Fields:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


_STRINGS = {"type": "array", "items": {"type": "string"}, "minItems": 1}
_TIMEOUT = {"type": "integer", "description": "How long it may run, in milliseconds."}
_DIFF = (
    "To create a file: all of its lines, each with + in front. To update one: hunks, each of which opens with a line "
    "`@@`, and has lines with a space in front for context, - to remove and + to add. "
    "No line numbers and no file header."
)


def _apply_patch(_: Fields) -> Fields:
    parameters = _object(
        ["type", "path"],
        type={"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
        path={"type": "string"},
        diff={"type": "string", "description": _DIFF},
    )
    needs_a_diff = [{"required": ["diff"]}, {"properties": {"type": {"const": "delete_file"}}}]
    return {"description": "Creates, updates or deletes one file.", "parameters": {**parameters, "anyOf": needs_a_diff}}


def _shell(tool: Fields) -> Fields:
    description = "Runs shell commands, one after another, and returns the output of each."
    match tool:
        case {"environment": {"skills": list(skills)}} if skills:
            description += f" To use one of these skills, first read SKILL.md at its path: {as_text(skills)}"
    limit = {"type": "integer", "description": "The most characters of output to return."}
    parameters = _object(["commands"], commands=_STRINGS, timeout_ms=_TIMEOUT, max_output_length=limit)
    return {"description": description, "parameters": parameters}


def _local_shell(_: Fields) -> Fields:
    parameters = _object(
        ["command"],
        command={**_STRINGS, "description": "The program and its arguments. No shell reads them."},
        working_directory={"type": "string"},
        env={"type": "object", "additionalProperties": {"type": "string"}, "default": {}},
        timeout_ms=_TIMEOUT,
    )
    return {"description": "Runs a program and returns its output.", "parameters": parameters}


def _tool_search(tool: Fields) -> Fields:
    return {
        "description": tool.get("description") or "Finds further tools, which can then be called.",
        "parameters": tool.get("parameters") or _object(["query"], query={"type": "string"}),
    }


def _as(shape: type[Struct], field: str, arguments: str) -> Fields:
    """Convert arguments to an item's field.

    A model that has seen such items may wrap its arguments in the field's name.
    """
    outer = msgspec.json.decode(arguments, type=dict[str, Raw])
    return structs.asdict(msgspec.json.decode(outer.get(field, arguments), type=shape))


def _operation(arguments: str) -> Fields:
    operation = _as(_Operation, "operation", arguments)
    if operation["type"] == "delete_file":
        del operation["diff"]
    return {"operation": operation}


BUILT_INS = {
    "apply_patch": BuiltIn(_apply_patch, _operation, "operation"),
    "shell": BuiltIn(_shell, lambda arguments: {"action": _as(_ShellAction, "action", arguments)}, "action"),
    "local_shell": BuiltIn(
        _local_shell,
        lambda arguments: {"action": {"type": "exec", **_as(_LocalShellAction, "action", arguments)}},
        "action",
    ),
    "tool_search": BuiltIn(
        _tool_search, lambda arguments: {"execution": "client", "arguments": Raw(arguments)}, "arguments"
    ),
}


def runs_on_the_client(tool: Fields) -> bool:
    match tool:
        case {"type": "tool_search"}:
            return tool.get("execution") == "client"
        case {"type": "shell", "environment": {"type": place}}:
            return bool(place == "local")
    return tool.get("type") in ("apply_patch", "shell", "local_shell")


def replayed_arguments(kind: str, item: Fields) -> str:
    """Return a replayed item's arguments, without the fields that the model did not write."""
    given = item.get(BUILT_INS[kind].field)
    if isinstance(given, dict) and kind != "tool_search":
        given = {key: value for key, value in given.items() if value is not None and (key, value) != ("type", "exec")}
    return as_text(given)


def result_text(kind: str, item: Fields) -> str:
    output = item.get("output")
    if kind == "apply_patch":
        verdict = "The patch failed." if item.get("status") == "failed" else "The patch was applied."
        return f"{verdict}\n{as_text(output)}".strip()
    return "\n\n".join(map(_command_result, output)) if isinstance(output, list) else as_text(output)


def _command_result(result: Any) -> str:
    match result:
        case {"outcome": {"type": "timeout"}}:
            ending = "It ran out of time."
        case {"outcome": {"exit_code": code}}:
            ending = f"Exit code: {as_text(code)}"
        case _:
            return as_text(result)
    streams = (f"{name}:\n{as_text(result[name])}" for name in ("stdout", "stderr") if result.get(name))
    return "\n".join([ending, *streams])
