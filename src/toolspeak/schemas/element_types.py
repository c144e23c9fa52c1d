"""Gives types to a tree of elements, in a dialect where nothing but the schema tells them.

Each shape that the schema allows suggests some readings, and the first that validates is taken.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolspeak.schemas.argument_types import ArgumentTypes
from toolspeak.schemas.json_types import type_of_text
from toolspeak.schemas.shapes import Shape
from toolspeak.schemas.tidy import Schema


@dataclass(eq=False)
class Element:
    name: str
    text: str = ""
    children: list["Element"] = field(default_factory=list)


class ElementTypes:
    def __init__(self, types: ArgumentTypes, item: str, as_json: Callable[[str], str | None]) -> None:
        """`item` is the name of an array's elements, and `as_json` reads a text as JSON if it can."""
        self._types = types
        self._item = item
        self._as_json = as_json
        self._known: dict[tuple[int, ...], str] = {}
        self._shapes = types.shapes.of_all([types.root])
        self.has_one_shape = len(self._shapes) == 1

    def arguments(self, root: Element) -> str:
        objects = [self._object(root, shape) for shape in self._shapes]
        return self._first_valid(objects, [self._types.root]) or self._object(root, Shape(()))

    def argument(self, element: Element) -> str:
        """Return an argument's value as JSON. This is for a schema that `has_one_shape`."""
        return self._value(element, self._types.value_schemas(self._shapes[0], element.name))

    def _value(self, element: Element, schemas: Sequence[Schema]) -> str:
        key = id(element), *map(id, schemas)
        if key not in self._known:
            shapes = self._types.shapes.of_all(schemas)
            readings = [reading for shape in shapes for reading in self._readings(element, shape)]
            # If the schema allows both a string and another type, text that spells the other type probably is one.
            readings.sort(key=lambda reading: reading.startswith('"') == bool(element.text))
            self._known[key] = self._first_valid(readings, schemas) or next(self._readings(element, Shape(())))
        return self._known[key]

    def _first_valid(self, readings: list[str], schemas: Sequence[Schema]) -> str | None:
        """Return the first reading that fits.

        If none does, return the first, so that the check can say what is wrong.
        """
        if len(readings) < 2:
            return next(iter(readings), None)
        return next((reading for reading in readings if self._types.accepts(schemas, reading)), readings[0])

    def _readings(self, element: Element, shape: Shape) -> Iterator[str]:
        kinds, children = shape.types(), element.children
        for constant in shape.constants() or ():
            if self._spells(element, constant):
                yield json.dumps(constant, ensure_ascii=False)
        if children:
            if "array" in kinds and all(child.name == self._item for child in children):
                items = (self._value(child, shape.item_schemas(index)) for index, child in enumerate(children))
                yield "[" + ", ".join(items) + "]"
            if "object" in kinds:
                yield self._object(element, shape)
            return
        if "string" in kinds:
            yield _quoted(element.text)
        if not element.text.strip():
            yield from (empty for empty in ("null", "[]", "{}") if type_of_text(empty) in kinds)
        elif shape.parts and (value := self._as_json(element.text)):
            kind = type_of_text(value)
            if kind != "string" and (kind in kinds or kind.replace("integer", "number") in kinds):
                yield value

    def _spells(self, element: Element, value: Any) -> bool:
        children = element.children
        if isinstance(value, dict):
            have_its_keys = not element.text and sorted(value) == sorted(child.name for child in children)
            return have_its_keys and all(self._spells(child, value[child.name]) for child in children)
        if isinstance(value, list):
            return not element.text and len(value) == len(children) and all(map(self._spells, children, value))
        if isinstance(value, str):
            return not children and element.text == value
        return not children and (element.text.strip() or "null") == json.dumps(value)

    def _object(self, element: Element, shape: Shape) -> str:
        members = (
            f"{_quoted(child.name)}: {self._value(child, self._types.value_schemas(shape, child.name))}"
            for child in element.children
        )
        return "{" + ", ".join(members) + "}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
