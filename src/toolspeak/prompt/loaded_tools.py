"""Tools that a history loads as it goes. They are described in that place, so the prompt before it stays as it was."""

import json
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from toolspeak.conversation import ChatMessage, LoadedTools, Tool
from toolspeak.prompt.traits import Traits


def tools_in(entry: ChatMessage) -> list[Tool]:
    return [tool for part in entry.content if isinstance(part, LoadedTools) for tool in part.tools]


def arranged(
    entries: Sequence[ChatMessage], tools: Sequence[Tool], traits: Traits
) -> tuple[list[ChatMessage], list[Tool]]:
    """Return the history with loaded tools placed where this template can take them, and the tools to declare at the
    top.
    """
    at_the_top = {tool.name: tool for tool in tools if not tool.deferred}
    if traits.declares_tools_in_messages:
        return list(entries), list(at_the_top.values())
    leading = list(takewhile(lambda entry: entry.role == "system", entries))
    at_the_top |= {tool.name: tool for entry in leading for tool in tools_in(entry) if tool.deferred}
    history = [kept for entry in leading if (kept := without_tools(entry)).content or not tools_in(entry)]
    for entry in entries[len(leading) :]:
        follows_a_result = entry.role == "system" and history and history[-1].role == "tool"
        if follows_a_result and not traits.keeps_later_system_messages and tools_in(entry):
            # A separate user message would make the template drop the reasoning of the steps before it.
            history[-1] = replace(history[-1], content=(*history[-1].content, "\n\n", *entry.content))
        else:
            history.append(entry)
    return history, list(at_the_top.values())


def without_tools(entry: ChatMessage) -> ChatMessage:
    return replace(entry, content=tuple(part for part in entry.content if not isinstance(part, LoadedTools)))


def announcement(loaded: LoadedTools) -> str:
    return "\n".join(
        f"The tool {tool.name} can now be called"
        + (f": {json.dumps(tool.function, ensure_ascii=False)}" if tool.deferred else ".")
        for tool in loaded.tools
    )
