"""The fields of `Blocks`, which its reader and its grammar both need."""

from toolspeak.syntax.label import slots_of
from toolspeak.syntax.part import Part
from toolspeak.syntax.turns.markup import Markup


class BlockMarkers(Part, frozen=True):
    answer_closer: str = ""
    """The marker that the model writes after its text and before any calls."""
    closer: str = ""
    """The marker that the model writes at the very end of its turn."""
    other_framing: tuple[str, ...] = ()
    """More markers that, like the two above, only frame the parts of a turn and are dropped."""
    separator: str = ""
    """The marker between two messages, in a format where the reasoning, the answer and the calls are separate messages.
    """
    recipient: str = ""
    """The pattern of a header that names the tool once more, before the markup of its call."""

    def check(self) -> None:
        self.require_markers("other_framing")
        self.require("separator", self.separator == self.separator.strip(), "must have no layout")
        self.require("recipient", not self.recipient or slots_of(self.recipient) == ["name"], "must have {name} alone")

    @property
    def framing(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.answer_closer.strip(), self.closer.strip(), *self.other_framing)))

    def check_parts(self, format: Part, markup: Markup) -> None:
        call_list = markup.call_list
        has_openers = call_list.openers or all(call.opener for call in markup.calls)
        format.require("calls", has_openers or not markup.call.opener, "need an opener each, or a list that has one")
        format.require("turn", markup.openers or not self.recipient, "has a recipient, so calls need an opener")
        if call_list.bracketed:
            format.require("calls", not markup.call.opener, "in brackets have no opener of their own")

    def markers(self, markup: Markup) -> tuple[str, ...]:
        """Return every marker that has a meaning in the model's output."""
        reasoning = markup.reasoning
        own = (reasoning.opener, *reasoning.closers, *self.framing, *markup.call_markers, *markup.turn_ends)
        return tuple(dict.fromkeys(filter(None, (*own, self.separator, reasoning.stray_token))))
