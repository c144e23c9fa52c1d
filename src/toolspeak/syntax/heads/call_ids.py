"""Works out which tool a call's id stands for, in formats whose id holds the name.

The model imitates the ids it has seen, and clients strip their punctuation or replace them with their own.
"""

import re
from collections.abc import Mapping

from toolspeak.conversation import Tool
from toolspeak.parsing.calls import BrokenCallError, CallContext
from toolspeak.parsing.json_text import members
from toolspeak.syntax.arguments.values import argument_types
from toolspeak.syntax.label import fill


def named_tool(call_id: str, pattern: str, foreign_id: str, tools: Mapping[str, Tool]) -> str:
    """Return the name of the tool that a call's id stands for.

    `pattern` is the id as the model was trained to write it, such as `functions.{name}:{index}`. An id that matches
    `foreign_id` names no tool, and then only the arguments can show which one is meant.
    """
    prefix, number = _parts(pattern)
    plain = likely_name(call_id, pattern)
    spellings = (plain, number.sub("", call_id), call_id.removeprefix(prefix), call_id)
    name = next((name for name in spellings if name in tools), None) or _mangled_name(call_id, prefix, tools)
    return name or ("" if foreign_id and re.fullmatch(foreign_id, call_id) else plain)


def tool_name(call_id: str, pattern: str, foreign_id: str, arguments: str, context: CallContext) -> str:
    prefix, number = _parts(pattern)
    name = named_tool(call_id, pattern, foreign_id, context.tools)
    if not name and foreign_id and re.fullmatch(foreign_id, call_id):
        name = _only_tool_taking(set(members(arguments)), call_id, context.tools)
    if not name:
        raise BrokenCallError(f"the id {call_id!r} names no tool")
    if number.sub("", call_id) != prefix + name or not number.search(call_id):
        context.repairs.append(f"read the id {call_id!r} as a call to {name}")
    return name


def likely_name(call_id: str, pattern: str) -> str:
    prefix, number = _parts(pattern)
    return number.sub("", call_id).removeprefix(prefix)


def written_id(pattern: str, name: str, index: int) -> str:
    return fill(pattern or "{name}:{index}", name=name, index=index)


def opaque_id(index: int) -> str:
    """Make an id for a format whose ids hold no name. Mistral's templates accept only nine letters or digits."""
    return f"{index:09}"


def _parts(pattern: str) -> tuple[str, re.Pattern[str]]:
    """Split an id's pattern into the text before the name, and a regular expression for what follows the name."""
    prefix, _, suffix = pattern.partition("{name}")
    return prefix, re.compile("[0-9]+".join(map(re.escape, suffix.split("{index}"))) + r"\Z")


def _mangled_name(call_id: str, prefix: str, tools: Mapping[str, Tool]) -> str:
    before = re.compile(rf"(?:{re.escape(prefix.rstrip('._-'))})?[._-]?")
    fits = []
    for start in range(len(prefix) + 1):
        if before.fullmatch(call_id, 0, start):
            fits += [name for name in tools if _is_name_and_number(call_id[start:], name)]
    return max(fits, key=len, default="")


def _is_name_and_number(text: str, name: str) -> bool:
    return text.startswith(name) and re.fullmatch(r"[:_-]?[0-9]+", text[len(name) :]) is not None


def _only_tool_taking(keys: set[str], call_id: str, tools: Mapping[str, Tool]) -> str:
    types = {name: argument_types(tool) for name, tool in tools.items()}
    fits = [name for name, known in types.items() if known.required <= keys <= known.declared]
    if len(fits) != 1:
        raise BrokenCallError(f"the id {call_id!r} names no tool, and its arguments fit {len(fits)} of the tools")
    return fits[0]
