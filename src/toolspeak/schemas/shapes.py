"""Flattens `$ref`, `allOf`, `anyOf` and `oneOf` into a choice between shapes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby
from typing import Any

from toolspeak.cpu_budget import checkpoint
from toolspeak.schemas.json_types import JSON_TYPES
from toolspeak.schemas.numbers import Bound
from toolspeak.schemas.tidy import REFERENCE_PREFIX, Schema

MAX_SHAPES = 256

_STRUCTURAL = {"$ref", "$defs", "allOf", "anyOf", "oneOf"}


@dataclass(frozen=True)
class Shape:
    """Several schemas that a value must all fit, which are read as one."""

    parts: tuple[dict[str, Any], ...]

    @property
    def key(self) -> tuple[int, ...]:
        return tuple(map(id, self.parts))

    def every(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def has(self, *keywords: str) -> bool:
        return any(not part.keys().isdisjoint(keywords) for part in self.parts)

    def types(self) -> list[str]:
        lists = self.every("type")
        allowed = [
            name
            for name in JSON_TYPES
            if all(name in names or (name == "integer" and "number" in names) for names in lists)
        ]
        return [name for name in allowed if name != "integer" or "number" not in allowed]

    def constants(self) -> list[Any] | None:
        """Return the values that a `const` or `enum` lists. Other keywords may still rule some of them out."""
        lists: list[list[Any]] = [[value] for value in self.every("const")] + self.every("enum")
        return lists[0] if lists else None

    def counts(self, what: str) -> tuple[int, int | None]:
        return max(self.every(f"min{what}"), default=0), min(self.every(f"max{what}"), default=None)

    def bounds(self) -> tuple[Bound | None, Bound | None]:
        """Return the tightest lower and upper bounds. Of two bounds at the same value, the exclusive one is tighter."""
        lows = [*self._bounds("minimum", False), *self._bounds("exclusiveMinimum", True)]
        highs = [*self._bounds("exclusiveMaximum", True), *self._bounds("maximum", False)]
        return max(lows, default=None), min(highs, key=lambda bound: bound.value, default=None)

    def _bounds(self, keyword: str, exclusive: bool) -> list[Bound]:
        return [Bound(Decimal(str(value)), exclusive) for value in self.every(keyword)]

    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.every("required") for name in names))

    def declared(self) -> list[str]:
        return list(dict.fromkeys(key for properties in self.every("properties") for key in properties))

    def item_schemas(self, index: int) -> list[Schema]:
        return [
            part["prefixItems"][index] if index < len(part.get("prefixItems", ())) else part.get("items", True)
            for part in self.parts
        ]

    def value_schemas(self, key: str | None, patterns_matched: Collection[str] = ()) -> list[Schema]:
        """Return the schemas for the value of this key of an object. None stands for any key that is not declared."""
        checkpoint()
        schemas: list[Schema] = []
        for part in self.parts:
            own = [
                schema for pattern, schema in part.get("patternProperties", {}).items() if pattern in patterns_matched
            ]
            if key in part.get("properties", ()):
                own.append(part["properties"][key])
            schemas += own or [part.get("additionalProperties", True)]
        return [schema for schema in schemas if schema is not True]


class Shapes:
    def __init__(self, root: dict[str, Any], loosen: Callable[[str], None]) -> None:
        self._definitions = root.get("$defs", {})
        self._loosen = loosen
        self._known: dict[int, tuple[Schema, list[Shape]]] = {}

    def of_all(self, schemas: Sequence[Schema]) -> list[Shape]:
        shapes = self._of(schemas[0]) if schemas else [Shape(())]
        for schema in schemas[1:]:
            shapes = self._both(shapes, self._of(schema))
        return shapes

    def _of(self, schema: Schema) -> list[Shape]:
        if isinstance(schema, bool):
            return [Shape(())] if schema else []
        if schema.keys().isdisjoint(_STRUCTURAL):
            return [Shape((schema,) if schema else ())]
        if id(schema) not in self._known:
            self._known[id(schema)] = schema, self._flattened(schema)
        return self._known[id(schema)][1]

    def _flattened(self, schema: dict[str, Any]) -> list[Shape]:
        shapes = [Shape((schema,) if schema.keys() - _STRUCTURAL else ())]
        if "$ref" in schema:
            shapes = self._both(shapes, self._of(self._definitions[schema["$ref"].removeprefix(REFERENCE_PREFIX)]))
        # Parts that leave no choice are joined in one step, since one at a time would take quadratic time.
        for is_single, group in groupby(map(self._of, schema.get("allOf", ())), lambda options: len(options) == 1):
            for choice in [[_joined(*(only for (only,) in group))]] if is_single else group:
                shapes = self._both(shapes, choice)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                options = [self._both(shapes, self._of(option)) for option in schema[keyword]]
                if len(shapes) > 1 and sum(map(len, options)) > MAX_SHAPES:
                    self._loosen(keyword)
                    continue
                if keyword == "oneOf" and not self._exclusive(options):
                    self._loosen("oneOf")
                shapes = [shape for option in options for shape in option]
        return shapes

    def _both(self, these: list[Shape], those: list[Shape]) -> list[Shape]:
        if min(len(these), len(those)) > 1 and len(these) * len(those) > MAX_SHAPES:
            self._loosen("anyOf")
            return these
        return [_joined(one, other) for one in these for other in those]

    def _exclusive(self, options: list[list[Shape]]) -> bool:
        """Whether no value can fit two of the options, judged by types, constants and tags."""
        shapes = [(index, shape) for index, option in enumerate(options) for shape in option]
        return len(shapes) <= 64 and all(
            _disjoint(one, other) for index, one in shapes for other_index, other in shapes if index < other_index
        )


def _joined(*shapes: Shape) -> Shape:
    checkpoint()
    return Shape(tuple({id(part): part for shape in shapes for part in shape.parts}.values()))


def _disjoint(one: Shape, other: Shape, look_inside: bool = True) -> bool:
    checkpoint()
    kinds, other_kinds = ({name.replace("integer", "number") for name in shape.types()} for shape in (one, other))
    if not kinds & other_kinds:
        return True
    values, other_values = one.constants(), other.constants()
    if values and other_values and not any(value in other_values for value in values):
        return True
    if not look_inside or kinds & other_kinds != {"object"}:
        return False
    tags = {*one.required(), *other.required()}
    return any(_disjoint(_property(one, key), _property(other, key), look_inside=False) for key in tags)


def _property(shape: Shape, key: str) -> Shape:
    schemas = [properties.get(key) for properties in shape.every("properties")]
    return Shape(tuple(schema for schema in schemas if isinstance(schema, dict)))
