"""Small conversations for trying a template, since its source does not reliably say what it does."""

import json
from typing import Any

from toolspeak.errors import SetupError
from toolspeak.prompt.arguments import Arguments
from toolspeak.prompt.template import ChatTemplate, TemplateRefusedError

TemplateMessage = dict[str, Any]

THOUGHT, TEXT, QUESTION, RESULT, LATER, VALUE = "Aaaaa", "Bbbbb", "Ccccc", "Ddddd", "Eeeee", "Ggggg"
OTHER_RESULT = "Hhhhh"
NAME, KEY, CALL_ID = "probe_tool", "aword", "Iiiiiiiii"
PROBE_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": NAME,
        "description": "Fffff",
        "parameters": {
            "type": "object",
            "properties": {KEY: {"type": "string", "description": "Jjjjj"}},
            "required": [KEY],
        },
    },
}


def said(role: str, content: str) -> TemplateMessage:
    return {"role": role, "content": content}


def probe_call(values: dict[str, Any], name: str = NAME, call_id: str = CALL_ID) -> TemplateMessage:
    arguments = Arguments(values)
    arguments.written = json.dumps(values, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def probe_result(content: str = RESULT) -> TemplateMessage:
    return {**said("tool", content), "tool_call_id": CALL_ID, "name": NAME}


def try_render(template: ChatTemplate, messages: list[TemplateMessage], **options: Any) -> str:
    """Render messages, or return an empty string if the template refuses them."""
    try:
        return template.render(messages, **options)
    except TemplateRefusedError:
        return ""


def require_usable(template: ChatTemplate) -> None:
    reason = "does not render a user's message"
    try:
        if QUESTION in template.render([said("user", QUESTION)]):
            return
    except TemplateRefusedError as refusal:
        reason = f"raises on a user's message ({refusal})"
    raise SetupError(f"the chat template {reason}; pass another with --template")
