"""Works out which keys an object may have, and which schemas apply to the value of each."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from toolspeak.grammar.scalars import Scalars
from toolspeak.schemas.automata import ANYTHING, Dfa, TooComplexError, complement, intersect, one_of
from toolspeak.schemas.shapes import Shape, Shapes
from toolspeak.schemas.tidy import Schema
from toolspeak.schemas.validation import Validator

_MAX_KEY_PATTERNS = 4
_SCALAR = {
    *("type", "const", "enum", "pattern", "format", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


@dataclass(frozen=True)
class OtherKeys:
    """A group of keys that the schema does not declare, but allows."""

    names: Dfa | None
    """The names in the group. None stands for every name except the declared ones."""
    schemas: list[Schema]


@dataclass(frozen=True)
class Keys:
    declared: dict[str, list[Schema]]
    others: list[OtherKeys]


def keys_of(shape: Shape, shapes: Shapes, scalars: Scalars, loosen: Callable[[str], None]) -> Keys:
    names = list(dict.fromkeys([*shape.declared(), *shape.required()]))
    if not shape.has("patternProperties", "propertyNames"):
        declared = {name: shape.value_schemas(name) for name in names}
        return Keys(declared, [OtherKeys(None, shape.value_schemas(None))])

    patterns = list(dict.fromkeys(pattern for found in shape.every("patternProperties") for pattern in found))
    tests = {pattern: Validator({"pattern": pattern}) for pattern in patterns}
    name_shapes = [option for option in shapes.of_all(shape.every("propertyNames")) if "string" in option.types()]
    name_tests = [scalar_test(option) for option in name_shapes]
    declared = {}
    for name in names:
        is_allowed = any(test.accepts(name) for test in name_tests)
        matched = [pattern for pattern in patterns if tests[pattern].accepts(name)]
        declared[name] = shape.value_schemas(name, matched) if is_allowed else [False]
    try:
        return Keys(declared, _other_keys(shape, names, patterns, name_shapes, scalars, loosen))
    except TooComplexError:
        loosen("patternProperties" if patterns else "propertyNames")
        return Keys(declared, [OtherKeys(None, [] if patterns else shape.value_schemas(None))])


def lean_keys_of(shape: Shape, loosen: Callable[[str], None]) -> Keys:
    """Work out an object's keys for xgrammar.

    It is slow to tell an undeclared key from the declared ones, so undeclared keys are allowed only where the schema
    asks for them.
    """
    is_patterned = shape.has("patternProperties")
    names = dict.fromkeys([*shape.declared(), *shape.required()])
    declared = {
        name: [] if is_patterned and name not in shape.declared() else shape.value_schemas(name) for name in names
    }
    is_invited = is_patterned or shape.has("additionalProperties", "minProperties") or not shape.declared()
    others = [] if is_patterned else shape.value_schemas(None)
    if not is_invited or False in others:
        return Keys(declared, [])
    if names or shape.has("patternProperties", "propertyNames"):
        loosen("additionalProperties")
    return Keys(declared, [OtherKeys(None, others)])


def scalar_test(shape: Shape) -> Validator:
    """Make a validator from those keywords of a shape that apply to a scalar."""
    return Validator({"allOf": [True, *({k: v for k, v in part.items() if k in _SCALAR} for part in shape.parts)]})


def _other_keys(
    shape: Shape,
    declared: list[str],
    patterns: list[str],
    name_shapes: list[Shape],
    scalars: Scalars,
    loosen: Callable[[str], None],
) -> list[OtherKeys]:
    """Group the undeclared keys, with one group for each combination of the patterns that a name can match."""
    inexact: list[str] = []
    matchers = [scalars.matching((pattern,), loosen=inexact.append) for pattern in patterns[: _MAX_KEY_PATTERNS + 1]]
    # An automaton that matches too much would also keep names out of the groups that they belong to.
    if inexact or len(patterns) > _MAX_KEY_PATTERNS or len(name_shapes) > 8:
        raise TooComplexError
    undeclared = scalars.afford(lambda: complement(one_of(declared))) if declared else ANYTHING
    groups = []
    for name_shape, matches in product(name_shapes, product((True, False), repeat=len(patterns))):
        matched = [pattern for pattern, match in zip(patterns, matches, strict=True) if match]
        if name_shape.has("not", "if"):
            loosen("propertyNames")
        if (listed := name_shape.constants()) is None:
            names = scalars.text_automaton(name_shape)
        else:
            test = scalar_test(name_shape)
            names = one_of(name for name in listed if isinstance(name, str) and test.accepts(name))
        for matcher, match in zip([undeclared, *matchers], [True, *matches], strict=True):
            names = scalars.afford(lambda: intersect(names, matcher if match else complement(matcher)))  # noqa: B023
        if names.edges:
            groups.append(OtherKeys(names, shape.value_schemas(None, matched)))
    return groups
