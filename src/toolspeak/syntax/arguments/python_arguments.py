"""Arguments that are Python keywords in parentheses. The values are plain data, in Python's spelling or JSON's."""

import re
from typing import Any

from toolspeak.grammar.calls import ObjectRule
from toolspeak.grammar.notation import BARE_KEY, Notation
from toolspeak.grammar.objects import Keys, OtherKeys
from toolspeak.grammar.rules import character_class, literal
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.parsing import json_text
from toolspeak.parsing.calls import CallContext
from toolspeak.parsing.literals import QUOTES, LiteralReader, as_object, unescaped
from toolspeak.parsing.live import as_string
from toolspeak.parsing.scanner import Step, markers
from toolspeak.schemas.automata import ANY, CharSet, all_but, characters_of, common, contains
from toolspeak.schemas.patterns import automaton_of
from toolspeak.schemas.shapes import Shape
from toolspeak.schemas.tidy import Schema
from toolspeak.syntax.frame import DialectPart, Frame
from toolspeak.syntax.label import LAYOUT, NAME

_KEY = re.compile(BARE_KEY.replace("+", "*"))
_AFTER_AN_ARGUMENT = rf"{LAYOUT}(?:,{LAYOUT}{BARE_KEY}{LAYOUT}=|\){LAYOUT}(?:\]|,{LAYOUT}{NAME}\())"
_ESCAPES = {"\\": "\\", "'": "'", '"': '"', "\n": "n", "\r": "r", "\t": "t"}


class PythonArguments(DialectPart, frozen=True, tag_field="kind", tag="python"):
    unescaped_quotes: bool = False
    """If this is set, a quoted argument ends only at a quote that is followed by the next keyword or call.

    If there is another quote before that one, the model was not escaping, and so its backslashes are text too.
    """

    @property
    def openings(self) -> tuple[str, ...]:
        return ("(",)

    @property
    def beginning(self) -> str:
        """Prose has parentheses too, so a call begins only if a keyword or the closing parenthesis follows."""
        return rf"\({LAYOUT}(?:{BARE_KEY}{LAYOUT}=|\))"

    def read(self, context: CallContext, frame: Frame, name: str) -> Step[str]:
        return _Reader(context).arguments(self.unescaped_quotes)

    def rule(self, compiler: SchemaCompiler, frame: Frame) -> ObjectRule:
        notation, rules = compiler.spell_with(PythonNotation), compiler.rules

        def value(schemas: list[Schema]) -> str | None:
            if not self.unescaped_quotes or rules.lean:
                return compiler.value(schemas)
            return rules.any_of(_with_any_quotes(compiler, shape) for shape in compiler.shapes.of_all(schemas))

        def declared(name: str, schemas: list[Schema]) -> str | None:
            return (rule := value(schemas)) and notation.member(literal(_keyword(name)), rule, "=")

        def other(group: OtherKeys, keys: Keys) -> str | None:
            return (rule := value(group.schemas)) and notation.member(notation.bare_key(group, keys), rule, "=")

        def arguments(shape: Shape) -> str | None:
            inside = compiler.object_members(shape, declared, other, notation.separator, ('")"',))
            return inside and rules.add(('"("', "ws", inside))

        return arguments

    def write(self, arguments: str) -> str:
        words = {"true": "True", "false": "False", "null": "None"}
        members = json_text.members(arguments).items()
        return "(" + ", ".join(f"{_keyword(key)}={words.get(value, value)}" for key, value in members) + ")"


def _keyword(name: str) -> str:
    """Write a key as a keyword. A key that Python could not have is put in quotes."""
    return name if re.fullmatch(BARE_KEY, name, re.ASCII) else as_string(name)


def _up_to_a_backslash(written: str) -> tuple[str, str | None]:
    """Split a string at its first backslash, because only the string's end shows whether that is an escape."""
    text, backslash, _ = written.partition("\\")
    return text, None if backslash else ""


class _Reader(LiteralReader):
    def arguments(self, unescaped_quotes: bool) -> Step[str]:
        yield from self.scanner.space()
        if not (yield from self.scanner.take(markers("("))):
            raise self.context.fault("the arguments are missing")
        self.context.live.open()
        value = self._value_with_any_quotes if unescaped_quotes else self.value
        return as_object((yield from self.members(self._keyword, ("=",), value, ")")))

    def _keyword(self) -> Step[str | None]:
        return (yield from self.scanner.run(_KEY)) or (yield from self.string())

    def _value_with_any_quotes(self) -> Step[str]:
        scanner = self.scanner
        if len(quote := (yield from scanner.peek(QUOTES))) != 1:
            return (yield from self.value())
        scanner.advance(1)
        return self.reported((yield from self._rest_of_a_string(quote)))

    def _rest_of_a_string(self, quote: str) -> Step[str]:
        scanner, emit = self.scanner, self.reporting(_up_to_a_backslash)
        start, has_escapes = scanner.offset, True
        end_if_raw = None
        while True:
            end = yield from self.find(quote, emit)
            scanner.advance(1)
            after = yield from scanner.follows(automaton_of(_AFTER_AN_ARGUMENT))
            may_end = bool(after.text) or after.ran_out
            if has_escapes and self.is_escaped(end, start):
                end_if_raw = end_if_raw or (end if may_end else None)
            elif may_end:
                written = scanner.between(start, end)
                return as_string(unescaped(written) if has_escapes else written)
            elif end_if_raw:
                scanner.rewind(end_if_raw + 1)
                return as_string(scanner.between(start, end_if_raw))
            else:
                has_escapes = False


class PythonNotation(Notation):
    """Allows all of JSON's spellings, and also Python's words and single quotes."""

    any_value = None

    def spellings(self, value: Any) -> list[str]:
        is_spelled_alike = type(value) in (int, float) or not repr(value).isprintable()
        return super().spellings(value) + ([] if is_spelled_alike else [repr(value)])

    def string(self, shape: Shape) -> str | None:
        rules, scalars, quote = self.rules, self.scalars, literal("'")
        if not (in_double_quotes := super().string(shape)):
            return None
        if in_double_quotes == "string":
            rest = rules.once("single", self._rest_of_any_string)
        elif shape.has("pattern", "format"):
            allowed = scalars.finishable(scalars.text_automaton(shape))
            rest = rules.once(("single", allowed), lambda: rules.automaton(allowed, self._character, (quote,)))
        else:
            rest = rules.repeat((self._character(ANY),), *scalars.counts(shape, "Length"), (quote,))
        return rules.add((in_double_quotes,), (quote, rest))

    def other_member(self, group: OtherKeys, keys: Keys, value: str) -> str | None:
        key = self.bare_key(group, keys, r"[^'\\\n]+")
        in_single_quotes = key and self.member(self.rules.add((literal("'"), key, literal("'"))), value)
        return self.rules.any_of([super().other_member(group, keys, value), in_single_quotes])

    def _rest_of_any_string(self) -> str:
        """Make the rule for the rest of any string. Like JSON's, it is a single rule, which xgrammar masks faster."""
        name, raw = self.rules.reserve(), character_class(all_but(characters_of("'\\")))
        escape = (literal("\\"), character_class(characters_of(_ESCAPES.values())), name)
        return self.rules.define(name, [(literal("'"),), (raw, name), escape])

    def _character(self, characters: CharSet) -> str:
        raw = common(characters, all_but(characters_of("'\\")))
        escapes = [(literal("\\" + letter),) for meant, letter in _ESCAPES.items() if contains(characters, ord(meant))]
        return self.rules.add(*escapes, *([(character_class(raw),)] if raw else []))


def _with_any_quotes(compiler: SchemaCompiler, shape: Shape) -> str | None:
    """Make the rule for an argument. An unconstrained string may contain unescaped quotes, and other values may not."""
    options = [compiler.any_shape([shape])]
    if "string" in shape.types() and not shape.has("const", "enum", "pattern", "format", "minLength", "maxLength"):
        for quote in "'\"":
            # The text may not contain its own end, begin with two more quotes, or end in a backslash that escapes.
            unfit = rf"(?:^|[^\\]){quote}{_AFTER_AN_ARGUMENT}|^{quote}{quote}|(?:^|[^\\])(?:\\\\)*\\$"
            text = compiler.notation.text_without(shape, unfit)
            options.append(text and compiler.rules.add((literal(quote), text, literal(quote))))
    return compiler.rules.any_of(options)
