"""A label names a call or an argument. One pattern gives its reading, its grammar and its writing.

A pattern is literal text with slots: `{name}`, `{id}`, `{index}` and `{type}`, as in `<invoke name="{name}">`. It is
written as it stands. It is read more freely:

- Whitespace may stand around a slot.
- A slot ends at the first character of any marker that may come after it, or of the label's own opener.
- The quotes of a lone attribute may be single, or missing. Other attributes after it are ignored.
- Two attributes or more may come in any order, among others that are ignored.
"""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache

from toolspeak.grammar.rules import GAP, Symbols, literal
from toolspeak.schemas.automata import Dfa
from toolspeak.schemas.patterns import automaton_of

Escapes = tuple[tuple[str, str], ...]
"""Pairs of a character and its escaped spelling in a name, in the order in which they are applied."""

LAYOUT = r"[ \t\r\n]*"
NAME = r"[\w.:/-]+"
"""The pattern of a tool's name where no marker comes before it."""

_SLOT = re.compile(r"\{([a-z]+)\}")
_ATTRIBUTE = re.compile(r'([\w-]+)="\{([a-z]+)\}"')
_WRITTEN_ATTRIBUTE = re.compile(r'([\w-]+)="([^"]*)"')
_BEFORE_OTHER_ATTRIBUTES = re.compile(rf'"([^"]*)"(?: +{_WRITTEN_ATTRIBUTE.pattern})+')
_SLOT_RULES = {"index": "[0-9]{1,6}", "id": "[0-9A-Za-z_\\x2d]{1,64}"}


def any_of(texts: Iterable[str]) -> str:
    return "(?:" + "|".join(map(re.escape, texts)) + ")"


def slots_of(pattern: str) -> list[str]:
    return _SLOT.findall(pattern)


def fill(pattern: str, **values: object) -> str:
    """Fill a pattern's slots. A value that itself looks like a slot stays as it is."""
    return _SLOT.sub(lambda slot: str(values.get(slot[1], slot[0])), pattern)


def pattern_fault(pattern: str, allowed: tuple[str, ...]) -> str:
    """Say why a pattern could not be used for reading, if it could not."""
    literals, slots = _SLOT.split(pattern)[::2], slots_of(pattern)
    if unknown := [slot for slot in slots if slot not in allowed]:
        return f"has the slot {{{unknown[0]}}}, which is none of {', '.join(allowed)}"
    if len(set(slots)) < len(slots):
        return "has the same slot twice"
    if not slots or not literals[0].strip():
        return "must begin with a marker, and then have a slot"
    if not all(text.strip() for text in literals[1:-1]):
        return "needs a marker between each two slots"
    if any(text[:1].isalnum() for text in literals[1:]):
        return "has a letter or digit right after a slot, which would be read as part of it"
    return ""


class Label:
    def __init__(self, pattern: str, escapes: Escapes, followers: tuple[str, ...], has_spaces: bool) -> None:
        self._pattern = pattern
        self._escapes = escapes
        self._attributes = {slot: name for name, slot in _ATTRIBUTE.findall(pattern)}
        self._slots = slots_of(pattern)
        self._has_spaces = has_spaces or bool(self._attributes)

        # The opener and the end are markers. The slots, with their quotes, are inside.
        if len(self._attributes) > 1:
            spans = [match.span() for match in _ATTRIBUTE.finditer(pattern)]
            start, stop = spans[0][0], spans[-1][1]
        else:
            spans = [match.span() for match in re.finditer(f'"{_SLOT.pattern}"|{_SLOT.pattern}', pattern)]
            start, stop = len(pattern[: spans[0][0]].rstrip()), spans[-1][1]
        self.opener, self.inside, self.end = pattern[:start].lstrip(), pattern[start:stop], pattern[stop:].strip()
        self._between = [text.strip(' \t\r\n"') for text in _SLOT.split(self.inside)[2:-1:2]]
        firsts = {marker[:1] for marker in (self.opener, *self._between, self.end, *followers)}
        self._stops = re.escape("".join(sorted(first for first in firsts if not first.isalnum())))

    @property
    def markers(self) -> tuple[str, ...]:
        """The label's markers. A single character is too common in text to count as one."""
        between = () if len(self._attributes) > 1 else self._between
        return self.opener, *(text for text in (*between, self.end) if len(text) > 1)

    @property
    def ends_in_a_marker(self) -> bool:
        return len(self.end) > 1

    @property
    def starts_with_its_name(self) -> bool:
        """Whether the name follows an opener that is a whole marker, and not the first half of a tag."""
        return not self._attributes and len(self.end) != 1

    # Reading.

    @cached_property
    def expression(self) -> str:
        return self._up_to_the_end + (LAYOUT + re.escape(self.end) if self.end else "")

    @cached_property
    def automaton(self) -> Dfa:
        return automaton_of(self.expression)

    @cached_property
    def unended(self) -> Dfa:
        """The automaton of this label with a line end in place of its last character, a slip that models make."""
        return automaton_of(rf"{self._up_to_the_end}{re.escape(self.end[:-1])}[ \t\r]*\n")

    @cached_property
    def empty_element(self) -> Dfa | None:
        """If the label is an XML tag with one attribute, this is the automaton of that tag as an empty element."""
        if len(self._attributes) != 1 or len(self._slots) != 1 or self.end != ">":
            return None
        return automaton_of(rf'{re.escape(self.opener)}"[^"<>\n]+" ?/>')

    def fields(self, text: str) -> dict[str, str]:
        """Return what is in the slots of a label that `automaton` or `unended` has matched."""
        if len(self._attributes) > 1:
            written = dict(reversed(_WRITTEN_ATTRIBUTE.findall(text)))
            found = {slot: written[name] for slot, name in self._attributes.items() if name in written}
        else:
            match = self._slot_reader.match(text)
            found = dict(zip(self._slots, match.groups(), strict=True)) if match else {}
            found |= {slot: _unquoted(found[slot]) for slot in self._attributes if slot in found}
        for character, spelling in reversed(self._escapes):
            found = {slot: value.replace(spelling, character) for slot, value in found.items()}
        return found

    def can_hold(self, name: str, slot: str = "name") -> bool:
        written = self.write(**dict.fromkeys(self._slots, "0") | {slot: name}).strip()
        return re.fullmatch(self.expression, written) is not None and self.fields(written).get(slot) == name

    @cached_property
    def _slot_reader(self) -> re.Pattern[str]:
        return re.compile(self._up_to_the_end)

    @cached_property
    def _up_to_the_end(self) -> str:
        opener = re.escape(self.opener)
        if len(self._attributes) > 1:
            stops = re.escape(self.opener[0] + self.end[:1])
            return rf'{opener}(?:"[^"]*"|[^"\n{stops}])*'
        word = rf"[^ \t\r\n{self._stops}]+"
        slot = f"{LAYOUT}({word}(?: +{word})*)" if self._has_spaces else f"{LAYOUT}({word})"
        return opener + slot + "".join(LAYOUT + re.escape(text) + slot for text in self._between)

    # Writing, and the grammar.

    def write(self, **values: str) -> str:
        return fill(self._pattern, **{slot: self.escaped(value) for slot, value in values.items()})

    def escaped(self, name: str) -> str:
        for character, spelling in self._escapes:
            name = name.replace(character, spelling)
        return name

    def around_name(self, inside: str, padded: bool = False) -> tuple[Symbols, Symbols]:
        """Return the grammar between the opener and the name, and the grammar from the name to the label's end.

        `inside` is the inside of this label's pattern, in which slots other than the name may have been filled.
        """
        before, _, after = inside.partition("{name}")
        lead = (GAP,) if padded or before != before.lstrip() else ()
        trail = (GAP,) if padded and self.end else ()
        return (*lead, *_symbols(before.lstrip())), (*_symbols(after), *trail, *_symbols(self.end))


@lru_cache(maxsize=256)
def label(pattern: str, escapes: Escapes = (), followers: tuple[str, ...] = (), has_spaces: bool = False) -> Label:
    """`followers` are the markers that may come after the label."""
    return Label(pattern, escapes, followers, has_spaces)


def _symbols(fragment: str) -> Symbols:
    parts = enumerate(_SLOT.split(fragment))
    return tuple(_SLOT_RULES[part] if index % 2 else literal(part) for index, part in parts if part)


def _unquoted(text: str) -> str:
    if first := _BEFORE_OTHER_ATTRIBUTES.fullmatch(text):
        return first[1]
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text
