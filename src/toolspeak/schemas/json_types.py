"""The names of JSON's types."""

from typing import Any

JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

_ALIASES = {"dict": "object", "list": "array", "str": "string", "float": "number", "int": "integer", "bool": "boolean"}
_BY_FIRST_CHARACTER = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_BY_CLASS = ((dict, "object"), (list | tuple, "array"), (str, "string"), (bool, "boolean"), (int, "integer"))


def type_name(name: Any) -> str | None:
    """Return the name of a JSON type, given any of the ways in which real schemas spell it."""
    lower = str(name).lower()
    return lower if lower in JSON_TYPES else _ALIASES.get(lower)


def type_of_value(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return next((name for kind, name in _BY_CLASS if isinstance(value, kind)), "null")


def type_of_text(valid_json: str) -> str:
    if valid_json[0] in _BY_FIRST_CHARACTER:
        return _BY_FIRST_CHARACTER[valid_json[0]]
    return "integer" if valid_json.lstrip("-").isdigit() else type_of_value(float(valid_json))
