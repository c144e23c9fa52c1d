"""Works out which tool a call's id stands for."""

import re
from collections.abc import Mapping

from toolspeak.conversation import Tool
from toolspeak.formats.description import HeaderCall
from toolspeak.parsing.calls import BrokenCallError, CallContext
from toolspeak.parsing.json_text import members

_NUMBER = re.compile(r":[0-9]+\Z")


def tool_name(header: str, arguments: str, syntax: HeaderCall, context: CallContext) -> str:
    if not syntax.id_prefix:
        return header
    tools = context.tools
    plain = _NUMBER.sub("", header.removeprefix(syntax.id_prefix))
    spellings = (plain, _NUMBER.sub("", header), header.removeprefix(syntax.id_prefix), header)
    name = next((name for name in spellings if name in tools), None) or _mangled_name(header, syntax, tools)
    if not name and re.fullmatch(syntax.foreign_id, header):
        name = _only_tool_taking(set(members(arguments)), header, tools)
    name = name or plain
    if not name:
        raise BrokenCallError(f"the id {header!r} names no tool")
    if _NUMBER.sub("", header) != syntax.id_prefix + name or not _NUMBER.search(header):
        context.repairs.append(f"read the id {header!r} as a call to {name}")
    return name


def _mangled_name(header: str, syntax: HeaderCall, tools: Mapping[str, Tool]) -> str:
    """Clients replace or strip the punctuation of ids, and the model copies what it sees."""
    before = re.compile(rf"(?:{re.escape(syntax.id_prefix.rstrip('.'))})?[._-]?")
    fits = (
        name
        for name in tools
        for start in range(len(syntax.id_prefix) + 1)
        if header.startswith(name, start)
        and before.fullmatch(header, 0, start)
        and re.fullmatch(r"[:_-]?[0-9]+", header[start + len(name) :])
    )
    return max(fits, key=len, default="")


def _only_tool_taking(keys: set[str], header: str, tools: Mapping[str, Tool]) -> str:
    fits = [
        tool.name
        for tool in tools.values()
        if _names(tool.parameters.get("required")) <= keys <= _names(tool.parameters.get("properties"))
    ]
    if len(fits) != 1:
        raise BrokenCallError(f"the id {header!r} names no tool, and its arguments fit {len(fits)} of the tools")
    return fits[0]


def _names(collection: object) -> set[str]:
    return {name for name in collection if isinstance(name, str)} if isinstance(collection, list | dict) else set()
