"""Gives the raw text of a tagged argument its readings: JSON texts, the likeliest first."""

import re
from collections.abc import Callable
from contextlib import suppress

from toolspeak.conversation import Tool
from toolspeak.errors import RequestError
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.parsing.json_text import members, whole_object
from toolspeak.parsing.literals import PYTHON_WORDS, python_collection
from toolspeak.parsing.live import as_string
from toolspeak.schemas.argument_types import ArgumentTypes
from toolspeak.schemas.document import tidy
from toolspeak.schemas.json_types import type_of_text

_WITHOUT_A_SCHEMA = {"object", "array", "string"}
_MAY_BECOME_A_SCALAR = re.compile(r"\s*(?:[-0-9][-+.0-9eE]*|[A-Za-z]{0,5})\s*")


def argument_types(tool: Tool | None) -> ArgumentTypes:
    """The parser never raises, so a schema that is past the limits counts as none."""
    with suppress(RequestError):
        if tool:
            return tool.schema.argument_types
    return tidy({}).argument_types


def readings(types: ArgumentTypes, key: str, text: str, is_string: bool | None) -> tuple[str, ...]:
    """Return the JSON texts that a raw value may stand for, the likeliest first.

    The result is empty for an empty value that can only mean that the argument was left out. `is_string` is what the
    label says, if it states a type.
    """
    if is_string is not None:
        value = None if is_string else as_json(text) or PYTHON_WORDS.get(text.strip()) or python_collection(text)
        return (value or as_string(text),)
    allowed = types.allowed(key)
    if allowed is None:
        allowed = _WITHOUT_A_SCHEMA
    if allowed == {"string"}:
        return (as_string(text),)
    may_be_text = "string" in allowed
    if not text.strip() and not may_be_text and key not in types.required:
        return ()
    value = PYTHON_WORDS.get(text.strip()) or as_json(text)
    if not value and not may_be_text:
        value = python_collection(text)
    if not value or type_of_text(value) not in allowed - {"string"}:
        return (as_string(text),)
    return (value, as_string(text)) if may_be_text else (value,)


def as_json(text: str) -> str | None:
    """Return the trimmed text if it is one JSON value that needs no repair, and otherwise None."""
    text = text.strip()
    repairs: list[str] = []
    try:
        fields = members(whole_object(f'{{"": {text}}}', repairs))
    except BrokenCallError:
        return None
    return text if not repairs and fields == {"": text} else None


class CertainText:
    """Works out how much of a value that is still being read is surely the beginning of a string."""

    def __init__(
        self, allowed: set[str] | None, closer: str = "", padding_of: Callable[[str], str] = lambda _: ""
    ) -> None:
        """`allowed` holds the types that the value may have.

        `padding_of` finds the padding from the value's beginning.
        """
        self._allowed = _WITHOUT_A_SCHEMA if allowed is None else allowed
        self._closer = closer
        self._padding_of = padding_of
        self._has_begun = False

    def __call__(self, written: str) -> tuple[str, str | None]:
        # The end may yet prove to be padding, in any of its spellings, or a doubled closer.
        text = written
        while (shorter := text.rstrip().removesuffix(self._closer).removesuffix("\\n").removesuffix("\\")) != text:
            text = shorter
        waiting = written[len(text) :]
        if self._has_begun or not text:
            return text, waiting
        text = text.removeprefix(self._padding_of(text))
        may_be_a_collection = text.lstrip().startswith(("{", "[")) and not self._allowed.isdisjoint(("object", "array"))
        if "string" not in self._allowed or may_be_a_collection:
            return "", None
        if self._allowed != {"string"} and _MAY_BECOME_A_SCALAR.fullmatch(text):
            return "", written
        self._has_begun = True
        return text, waiting
