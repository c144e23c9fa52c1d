"""Puts the model's own text of each recalled turn into a prompt, where the template has only laid that turn out anew.

A template respells a turn: it adds spaces to JSON, or drops a line end. The engine would then find that the prompt no
longer extends what it has in its cache. So the message after each turn gets a label that passes through the template,
and the turn is looked for just before its label. It is found if it ends where a turn can, and if, whitespace aside, it
is what the model wrote or what the format writes for the same reasoning, text and calls. A turn from which the template
has dropped something is therefore not found, and stays as the template has it.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from toolspeak.conversation import ChatMessage
from toolspeak.formats.description import Format
from toolspeak.prompt.inert import CUT, unmasked
from toolspeak.syntax.turns.markup import Reasoning

_EDGE = f"{CUT}~{CUT}"
LABEL = re.compile(rf"{_EDGE}(\d+){_EDGE}")
_LONGEST_HEADER = 1024
"""How far before a label the end of its turn may be."""


def labelled(content: str, turn: int) -> str:
    """Put the label of the turn with this index into the next message. A template can still trim that message."""
    start = len(content) - len(content.lstrip()) if content.strip() else 0
    return f"{content[:start]}{_EDGE}{turn}{_EDGE}{content[start:]}"


def labelled_turns(entries: Sequence[ChatMessage]) -> dict[int, int]:
    """Map the index of each message that needs a label to the index of the turn before it."""
    if not any(entry.own_text for entry in entries):
        return {}
    pairs = enumerate(pairwise(entries))
    return {index + 1: index for index, (turn, after) in pairs if turn.role == "assistant" != after.role}


def cue_of(prompt: str, reasoning: Reasoning) -> str:
    """Return the whitespace and the reasoning markers that a prompt ends with. They belong to the turn's layout."""
    before = tail = prompt[-_LONGEST_HEADER:]
    while marker := next(filter(before.rstrip().endswith, _markers_of(reasoning)), ""):
        before = before.rstrip().removesuffix(marker)
    return tail[len(before.rstrip()) :]


def _markers_of(reasoning: Reasoning) -> tuple[str, ...]:
    return reasoning.opener, *reasoning.closers


class OwnTurns:
    def __init__(self, format: Format, end_tokens: Iterable[str]) -> None:
        self._format = format
        tokens = "|".join(map(re.escape, {*format.markup.turn_ends, *end_tokens} - {""}))
        # Some templates go from the calls straight on to their results.
        closers = "|".join(map(re.escape, format.call_list.closers))
        self._ends = re.compile(f"{tokens or '(?!)'}|({closers or '(?!)'})")
        self._cue = re.compile(rf"(?:\s|{'|'.join(map(re.escape, _markers_of(format.reasoning)))})*")
        call = format.markup.call
        # A result repeats its call's id or number, so there the model's must be the very one that the template wrote.
        self._numbers_calls = call.write("a", "{}", 0) != call.write("a", "{}", 1)

    def restored(self, prompt: str, entries: Sequence[ChatMessage]) -> str:
        """Return the masked prompt with the model's own layout, and without the labels."""
        *pieces, last = LABEL.split(prompt)
        last_question = max((index for index, entry in enumerate(entries) if entry.role == "user"), default=-1)
        turns = zip(pieces[::2], map(int, pieces[1::2]), strict=True)
        return "".join([*(self._in(piece, entries[index], index > last_question) for piece, index in turns), last])

    def _in(self, piece: str, turn: ChatMessage, is_in_this_run: bool) -> str:
        """Replace the turn at the end of this piece of the prompt, if it is there."""
        if not turn.own_text:
            return piece
        cue, body = self._split(turn.own_text)
        for found in reversed(list(self._ends.finditer(piece, max(len(piece) - _LONGEST_HEADER, 0)))):
            end = found.end() if found[1] else found.start()
            if not (place := self._find(piece[:end], body, turn)):
                continue
            before, text = place
            shown_cue = cue_of(before, self._format.reasoning)
            # A template may add an empty block of reasoning, or drop one for an earlier question. That is on purpose.
            is_layout = _squeezed(shown_cue) == _squeezed(cue) or (is_in_this_run and cue.strip())
            return before.removesuffix(shown_cue) + (cue if is_layout else shown_cue) + text + piece[end:]
        return piece

    def _find(self, text: str, body: str, turn: ChatMessage) -> tuple[str, str] | None:
        """If the text ends with the turn, return what stands before the turn, and the masked text to put after that."""
        if text.endswith(body):
            return text[: -len(body)], body
        if shown := _ending(text, _squeezed(body)):
            return text[: -len(shown)], _with_the_cuts_of(shown, body)
        if self._numbers_calls or not turn.calls:
            return None
        calls = [(call.name, call.arguments) for call in turn.calls]
        usual = self._split(self._format.write_turn(turn.reasoning, turn.text, calls))[1]
        shown = _ending(text, _squeezed(usual))
        # If the turn quotes a marker, only the template's text shows where that must be cut.
        return (text[: -len(shown)], body) if shown and CUT not in shown else None

    def _split(self, text: str) -> tuple[str, str]:
        cue = self._cue.match(text)
        return (cue[0], text[cue.end() :]) if cue else ("", text)


def _squeezed(text: str) -> str:
    return "".join(unmasked(text).split())


def _ending(text: str, squeezed: str) -> str:
    """Return the end of the text that is `squeezed` but for whitespace and cuts, or an empty string."""
    ending = text[len(text) - _length_of(text[::-1], 0, len(squeezed)) :]
    return ending if _squeezed(ending) == squeezed else ""


def _length_of(text: str, start: int, visible: int) -> int:
    """Return the length of the text from `start` that has this many characters other than whitespace and cuts."""
    end = start
    while visible and end < len(text):
        part = text[end : end + visible]
        end, visible = end + len(part), visible - len(_squeezed(part))
    return end - start


def _with_the_cuts_of(masked: str, text: str) -> str:
    """Cut the text where `masked` is cut. The two differ only in whitespace."""
    parts, start = [], 0
    for segment in masked.split(CUT)[:-1]:
        length = _length_of(text, start, len(_squeezed(segment)))
        parts.append(text[start : start + length])
        start += length
    return CUT.join([*parts, text[start:]])
