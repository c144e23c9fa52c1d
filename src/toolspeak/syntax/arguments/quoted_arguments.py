"""Arguments in a dialect of JSON whose keys are bare, and whose strings stand raw between two of one marker."""

import json
import re
from functools import partial
from typing import Any

from toolspeak.grammar.calls import ObjectRule
from toolspeak.grammar.notation import BARE_KEY, Notation
from toolspeak.grammar.objects import Keys, OtherKeys
from toolspeak.grammar.rules import literal
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.parsing.calls import CallContext, UnfinishedCallError
from toolspeak.parsing.literals import LiteralReader, as_object
from toolspeak.parsing.scanner import Step, markers
from toolspeak.schemas.shapes import Shape
from toolspeak.syntax.frame import DialectPart, Frame
from toolspeak.syntax.label import any_of

_KEY_CHARACTERS = r"""[^:=,{}\[\]<'"\n]"""


class QuotedArguments(DialectPart, frozen=True, tag_field="kind", tag="quoted"):
    quote: str
    parentheses: bool = False
    """The model may write the arguments in parentheses, as in a call in a programming language."""

    def check(self) -> None:
        self.require(
            "quote", len(self.quote) > 1 and self.quote == self.quote.strip(), "must be a marker, with no layout"
        )

    @property
    def markers(self) -> tuple[str, ...]:
        return (self.quote,)

    @property
    def openings(self) -> tuple[str, ...]:
        return ("{", "(") if self.parentheses else ("{",)

    @property
    def beginning(self) -> str:
        return any_of(self.openings)

    def read(self, context: CallContext, frame: Frame, name: str) -> Step[str]:
        return _Reader(context, self.quote).arguments(self.openings, frame.closer)

    def rule(self, compiler: SchemaCompiler, frame: Frame) -> ObjectRule:
        compiler.spell_with(partial(_Notation, self.quote))
        return compiler.object

    def write(self, arguments: str) -> str:
        return self._written(json.loads(arguments))

    def _written(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{_key(key, self.quote)}:{self._written(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._written, value)) + "]"
        return self.quote + value + self.quote if isinstance(value, str) else json.dumps(value)


def _key(name: str, quote: str) -> str:
    can_be_bare = re.fullmatch(f"{_KEY_CHARACTERS}+", name) and name == name.strip()
    return name if can_be_bare else quote + name + quote


class _Reader(LiteralReader):
    # A model drifts to the equals sign when the conversation has code in it.
    marks = (":", "=")

    def __init__(self, context: CallContext, quote: str) -> None:
        super().__init__(context)
        self._quote = quote

    def arguments(self, openings: tuple[str, ...], closer: str) -> Step[str]:
        yield from self.scanner.space()
        if (yield from self.scanner.peek(markers(closer))):
            self.context.repairs.append("read missing arguments as {}")
            return "{}"
        if not (opening := (yield from self.scanner.take(markers(*openings)))):
            raise self.context.fault("the arguments are missing", closer)
        if opening == "(":
            self.context.repairs.append("read arguments in parentheses")
        self.context.live.open()
        return as_object((yield from self.members(self.key, self.marks, self.value, "}" if opening == "{" else ")")))

    def string(self, is_a_value: bool = False) -> Step[str | None]:
        scanner, quote = self.scanner, markers(self._quote)
        if (yield from scanner.take(quote)):
            start, emit = scanner.offset, self.reporting(lambda raw: (raw, ""), is_a_value)
            text = scanner.between(start, (yield from self.find(self._quote, emit)))
            scanner.advance(len(self._quote))
            return text
        if scanner.ends_before(quote):
            raise UnfinishedCallError
        if (ordinary := (yield from super().string(is_a_value))) is not None:
            self.context.repairs.append("read a string in ordinary quotes")
        return ordinary

    def key(self) -> Step[str | None]:
        if (quoted := (yield from self.string())) is not None:
            return quoted
        return (yield from self.scanner.run(re.compile(f"{_KEY_CHARACTERS}*"))).strip() or None


class _Notation(Notation):
    any_value = None

    def __init__(self, quote: str, *parts: Any) -> None:
        super().__init__(*parts)
        self._quote = quote

    def spellings(self, value: Any) -> list[str]:
        if isinstance(value, str):
            return [] if self._quote in value else [self._quote + value + self._quote]
        # Some templates print a null as Python does.
        return ["null", "None"] if value is None else super().spellings(value)

    def string(self, shape: Shape) -> str | None:
        text = self.raw_text(shape, self._quote)
        return text and self.rules.add((literal(self._quote), text, literal(self._quote)))

    def declared_member(self, name: str, value: str) -> str | None:
        return self.member(literal(_key(name, self._quote)), value)

    def other_member(self, group: OtherKeys, keys: Keys, value: str) -> str | None:
        return self.member(self.bare_key(group, keys, rf"{BARE_KEY}(?: {BARE_KEY})*"), value)
