"""The fields of `TagArguments`, which its reader and its grammar both need."""

import re
from functools import cached_property

from toolspeak.schemas.json_types import JSON_TYPES
from toolspeak.syntax.frame import DialectPart
from toolspeak.syntax.label import Escapes, Label, label, pattern_fault, slots_of
from toolspeak.syntax.part import stripped


class TagMarkers(DialectPart, frozen=True):
    key: str
    """The pattern of the label before each value, with `{name}` and perhaps `{type}`."""
    value_closer: str
    value_opener: str = ""
    padding: str = ""
    """Text that the model writes at each end of a value and that is not part of the value."""
    escapes: Escapes = ()
    type_words: tuple[tuple[str, str], ...] = ()
    """The word in the `{type}` slot for each JSON type, where it is not the type's own name."""
    string_quotes: tuple[str, str] | None = None
    """Markers that may stand around a string, as CDATA's do."""
    python_values: bool = False
    """Lists and objects may be written as Python prints them."""
    other_value_closers: tuple[str, ...] = ()
    loses_value_closers: bool = False
    """The model may forget a value's closer.

    A line that starts with a declared key or closes the call then ends the value.
    """
    doubles_value_closers: bool = False
    """If a value ends in its own closer, this model has more likely doubled the closer than meant it as text."""

    def check(self) -> None:
        fault = pattern_fault(self.key, ("name", "type"))
        self.require("key", not fault, fault)
        self.require("key", slots_of(self.key)[0] == "name", "must have {name}, then any {type}")
        self.require("key", self.label.end, "needs a marker after its last slot, where the value begins")
        ends_in_layout = self.key != self.key.rstrip()
        self.require("key", self.value_opener or not ends_in_layout, "ends in whitespace; that belongs in padding")
        self.require_markers("value_closer", "other_value_closers")
        for field, text in (("value_opener", self.value_opener[-1:]), ("value_closer", self.value_closer[:1])):
            self.require(field, not text.isspace(), "has whitespace beside the value; that belongs in padding")
        self.require("padding", not self.padding.strip(), "must be whitespace")
        words = {kind: self.type_word(kind) for kind in JSON_TYPES}
        self.require("type_words", dict(self.type_words).keys() <= words.keys(), f"are for {', '.join(words)}")
        self.require("type_words", [*words.values()].count(words["string"]) == 1, "must set strings apart")
        self.require("string_quotes", all(self.string_quotes or ()), "must not hold an empty text")
        self.require("escapes", all(map(all, self.escapes)), "must not hold an empty text")

    @cached_property
    def label(self) -> Label:
        return label(self.key, self.escapes, has_spaces=True)

    @cached_property
    def closer(self) -> str:
        return self.value_closer.strip()

    @property
    def closers(self) -> tuple[str, ...]:
        return (self.closer,)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        return *self.label.markers, *stripped(self.value_opener, self.closer)

    @property
    def states_types(self) -> bool:
        return "type" in slots_of(self.key)

    @property
    def openings(self) -> tuple[str, ...]:
        return (self.label.opener,)

    @property
    def beginning(self) -> str:
        return re.escape(self.label.opener)

    @property
    def needs_closer(self) -> bool:
        return True

    def type_word(self, kind: str) -> str:
        kind = kind.replace("integer", "number")
        return dict(self.type_words).get(kind, kind)
