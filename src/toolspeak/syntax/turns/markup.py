"""The markup of reasoning and calls, which a turn's structure puts in order."""

import re
from dataclasses import dataclass
from functools import cached_property

from toolspeak.schemas.automata import NOTHING, Dfa
from toolspeak.schemas.patterns import automaton_of
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.part import Part, stripped


class Reasoning(Part, frozen=True):
    opener: str = "<think>"
    closer: str = "</think>"
    ending: str = ""
    """What the model writes between its last thought and its answer, if that is more than the closer."""
    other_closers: tuple[str, ...] = ()
    answer_opener: str = ""
    """The marker between the end of the reasoning and the text of an answer, where a call could begin instead."""
    lone_closer: bool = False
    """A turn with no reasoning begins with the closer alone."""
    after_results: bool = True
    """Whether the model reasons again after a tool's result."""
    stray_token: str = ""
    """The token that the opener begins with, if the model scatters it and the closer over its answer.

    Unless they are quoted, the two are then dropped wherever they stand, and the opener always opens reasoning.
    """

    def check(self) -> None:
        self.require_markers("opener", "closer", "other_closers")
        for field in ("opener", "closer"):
            self.require(field, getattr(self, field) == getattr(self, field).strip(), "must have no layout")
        self.require("closer", self.opener not in self.closers, "must differ from the opener")
        self.require("ending", not self.ending or self.closer in self.ending, "must hold the closer")
        self.require("stray_token", self.opener.startswith(self.stray_token), "must begin the opener")

    @property
    def closers(self) -> tuple[str, ...]:
        return self.closer, *self.other_closers

    @property
    def bare_opener(self) -> str:
        """What is left of the opener when its stray token is lost."""
        return self.opener.removeprefix(self.stray_token) if self.stray_token else ""

    @property
    def after_closer(self) -> str:
        return self.closing.partition(self.closer)[2]

    @property
    def answer_marker(self) -> str:
        """The answer's opener without whitespace.

        If it is a plain word, it keeps the line end that tells it from prose.
        """
        marker = self.answer_opener.strip()
        return self.answer_opener.lstrip() if marker[-1:].isalnum() else marker

    @property
    def closing(self) -> str:
        return self.ending or self.closer


@dataclass(frozen=True, eq=False)
class Markup:
    calls: tuple[Call, ...]
    call_list: CallList
    reasoning: Reasoning
    turn_ends: tuple[str, ...]
    tokens: tuple[str, ...]
    """Special tokens that are not markers themselves, though markers may be made of them."""
    most_forced_calls: int | None

    @property
    def call(self) -> Call:
        """The syntax that the model was trained on."""
        return self.calls[0]

    @cached_property
    def openers(self) -> tuple[str, ...]:
        """The openers that the grammar watches.

        A call that has a habit's own opener is unconstrained, and checked later.
        """
        return stripped(*self.call_list.openers) + ((self.call.opener,) if self.call.opener else ())

    @cached_property
    def closers(self) -> tuple[str, ...]:
        """The closers of calls and of lists."""
        return _unless_common(stripped(*(call.closer for call in self.calls), *self.call_list.closers))

    @cached_property
    def call_markers(self) -> tuple[str, ...]:
        of_calls = (marker for call in self.calls for marker in call.markers)
        of_the_list = (*self.call_list.openers, *self.call_list.opener_starts)
        return _unless_common(tuple(dict.fromkeys((*of_the_list, *of_calls, *self.call_list.closers))))

    @cached_property
    def unmarked_calls(self) -> tuple[Call, ...]:
        """The syntaxes of calls whose first token the model has omitted. Their openers are plain words."""
        return tuple(filter(None, (call.without_its_token for call in self.calls)))

    @cached_property
    def bare_binding(self) -> Dfa | None:
        """If no marker opens a call, this is the automaton of what begins a call at the start of a message."""
        return None if self.openers else automaton_of(self.call_list.bare_beginning(self.call))

    def binding(self, mid_sentence: bool) -> Dfa:
        """Return the automaton of the texts, from an opener on, that cannot be prose.

        The grammar admits these texts only as a call. So the parser reports any of them that it does not read as one.
        """
        call = self.call
        ways = [call.beginning] if call.opener else []
        if self.call_list.openers:
            ways.append(self.call_list.beginning(call))
        if not mid_sentence and call.label and call.label.starts_with_its_name:
            # If the grammar took hold only after the name, the model could write a wrong name and then be unable to go
            # on.
            ways.append(re.escape(call.opener) + "[0-9A-Za-z_]")
        return automaton_of("|".join(ways)) if ways else NOTHING


def _unless_common(markers: tuple[str, ...]) -> tuple[str, ...]:
    """Leave out code fences and single characters.

    They may close a call, but answers are too full of them to be markers.
    """
    return tuple(marker for marker in markers if len(marker) > 1 and not marker.startswith("`"))
