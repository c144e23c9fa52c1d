"""Arguments that have one tag each. A string is raw text there, and any other value is JSON."""

import json

from toolspeak.grammar.calls import ObjectRule
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.parsing import json_text
from toolspeak.parsing.calls import CallContext
from toolspeak.parsing.scanner import Step
from toolspeak.schemas.json_types import type_of_value
from toolspeak.syntax.arguments.python_arguments import PythonNotation
from toolspeak.syntax.arguments.tags.grammar import TagGrammar
from toolspeak.syntax.arguments.tags.markers import TagMarkers
from toolspeak.syntax.arguments.tags.reader import TagReader
from toolspeak.syntax.frame import Frame


class TagArguments(TagMarkers, frozen=True, tag_field="kind", tag="tags"):
    def read(self, context: CallContext, frame: Frame, name: str) -> Step[str]:
        return TagReader(self, context, frame, name).read()

    def begin_despite_a_slip(self, context: CallContext, frame: Frame, name: str) -> Step[bool]:
        return TagReader(self, context, frame, name).begins()

    def rule(self, compiler: SchemaCompiler, frame: Frame) -> ObjectRule:
        if self.python_values:
            compiler.spell_with(PythonNotation)
        return TagGrammar(self, compiler, frame).arguments

    def write(self, arguments: str) -> str:
        tags = []
        for key, written in json_text.members(arguments).items():
            value = json.loads(written)
            kind = self.type_word(type_of_value(value))
            text = self.padding + (value if isinstance(value, str) else written) + self.padding
            tags.append(self.label.write(name=key, type=kind) + self.value_opener + text + self.value_closer)
        return "".join(tags)
