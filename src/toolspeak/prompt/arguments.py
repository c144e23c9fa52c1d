"""A replayed call's arguments, in a form that suits every template.

The model's own bytes go back as they were, which keeps the engine's prefix cache. Any other arguments are shown as the
vendor's code would show their values.
"""

import json
from typing import Any, Literal

from toolspeak.events import Diagnostic, ToolCall
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.parsing.json_text import MAX_DEPTH, whole_object, with_plain_strings
from toolspeak.prompt.inert import CUT, Mask
from toolspeak.text import well_formed

SpellingForm = Literal["string", "typed", "opaque", "none"]
"""How a template can be made to print an argument's own spelling:

string  it prints a string as it is
typed   it prints the type too, so the value must keep that
opaque  it quotes strings, but prints a value of no type that it knows as it is
"""


class Verbatim:
    """A value that a template can inspect like any other, but that prints as the exact text that it was read from."""

    written: str

    def __str__(self) -> str:
        return self.written


class Arguments(Verbatim, dict[str, Any]):
    keeps_order = False
    """If this is set, the keys keep their order even in a template that sorts them."""


class _Array(Verbatim, list[Any]):
    pass


class _Number(Verbatim, float):
    pass


_VERBATIM_TYPES: dict[type, type] = {dict: Arguments, list: _Array, float: _Number}


def replayed_arguments(call: ToolCall, is_own: bool, mask: Mask, diagnostics: list[Diagnostic]) -> Arguments:
    try:
        written, values = read_arguments(call.arguments.strip() or "{}")
    except (BrokenCallError, ValueError):
        message = f"the arguments of {call.id!r} are not a JSON object, so a placeholder stands in"
        diagnostics.append(Diagnostic("history", message, call.arguments))
        values = {"unparsed_arguments": call.arguments}
        written = json.dumps(values, ensure_ascii=False)
    masked = mask.text(written if is_own else with_plain_strings(written))
    # Escapes can hide a marker from the text, and a template's brackets can complete one in a key.
    suspect = masked != written or "\\u" in written or "\\/" in written
    arguments = Arguments(mask.value(values) if suspect else {mask.name(key): item for key, item in values.items()})
    arguments.written = masked
    return arguments


def restore_spellings(arguments: Arguments, spellings: dict[str, str], form: SpellingForm, mask: Mask) -> None:
    arguments.keeps_order = bool(spellings)
    for key, spelling in spellings.items():
        name, text = mask.name(key), mask.text(spelling)
        if name not in arguments:  # The arguments could not be read, and a placeholder has replaced them.
            continue
        if form == "string":
            arguments[name] = text
        elif form == "typed" and (verbatim_type := _VERBATIM_TYPES.get(type(arguments[name]))):
            arguments[name] = verbatim_type(arguments[name])
            arguments[name].written = text
        # These spellings contain the format's own markers. If the value contains a marker too, the template writes it
        # instead.
        elif form == "opaque" and CUT not in json.dumps(arguments[name], ensure_ascii=False):
            arguments[name] = opaque(well_formed(spelling))


def opaque(written: str) -> Verbatim:
    value = Verbatim()
    value.written = written
    return value


def read_arguments(text: str) -> tuple[str, dict[str, Any]]:
    """Return arguments as JSON text and as a dict.

    This raises `BrokenCallError` or `ValueError` if they are no object.
    """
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
