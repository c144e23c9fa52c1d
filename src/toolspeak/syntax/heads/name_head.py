"""A call's head that is only the tool's name. No marker opens it, so it stands in a list or begins a message."""

import re
from collections.abc import Mapping

from toolspeak.errors import RequestError
from toolspeak.grammar.rules import Rules, Symbols, literal
from toolspeak.parsing.calls import CallContext, NotACallError
from toolspeak.parsing.scanner import Step
from toolspeak.syntax.frame import Dialect, Frame
from toolspeak.syntax.heads.call_ids import written_id
from toolspeak.syntax.label import NAME, any_of
from toolspeak.syntax.part import Part


class NameHead(Part, frozen=True, tag_field="kind", tag="name"):
    after: str = ""
    """What stands between the name and the arguments."""

    def check(self) -> None:
        self.require("after", not re.match(NAME, self.after), "would be read as part of the name")

    @property
    def opener(self) -> str:
        return ""

    @property
    def markers(self) -> tuple[str, ...]:
        return (self.after.strip(),) if len(self.after.strip()) > 1 else ()

    def label(self, arguments: Dialect, closer: str) -> None:
        return None

    def beginning(self, arguments: Dialect, closer: str) -> str:
        return NAME + re.escape(self.after) + any_of(arguments.openings)

    def bare_beginning(self, arguments: Dialect) -> str:
        return NAME + re.escape(self.after) + arguments.beginning

    def read(self, context: CallContext, arguments: Dialect, frame: Frame, begun: str) -> Step[tuple[str, str]]:
        if not (name := re.match(NAME, begun)) or not context.may_name(name[0]):
            raise NotACallError
        context.live.name = name[0]
        context.scanner.advance(len(name[0] + self.after))
        return name[0], (yield from arguments.read(context, frame, name[0]))

    def rule(self, rules: Rules, dialect: Dialect, closer: str, arguments: Mapping[str, str]) -> Symbols:
        for name in arguments:
            if not re.fullmatch(NAME, name, re.ASCII):
                raise RequestError(f"this model cannot call a tool named {name!r}: use letters, digits and _ . : / -")
        return (rules.literals({name: (literal(self.after), rule) for name, rule in arguments.items()}),)

    def write(self, name: str, arguments: str, index: int) -> str:
        return name + self.after + arguments

    def call_id(self, name: str, index: int) -> str:
        return written_id("", name, index)
