"""Declares tools as a TypeScript namespace, the way that Kimi K2.5 and later were trained to read them.

The output must equal that of Moonshot's encoder, oddities included: `True` and `None` in enums, unquoted keys,
`interface` before types that are not objects. Where that encoder gives up, so does this one.
"""

import json
from collections.abc import Iterable
from typing import Any

_LIMITS = {
    "string": ("maxLength", "minLength", "pattern"),
    "number": ("maximum", "minimum"),
    "integer": ("maximum", "minimum"),
    "array": ("maxItems", "minItems"),
}
_BARE_TYPES = {"integer": "number", "object": "{}", "array": "Array<any>"}
_ENUM_VALUES: dict[str, Any] = {"string": str, "number": int | float, "integer": int, "boolean": bool}
_JSON_TYPES = {*_BARE_TYPES, *_ENUM_VALUES, "null"}
_ROOT = "parameters"


class _NotDeclarableError(Exception):
    pass


def declare_tools(functions: Iterable[dict[str, Any]]) -> str | None:
    """Declare OpenAI function objects as TypeScript. Return None if the template should fall back to JSON."""
    try:
        declarations = "\n".join(_Declaration(function).text() for function in functions)
    # The built-in errors mean that a keyword's value has the wrong type.
    except (_NotDeclarableError, AttributeError, LookupError, TypeError):
        return None
    return f"# Tools\n\n## functions\nnamespace functions {{\n{declarations}\n}}\n"


def sort_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: sort_keys(value[key]) for key in sorted(value)}
    return [sort_keys(item) for item in value] if isinstance(value, list) else value


class _Declaration:
    def __init__(self, function: dict[str, Any]) -> None:
        self._function = function
        self._definitions: dict[str, Any] = {}
        self._refers_to_root = False

    def text(self) -> str:
        parameters = self._function.get("parameters") or {}
        argument = self._object(parameters, "")
        lines = []
        if self._refers_to_root:
            fields = [self._field(name, parameters, "  ") for name in parameters.get("properties", {})]
            lines.append(f"interface {_ROOT} {_braced(fields, '')}")
            argument = _ROOT
        for name, schema in list(self._definitions.items()):
            lines += [*_comment(schema.get("description"), ""), f"interface {name} {self._type(schema, '')}"]
        lines += _comment(self._function.get("description"), "")
        return "\n".join([*lines, f"type {self._function['name']} = (_: {argument}) => any;"])

    def _type(self, schema: Any, indent: str) -> str:
        if isinstance(schema, bool) or schema == {}:
            return "null" if schema is False else "any"
        if "$ref" in schema:
            return self._reference(schema["$ref"])
        if "anyOf" in schema:
            return " | ".join(self._type(option, indent) for option in schema["anyOf"])
        if "enum" in schema:
            return _enum(schema)
        kind = schema.get("type")
        if kind == "object":
            return self._object(schema, indent)
        if kind == "array":
            return self._array(schema.get("items") or True, indent)
        if isinstance(kind, list) and _JSON_TYPES.issuperset(kind):
            return " | ".join(_BARE_TYPES.get(name) or name for name in kind)
        if isinstance(kind, str):
            return _BARE_TYPES.get(kind, kind)
        raise _NotDeclarableError

    def _reference(self, target: str) -> str:
        if target == "#":
            self._refers_to_root = True
            return _ROOT
        name = target.rpartition("/")[2]
        if not target.startswith("#/$defs/") or name not in self._definitions:
            raise _NotDeclarableError
        return name

    def _array(self, items: Any, indent: str) -> str:
        inner = indent + "  "
        if notes := _notes(items, inner):
            return "\n".join(["Array<", *notes, inner + self._type(items, inner), indent + ">"])
        return f"Array<{self._type(items, indent)}>"

    def _object(self, schema: dict[str, Any], indent: str) -> str:
        self._definitions.update(schema.get("$defs") or {})
        inner = indent + "  "
        names = sorted(schema.get("properties", {}), key=lambda name: (name not in schema.get("required", []), name))
        fields = [self._field(name, schema, inner) for name in names]
        if (others := schema.get("additionalProperties")) is not None:
            fields.append(f"{inner}[k: string]: {'never' if others is False else self._type(others, inner)}")
        return _braced(fields, indent)

    def _field(self, name: str, parent: dict[str, Any], indent: str) -> str:
        schema = parent["properties"][name]
        lines = _notes(schema, indent)
        if isinstance(schema, dict) and (default := schema.get("default")) is not None:
            shown = str(default) if isinstance(default, int | float) else json.dumps(default, ensure_ascii=False)
            lines.append(f"{indent}// Default: {shown}")
        optional = "" if name in parent.get("required", []) else "?"
        return "\n".join([*lines, f"{indent}{name}{optional}: {self._type(schema, indent)}"])


def _braced(fields: list[str], indent: str) -> str:
    return "{\n" + ",\n".join(fields) + f"\n{indent}}}" if fields else "{}"


def _comment(description: Any, indent: str) -> list[str]:
    return [line and f"{indent}// {line}" for line in description.split("\n")] if description else []


def _notes(schema: Any, indent: str) -> list[str]:
    if isinstance(schema, bool):
        return []
    lines = _comment(schema.get("description"), indent)
    if isinstance(schema.get("type"), str) and not schema.keys() & {"$ref", "anyOf", "enum"}:
        limits = [f"{keyword}: {schema[keyword]}" for keyword in _LIMITS.get(schema["type"], ()) if keyword in schema]
        if limits:
            lines.append(f"{indent}// {', '.join(limits)}")
    return lines


def _enum(schema: dict[str, Any]) -> str:
    declared = schema.get("type", "null")
    kinds = declared if isinstance(declared, list) else [declared]
    others = [kind for kind in kinds if kind != "null"]
    if not kinds or len(kinds) > 2 or len(others) > 1:
        raise _NotDeclarableError
    expected = _ENUM_VALUES.get(others[0], object) if others else object
    if not all(value is None or isinstance(value, expected) for value in schema["enum"]):
        raise _NotDeclarableError
    return " | ".join(f'"{value}"' if isinstance(value, str) else str(value) for value in schema["enum"])
