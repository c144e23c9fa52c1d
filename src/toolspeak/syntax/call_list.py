"""What stands around and between calls: a wrapper, a list in brackets, or nothing.

A block is a run of such markup and calls with only whitespace between them. Both ends of a list are optional, since
models forget them. Its markers are dropped where they touch a call, and are text where they do not.
"""

import re
from collections.abc import Sequence
from functools import cached_property

from toolspeak.grammar.rules import GAP, Rules, Symbols, literal, spaced
from toolspeak.syntax.call import Call
from toolspeak.syntax.label import LAYOUT, any_of
from toolspeak.syntax.part import Part, stripped


class CallList(Part, frozen=True):
    opener: str = ""
    closer: str = ""
    bracketed: bool = False
    """The calls stand in square brackets, with commas between them."""
    between: str = ""
    """The whitespace that the model writes between calls."""
    wraps_each: bool = False
    """Each call is written in a list of its own."""
    other_openers: tuple[str, ...] = ()
    other_closers: tuple[str, ...] = ()
    stray_text: int = 0
    """How many characters of text may stand between the opener and its call."""
    unlisted_calls_must_be_declared: bool = False
    """Outside a list, a call to an undeclared tool is text, since prose about the syntax looks the same."""
    opener_starts: tuple[str, ...] = ()
    """Any tag that begins with one of these and stands right before a call is a misspelled opener."""

    def check(self) -> None:
        self.require_markers("other_openers", "other_closers", "opener_starts")
        self.require("between", not self.between.strip(), "must be whitespace; commas come with `bracketed`")
        self.require("stray_text", 0 <= self.stray_text <= 1000, "must be from 0 to 1000")
        self.require(
            "opener", not any(o.startswith("`") for o in self.openers), "must not begin with a backtick, which quotes"
        )
        self.require("other_closers", self.closer.strip() or not self.other_closers, "needs a closer")
        for field in self.__struct_fields__:
            if field not in ("opener", "between", "bracketed"):
                self.require(field, self.opener.strip() or not getattr(self, field), "needs an opener")

    @cached_property
    def openers(self) -> tuple[str, ...]:
        return stripped(self.opener, *self.other_openers)

    @cached_property
    def closers(self) -> tuple[str, ...]:
        return stripped(self.closer, *self.other_closers)

    def beginning(self, call: Call) -> str:
        """Return a regular expression for the list's opener followed by a call's, which always begin a call."""
        bracket = rf"(?:\[{LAYOUT})?" if self.bracketed else ""
        return any_of(self.openers) + LAYOUT + bracket + (re.escape(call.opener) or call.beginning)

    def bare_beginning(self, call: Call) -> str:
        """Return a regular expression for the beginning of calls that have no marker at all."""
        return LAYOUT + (rf"\[{LAYOUT}" if self.bracketed else "") + call.bare_beginning

    def write(self, calls: Sequence[str]) -> str:
        if self.wraps_each:
            return self.between.join(self._enclosed(call) for call in calls)
        separator = "," + self.between if self.bracketed else self.between
        return self._enclosed(separator.join(calls)) if calls else ""

    def _enclosed(self, calls: str) -> str:
        return self.opener + (f"[{calls}]" if self.bracketed else calls) + self.closer

    def opening_rule(self, rules: Rules) -> Symbols:
        opener = (rules.literals(dict.fromkeys(self.openers, ())),) if self.openers else ()
        return *opener, *self.after_opener_rule()

    def after_opener_rule(self) -> Symbols:
        return (GAP, '"["', GAP) if self.bracketed else (GAP,)

    def between_rule(self) -> Symbols:
        """Return the grammar of what separates two calls, apart from whitespace."""
        return ('","', GAP) if self.bracketed else ()

    def closing_rule(self, rules: Rules) -> Symbols:
        """Return the grammar of the list's end, after any whitespace. It is empty if nothing closes the list."""
        closer = (rules.literals(dict.fromkeys(self.closers, ())),) if self.closers else ()
        if not self.bracketed:
            return closer
        return (literal("]"), *((GAP, *closer) if closer else ()))

    def rest_rule(self, rules: Rules, call: Call, parallel: bool, then: Symbols, may_end: bool) -> str:
        """Make the rule for what may follow a call in a list: another call, the list's end and `then`, or the turn's
        end.
        """
        rest = rules.reserve()
        options = [(*self.closing_rule(rules), *then)]
        if parallel:
            options.append((*self.between_rule(), *spaced(call.opener)[1:], "call", rest))
        if may_end:
            options.append(())
        return rules.define(rest, [(GAP, rules.add(*options))])
