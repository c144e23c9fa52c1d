"""Finds unions that would be too slow for an engine to follow, and makes simpler shapes to stand in for them.

An engine keeps a stack for every way to read the text so far. If a model writes the children of a node before its tag,
every kind of node is still possible at every level, which makes kinds to the power of depth stacks. So such a union is
split at its first key. If the tag comes first, each kind is enforced exactly. Otherwise one object stands for all
kinds, and the check after the turn does the rest.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from toolspeak.schemas.shapes import Shape, Shapes
from toolspeak.schemas.tidy import Schema

_MOST_READINGS = 64


def of_kind(shapes: Sequence[Shape], kind: str) -> list[Shape]:
    """Select the shapes that are objects, or those that are arrays.

    Tuples and constants are left out, because a tuple's first item tells it apart and a constant nests no further.
    """
    return [shape for shape in shapes if kind in shape.types() and not shape.has("const", "enum", "prefixItems")]


def multiplies(options: list[Shape], kind: str, shapes: Shapes) -> bool:
    """Whether several options have a value in the same place that itself contains a choice."""
    for choices in _by_place(options, kind).values() if len(options) > 1 else ():
        inner = [found for schemas in choices if (found := _containers(shapes.of_all(schemas)))]
        if len(inner) > 1 and _has_many_readings(len(inner), inner, options, shapes):
            return True
    return False


def tag_of(options: list[Shape], shapes: Shapes) -> str | None:
    """Find a key that all the options require and whose values tell them apart."""
    for key in options[0].required():
        values = [shape.constants() for option in options for shape in shapes.of_all(option.value_schemas(key))]
        spelled = [repr(value) for listed in values for value in listed or ()]
        if all(values) and len(set(spelled)) == len(spelled) and all(key in option.required() for option in options):
            return key
    return None


def merged(options: list[Shape], kind: str) -> Shape:
    """Make one shape that admits all that the options do. Each key takes the values of the options that declare it."""
    either = {
        place: {"anyOf": [{"allOf": [True, *schemas]} for schemas in choices]}
        for place, choices in _by_place(options, kind).items()
    }
    schema: dict[str, Any] = {"type": [kind]}
    if kind == "array":
        return Shape(({**schema, "items": either[None], "minItems": min(o.counts("Items")[0] for o in options)},))
    schema["additionalProperties"] = any(o.has("patternProperties") for o in options) or either[None]
    schema["properties"] = {key: value for key, value in either.items() if key is not None}
    schema["required"] = [key for key in options[0].required() if all(key in o.required() for o in options)]
    return Shape((schema,))


def _by_place(options: list[Shape], kind: str) -> dict[str | None, list[list[Schema]]]:
    """Collect what each option requires of the value at each key. None stands for all other keys, or for the items."""
    places: dict[str | None, list[list[Schema]]] = defaultdict(list)
    for option in options:
        for key in option.declared() if kind == "object" else ():
            places[key].append(option.value_schemas(key))
        places[None].append(option.value_schemas(None) if kind == "object" else option.item_schemas(0))
    return places


def _has_many_readings(readings: int, pending: list[list[Shape]], options: list[Shape], shapes: Shapes) -> bool:
    own, seen, is_nested = {option.key for option in options}, set(), False
    while pending:
        choice = pending.pop()
        if (keys := frozenset(shape.key for shape in choice)) in seen:
            continue
        seen.add(keys)
        readings, is_nested = readings * len(choice), is_nested or len(choice) > 1
        if len(keys & own) > 1 or (is_nested and readings > _MOST_READINGS):
            return True
        pending += filter(None, (_containers(shapes.of_all(schemas)) for shape in choice for schemas in _inside(shape)))
    return False


def _containers(shapes: list[Shape]) -> list[Shape]:
    return [shape for shape in shapes if shape.has("properties", "additionalProperties", "items", "prefixItems")]


def _inside(shape: Shape) -> Iterator[list[Schema]]:
    yield from map(shape.value_schemas, [*shape.declared(), None])
    yield from map(shape.item_schemas, range(max(map(len, shape.every("prefixItems")), default=0) + 1))
