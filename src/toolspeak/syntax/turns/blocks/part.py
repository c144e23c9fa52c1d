"""A turn made of blocks: any reasoning, and then content, with calls, drafts and quotations in either.

Some markup means something only where a message starts: the answer's opener, a call's recipient, and a call that has no
marker. A message starts where the content does, and after a separator or framing.
"""

from collections.abc import Mapping, Sequence

from toolspeak.grammar.rules import Rules, Symbols
from toolspeak.grammar.turn_shape import TurnShape
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Step
from toolspeak.syntax.label import fill
from toolspeak.syntax.part import adjoined
from toolspeak.syntax.turns.blocks.grammar import BlockGrammar
from toolspeak.syntax.turns.blocks.markers import BlockMarkers
from toolspeak.syntax.turns.blocks.reader import BlockReader
from toolspeak.syntax.turns.markup import Markup


class Blocks(BlockMarkers, frozen=True, tag_field="kind", tag="blocks"):
    def read(self, markup: Markup, reading: Reading) -> Step[None]:
        return BlockReader(self, markup, reading).read()

    def call_rule(self, markup: Markup, rules: Rules, arguments: Mapping[str, str]) -> list[Symbols]:
        return [markup.call.rule(rules, arguments)]

    def define(self, markup: Markup, rules: Rules, shape: TurnShape) -> None:
        BlockGrammar(self, markup, rules, shape).define()

    def write(self, markup: Markup, reasoning: str, content: str, calls: Sequence[tuple[str, str]]) -> str:
        thought = reasoning and markup.reasoning.opener + reasoning + markup.reasoning.closing
        written = [markup.call.write(name, arguments, index) for index, (name, arguments) in enumerate(calls)]
        answer_opener, call_list = markup.reasoning.answer_opener, markup.call_list
        answer = answer_opener + content + self.answer_closer if content or not answer_opener else ""
        lists = [call_list.write(written)]
        if self.separator and (call_list.wraps_each or not call_list.openers):
            headers = [fill(self.recipient, name=name) for name, _ in calls]
            lists = [header + call_list.write([call]) for header, call in zip(headers, written, strict=True)]
        messages = [part for message in filter(None, (answer, *lists)) for part in (self.separator, message)][1:]
        return (adjoined(thought, *messages) if self.separator else thought + "".join(messages)) + self.closer
