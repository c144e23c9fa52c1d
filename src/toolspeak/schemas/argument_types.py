"""What a tool's schema says of each argument, for the dialects in which a value does not show its type.

`42` may be a number or a string. Each argument comes with its readings, as JSON and the likeliest first, and `choose`
takes a set of them that validates. Trying every set is exponential, so it goes by the schema's shapes: within one
shape the arguments are independent. Only conditions between arguments, such as `if`, are left to a bounded search.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice
from typing import Any

from toolspeak.schemas.json_types import type_of_value
from toolspeak.schemas.shapes import Shape, Shapes
from toolspeak.schemas.tidy import Schema
from toolspeak.schemas.validation import Validator

Readings = Mapping[str, Sequence[str]]

_MOST_SETS_TRIED = 64


class ArgumentTypes:
    def __init__(self, root: dict[str, Any], validator: Validator) -> None:
        self.root = root
        self._validator = validator
        self._definitions = root.get("$defs", {})
        self.shapes = Shapes(root, lambda keyword: None)
        self._options = self.shapes.of_all([root])
        self._validators: dict[tuple[int, ...], Validator] = {}
        self._key_tests: dict[str, Validator] = {}
        self.declared = frozenset(key for shape in self._options for key in shape.declared())
        self.required = frozenset(key for shape in self._options for key in shape.required())

    def allowed(self, key: str) -> set[str] | None:
        """Return the types that the argument may have, or None if the schema says nothing about it."""
        if key in self.declared:
            options = [self.value_schemas(shape, key) for shape in self._options if key in shape.declared()]
        else:
            options = [self.value_schemas(shape, key) for shape in self._options]
            options = [schemas for schemas in options if any(schemas)]
        if not options:
            return None
        return {kind for schemas in options for shape in self.shapes.of_all(schemas) for kind in types_of(shape)}

    def fits(self, key: str, value: str) -> bool:
        """Whether any shape of the schema accepts this JSON text for the argument."""
        declaring = [shape for shape in self._options if key in shape.declared()]
        return any(self._fits(shape, key, value) for shape in declaring or self._options)

    def choose(self, readings: Readings) -> dict[str, str]:
        likeliest = {key: options[0] for key, options in readings.items()}
        if all(len(options) == 1 for options in readings.values()) or self._is_valid(likeliest):
            return likeliest
        nearest, most_fitting = likeliest, -1
        for shape in self._options:
            fitting = self._fitting(shape, readings)
            if self._is_valid(likeliest | fitting):
                return likeliest | fitting
            if len(fitting) > most_fitting:
                nearest, most_fitting = likeliest | fitting, len(fitting)
        return next(filter(self._is_valid, islice(_variations(nearest, readings), _MOST_SETS_TRIED)), nearest)

    def _fitting(self, shape: Shape, readings: Readings) -> dict[str, str]:
        """For each argument, return the first of its readings that this shape accepts, if there is one."""
        fitting = {}
        for key, options in readings.items():
            if value := next((option for option in options if self._fits(shape, key, option)), None):
                fitting[key] = value
        return fitting

    def _fits(self, shape: Shape, key: str, value: str) -> bool:
        return self.accepts(self.value_schemas(shape, key), value)

    def accepts(self, schemas: Sequence[Schema], value: str) -> bool:
        """Whether this JSON text fits all of these parts of the schema."""
        known_as = tuple(map(id, schemas))
        if known_as not in self._validators:
            self._validators[known_as] = Validator({"allOf": [True, *schemas], "$defs": self._definitions})
        return _accepts(self._validators[known_as], value)

    def _is_valid(self, arguments: Mapping[str, str]) -> bool:
        members = ",".join(f"{json.dumps(key)}:{value}" for key, value in arguments.items())
        return _accepts(self._validator, "{" + members + "}")

    def value_schemas(self, shape: Shape, key: str) -> list[Schema]:
        patterns = [pattern for found in shape.every("patternProperties") for pattern in found]
        for pattern in set(patterns) - self._key_tests.keys():
            self._key_tests[pattern] = Validator({"pattern": pattern})
        return shape.value_schemas(key, [pattern for pattern in patterns if self._key_tests[pattern].accepts(key)])


def types_of(shape: Shape) -> set[str]:
    kinds = set(shape.types())
    if "number" in kinds:
        kinds.add("integer")
    constants = shape.constants()
    return kinds if constants is None else kinds & set(map(type_of_value, constants))


def _accepts(validator: Validator, text: str) -> bool:
    try:
        value = json.loads(text)
    except ValueError:  # Python refuses an integer with thousands of digits.
        return False
    return validator.accepts(value)


def _variations(chosen: dict[str, str], readings: Readings) -> Iterator[dict[str, str]]:
    """Yield the chosen readings with one argument read another way, then with two, and so on."""
    others = [(key, value) for key, options in readings.items() for value in options if value != chosen[key]]
    for count in range(1, len(others) + 1):
        for changes in combinations(others, count):
            yield chosen | dict(changes)
