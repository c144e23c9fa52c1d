"""Describes tools, or how to call them, in the system message, for templates that do not."""

import json
from typing import Any

from toolspeak.formats.description import Format
from toolspeak.syntax.arguments.json_arguments import JsonArguments
from toolspeak.syntax.heads.member_head import MemberHead

TemplateMessages = list[dict[str, Any]]


def describe_tools(functions: list[dict[str, Any]], format: Format) -> str:
    call = format.markup.call
    if isinstance(call.head, MemberHead):
        return _as_json_lines(functions, format)
    sections = "".join(
        f"### {function['name']}\nDescription: {function.get('description', '')}\n\n"
        f"Parameters: {json.dumps(function.get('parameters', {}), ensure_ascii=False)}\n\n"
        for function in functions
    )
    if not isinstance(call.arguments, JsonArguments):
        return f"## Tools\n\n{sections}{how_to_call(format)}"
    return (
        f"## Tools\n\n{sections}To call a tool, write exactly this:\n"
        f"{format.write_turn(calls=[('NAME', 'ARGUMENTS')])}\n"
        "NAME is one of the tools above, and ARGUMENTS is a JSON object that fits its parameters. "
        "Further calls follow the first directly, before the last marker."
    )


def how_to_call(format: Format) -> str:
    example = format.write_turn(calls=[("TOOL_NAME", '{"KEY": "VALUE"}')])
    return f"To call a tool, write its name and arguments like this:\n{example}"


def _as_json_lines(functions: list[dict[str, Any]], format: Format) -> str:
    listed = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    example = format.write_turn(calls=[("TOOL_NAME", "{...}")])
    return (
        f"You can use these tools, each given as JSON with a schema for its arguments:\n{listed}\n\n"
        f"To use one, write its name and arguments like this:\n{example}\n"
        "The result will come back to you in <tool_response> tags. If no tool is needed, just answer."
    )


def with_instructions(messages: TemplateMessages, instructions: str) -> TemplateMessages:
    if messages and messages[0]["role"] == "system" and "tools" not in messages[0]:
        return [{"role": "system", "content": f"{messages[0]['content']}\n\n{instructions}"}, *messages[1:]]
    return [{"role": "system", "content": instructions}, *messages]
