"""A format: the parts of `toolspeak.syntax` put together, with what its templates need.

This one description drives the parser, the grammar and the prompt.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Literal

from msgspec import structs

from toolspeak.conversation import Effort
from toolspeak.grammar.calls import ObjectRule
from toolspeak.grammar.rules import Rules, Symbols
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.grammar.turn_shape import TurnShape
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Step
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.part import Part
from toolspeak.syntax.turns.blocks.part import Blocks
from toolspeak.syntax.turns.markup import Markup, Reasoning
from toolspeak.syntax.turns.messages import Messages


class TemplateFix(Part, frozen=True):
    """A replacement in the template's source, for a fault that no arrangement of the history avoids."""

    longest_text: ClassVar[int] = 10_000

    faulty: str
    fixed: str

    def check(self) -> None:
        self.require_markers("faulty")


class TemplateQuirks(Part, frozen=True):
    """What a format's templates need in order to render a conversation correctly."""

    result_names: bool = True
    """Whether a tool result may carry its tool's name."""
    keep_reasoning_variable: str = ""
    """When set, reasoning up to the last answer is left out unless the client sets this template variable."""
    typescript_variable: str = ""
    """The template variable, if the template reads it, that declares the tools as TypeScript."""
    default_variables: tuple[tuple[str, bool | int | float | str], ...] = ()
    effort_variable: str = ""
    efforts: tuple[tuple[Literal[Effort, "off"], str], ...] = ()
    """The template's word for each effort, overriding what probes find.

    A word for "off" means that reasoning cannot be turned off.
    """
    states_demands: bool = False
    """The template tells the model of `tool_choice` and `response_format`."""
    tools_as_text: bool = False
    """The template knows nothing of tools, so their descriptions, calls and results are written as messages."""
    calls_as_text: bool = False
    """The template garbles arguments, so calls are written into the content."""
    teach_calls: bool = False
    """The template declares tools but does not say how to call one."""
    exact_before_calls: bool = False
    """The whitespace between a text and a call must be the template's, even where the model wrote other."""

    def check(self) -> None:
        self.require("efforts", self.effort_variable or not self.efforts, "need an effort_variable")


class Format(Part, frozen=True):
    name: str
    calls: tuple[Call, ...]
    """The first syntax is the one the model was trained on; the rest are habits that the parser accepts."""
    call_list: CallList = CallList()
    turn: Blocks | Messages = Blocks()
    reasoning: Reasoning = Reasoning()
    most_forced_calls: int | None = None
    """The most calls that the grammar allows in a turn that must consist of calls."""
    end_tokens: tuple[str, ...] = ()
    role_markers: tuple[str, ...] = ()
    """Markers that begin another message, and so end the model's turn."""
    other_tokens: tuple[str, ...] = ()
    """More special tokens, which users' text must not turn into in a prompt."""
    stated_by: tuple[str, ...] = ()
    """Text by which to recognise this syntax in a template that describes its calls but never renders one."""
    own_tokens: tuple[str, ...] = ()
    """Tokens that together occur in no other format's vocabulary."""
    template_fixes: tuple[TemplateFix, ...] = ()
    template: TemplateQuirks = TemplateQuirks()

    def check(self) -> None:
        self.require_markers("name", "end_tokens", "role_markers", "other_tokens", "stated_by", "own_tokens")
        self.require("calls", self.calls, "needs at least one syntax")
        most = self.most_forced_calls
        self.require("most_forced_calls", most is None or 1 <= most <= 1000, "must be from 1 to 1000")
        self.turn.check_parts(self, self.markup)
        of_reasoning = (self.reasoning.opener, *self.reasoning.closers)
        for field, taken in (
            ("reasoning", of_reasoning),
            ("end_tokens", self.end_tokens),
            ("role_markers", self.role_markers),
        ):
            shared = [marker for marker in taken if marker in self.markup.call_markers]
            self.require(field, not shared, f"has a marker that calls have too: {''.join(shared[:1])}")

    @cached_property
    def markup(self) -> Markup:
        turn_ends = (*self.role_markers, *self.end_tokens)
        return Markup(self.calls, self.call_list, self.reasoning, turn_ends, self.other_tokens, self.most_forced_calls)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Every marker that has a meaning in the model's output."""
        return self.turn.markers(self.markup)

    @cached_property
    def spelled_out(self) -> tuple[str, ...]:
        """The texts that an engine must not drop from the output: the markers, and the tokens that they are made of."""
        markup = self.write_turn("a", "a") + self.write_turn(calls=[("a", "{}")]) + " ".join(self.markers)
        parts = (token for token in self.other_tokens if token in markup)
        return tuple(marker for marker in dict.fromkeys((*self.markers, *parts)) if marker not in self.end_tokens)

    def fixed(self, template_source: str) -> str:
        for fix in self.template_fixes:
            template_source = template_source.replace(fix.faulty, fix.fixed)
        return template_source

    def with_end_tokens(self, tokens: Iterable[str]) -> "Format":
        """Return this format with a model's own end tokens.

        Models that share a syntax may end their turns differently.
        """
        new = [token for token in tokens if token.strip() and token not in (*self.spelled_out, *self.end_tokens)]
        return structs.replace(self, end_tokens=(*self.end_tokens, *dict.fromkeys(new))) if new else self

    def read_turn(self, reading: Reading) -> Step[None]:
        return self.turn.read(self.markup, reading)

    def define_turn(self, rules: Rules, shape: TurnShape) -> None:
        self.turn.define(self.markup, rules, shape)

    def arguments_rule(self, compiler: SchemaCompiler) -> ObjectRule:
        call = self.markup.call
        return call.arguments.rule(compiler, call.frame(self.call_list.closers))

    def call_rule(self, rules: Rules, arguments: Mapping[str, str]) -> list[Symbols]:
        return self.turn.call_rule(self.markup, rules, arguments)

    def write_turn(self, reasoning: str = "", content: str = "", calls: Sequence[tuple[str, str]] = ()) -> str:
        """Write a turn as the model would. Each call is a name together with its arguments as JSON text."""
        return self.turn.write(self.markup, reasoning, content, calls)
