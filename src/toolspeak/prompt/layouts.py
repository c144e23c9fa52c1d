"""Plainer arrangements of a conversation, for templates that refuse or lose messages in certain places."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolspeak.prompt.inert import Mask, has_image, unmasked
from toolspeak.prompt.own_turns import LABEL

TemplateMessages = list[dict[str, Any]]

SILENCE = "…"
"""The text of a message that is added only to satisfy a template. Some templates refuse an empty one."""


def one_system_message(messages: TemplateMessages) -> TemplateMessages:
    """Join the leading system messages. Later ones become user messages, which keeps the prompt's prefix."""
    leading = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages))
    joined = [{"role": "system", "content": "\n\n".join(message["content"] for message in messages[:leading])}]
    return joined[:leading] + [_as_user(message) for message in messages[leading:]]


def alternating(messages: TemplateMessages) -> TemplateMessages:
    """Rearrange the messages so that a user speaks first after the system message, and nobody speaks twice in a row."""
    arranged: TemplateMessages = []
    for message in one_system_message(messages):
        previous = arranged[-1] if arranged else {"role": "system", "content": ""}
        if message["role"] == "assistant" and previous["role"] == "system":
            arranged.append({"role": "user", "content": ""})
        elif message["role"] == "user" and previous["role"] == "tool":
            arranged.append({"role": "assistant", "content": SILENCE})
        elif message["role"] == previous["role"] and message["role"] in ("user", "assistant"):
            if isinstance(message["content"], str) and isinstance(previous["content"], str):
                message = {**message, "content": f"{arranged.pop()['content']}\n\n{message['content']}"}
            elif message["role"] == "user":
                message = {
                    **message,
                    "content": [*_as_parts(arranged.pop()["content"]), *_as_parts(message["content"])],
                }
            else:
                arranged.append({"role": "user", "content": SILENCE})
        arranged.append(message)
    if not arranged or arranged[-1]["role"] in ("system", "assistant"):
        arranged.append({"role": "user", "content": ""})
    return arranged


def no_system_message(messages: TemplateMessages) -> TemplateMessages:
    return alternating([_as_user(message) for message in messages])


def no_results(messages: TemplateMessages) -> TemplateMessages:
    """Turn each tool result into a user message, for a template that accepts only one result after a message with
    calls.
    """
    return no_system_message(
        [{**message, "role": "user"} if message["role"] == "tool" else message for message in messages]
    )


def results_in_calls(messages: TemplateMessages, mask: Mask) -> TemplateMessages:
    """Move the results, and the answer after them, into the message with the calls, as Gemma 4 first had them."""
    arranged: TemplateMessages = []
    for message in messages:
        is_open = arranged and arranged[-1].get("tool_calls") and not arranged[-1]["content"]
        if message["role"] == "tool":
            arranged[-1].setdefault("tool_responses", []).append(_response(message, mask))
        elif is_open and message["role"] == "assistant" and not message.get("tool_calls"):
            arranged[-1]["content"] = message["content"]
        else:
            arranged.append(message)
    return arranged


def _response(result: dict[str, Any], mask: Mask) -> dict[str, Any]:
    """The template writes a result that is a JSON object in the model's own notation, key by key."""
    name, content = result.get("name", ""), result["content"]
    text, label = LABEL.sub("", content), LABEL.search(content)
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith("{") and not has_image(text):
            return {"name": name + (label[0] if label else ""), "response": mask.value(json.loads(unmasked(text)))}
    return {"name": name, "response": content}


def _as_parts(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _as_user(message: dict[str, Any]) -> dict[str, Any]:
    return {**message, "role": "user"} if message["role"] == "system" else message


IN_THE_ORDER_TRIED: tuple[Callable[[TemplateMessages], TemplateMessages], ...] = (
    list,
    alternating,
    no_system_message,
    no_results,
)
