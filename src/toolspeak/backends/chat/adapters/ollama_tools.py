"""Rewrites a tool's schema in the few keywords that Ollama keeps.

Ollama reads a schema into a type of its own. A property with `$ref`, `oneOf`, `allOf` or `const` would reach the model
as `{}`, and limits and defaults would vanish. So the first four are spelled in other keywords, and the rest go into the
property's description. Calls are still checked against the client's own schema.
"""

import json
from typing import Any

from toolspeak.backends.chat.protocol import Json
from toolspeak.schemas.document import tidy
from toolspeak.schemas.json_types import type_of_value
from toolspeak.schemas.tidy import REFERENCE_PREFIX

_KEPT = ("type", "description", "enum", "anyOf", "items", "properties", "required")
_NOT_WORTH_SAYING = ("title", "$defs")
_MOST_REFERENCES = 100
"""How many references of one tool are written out. A few definitions can stand for a schema of any size."""


def as_ollama_keeps_it(tool: Json) -> Json:
    function = dict(tool["function"])
    schema = tidy(function["parameters"] if isinstance(function.get("parameters"), dict) else {})
    root = schema.for_reading(schema.root)
    flat = _Flattener(root.get("$defs", {})).flat(root, ())
    # At the top Ollama keeps only the properties and which of them are required.
    options = flat.get("anyOf", ())
    properties = {key: value for part in (*options, flat) for key, value in part.get("properties", {}).items()}
    lost = [flat.get("description", ""), f"The arguments must fit one of: {_as_json(options)}" if options else ""]
    if any(lost):
        function["description"] = " ".join(filter(None, (str(function.get("description", "")), *lost)))
    required = {"required": flat["required"]} if flat.get("required") else {}
    return {**tool, "function": {**function, "parameters": {"type": "object", "properties": properties, **required}}}


class _Flattener:
    def __init__(self, definitions: Json) -> None:
        self._definitions = definitions
        self._references_left = _MOST_REFERENCES

    def flat(self, schema: Any, inside: tuple[str, ...]) -> Json:
        """`inside` holds the definitions that are being written out, so that one that refers to itself ends."""
        if not isinstance(schema, dict):
            return {} if schema else {"description": "No value is allowed."}
        own, parts = dict(schema), [self.flat(part, inside) for part in schema.get("allOf", ())]
        own.pop("allOf", None)
        if name := own.pop("$ref", "").removeprefix(REFERENCE_PREFIX):
            parts.append(self._definition(name, inside))
        if "const" in own:
            own["enum"] = [own.pop("const")]
        if "enum" in own and len(kinds := set(map(type_of_value, own["enum"]))) == 1:
            own.setdefault("type", kinds.pop())
        if options := own.pop("anyOf", None) or own.pop("oneOf", None):
            own["anyOf"] = [self.flat(option, inside) for option in options]
        if "items" in own:
            own["items"] = self.flat(own["items"], inside)
        if "properties" in own:
            own["properties"] = {key: self.flat(value, inside) for key, value in own["properties"].items()}
        lost = {key: value for key, value in own.items() if key not in (*_KEPT, *_NOT_WORTH_SAYING)}
        if isinstance(lost.get("additionalProperties"), bool):  # A list of the keys says as much.
            del lost["additionalProperties"]
        elif "additionalProperties" in lost:
            lost["additionalProperties"] = self.flat(lost["additionalProperties"], inside)
        flat = {key: value for key, value in own.items() if key in _KEPT}
        for part in (*parts, {"description": f"Also: {_as_json(lost)}"} if lost else {}):
            flat = _both(flat, part)
        return flat

    def _definition(self, name: str, inside: tuple[str, ...]) -> Json:
        definition, self._references_left = self._definitions.get(name), self._references_left - 1
        if name not in inside and self._references_left >= 0:
            return self.flat(definition, (*inside, name))
        kind = {"type": definition["type"]} if isinstance(definition, dict) and "type" in definition else {}
        return {**kind, "description": f"Another {name}."}


def _both(one: Json, other: Json) -> Json:
    """Join two flat schemas that must both hold. Where they conflict, the first is shown."""
    joined = one | {key: value for key, value in other.items() if key not in one}
    for key in one.keys() & other.keys():
        if key == "description":
            joined[key] = f"{one[key]} {other[key]}"
        elif key == "required":
            joined[key] = list(dict.fromkeys([*one[key], *other[key]]))
        elif key == "properties":
            joined[key] = {
                name: _both(one[key].get(name, {}), other[key].get(name, {})) for name in one[key] | other[key]
            }
    return joined


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
