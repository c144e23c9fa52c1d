"""One way to write a call: a head, arguments and a closer."""

from collections.abc import Mapping
from functools import cached_property

from msgspec import structs

from toolspeak.grammar.rules import Rules, Symbols, spaced
from toolspeak.parsing.calls import CallContext, NotACallError, longest_head
from toolspeak.parsing.scanner import Step
from toolspeak.schemas.automata import Dfa
from toolspeak.schemas.patterns import automaton_of
from toolspeak.syntax.arguments.json_arguments import JsonArguments
from toolspeak.syntax.arguments.nested_arguments import NestedArguments
from toolspeak.syntax.arguments.python_arguments import PythonArguments
from toolspeak.syntax.arguments.quoted_arguments import QuotedArguments
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.frame import Frame, close
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.heads.name_head import NameHead
from toolspeak.syntax.label import Label
from toolspeak.syntax.part import Part, stripped


class Call(Part, frozen=True):
    head: LabelHead | MemberHead | NameHead
    arguments: JsonArguments | TagArguments | PythonArguments | QuotedArguments | NestedArguments = JsonArguments()
    closer: str = ""
    """The marker that ends the call. A call that has none is whole as soon as its arguments are."""
    declared_only: bool = False
    """In this syntax, markup that names an undeclared tool is text."""
    omitted_token: str = ""
    """The first part of the opener, if the model may leave that out of a call that starts a line and ends the turn."""

    def check(self) -> None:
        if isinstance(self.head, MemberHead):
            self.require("arguments", self.arguments == JsonArguments(), "must be plain JSON inside a JSON object")
        if self.arguments.needs_closer:
            self.require("closer", self.closer.strip(), "is needed, since only it shows that the tags are over")
        self.require("head", "`" not in self.opener, "must not open with a backtick, which quotes")
        if self.omitted_token:
            is_a_part = self.opener.startswith(self.omitted_token) and self.opener != self.omitted_token
            self.require("omitted_token", is_a_part and isinstance(self.head, LabelHead), "must begin a label's opener")

    @cached_property
    def without_its_token(self) -> "Call | None":
        """This syntax as it is when the model omits the token."""
        if not (self.omitted_token and isinstance(self.head, LabelHead)):
            return None
        head = structs.replace(self.head, pattern=self.head.pattern.removeprefix(self.omitted_token))
        return Call(head, self.arguments, self.closer, declared_only=True)

    @cached_property
    def opener(self) -> str:
        return self.head.opener

    @cached_property
    def end(self) -> str:
        """The closer without the whitespace around it."""
        return self.closer.strip()

    @cached_property
    def markers(self) -> tuple[str, ...]:
        return *self.head.markers, *self.arguments.markers, *stripped(self.closer)

    @cached_property
    def label(self) -> Label | None:
        return self.head.label(self.arguments, self.end)

    @cached_property
    def beginning(self) -> str:
        """A regular expression for the text, from the opener on, that makes this a call and not a mention.

        The parser commits to a call where it matches, and the grammar ends all free text there.
        """
        return self.head.beginning(self.arguments, self.end)

    @cached_property
    def begins(self) -> Dfa:
        return automaton_of(self.beginning)

    @cached_property
    def bare_beginning(self) -> str:
        """A regular expression like `beginning`, for a call that has no marker before it at all."""
        return self.beginning if isinstance(self.head, LabelHead) else self.head.bare_beginning(self.arguments)

    def frame(self, list_closers: tuple[str, ...]) -> Frame:
        return Frame(self.label, self.end, list_closers)

    def read(
        self, context: CallContext, list_closers: tuple[str, ...], begun: str, may_slip: bool
    ) -> Step[tuple[str, str]]:
        """Read from the opener, and return the name and the arguments.

        `begun` is what matched the beginning. If nothing did, `may_slip` says whether the head may have a slip.
        """
        if name := (yield from self._empty_element(context)):
            return name, "{}"
        if not begun and not may_slip:
            raise NotACallError
        call = yield from self.head.read(context, self.arguments, self.frame(list_closers), begun)
        yield from close(self.end, context)
        return call

    def _empty_element(self, context: CallContext) -> Step[str]:
        """Read a head such as `<invoke name="submit"/>`, which is a whole call in XML, and return its name."""
        if not (self.label and self.label.empty_element):
            return ""
        written = (yield from context.scanner.follows(self.label.empty_element, longest_head(context.tools))).text
        name = self.label.fields(written.removesuffix("/>").rstrip()).get("name", "")
        if not (name and context.may_name(name)):
            return ""
        context.scanner.advance(len(written))
        context.repairs.append("read an empty element as a call with no arguments")
        return name

    def rule(self, rules: Rules, arguments: Mapping[str, str]) -> Symbols:
        """Make the grammar of a call from just after its opener. `arguments` has the rule for each tool's arguments."""
        return *self.head.rule(rules, self.arguments, self.end, arguments), *spaced(self.end)

    def write(self, name: str, arguments: str, index: int = 0) -> str:
        return self.head.write(name, self.arguments.write(arguments), index) + self.closer
