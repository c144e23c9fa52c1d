"""Rewrites a schema of any draft, however sloppy, as plain draft 2020-12 with only local references.

A well-formed schema keeps its meaning. A keyword that has none is left out. Every reference is pointed at a copy of its
target under the root's `$defs`, so no reader of the result meets a malformed keyword, an anchor, a remote reference or
an endless one.
"""

import math
import re
from copy import deepcopy
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from toolspeak.cpu_budget import checkpoint
from toolspeak.errors import RequestError
from toolspeak.schemas.json_types import type_name
from toolspeak.schemas.string_formats import FORMAT_PATTERNS

Schema = dict[str, Any] | bool

MAX_DEPTH = 64
REFERENCE_PREFIX = "#/$defs/"

_IN_PLACE = ("not", "if", "then", "else")
_COMBINATIONS = ("allOf", "anyOf", "oneOf")
# The keywords that hold other schemas, by how they hold them.
HOLD_ONE = {
    *_IN_PLACE,
    *("items", "contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
}
HOLD_LIST = {*_COMBINATIONS, "prefixItems"}
HOLD_NAMED = {"properties", "patternProperties", "dependentSchemas"}

_COUNTS = {f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_ANNOTATIONS = {"title", "description", "default", "examples"}
_CONSTRAINING = {
    *HOLD_ONE,
    *HOLD_LIST,
    *HOLD_NAMED,
    *_COUNTS,
    *_BOUNDS,
    *("type", "required", "multipleOf", "enum", "uniqueItems", "pattern", "dependentRequired", "$ref", "$dynamicRef"),
}
_MAX_EXPANSION = 2000


class Tidier:
    def __init__(self, schema: Any) -> None:
        self.left_out: list[str] = []
        """The keywords that were dropped because they were malformed."""
        self.annotations: dict[int, dict[str, Any]] = {}
        """Descriptions and similar keywords, by the id of their tidied schema. Only the prompt uses them."""
        self._original = schema
        self._targets: list[tuple[str, Any]] = []
        self._names: dict[int, str] = {}
        self._taken: set[str] = set()
        self._anchors: dict[str, Any] | None = None

        root = self._schema(schema, 0)
        self.root: dict[str, Any] = root if isinstance(root, dict) else {"allOf": [root]}
        # Tidying a target can find more of them, so the list grows while it is read.
        definitions = {name: self._schema(target, 0) for name, target in self._targets}
        self._cut_endless_references(definitions)
        if definitions:
            self.root["$defs"] = definitions

    def _schema(self, schema: Any, depth: int) -> Schema:
        if not isinstance(schema, dict):
            return schema is not False
        if depth > MAX_DEPTH:
            raise RequestError(f"a schema nests deeper than {MAX_DEPTH} levels, which is the limit")
        checkpoint()
        result: dict[str, Any] = {}
        annotations = self.annotations[id(result)] = {}
        for keyword, value in _modernised(schema).items():
            if keyword in _CONSTRAINING:
                if (tidied := self._keyword(keyword, value, depth + 1)) is None:
                    self.left_out.append(keyword)
                else:
                    result[keyword] = tidied
            elif keyword in _ANNOTATIONS:
                annotations[keyword] = value
            elif keyword == "const" or (keyword == "format" and str(value) in FORMAT_PATTERNS):
                result[keyword] = deepcopy(value)
        patterns = schema.get("patternProperties")
        if isinstance(patterns, dict) and len(result["patternProperties"]) < len(patterns):
            # Keys that the unreadable pattern would have admitted must not be refused as additional.
            result.pop("additionalProperties", None)
        return result

    def _keyword(self, keyword: str, value: Any, depth: int) -> Any:
        """Return a keyword's value in its normal form, or None if the value is malformed."""
        match keyword, value:
            case "type", _:
                names = [type_name(name) for name in (value if isinstance(value, list) else [value])]
                return _strings(names) if names and all(names) else None
            case "patternProperties", dict():
                return {key: self._schema(value[key], depth) for key in filter(_is_pattern, value)}
            case _, dict() if keyword in HOLD_NAMED:
                return {key: self._schema(item, depth) for key, item in value.items()}
            case _, dict() | bool() if keyword in HOLD_ONE:
                return self._schema(value, depth)
            case _, [_, *_] if keyword in HOLD_LIST:
                return [self._schema(item, depth) for item in value]
            case "required", list():
                return _strings(value)
            case "enum", [_, *_]:
                return [deepcopy(item) if isinstance(item, dict | list) else item for item in value]
            case "uniqueItems", bool():
                return value
            case "pattern", str() if _is_pattern(value):
                return value
            case "dependentRequired", dict():
                return {key: _strings(names) for key, names in value.items() if isinstance(names, list)}
            case "$ref", str():
                return self._reference(value)
        return _number(keyword, value)

    def _reference(self, reference: str) -> str | None:
        document, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            target = self._by_name(f"#{fragment}")
        else:
            target = _at_pointer(self._by_name(document) if document else self._original, fragment)
        if not isinstance(target, dict | bool):
            return None
        if id(target) not in self._names:
            # The model may be shown this name, so the author's own name is kept where possible.
            name = re.sub(r"[^A-Za-z0-9_]", "", fragment.rpartition("/")[2])[:64] or "root"
            if name in self._taken:
                name += f"-{len(self._taken)}"
            self._taken.add(name)
            self._names[id(target)] = name
            self._targets.append((name, target))
        return REFERENCE_PREFIX + self._names[id(target)]

    def _by_name(self, name: str) -> Any:
        """Find the part of this schema with that `$id` or anchor. Nothing outside the schema is ever looked at."""
        if self._anchors is None:
            self._anchors = _anchors(self._original)
        return self._anchors.get(name)

    def _cut_endless_references(self, definitions: dict[str, Schema]) -> None:
        """Drop references that loop or multiply without ever going into the value; they would hang a validator."""
        sizes: dict[str, float] = {}

        def expanded_size(schema: Schema, depth: int) -> float:
            if isinstance(schema, bool):
                return 1
            size = 1 + sum(expanded_size(part, depth + 1) for part in parts_in_place(schema))
            if "$ref" in schema:
                referred = definition_size(schema["$ref"].removeprefix(REFERENCE_PREFIX), depth + 1)
                if referred <= _MAX_EXPANSION:
                    return size + referred
                del schema["$ref"]
                self.left_out.append("$ref")
            return size

        def definition_size(name: str, depth: int) -> float:
            if name not in sizes and depth <= MAX_DEPTH:
                sizes[name] = math.inf
                sizes[name] = expanded_size(definitions[name], depth)
            return sizes.get(name, math.inf)

        for name in definitions:
            definition_size(name, 0)


def parts_in_place(schema: dict[str, Any]) -> list[Schema]:
    """Return the parts of a tidied schema that apply to the same value as the schema itself."""
    parts = [part for keyword in _COMBINATIONS for part in schema.get(keyword, ())]
    parts += [schema[keyword] for keyword in _IN_PLACE if keyword in schema]
    return [*parts, *schema.get("dependentSchemas", {}).values()]


def _modernised(schema: dict[str, Any]) -> dict[str, Any]:
    """Spell the keywords of drafts 4 to 7 as 2020-12 does."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", True)
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)
    if isinstance(dependencies := schema.get("dependencies"), dict):
        schema["dependentRequired"] = {key: item for key, item in dependencies.items() if isinstance(item, list)}
        schema["dependentSchemas"] = {key: item for key, item in dependencies.items() if not isinstance(item, list)}
    return schema


def _number(keyword: str, value: Any) -> int | float | None:
    """Return the value of a keyword that takes a number, or None if the number makes no sense there."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < math.inf:
        return None
    if keyword in _COUNTS and 0 <= value < 2**63 and value == int(value):
        return int(value)
    if keyword in _BOUNDS or (keyword == "multipleOf" and value > 0):
        return value
    return None


def _anchors(root: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            for keyword, prefix in (("$id", ""), ("$anchor", "#")):
                if isinstance(node.get(keyword), str):
                    found.setdefault(prefix + node[keyword].removesuffix("#"), node)
    return found


def _at_pointer(target: Any, pointer: str) -> Any:
    for step in unquote(pointer).split("/")[1:]:
        if isinstance(target, list):
            target = target[int(step)] if re.fullmatch("[0-9]{1,9}", step) and int(step) < len(target) else None
        else:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


@lru_cache(maxsize=2048)
def _is_pattern(pattern: str) -> bool:
    checkpoint()
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
    except ValueError:
        return False
    return True


def _strings(value: Any) -> list[str]:
    return list(dict.fromkeys(item for item in value if isinstance(item, str)))
