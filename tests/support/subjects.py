"""A description with its real template, and hostile calls made of what that template renders."""

import json
import re
from dataclasses import dataclass
from functools import cached_property

from tests.support.parsing import essentials, random_pieces
from tests.support.random_schemas import shuffled
from tests.support.samples import TOOLS, assistant, history_call, result, tool, user
from tests.support.schemas import PARAMETERS
from tests.support.vendor import template
from toolspeak.apis.chat.request import read_chat
from toolspeak.conversation import ToolChoice, read_tools
from toolspeak.formats.description import Format
from toolspeak.grammar.constraint import Constraint
from toolspeak.parsing.parser import StreamParser
from toolspeak.prompt.inert import unmasked
from toolspeak.prompt.renderer import Renderer
from toolspeak.syntax.arguments.nested_arguments import NestedArguments
from toolspeak.syntax.arguments.python_arguments import PythonArguments
from toolspeak.syntax.arguments.quoted_arguments import QuotedArguments

DECLARED = [tool("edit", PARAMETERS, ["text"], description="Edit."), tool("mcp__a-b.c", description="Do."), *TOOLS]
SCRAPS = ["a", "0042", "true", '{"a": 1}', "  ", "\n", "\t", "é青🚆", '"', "\\", "&amp;", "<", "[", "]", "`", "```"]
_TAG = re.compile(r"<[^<>\n]{1,64}>|\[/?[A-Z_]+\]|\]~b\]|\[e~\[")


@dataclass
class Subject:
    name: str
    format: Format

    @cached_property
    def renderer(self):
        return Renderer(template(self.name), self.format, eos_token="</s>")

    def render(self, *messages):
        return unmasked(self.renderer.render(read_chat({"messages": [user(), *messages], "tools": DECLARED})[0]).masked)

    def up_to_the_results(self, calls):
        replayed = [history_call(str(n), name, json.dumps(values)) for n, (name, values) in enumerate(calls)]
        prompt = self.render(assistant(*replayed), *(result(call["id"], "Rrrrr") for call in replayed))
        return prompt.partition(user()["content"])[2].partition("Rrrrr")[0]

    def as_the_template_writes(self, calls):
        """From the first character of the calls' markup to the end token, which is looked for among plain values."""
        markup, turn = self.format.markup, self.up_to_the_results(calls)
        opener = (*markup.openers, markup.call.write(calls[0][0], "{}")[:4])[0]
        tail = self.up_to_the_results([(name, {"a": "Ellery"}) for name, _ in calls]).rpartition("Ellery")[2]
        # Apertus has no end token before its results, only their bracket.
        end = min((tail.index(end) for end in (*self.format.end_tokens, "</s>") if end in tail), default=-1)
        return turn[turn.index(" to=" if self.format.name == "gpt-oss" else opener) :].removesuffix(tail[end:])

    @cached_property
    def example(self):
        return self.as_the_template_writes([("tides", {"harbor": "Ellery"})])

    @cached_property
    def vocabulary(self):
        said = assistant(history_call("a"), reasoning="Hm.")
        turns = self.render(said, result("a")).partition(user()["content"])[2]
        stretches = re.split("tides|harbor|Ellery", self.example)
        return sorted({*_TAG.findall(turns), *stretches, *map(str.strip, stretches)} - {""})

    def parse(self, text, rng):
        messages = []
        for pieces in ([text], random_pieces(text, rng)):
            parser = StreamParser(self.format, read_tools(DECLARED), "content")
            for piece in pieces:
                parser.feed(piece)
            parser.finish("eos")
            messages.append(parser.message)
        assert essentials(messages[0]) == essentials(messages[1]), text
        return messages[0]

    def grammar(self, mode="auto"):
        return Constraint(self.format, read_tools(DECLARED), ToolChoice(mode), "opening").gbnf()

    @property
    def unwritable(self):
        """What no value can hold in this dialect, as the limits say."""
        dialect = self.format.markup.call.arguments
        if isinstance(dialect, PythonArguments) and dialect.unescaped_quotes:
            return ["')]", "\\"]
        return dialect.markers if isinstance(dialect, QuotedArguments | NestedArguments) else []

    def hostile_calls(self, rng):
        def text():
            # Tags have no escapes, so markup in a value is data only while no more markup follows it directly.
            apart = [re.sub(r">(?=\s*<)", ">! !", word) for word in self.vocabulary]
            scraps = [*SCRAPS, *(f"{word}! !" for word in (*apart, self.example))]
            scraps = [scrap for scrap in scraps if not any(unwritable in scrap for unwritable in self.unwritable)]
            return "".join(rng.choices(scraps, k=rng.randint(0, 5)))

        def arguments():
            values = {
                "text": text(),
                "count": rng.randint(-5, 10**12),
                "ratio": rng.choice([0.5, -2, 1e-7]),
                "on": rng.random() < 0.5,
                "note": rng.choice(
                    [None if self.name != "MiniMax-M3" else "", "none", "x " + text()]
                ),  # It omits nulls.
                "mode": rng.choice(PARAMETERS["mode"]["enum"]),
                "code": "00417",
                "list": [text(), ""],
                "nested": {"a": False, "b": text()},
            }
            return shuffled({key: value for key, value in values.items() if key == "text" or rng.random() < 0.5}, rng)

        count = rng.randint(1, 3) if self.renderer.traits.conventions.shows_second_call else 1
        return [("edit", arguments()) if rng.random() < 0.8 else ("mcp__a-b.c", {}) for _ in range(count)]
