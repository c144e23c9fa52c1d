"""Arguments that are elements at every depth, each named after its key. Only the schema tells their types.

Nothing is escaped. Some formats put a special token, the prefix, before every tag, and then no text may contain that
token. Without a prefix, a text ends at the closing tag of its own name. If such a text begins with a tag, only the
schema tells it apart from child elements.
"""

import json
import re
from functools import partial
from typing import Any

from toolspeak.grammar.calls import ObjectRule
from toolspeak.grammar.notation import Notation
from toolspeak.grammar.objects import Keys, OtherKeys
from toolspeak.grammar.rules import GAP, Symbols, literal
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.parsing import json_text
from toolspeak.parsing.calls import BrokenCallError, CallContext, UnfinishedCallError
from toolspeak.parsing.literals import MAX_DEPTH
from toolspeak.parsing.scanner import Emit, Step, markers
from toolspeak.schemas.argument_types import ArgumentTypes
from toolspeak.schemas.automata import ANYTHING
from toolspeak.schemas.element_types import Element, ElementTypes
from toolspeak.schemas.shapes import Shape
from toolspeak.syntax.arguments.values import CertainText, argument_types, as_json
from toolspeak.syntax.frame import DialectPart, Frame
from toolspeak.syntax.part import stripped

_NAME = re.compile(r"[^<>\n]*")
_LONGEST_NAME = 512


class NestedArguments(DialectPart, frozen=True, tag_field="kind", tag="nested"):
    prefix: str = ""
    """The marker before each `<key>` and `</key>`."""
    item: str = "item"
    """The name of an array's elements."""

    def check(self) -> None:
        self.require_markers("item")
        self.require("prefix", self.prefix == self.prefix.strip(), "must have no layout")

    @property
    def markers(self) -> tuple[str, ...]:
        return stripped(self.prefix)

    @property
    def needs_closer(self) -> bool:
        return True

    @property
    def openings(self) -> tuple[str, ...]:
        return (self.prefix + "<",)

    @property
    def beginning(self) -> str:
        return re.escape(self.prefix + "<")

    def read(self, context: CallContext, frame: Frame, name: str) -> Step[str]:
        types, root = argument_types(context.tools.get(name)), Element("")
        typing = ElementTypes(types, self.item, as_json)
        yield from _Reader(self, context, types).arguments(root, frame, typing)
        return json_text.whole_object(typing.arguments(root), [])

    def rule(self, compiler: SchemaCompiler, frame: Frame) -> ObjectRule:
        compiler.spell_with(partial(_Notation, self))
        return compiler.object

    def write(self, arguments: str) -> str:
        return self._written(json.loads(arguments))

    def tags(self, name: str) -> tuple[str, str]:
        return f"{self.prefix}<{name}>", f"{self.prefix}</{name}>"

    def _written(self, value: Any) -> str:
        if not isinstance(value, dict | list):
            return value if isinstance(value, str) else json.dumps(value)
        children = value.items() if isinstance(value, dict) else [(self.item, item) for item in value]
        return "".join(self._written(child).join(self.tags(name)) for name, child in children)


class _Reader:
    def __init__(self, dialect: NestedArguments, context: CallContext, types: ArgumentTypes) -> None:
        self._dialect = dialect
        self._context = context
        self._scanner = context.scanner
        self._types = types
        self._opening, self._closing = f"{dialect.prefix}<", f"{dialect.prefix}</"

    def arguments(self, root: Element, frame: Frame, typing: ElementTypes) -> Step[None]:
        scanner, context = self._scanner, self._context
        # If the schema has alternatives, only all the arguments together show which one applies.
        if context.live.open() and not typing.has_one_shape:
            context.live.pause()
        ends = markers(*frame.ends, *context.followers, self._opening, self._closing)
        yield from scanner.space()
        while (yield from scanner.peek(ends)) == self._opening:
            element, written = yield from self._element(1, is_first=not root.children)
            if context.live.is_wanted and typing.has_one_shape:
                context.live.value(typing.argument(element))
            root.children.append(element)
            context.own.spellings[element.name] = written
            yield from scanner.space()
        if scanner.ends_before(ends) and (scanner.stop == "length" or not root.children):
            raise UnfinishedCallError

    def _element(self, depth: int, is_first: bool = False) -> Step[tuple[Element, str]]:
        """Read an element from its opening tag, and return it together with the text between its tags."""
        scanner, tags = self._scanner, markers(self._opening, self._closing)
        if depth > MAX_DEPTH:
            raise BrokenCallError(f"the arguments nest deeper than {MAX_DEPTH} levels")
        element = Element((yield from self._name(self._opening)))
        start, is_text = scanner.offset, depth == 1 and self._types.allowed(element.name) == {"string"}
        emit = self._reporting(element.name, is_first) if depth == 1 else None
        yield from scanner.space()
        while not is_text and (yield from scanner.peek(tags)) == self._opening:
            element.children.append((yield from self._element(depth + 1))[0])
            yield from scanner.space()
        if not element.children:
            yield from self._text(element.name, emit)
        elif (yield from scanner.peek(tags)) != self._closing:
            raise self._context.fault(f"the value of {element.name!r} has both elements and text", self._closing)
        written = scanner.since(start)
        element.text = "" if element.children else written
        # No grammar can make the opening and closing names of an undeclared key agree.
        if (yield from self._name(self._closing)) != element.name:
            self._context.repairs.append(f"the closer of {element.name!r} has another name")
        return element, written

    def _reporting(self, key: str, is_first: bool) -> Emit | None:
        live = self._context.live
        live.member(key, is_first)
        return live.string(self._scanner, CertainText(self._types.allowed(key))) if live.is_wanted else None

    def _text(self, name: str, emit: Emit | None) -> Step[None]:
        dialect, interrupts = self._dialect, self._context.interrupts
        closer = self._closing if dialect.prefix else dialect.tags(name)[1]
        wanted = markers(closer, self._opening if dialect.prefix else "", *interrupts)
        found = yield from self._scanner.until(wanted, emit, wakes_on="" if interrupts else ">")
        if found != closer:
            raise BrokenCallError(f"the value of {name!r} has no closer") if found else UnfinishedCallError()

    def _name(self, marker: str) -> Step[str]:
        self._scanner.advance(len(marker))
        name = yield from self._scanner.run(_NAME, _LONGEST_NAME)
        if not (yield from self._scanner.take(markers(">"))):
            raise self._context.fault("a tag does not end")
        return name


class _Notation(Notation):
    object_opener = array_opener = separator = ()
    object_closer = array_closer = (GAP,)
    any_value = None

    def __init__(self, dialect: NestedArguments, *parts: Any) -> None:
        super().__init__(*parts)
        self._dialect = dialect

    def spellings(self, value: Any) -> list[str]:
        if isinstance(value, str):
            return [] if any(marker in value for marker in self._dialect.markers) else [value]
        return ["", "null"] if value is None else super().spellings(value)

    def string(self, shape: Shape) -> str | None:
        if self._dialect.prefix or self.tight or shape.has("pattern", "format", "minLength", "maxLength"):
            return self.raw_text(shape, self._dialect.prefix or "</")
        # Such a text may contain other closing tags than its own, so the grammar cannot tell where it ends.
        self.loosen("properties")
        return self.verbatim(ANYTHING)

    def item(self, value: str) -> Symbols:
        opening, closing = map(literal, self._dialect.tags(self._dialect.item))
        return GAP, opening, value, closing

    def declared_member(self, name: str, value: str) -> str | None:
        if not _NAME.fullmatch(name) or name.startswith("/"):
            return None
        opening, closing = map(literal, self._dialect.tags(name))
        return self.rules.add((GAP, opening, value, closing))

    def other_member(self, group: OtherKeys, keys: Keys, value: str) -> str | None:
        key, prefix = self.bare_key(group, keys, r"[\w$@][\w.$@/ -]*"), self._dialect.prefix
        return key and self.rules.add(
            (GAP, literal(f"{prefix}<"), key, '">"', value, literal(f"{prefix}</"), key, '">"')
        )
