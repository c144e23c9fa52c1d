"""Checks values against schemas, for everything that a grammar could not or did not enforce.

jsonschema-rs cannot be interrupted, and all other streams stand still while it works. On a large schema that lasts for
over a second (see `benchmarks/bounds.py`), and its error messages take exponential time where a union is recursive. So
it is given only the parts of a schema that stay small when their references are followed. Above those parts the schema
is walked here, and each part of the schema meets each part of the value at most once. The walk is a stack of
generators, because values can nest deeper than Python's calls can.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs

from toolspeak.cpu_budget import checkpoint
from toolspeak.schemas.tidy import HOLD_LIST, HOLD_NAMED, HOLD_ONE, REFERENCE_PREFIX, Schema

_MOST_PARTS = 300
_DEEPEST = 80
_WALKED = {*HOLD_ONE, *HOLD_LIST, *HOLD_NAMED, "$ref", "$defs", "minContains", "maxContains"}
_LOOK_INSIDE = {"const", "enum", "uniqueItems"}

Validation = jsonschema_rs.Draft202012Validator


class _Fault(NamedTuple):
    why: str | tuple[Validation, Any]
    """A message, or a validator and a value that can produce one.

    Most faults are in a union's other options and are never reported, so their messages are not worked out.
    """
    place: tuple[str | int, ...] = ()


class _Extent(NamedTuple):
    parts: float
    definitions: frozenset[str] = frozenset()


_LARGE = _Extent(float("inf"))
_Walk = Generator[tuple[Schema, Any], _Fault | None, Any]
"""A step of the walk yields a schema and a value to check, and is sent their fault, or None if the value fits."""


class Validator:
    def __init__(self, tidy_schema: dict[str, Any]) -> None:
        self._root = tidy_schema
        self._definitions = tidy_schema.get("$defs", {})
        self._extents: dict[int, _Extent] = {}
        self._validations: dict[int | str, Validation] = {}

    def accepts(self, value: Any) -> bool:
        return self._fault(value) is None

    def errors(self, value: Any) -> list[str]:
        if not (fault := self._fault(value)):
            return []
        if isinstance(fault.why, str):
            return [_told(fault.place, fault.why)]
        validation, part = fault.why
        try:
            errors = list(islice(validation.iter_errors(part), 3))
        except ValueError as error:
            return [_told(fault.place, str(error))]
        return [_told((*fault.place, *error.instance_path), error.message) for error in errors]

    def _fault(self, value: Any) -> _Fault | None:
        checkpoint()
        if self._is_small(self._root):
            return self._judged(self._root, value)
        known: dict[tuple[int, int], _Fault | None] = {}
        stack, fault = [((0, 0), self._walk(self._root, value))], None
        while stack:
            checkpoint()
            try:
                schema, value = stack[-1][1].send(fault)
            except StopIteration as done:
                fault = known[stack.pop()[0]] = done.value
                continue
            if (key := (id(schema), id(value))) in known:
                fault = known[key]
            elif isinstance(schema, bool):
                fault = None if schema else _Fault("nothing is allowed here")
            elif self._is_small(schema):
                fault = self._judged(schema, value)
            else:
                fault = None
                stack.append((key, self._walk(schema, value)))
        return fault

    def _judged(self, schema: dict[str, Any], value: Any) -> _Fault | None:
        """Check a value against a whole small schema, or the keywords of a large one that hold no subschemas."""
        if (validation := self._validations.get(id(schema))) is None:
            needed = {name: self._definitions[name] for name in self._extent(schema).definitions}
            own = schema if self._is_small(schema) else {k: v for k, v in schema.items() if k not in _WALKED}
            validation = self._validations[id(schema)] = _validation({**own, "$defs": needed})
        return None if _is_valid(validation, value) else _Fault((validation, value))

    def _is_small(self, schema: Schema) -> bool:
        return self._extent(schema) is not _LARGE

    def _extent(self, schema: Schema, depth: int = 0) -> _Extent:
        if isinstance(schema, bool):
            return _Extent(1)
        if id(schema) not in self._extents:
            self._extents[id(schema)] = _LARGE  # A schema that refers back to itself counts as large.
            names = {schema["$ref"].removeprefix(REFERENCE_PREFIX)} if "$ref" in schema else set()
            parts: float = 1
            for part in (*(self._definitions[name] for name in names), *_parts_of(schema)):
                inner = self._extent(part, depth + 1) if depth < _DEEPEST else _LARGE
                parts += inner.parts
                names |= inner.definitions
                if parts > _MOST_PARTS:
                    return _LARGE
            self._extents[id(schema)] = _Extent(parts, frozenset(names))
        return self._extents[id(schema)]

    def _walk(self, schema: dict[str, Any], value: Any) -> _Walk:
        if not schema.keys() <= _WALKED:
            # The validator copies its input, so it is given an empty shell of the value where that is enough.
            is_enough = _LOOK_INSIDE.isdisjoint(schema) and isinstance(value, dict | list)
            hollow = (dict.fromkeys(value) if isinstance(value, dict) else [None] * len(value)) if is_enough else value
            if (fault := self._judged(schema, hollow)) and isinstance(fault.why, tuple):
                return _Fault((fault.why[0], value))
        for key, part in self._children(schema, value):
            if fault := (yield part, value[key]):
                return _Fault(fault.why, (key, *fault.place))
        for part in (yield from self._binding(schema, value)):
            if fault := (yield part, value):
                return fault
        return (
            (yield from _choice(schema, "anyOf", value))
            or (yield from _choice(schema, "oneOf", value))
            or (yield from self._rarer_keywords(schema, value))
        )

    def _children(self, schema: dict[str, Any], value: Any) -> list[tuple[Any, Schema]]:
        """Pair each key or index with each of its schemas.

        Small ones come first, so that a wrong tag ends an option early.
        """
        children: list[tuple[Any, Schema]] = []
        if isinstance(value, list):
            children += zip(range(len(value)), schema.get("prefixItems", ()), strict=False)
            if "items" in schema:
                children += [(index, schema["items"]) for index in range(len(children), len(value))]
        elif isinstance(value, dict):
            named, patterned = schema.get("properties", {}), schema.get("patternProperties", {})
            for key in value:
                own = [part for pattern, part in patterned.items() if self._matches(pattern, key)]
                own += [named[key]] if key in named else []
                if not own and "additionalProperties" in schema:
                    own = [schema["additionalProperties"]]
                children += [(key, part) for part in own]
            children.sort(key=lambda child: not self._is_small(child[1]))
        return children

    def _binding(self, schema: dict[str, Any], value: Any) -> _Walk:
        """Return the other schemas that this same value must fit."""
        parts = list(schema.get("allOf", ()))
        if "$ref" in schema:
            parts.append(self._definitions[schema["$ref"].removeprefix(REFERENCE_PREFIX)])
        if isinstance(value, dict):
            parts += [part for key, part in schema.get("dependentSchemas", {}).items() if key in value]
        if "if" in schema:
            parts.append(schema.get("else" if (yield schema["if"], value) else "then", True))
        return parts

    def _rarer_keywords(self, schema: dict[str, Any], value: Any) -> _Walk:
        if "not" in schema and not (yield schema["not"], value):
            return _Fault("it fits a schema that it must not")
        for key in value if isinstance(value, dict) and "propertyNames" in schema else ():
            if fault := (yield schema["propertyNames"], key):
                return fault
        if isinstance(value, list) and "contains" in schema:
            count = len((yield from _contained(schema, value)))
            if not schema.get("minContains", 1) <= count <= schema.get("maxContains", count):
                return _Fault(f"{count} of its items fit the schema in `contains`")
        if (keyword := _for_the_rest(value)) in schema:
            evaluated = yield from self._evaluated(schema, value)
            for key in _keys(value):
                if key not in evaluated and (fault := (yield schema[keyword], value[key])):
                    return _Fault(fault.why, (key, *fault.place))
        return None

    def _evaluated(self, schema: dict[str, Any], value: Any) -> _Walk:
        """Return the keys or indexes that the schema evaluates, not counting its own `unevaluated` keyword."""
        keys = {key for key, _ in self._children(schema, value)}
        if isinstance(value, list) and "contains" in schema:
            keys |= yield from _contained(schema, value)
        optional = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("if", False)]
        for part in (*(yield from self._binding(schema, value)), *optional):
            if isinstance(part, dict) and not (yield part, value):
                keys |= set(_keys(value)) if _for_the_rest(value) in part else (yield from self._evaluated(part, value))
        return keys

    def _matches(self, pattern: str, key: str) -> bool:
        if pattern not in self._validations:
            self._validations[pattern] = _validation({"pattern": pattern})
        return _is_valid(self._validations[pattern], key)


def _choice(schema: dict[str, Any], keyword: str, value: Any) -> _Walk:
    fitting, faults = 0, []
    for option in schema.get(keyword, ()):
        if fault := (yield option, value):
            faults.append(fault)
        elif keyword == "anyOf":
            return None
        else:
            fitting += 1
    if fitting or not faults:
        return _Fault("it fits more than one of the options") if fitting > 1 else None
    # The options that the model did not mean all fail at the tag, so the one that fails elsewhere was meant.
    places = Counter(fault.place[:1] for fault in faults)
    if unlike := [fault for fault in faults if places[fault.place[:1]] == 1]:
        return max(unlike, key=lambda fault: len(fault.place))
    return _Fault("it fits none of the options", faults[0].place[:1] if len(places) == 1 else ())


def _contained(schema: dict[str, Any], items: list[Any]) -> _Walk:
    found = set()
    for index, item in enumerate(items):
        if not (yield schema["contains"], item):
            found.add(index)
    return found


def _keys(value: Any) -> Iterable[Any]:
    return value if isinstance(value, dict) else range(len(value))


def _for_the_rest(value: Any) -> str:
    return "unevaluatedProperties" if isinstance(value, dict) else "unevaluatedItems" if isinstance(value, list) else ""


def _parts_of(schema: dict[str, Any]) -> Iterator[Schema]:
    for keyword, held in schema.items():
        if keyword in HOLD_ONE:
            yield held
        elif keyword in HOLD_LIST or keyword in HOLD_NAMED:
            yield from held.values() if isinstance(held, dict) else held


def _validation(schema: dict[str, Any]) -> Validation:
    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
    return Validation(schema, validate_formats=True, retriever=_refuse_to_fetch, pattern_options=patterns)


def _is_valid(validation: Validation, value: Any) -> bool:
    try:
        return validation.is_valid(value)
    except ValueError:  # The validator cannot take a lone surrogate.
        return False


def _told(place: Iterable[str | int], message: str) -> str:
    return f"{''.join(f'/{step}' for step in place)}: {message[:300]}".removeprefix(": ")


def _refuse_to_fetch(uri: str) -> Any:
    raise LookupError(f"remote references are never fetched: {uri}")
