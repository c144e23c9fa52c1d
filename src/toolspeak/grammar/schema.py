"""Compiles JSON Schema to GBNF. What a grammar cannot express is loosened, reported, and left to validation."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from toolspeak.grammar import members, unions
from toolspeak.grammar.members import Collection, Member
from toolspeak.grammar.notation import Notation
from toolspeak.grammar.objects import Keys, OtherKeys, keys_of, lean_keys_of, scalar_test
from toolspeak.grammar.rules import Rules, Symbols
from toolspeak.grammar.scalars import Scalars
from toolspeak.schemas.json_types import JSON_TYPES
from toolspeak.schemas.shapes import Shape, Shapes
from toolspeak.schemas.tidy import Schema

_CHECKED_ONLY = ("not", "if", "dependentRequired", "dependentSchemas", "unevaluatedProperties")
_MAX_DEPTH = 48
_MAX_SHAPES = 50_000
_MOST_NESTING_ITEMS = 1024
_ALL_BUT = {kind: {"type": [other for other in JSON_TYPES if other != kind]} for kind in ("object", "array")}

N = TypeVar("N", bound=Notation)


class SchemaCompiler:
    """Compiles schemas to rules. Its methods return a rule's name, or None for a schema that no value can fit."""

    def __init__(self, rules: Rules, tight: bool) -> None:
        self.rules = rules
        self.tight = tight
        self.loosened: list[str] = []
        self.scalars = Scalars(rules, self.loosen, tight)
        self.shapes = Shapes({}, self.loosen)
        self.notation = Notation(rules, self.scalars, self.loosen, tight)
        self._any_value: str | None = None
        """The rule for any value. This is set only while that rule is being made, so that it can refer to itself."""
        self._compiled: dict[Hashable, tuple[object, str | None]] = {}
        self._open: dict[Hashable, str | None] = {}
        self._recursive = False
        self._shapes_left = _MAX_SHAPES

    def spell_with(self, notation: Callable[[Rules, Scalars, Callable[[str], None], bool], N]) -> N:
        """Choose how values are spelled. Call this before anything is compiled."""
        self.notation = made = notation(self.rules, self.scalars, self.loosen, self.tight)
        return made

    def loosen(self, keyword: str) -> None:
        if keyword not in self.loosened:
            self.loosened.append(keyword)

    def document(self, root: dict[str, Any], build: Callable[[list[Shape]], str | None]) -> str | None:
        """Compile one tidy schema; `build` makes the rule for its shapes. `loosened` then holds its report."""
        self.loosened, self._compiled, self._recursive = [], {}, False
        self._open, self._any_value = {}, None
        self.shapes = Shapes(root, self.loosen)
        mark = self.rules.mark()
        rule = build(self.shapes.of_all([root]))
        return None if self._recursive and rule in self.rules.drop_endless(mark) else rule

    def value(self, schemas: Sequence[Schema]) -> str | None:
        return self.any_shape(self.shapes.of_all(schemas))

    def any_shape(self, shapes: list[Shape]) -> str | None:
        shapes, merged = list({shape.key: shape for shape in shapes}.values()), []
        for kind in ("object", "array") if len(shapes) > 1 else ():
            options = unions.of_kind(shapes, kind)
            key = kind, frozenset(option.key for option in options)
            if key in self._compiled or key in self._open or unions.multiplies(options, kind, self.shapes):
                merged.append(self._once(key, options, partial(self._union, options, kind)))
                shapes = [Shape((*shape.parts, _ALL_BUT[kind])) if shape.key in key[1] else shape for shape in shapes]
        return self.rules.any_of([*merged, *(self._shared(shape) for shape in shapes)])

    def constants(self, shape: Shape) -> list[Any] | None:
        listed = shape.constants()
        if listed is None:
            return None
        plain_strings = len(shape.parts) == 1 and shape.parts[0] == {"type": ["string"], "enum": listed}
        if plain_strings:
            return [value for value in listed if isinstance(value, str)]
        return list(filter(scalar_test(shape).accepts, listed))

    def keys(self, shape: Shape) -> Keys:
        for keyword in _CHECKED_ONLY:
            if shape.has(keyword):
                self.loosen(keyword)
        if self.rules.lean:
            return lean_keys_of(shape, self.loosen)
        keys = keys_of(shape, self.shapes, self.scalars, self.loosen)
        enough = shape.counts("Properties")[0] <= len(keys.declared)
        if self.tight and shape.has("properties") and keys.declared and enough:
            return Keys(keys.declared, [])
        return keys

    def collection(self, collection: Collection) -> str | None:
        return (members.declared_order if self.tight else members.any_order)(self.rules, collection, self.loosen)

    def object_members(
        self,
        shape: Shape,
        declared: Callable[[str, list[Schema]], str | None],
        other: Callable[[OtherKeys, Keys], str | None],
        separator: Symbols,
        closer: Symbols,
    ) -> str | None:
        """Make the rule for an object's members and closer. The two functions say how the syntax writes a member."""
        found = self._members(shape, declared, other, separator, closer)
        return self.collection(found[1]) if found else None

    def _members(
        self,
        shape: Shape,
        declared: Callable[[str, list[Schema]], str | None],
        other: Callable[[OtherKeys, Keys], str | None],
        separator: Symbols,
        closer: Symbols,
    ) -> tuple[dict[str, Member], Collection] | None:
        keys, required = self.keys(shape), set(shape.required())
        found = {name: declared(name, schemas) for name, schemas in keys.declared.items()}
        if not all(found[name] for name in required):
            return None
        others = self.rules.any_of([other(group, keys) for group in keys.others])
        named = {name: Member(rule, name in required) for name, rule in found.items() if rule}
        return named, Collection(list(named.values()), others, *shape.counts("Properties"), separator, closer)

    def _union(self, options: list[Shape], kind: str) -> str | None:
        tag = unions.tag_of(options, self.shapes) if kind == "object" else None
        ways = [self._ordered(option, tag, is_first=True) for option in options] if tag else []
        if not (tag and self.tight):
            self.loosen("anyOf")
            for_all = unions.merged(options, kind)
            # The shape is stored too, so that Python cannot reuse the ids that its key is made of.
            self._compiled[for_all.key] = for_all, None
            ways.append(self._ordered(for_all, tag, is_first=False) if tag else self.typed(for_all, kind))
        return self.rules.any_of(ways)

    def _ordered(self, shape: Shape, key: str, is_first: bool) -> str | None:
        """Make the rule for an object in which this key comes first, or for one in which it does not."""
        notation = self.notation
        if not (found := self._members(shape, self._declared, self._other, notation.separator, notation.object_closer)):
            return None
        named, whole = found

        def after(first: str | None, taken: Member | None) -> str | None:
            listed = [member for member in whole.members if member is not taken]
            least, most = max(whole.least - 1, 0), whole.most and whole.most - 1
            rest = first and self.collection(replace(whole, members=listed, least=least, most=most, is_begun=True))
            return first and rest and self.rules.add((*notation.object_opener, first, rest))

        if is_first:
            return after(named[key].rule, named[key])
        required = [member for name, member in named.items() if member.required and name != key]
        optional = self.rules.any_of([whole.other, *(member.rule for member in named.values() if not member.required)])
        return self.rules.any_of([after(optional, None), *(after(member.rule, member) for member in required)])

    def _shared(self, shape: Shape) -> str | None:
        return self._once(shape.key, shape, partial(self._shape, shape)) if shape.parts else self._anything()

    def _once(self, key: Hashable, source: object, build: Callable[[], str | None]) -> str | None:
        """Build a rule only once for each key, which is also what ends a recursion.

        The key is made of object ids, so `source` is kept alive to stop Python from reusing them.
        """
        if key in self._compiled:
            return self._compiled[key][1]
        if key in self._open:
            self._recursive = True
            self._open[key] = self._open[key] or self.rules.reserve()
            return self._open[key]
        self._shapes_left -= 1
        if len(self._open) >= _MAX_DEPTH or self._shapes_left < 0:
            self.loosen("nesting")
            return self._anything()
        self._open[key] = None
        rule = build()
        if promised := self._open.pop(key):
            self.rules.define(promised, [(rule,)] if rule else [])
        self._compiled[key] = source, rule
        return rule

    def _anything(self) -> str:
        return self.notation.any_value or self._any_value or self.rules.once("any value", self._define_any_value)

    def _define_any_value(self) -> str:
        name = self._any_value = self.rules.reserve()
        return self.rules.define(name, [(self._shape(Shape(())) or "",)])

    def _shape(self, shape: Shape) -> str | None:
        if shape.has("not", "if"):
            self.loosen("not" if shape.has("not") else "if")
        if (constants := self.constants(shape)) is not None:
            return self.one_of(constants, shape)
        return self.rules.any_of([self.typed(shape, kind) for kind in shape.types()])

    def typed(self, shape: Shape, kind: str) -> str | None:
        match kind:
            case "object":
                return self.object(shape)
            case "array":
                return self._array(shape)
            case "string":
                return self.notation.string(shape)
            case "number" | "integer":
                return self.scalars.number(shape, integer=kind == "integer")
        return self.one_of([True, False] if kind == "boolean" else [None], shape)

    def one_of(self, values: list[Any], shape: Shape) -> str | None:
        texts = [
            text for value in values if not isinstance(value, dict | list) for text in self.notation.spellings(value)
        ]
        options = [self.rules.literals(dict.fromkeys(texts, ())) if texts else None]
        for value in values:
            if isinstance(value, dict | list):
                others = [{k: v for k, v in part.items() if k not in ("const", "enum")} for part in shape.parts]
                options.append(self._shared(Shape((_exactly(value), *others))))
        return self.rules.any_of(options)

    def object(self, shape: Shape) -> str | None:
        if shape.has("const", "enum"):
            return self.one_of([value for value in self.constants(shape) or () if isinstance(value, dict)], shape)
        notation = self.notation
        inside = self.object_members(shape, self._declared, self._other, notation.separator, notation.object_closer)
        return inside and self.rules.add((*notation.object_opener, inside))

    def _declared(self, name: str, schemas: list[Schema]) -> str | None:
        return (value := self.value(schemas)) and self.notation.declared_member(name, value)

    def _other(self, group: OtherKeys, keys: Keys) -> str | None:
        return (value := self.value(group.schemas)) and self.notation.other_member(group, keys, value)

    def _array(self, shape: Shape) -> str | None:
        for keyword in ("contains", "unevaluatedItems"):
            if shape.has(keyword):
                self.loosen(keyword)
        notation, (least, most) = self.notation, self.scalars.counts(shape, "Items")
        fixed = max(map(len, shape.every("prefixItems")), default=0)
        unique = any(shape.every("uniqueItems")) and (most is None or most > 1)
        if unique and not fixed and (values := self._distinct_values(shape.every("items"))) is not None:
            items = [Member(self.rules.add(notation.item(value)), required=False) for value in values]
            collection = Collection(items, None, least, most, notation.separator, notation.array_closer)
            inside = members.distinct(self.rules, collection, self.loosen, self.tight)
        else:
            if unique:
                self.loosen("uniqueItems")
            nests = any(item.has("properties", "items") for item in self.shapes.of_all(shape.item_schemas(fixed)))
            if nests and most is not None and most - least > _MOST_NESTING_ITEMS:
                self.loosen("maxItems")
                most = None
            in_order = [self.value(shape.item_schemas(index)) for index in range(fixed + 1)]
            inside = self._items(in_order, least, most, nests)
        return inside and self.rules.add((*notation.array_opener, inside))

    def _distinct_values(self, schemas: list[Schema]) -> list[str] | None:
        values: list[str | None] = []
        for shape in self.shapes.of_all(schemas):
            listed = self.constants(shape)
            if listed is None and shape.types() == ["boolean"]:
                listed = [True, False]
            if (
                listed is None
                or shape.has("not", "if")
                or any(isinstance(value, dict | list | float) for value in listed)
            ):
                return None
            values += [self.one_of([value], shape) for value in listed]
        return list(dict.fromkeys(filter(None, values)))

    def _items(self, items: list[str | None], least: int, most: int | None, nests: bool) -> str | None:
        """Make the rule for an array's items.

        `items` has a rule for each fixed position, and then one for all the rest.
        """
        if None in items:
            possible = items.index(None)
            most = possible if most is None else min(most, possible)
        if most is not None and least > most:
            return None
        comma, close, written = self.notation.separator, self.notation.array_closer, self.notation.item
        # The first item has no comma before it, so it gets a rule of its own even where no position is fixed.
        singles, more = max(len(items) - 1, 1), None
        if most is not None:
            singles = min(singles, most)
            more = most - singles
        rest = self.rules.repeat(
            (*comma, *written(items[-1] or "")), max(least - singles, 0), more, close, in_blocks=not nests
        )
        for index in reversed(range(singles)):
            item = (*(comma if index else ()), *written(items[index] or ""), rest)
            rest = self.rules.add(item, close) if index >= least else self.rules.add(item)
        return rest


def _exactly(value: dict[str, Any] | list[Any]) -> dict[str, Any]:
    """Make a schema that only this object or array fits. Unlike a literal, it leaves key order and whitespace free."""
    if isinstance(value, list):
        items = [{"const": item} for item in value]
        return {"type": ["array"], "prefixItems": items, "items": False, "minItems": len(value)}
    properties = {key: {"const": item} for key, item in value.items()}
    return {"type": ["object"], "properties": properties, "required": list(value), "additionalProperties": False}
