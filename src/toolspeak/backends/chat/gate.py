"""Lets an upstream's text through as it comes, for as long as it is plainly text.

Nearly every turn holds no markup, and is never parsed. At the first marker the gate shuts, and `extraction` reads the
whole turn when it has ended. Only a leading block of reasoning is read here, because that is common and long.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from toolspeak.backends.chat.unknown_markup import OPENER, UNFINISHED_OPENER
from toolspeak.events import Channel, ContentDelta, ReasoningDelta, TextDelta
from toolspeak.formats.description import Format
from toolspeak.parsing.markdown import Markdown
from toolspeak.syntax.turns.markup import Reasoning

_BARE_CALL = re.compile(r"[{\[]|<tools>|```\w*\s*[{\[]")
_MAY_BECOME_ONE = re.compile(r"(`{1,2}|```\w{0,12}\s{0,12}|<(t(o(o(ls?)?)?)?)?)\Z")


class MarkerIndex:
    def __init__(self, formats: Sequence[Format], bare_calls: bool) -> None:
        calls = {call.opener for format in formats for call in format.markup.unmarked_calls if bare_calls}
        self.unmarked = (*calls, *(f"{word}\n" for format in formats if (word := format.reasoning.bare_opener)))
        """The words that may begin a message in place of a call's or a thought's opener, whose token is missing."""
        marked = (text for format in formats for text in (*format.markers, *format.markup.call.markers) if text)
        texts = sorted({*marked, *(f"\n{opener}" for opener in calls)})
        self.any = re.compile("|".join(map(re.escape, texts)))
        self._first_character = re.compile(f"[{re.escape(''.join({text[0] for text in texts}))}]")
        # A marker may begin with a letter, so one character alone would send much of any prose the slow way.
        pairs = sorted({re.escape(text[:2]) for text in texts})
        self.possible_start = re.compile("|".join(["<", *pairs, rf"{self._first_character.pattern}\Z"]))
        self.blocks = {format.reasoning.opener: format.reasoning for format in formats}
        self._beginnings = {text[:length] for text in texts for length in range(1, len(text))}
        self._longest = max(map(len, texts))

    def unfinished_from(self, text: str) -> int:
        """Where a marker may be beginning that the text ends in. Its length if none is."""
        for found in self._first_character.finditer(text, max(len(text) - self._longest, 0)):
            if text[found.start() :] in self._beginnings:
                return found.start()
        return len(text)


markers_of = lru_cache(maxsize=64)(MarkerIndex)


class Gate:
    """For one of a message's two fields."""

    def __init__(self, markers: MarkerIndex, channel: Channel, bare_calls: bool = False) -> None:
        self.is_shut = False
        self.saw_markup = False
        self._markers = markers
        self._delta = ReasoningDelta if channel == "reasoning" else ContentDelta
        self._bare_calls = bare_calls
        self._is_at_start = channel == "content"
        self._block: Reasoning | None = None
        self._waiting = ""
        self._thoughts: list[str] = []
        """The text of the leading block of reasoning."""

    def passed(self, piece: TextDelta) -> Sequence[TextDelta]:
        if self.is_shut:
            return ()
        text = piece.text
        if not (self._waiting or self._is_at_start or self._markers.possible_start.search(text)):
            if self._block:
                return self._as_text(text)
            return (piece,) if text else ()
        self._waiting += text
        return self._read()

    def _read(self) -> list[TextDelta]:
        if self._is_at_start and not self._read_start():
            return []
        text, found = self._waiting, self._markers.any.search(self._waiting)
        end = self._markers.unfinished_from(text)
        if self._bare_calls and not self._block:
            unknown, begun = OPENER.search(text), UNFINISHED_OPENER.search(text[-80:])
            found = unknown if unknown and not (found and found.start() <= unknown.start()) else found
            end = min(end, len(text) - len(begun[0])) if begun else end
        end = found.start() if found else end
        passed, self._waiting = self._as_text(text[:end]), text[end:]
        if not found:
            return passed
        self.saw_markup, block = True, self._block
        if block and found[0] == block.closer and not self._may_be_quoted():
            self._waiting, self._block, self._delta, self._is_at_start = text[found.end() :], None, ContentDelta, True
            return passed + self._read()
        self.is_shut = True
        return passed

    def _read_start(self) -> bool:
        """Whether it is known by now what the content begins with."""
        text = self._waiting.lstrip()
        if opener := next((opener for opener in self._markers.blocks if text.startswith(opener)), None):
            self._block, self._delta, self._waiting = self._markers.blocks[opener], ReasoningDelta, text[len(opener) :]
            self.saw_markup = True
        elif (self._bare_calls and _BARE_CALL.match(text)) or text.startswith(self._markers.unmarked):
            self.is_shut = self.saw_markup = True
            return False
        elif not self._markers.unfinished_from(text) or self._may_become_markup(text):
            return False
        elif self.saw_markup:
            self._waiting = self._waiting.lstrip("\n")
        self._is_at_start = False
        return True

    def _may_become_markup(self, text: str) -> bool:
        return bool(self._bare_calls and _MAY_BECOME_ONE.match(text)) or any(
            word.startswith(text) for word in self._markers.unmarked
        )

    def _may_be_quoted(self) -> bool:
        """Whether a marker here may prove to be text, which only the parser can decide."""
        text = Markdown(has_fences=False)
        text.read("".join(self._thoughts))
        return bool(text.span) or text.is_after_opening_backticks or text.has_just_opened_a_quotation

    def _as_text(self, text: str) -> list[TextDelta]:
        if self._block:
            self._thoughts.append(text)
        return [self._delta(text)] if text else []
