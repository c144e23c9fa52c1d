"""The grammar of arguments that have one tag each. Its free text watches the same markers as the reader."""

import json
from typing import Any

from toolspeak.grammar.free_text import free_text
from toolspeak.grammar.objects import Keys, OtherKeys
from toolspeak.grammar.phases import Phase
from toolspeak.grammar.rules import GAP, literal, spaced
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.parsing.literals import PYTHON_WORDS
from toolspeak.schemas.json_types import type_of_value
from toolspeak.schemas.shapes import Shape
from toolspeak.schemas.tidy import Schema
from toolspeak.syntax.arguments.tags.markers import TagMarkers
from toolspeak.syntax.arguments.tags.reader import KEY_CHARACTERS
from toolspeak.syntax.frame import Frame
from toolspeak.syntax.label import fill


class TagGrammar:
    def __init__(self, dialect: TagMarkers, compiler: SchemaCompiler, frame: Frame) -> None:
        self._dialect = dialect
        self._compiler = compiler
        self._rules = compiler.rules
        self._frame = frame

    def arguments(self, shape: Shape) -> str | None:
        def declared(name: str, schemas: list[Schema]) -> str | None:
            return self._member(literal(self._dialect.label.escaped(name)), schemas)

        def other(group: OtherKeys, keys: Keys) -> str | None:
            # The parser can give an undeclared value a type only from these keywords, so without them no such key is
            # allowed.
            if keys.declared and not shape.has("additionalProperties", "patternProperties"):
                return None
            if not self._compiler.shapes.of_all(group.schemas):
                return None
            key = self._compiler.notation.bare_key(group, keys, f"{KEY_CHARACTERS}+")
            return key and self._member(key, group.schemas)

        return self._compiler.object_members(shape, declared, other, (GAP,), ())

    def _member(self, key: str, schemas: list[Schema]) -> str | None:
        dialect, rules, own = self._dialect, self._rules, self._dialect.label
        values = [found for shape in self._compiler.shapes.of_all(schemas) for found in self._values(shape)]
        free = (dialect.type_word("string"), self._free_text())
        if free in values and not dialect.states_types:
            values = [free]
        opener = spaced(dialect.value_opener.strip())
        options = [(*own.around_name(fill(own.inside, type=kind))[1], *opener, value) for kind, value in values]
        if not options:
            return None
        return rules.add(
            (literal(own.opener), *own.around_name(fill(own.inside, type=""))[0], key, rules.add(*options))
        )

    def _values(self, shape: Shape) -> list[tuple[str, str]]:
        """For each type that the value may have, return the rule for such a value and its closer."""
        compiler = self._compiler
        if shape.has("not", "if"):
            compiler.loosen("not" if shape.has("not") else "if")
        constants = compiler.constants(shape)
        kinds = shape.types() if constants is None else list(dict.fromkeys(map(type_of_value, constants)))
        found = []
        for kind in kinds:
            listed = None if constants is None else [value for value in constants if type_of_value(value) == kind]
            if rule := (self._string(shape, listed) if kind == "string" else self._json(shape, kind, listed)):
                found.append((self._dialect.type_word(kind), rule))
        return found

    def _json(self, shape: Shape, kind: str, listed: list[Any] | None) -> str | None:
        compiler, rules = self._compiler, self._rules
        options = [compiler.typed(shape, kind) if listed is None else compiler.one_of(listed, shape)]
        if not self._dialect.states_types:
            # Templates print these as Python does, so models write them so.
            for word, as_json in PYTHON_WORDS.items():
                value = json.loads(as_json)
                if type_of_value(value) == kind and (listed is None or value in listed):
                    options.append(literal(word))
        inner = rules.any_of(options)
        return inner and rules.add((GAP, inner, GAP, literal(self._dialect.closer)))

    def _string(self, shape: Shape, listed: list[str] | None) -> str | None:
        rules, pad, closer = self._rules, self._dialect.padding, self._dialect.closer
        if listed is not None:
            spellings = [*(pad + text + pad for text in listed), *(text for text in listed if text == text.strip())]
            return rules.literals({text + closer: () for text in spellings})
        limited = shape.counts("Length") != (0, None)
        # A constrained string cannot contain the closer. For a mere length limit, that is accepted only in a retry.
        if shape.has("pattern", "format") or (limited and self._compiler.tight):
            inside = self._compiler.notation.raw_text(shape, closer)
            return inside and rules.add((literal(pad), inside, literal(pad + closer)))
        if limited:
            self._compiler.loosen("length")
        return self._free_text()

    def _free_text(self) -> str:
        return self._rules.once("free text", self._make_free_text)

    def _make_free_text(self) -> str:
        """Make the rule for any text and its closer.

        As in the reader, a closer is data unless the rest of the call follows.
        """
        dialect, rules, frame = self._dialect, self._rules, self._frame
        watched = {dialect.closer: "closed"} | ({frame.head.opener: "quoting"} if frame.head else {})
        followers = dict.fromkeys((dialect.label.opener, *frame.ends))
        phases = {
            "value": Phase(watched, may_end=True),
            "closed": Phase({**watched, **followers}, may_end=True, on_text="value"),
            "quoting": Phase({frame.closer: "value"}, may_end=True),
        }
        lost = [(literal("\n"),)] if dialect.loses_value_closers and not self._compiler.tight else []
        plain = (free_text(rules, phases).rule("value"), rules.add((literal(dialect.closer),), *lost))
        if not dialect.string_quotes:
            return rules.add(plain)
        opener, end = (
            dialect.padding + dialect.string_quotes[0],
            dialect.string_quotes[1] + dialect.padding + dialect.closer,
        )
        return rules.add(plain, (literal(opener), self._compiler.notation.raw_text(Shape(()), end) or "", literal(end)))
