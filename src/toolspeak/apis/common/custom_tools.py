"""OpenAI's custom tools take plain text. The model is shown a function with one string, `input`."""

import json
import re
from typing import Any

from toolspeak.json_codec import as_text
from toolspeak.text import well_formed

_OPENING = re.compile(r'\{\s*"input"\s*:\s*"')
_HIGH = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
# The first half of a surrogate pair is held back until what follows it is known.
_CHARACTERS = re.compile(
    rf'(?:[^"\\]+|\\[^u]|{_HIGH}(?:\\u[dD][c-fC-F]..|(?=[^\\]|\\[^u]|\\u....))|(?!{_HIGH})\\u....)*+'
)
_LONGEST_OPENING = 200


def custom_parameters(input_format: Any) -> dict[str, Any]:
    schema = {"type": "string", "description": "The tool's whole input, as plain text."}
    match input_format:
        case {"grammar": {"definition": str(definition)} as grammar} | ({"definition": str(definition)} as grammar):
            syntax = as_text(dict(grammar).get("syntax"))
            schema["description"] += f" It must match this {syntax} grammar:\n{definition}"
            if syntax == "regex":
                schema["pattern"] = f"^(?:{definition})$"
    return {"type": "object", "properties": {"input": schema}, "required": ["input"], "additionalProperties": False}


def custom_arguments(raw_input: Any) -> str:
    return json.dumps({"input": as_text(raw_input)}, ensure_ascii=False)


def custom_input(arguments: str) -> str:
    match json.loads(arguments, parse_int=float):
        case {"input": str(text)}:
            return well_formed(text)
    return arguments


class InputStream:
    """Extracts a custom tool's input from pieces of the call's arguments.

    It yields nothing unless `input` comes first.
    """

    def __init__(self) -> None:
        self._unread = ""
        self._has_begun = False
        self._is_over = False

    def feed(self, piece: str) -> str:
        if self._is_over:
            return ""
        self._unread += piece
        if not self._has_begun:
            if not (opening := _OPENING.match(self._unread)):
                self._is_over = len(self._unread) > _LONGEST_OPENING
                return ""
            self._has_begun, self._unread = True, self._unread[opening.end() :]
        characters = _CHARACTERS.match(self._unread)
        assert characters
        self._unread = self._unread[characters.end() :]
        self._is_over = self._unread.startswith('"')
        return well_formed(json.loads(f'"{characters[0]}"'))
