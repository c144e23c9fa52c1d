"""Puts together the calls that an upstream has parsed itself, and undoes what its parser did to them.

Such a parser may have had no schema, so that it sends numbers and lists as strings. It may also send a call twice.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from toolspeak.backends.chat.protocol import CallFragment, Json
from toolspeak.conversation import Tool
from toolspeak.cpu_budget import OverBudgetError, checkpoint, cpu_limit
from toolspeak.events import ToolCall
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.parsing.json_text import members, whole_object
from toolspeak.parsing.literals import as_object
from toolspeak.schemas.argument_types import ArgumentTypes, types_of
from toolspeak.schemas.json_types import type_of_value
from toolspeak.schemas.shapes import Shape
from toolspeak.syntax.heads.call_ids import named_tool
from toolspeak.text import well_formed
from toolspeak.turns.repetition import are_alike
from toolspeak.turns.review import CHECK_SECONDS

_WRAPPERS = ("arguments", "input")


@dataclass
class NativeCall:
    """A call as the upstream sent it. Nothing in it has been checked."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    fields: Json = field(default_factory=dict)


class NativeCalls:
    """Some providers give no index, or the same index to all calls. Some repeat the id and the name in each piece."""

    def __init__(self) -> None:
        self.all: list[NativeCall] = []
        self._by_index: dict[int | None, NativeCall] = {}

    def add(self, piece: CallFragment) -> None:
        call = None if piece.is_whole else self._by_index.get(piece.index)
        if not call or (piece.name and piece.id and call.id and piece.id != call.id):
            call = self._begin(piece, NativeCall())
        elif piece.arguments.startswith("{") and call.arguments.rstrip().endswith("}") and _decoded(call.arguments):
            call = self._after_whole_arguments(call, piece)
        call.id = call.id or piece.id
        if piece.name:
            call.name = piece.name if piece.name.startswith(call.name) else call.name + piece.name
        call.arguments += piece.arguments
        call.fields |= piece.fields

    @property
    def distinct(self) -> list[NativeCall]:
        """The calls, without those that were sent again under the same id."""
        kept: list[NativeCall] = []
        latest: dict[str, ToolCall] = {}
        for call in self.all:
            this = ToolCall(call.id, call.name, call.arguments)
            if not (call.id in latest and are_alike(latest[call.id], this)):
                kept.append(call)
            latest |= {call.id: this} if call.id else {}
        return kept

    def _after_whole_arguments(self, call: NativeCall, piece: CallFragment) -> NativeCall:
        """Return the call that a second object belongs to."""
        is_known = bool(call.id) or piece.index is not None
        if piece.name not in ("", call.name) or not is_known:
            return self._begin(piece, NativeCall())
        if _decoded(call.arguments) == [{}]:  # That only stood in for the real arguments.
            call.arguments = ""
            return call
        return self._begin(piece, NativeCall(call.id, call.name, fields=dict(call.fields)))

    def _begin(self, piece: CallFragment, call: NativeCall) -> NativeCall:
        self._by_index[piece.index] = call
        self.all.append(call)
        return call


def read_call(native: NativeCall, tools: Mapping[str, Tool], may_be_empty: bool, repairs: list[str]) -> tuple[str, str]:
    """Return a call's name and its arguments, or raise `BrokenCallError`."""
    written = native.arguments.strip()
    if isinstance(inner := next(iter(_decoded(written) if written[:1] == '"' else ()), None), str):
        repairs.append("read arguments that were encoded twice")
        written = well_formed(inner)
    if written == "null":
        repairs.append("read null as no arguments")
    elif not (written or may_be_empty):
        raise BrokenCallError("the turn ended before its arguments")
    arguments = whole_object("{}" if written in ("", "null") else written, repairs)
    if not native.name:
        raise BrokenCallError("it names no tool")
    if (name := _declared_name(native.name, tools)) != native.name:
        repairs.append(f"read the name {native.name!r} as {name}")
    with suppress(OverBudgetError, RecursionError), cpu_limit(CHECK_SECONDS):
        return name, _as_the_schema_has_them(arguments, tools[name], repairs) if name in tools else arguments
    return name, arguments


def _declared_name(written: str, tools: Mapping[str, Tool]) -> str:
    """Upstreams' parsers leave Kimi's prefix and number on a name, or the rest of a gpt-oss header."""
    name = named_tool(written.partition("<|")[0].strip(), "functions.{name}:{index}", "", tools)
    return name if name in tools and written not in tools else written


def _as_the_schema_has_them(arguments: str, tool: Tool, repairs: list[str]) -> str:
    types, given = tool.schema.argument_types, members(arguments)
    key = next(iter(given), "")
    if len(given) == 1 and key in _WRAPPERS and key not in types.declared and not _takes_other_keys(tool):
        with suppress(BrokenCallError):
            of_the_inner: list[str] = []
            inner = whole_object(json.loads(given[key]) if given[key][0] == '"' else given[key], of_the_inner)
            inner = _retyped_members(inner, tool, of_the_inner)
            if any(map(tool.schema.validator.accepts, _decoded(inner))):
                repairs += [f"unwrapped the arguments from a lone key {key!r}", *of_the_inner]
                return inner
    return _retyped_members(arguments, tool, repairs)


def _takes_other_keys(tool: Tool) -> bool:
    return any(tool.parameters.get(keyword) for keyword in ("additionalProperties", "patternProperties"))


def _retyped_members(arguments: str, tool: Tool, repairs: list[str]) -> str:
    """Retype the values of invalid arguments. Each value that is not changed keeps its spelling."""
    types, decoded = tool.schema.argument_types, _decoded(arguments)
    if not decoded or tool.schema.validator.accepts(decoded[0]):
        return arguments
    retyped = _retyped(decoded[0], types.shapes.of_all([types.root]), types)
    changed = {key: json.dumps(value, ensure_ascii=False) for key, value in retyped.items() if value != decoded[0][key]}
    repairs += [f"read JSON text in {key!r} as the value that it spells" for key in changed]
    return as_object(members(arguments) | changed) if changed else arguments


def _retyped(value: Any, shapes: Sequence[Shape], types: ArgumentTypes) -> Any:
    """Where the schema allows no string, read a string that is the JSON text of an allowed value as that value."""
    checkpoint()
    allowed = {kind for shape in shapes for kind in types_of(shape)}
    if isinstance(value, str) and "string" not in allowed:
        value = next((spelled for spelled in _decoded(value) if type_of_value(spelled) in allowed), value)
    fitting = [shape for shape in shapes if type_of_value(value) in types_of(shape)]
    if isinstance(value, list):
        return [
            _retyped(
                item, [part for shape in fitting for part in types.shapes.of_all(shape.item_schemas(index))], types
            )
            for index, item in enumerate(value)
        ]
    if isinstance(value, dict):
        return {key: _retyped(item, _shapes_of(key, fitting, types), types) for key, item in value.items()}
    return value


def _shapes_of(key: str, objects: Sequence[Shape], types: ArgumentTypes) -> list[Shape]:
    declaring = [shape for shape in objects if key in shape.declared()] or objects
    return [part for shape in declaring for part in types.shapes.of_all(types.value_schemas(shape, key))]


def _decoded(text: str) -> list[Any]:
    """Return the value of a JSON text in a list, or an empty list if it is not one."""
    try:
        return [msgspec.json.decode(text)]
    except (msgspec.DecodeError, UnicodeEncodeError, RecursionError):
        return []
