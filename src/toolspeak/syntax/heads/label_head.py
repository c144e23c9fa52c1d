"""A call's head that is a label: markers around the tool's name, or around an id that holds it."""

import re
from collections.abc import Mapping

from toolspeak.errors import RequestError
from toolspeak.grammar.rules import GAP, Rules, Symbols
from toolspeak.parsing.calls import BrokenCallError, CallContext, NotACallError, longest_head
from toolspeak.parsing.scanner import Step
from toolspeak.syntax.frame import Dialect, Frame
from toolspeak.syntax.heads import call_ids
from toolspeak.syntax.label import LAYOUT, Escapes, Label, any_of, fill, label, pattern_fault, slots_of
from toolspeak.syntax.part import Part, stripped


class LabelHead(Part, frozen=True, tag_field="kind", tag="label"):
    pattern: str
    id: str = ""
    """The pattern of an id that holds the name, where the label has only `{id}`."""
    foreign_id: str = ""
    """A regular expression for ids that name no tool, which a model picks up from histories kept by other servers."""
    escapes: Escapes = ()

    def check(self) -> None:
        fault = pattern_fault(self.pattern, ("name", "id", "index"))
        self.require("pattern", not fault, fault)
        slots = slots_of(self.pattern)
        if self.id:
            self.require("id", "id" in slots and "name" not in slots, "is for a pattern with {id} and no {name}")
            self.require("id", slots_of(self.id) in (["name"], ["name", "index"]), "must have {name}, then any {index}")
        else:
            self.require("pattern", "name" in slots, "needs the slot {name}, or {id} and an id that holds the name")
        self.require("foreign_id", self.id or not self.foreign_id, "is for a head that has an id")
        self.require("escapes", all(all(pair) for pair in self.escapes), "must not hold an empty text")
        try:
            re.compile(self.foreign_id)
        except re.error as error:
            self.require("foreign_id", False, f"is not a regular expression: {error}")

    @property
    def opener(self) -> str:
        return label(self.pattern).opener

    @property
    def markers(self) -> tuple[str, ...]:
        return label(self.pattern).markers

    def label(self, arguments: Dialect, closer: str) -> Label:
        return label(self.pattern, self.escapes, (*arguments.openings, closer, "`"))

    def beginning(self, arguments: Dialect, closer: str) -> str:
        """A label that ends in a marker is enough to begin a call.

        Any other label may be prose, so arguments must follow it.
        """
        own = self.label(arguments, closer)
        if arguments.has_opener:
            return own.expression + LAYOUT + any_of(arguments.openings)
        if own.ends_in_a_marker:
            return own.expression
        return own.expression + LAYOUT + any_of(stripped(*arguments.openings, closer))

    def read(self, context: CallContext, arguments: Dialect, frame: Frame, begun: str) -> Step[tuple[str, str]]:
        """Read from the opener. `begun` is what matched the beginning, if anything did."""
        scanner, own = context.scanner, self.label(arguments, frame.closer)
        start = scanner.offset
        match = re.match(own.expression, begun)
        fields = own.fields(match[0]) if match else {}
        name = fields.get("id" if self.id else "name", "")
        if (
            not self.id
            and name not in context.tools
            and (slipped := (yield from _slip(own, context, arguments, frame)))
        ):
            context.live.name = slipped
            return slipped, (yield from arguments.read(context, frame, slipped))
        if not match or not context.may_name(call_ids.likely_name(name, self.id) if self.id else name):
            raise NotACallError
        scanner.rewind(start + match.end())
        if not name:
            raise BrokenCallError("the call has no name")
        if not self.id:
            context.own.id, context.live.name = fields.get("id", ""), name
            return name, (yield from arguments.read(context, frame, name))
        context.live.name = call_ids.named_tool(name, self.id, self.foreign_id, context.tools)
        values = yield from arguments.read(context, frame, call_ids.likely_name(name, self.id))
        return call_ids.tool_name(name, self.id, self.foreign_id, values, context), values

    def rule(self, rules: Rules, dialect: Dialect, closer: str, arguments: Mapping[str, str]) -> Symbols:
        own = self.label(dialect, closer)
        self.check_names(own, arguments)
        inside = fill(own.inside, id=self.id) if self.id else own.inside
        before, after = own.around_name(inside, padded=own.ends_in_a_marker and own.starts_with_its_name)
        to_arguments = rules.add((*after, GAP))
        return *before, rules.literals({own.escaped(name): (to_arguments, rule) for name, rule in arguments.items()})

    def check_names(self, own: Label, names: Mapping[str, str]) -> None:
        for name in names:
            if not (own.can_hold(self.call_id(name, 0), "id") if self.id else own.can_hold(name)):
                raise RequestError(
                    f"this model cannot call a tool named {name!r}: "
                    "whitespace, or the first character of a marker, would end the name early"
                )

    def write(self, name: str, arguments: str, index: int) -> str:
        call_id = self.call_id(name, index)
        return label(self.pattern, self.escapes).write(name=name, id=call_id, index=str(index + 1)) + arguments

    def call_id(self, name: str, index: int) -> str:
        if not self.id and "id" in slots_of(self.pattern):
            return call_ids.opaque_id(index)
        return call_ids.written_id(self.id, name, index)


def _slip(own: Label, context: CallContext, arguments: Dialect, frame: Frame) -> Step[str]:
    """Read a head that is not quite right, and return its tool's name if that is declared and certain."""
    scanner, start = context.scanner, context.scanner.offset
    limit = longest_head(context.tools)
    written = (yield from scanner.follows(own.automaton, limit)).text
    is_unended = not written and bool(own.end)
    if is_unended:
        written = (yield from scanner.follows(own.unended, limit)).text
    word = own.fields(written).get("name", "")
    # If nothing marks the end of the name, the word may include the start of the text after it.
    names = [name for name in context.tools if (word == name if own.end else word.startswith(name))]
    ends = {name: start + len(written) - len(word.removeprefix(name)) for name in names}
    fitting = []
    for name, end in ends.items():
        scanner.rewind(end)
        if (yield from arguments.begin_despite_a_slip(context, frame, name)):
            fitting.append(name)
    if len(fitting) != 1:
        scanner.rewind(start)
        return ""
    scanner.rewind(ends[fitting[0]])
    if is_unended:
        context.repairs.append("the end of the name's tag is missing")
    return fitting[0]
