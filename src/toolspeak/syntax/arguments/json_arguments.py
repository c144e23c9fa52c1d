"""Arguments that are one JSON object, perhaps between markers of its own."""

from toolspeak.grammar.calls import ObjectRule
from toolspeak.grammar.rules import GAP, literal, spaced
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.parsing import json_text
from toolspeak.parsing.calls import CallContext
from toolspeak.parsing.scanner import Step, markers
from toolspeak.schemas.shapes import Shape
from toolspeak.syntax.frame import DialectPart, Frame, close
from toolspeak.syntax.label import any_of
from toolspeak.syntax.part import stripped


class JsonArguments(DialectPart, frozen=True, tag_field="kind", tag="json"):
    opener: str = ""
    closer: str = ""

    def check(self) -> None:
        self.require("opener", self.opener.strip() or not self.closer.strip(), "is needed, since there is a closer")

    @property
    def markers(self) -> tuple[str, ...]:
        """The markers around the object. A code fence does not count as one, because answers are full of fences."""
        return tuple(marker for marker in stripped(self.opener, self.closer) if "`" not in marker)

    @property
    def closers(self) -> tuple[str, ...]:
        return tuple(marker for marker in stripped(self.closer) if marker in self.markers)

    @property
    def openings(self) -> tuple[str, ...]:
        return (self.opener.strip() or "{",)

    @property
    def beginning(self) -> str:
        return any_of(self.openings)

    @property
    def has_opener(self) -> bool:
        return bool(self.opener.strip())

    def read(self, context: CallContext, frame: Frame, name: str) -> Step[str]:
        scanner, closer = context.scanner, self.closer.strip()
        yield from scanner.space()
        if (yield from scanner.take(markers(self.opener.strip()))):
            yield from scanner.space()
        ends = markers(closer, frame.closer)
        if (yield from scanner.peek(ends)):
            context.repairs.append("read missing arguments as {}")
            arguments = "{}"
        elif scanner.ends_before(ends):
            raise context.fault("the arguments are missing", closer, frame.closer)
        else:
            arguments = yield from json_text.read_arguments(context)
        if closer:
            yield from close(closer, context, frame.ends)
        return arguments

    def rule(self, compiler: SchemaCompiler, frame: Frame) -> ObjectRule:
        def enclosed(shape: Shape) -> str | None:
            inside = compiler.object(shape)
            opener, closer = literal(self.opener.strip()), spaced(self.closer.strip())
            return inside and compiler.rules.add((opener, GAP, inside, *closer))

        return enclosed if self.has_opener else compiler.object

    def write(self, arguments: str) -> str:
        return self.opener + arguments + self.closer
