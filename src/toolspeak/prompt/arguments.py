"""A replayed call's arguments, in a form that suits every template."""

import json
from typing import Any

from toolspeak.events import Diagnostic, ToolCall
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.parsing.json_text import MAX_DEPTH, whole_object
from toolspeak.prompt.inert import Mask


class Arguments(dict[str, Any]):
    """An object for templates that take it apart, which prints as the very text it was read from."""

    written: str

    def __str__(self) -> str:
        return self.written


def replayed_arguments(call: ToolCall, mask: Mask, diagnostics: list[Diagnostic]) -> Arguments:
    try:
        written, values = _read(call.arguments.strip() or "{}")
    except (BrokenCallError, ValueError):
        message = f"the arguments of {call.id!r} are not a JSON object, so a placeholder stands in"
        diagnostics.append(Diagnostic("history", message, call.arguments))
        values = {"unparsed_arguments": call.arguments}
        written = json.dumps(values, ensure_ascii=False)
    masked = mask.text(written)
    # Escapes can hide a marker from the text, and a template's brackets can complete one in a key.
    suspect = masked != written or "\\u" in written or "\\/" in written
    arguments = Arguments(mask.value(values) if suspect else {mask.name(key): item for key, item in values.items()})
    arguments.written = masked
    return arguments


def _read(text: str) -> tuple[str, dict[str, Any]]:
    if text.count("{") + text.count("[") <= MAX_DEPTH:
        try:
            values = json.loads(text)
        except ValueError:
            values = None
        if isinstance(values, dict):
            return text, values
        if isinstance(values, str):
            text = values
    text = whole_object(text, [])
    return text, json.loads(text)
