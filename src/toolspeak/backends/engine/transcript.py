"""The text of a turn so far, from which it can be resumed."""

from copy import deepcopy

from toolspeak.prompt.inert import Mask


class Transcript:
    def __init__(self, prefill: str) -> None:
        self._prefill = prefill
        self.pieces: list[str] = []
        self.before_each_cut: list[str] = []
        self._tokens: set[int] = set()
        """The indexes of the pieces that are special tokens."""

    def add_markup(self, piece: str) -> None:
        self._tokens.add(len(self.pieces))
        self.pieces.append(piece)

    @property
    def generated(self) -> str:
        return "".join(self.pieces)

    @property
    def text(self) -> str:
        """The text that the parser reads. Its offsets count from the start of the prefill."""
        return self._prefill + self.generated

    def cut(self, offset: int) -> str:
        """Forget everything from `offset` on, and return it."""
        self.before_each_cut.append(self.text)
        removed = self.text[max(offset, len(self._prefill)) :]
        excess = len(removed)
        while excess > 0:
            piece = self.pieces.pop()
            self._tokens.discard(len(self.pieces))
            if len(piece) > excess:
                self.pieces.append(piece[:-excess])
            excess -= len(piece)
        return removed

    def up_to(self, offset: int) -> "Transcript":
        """Return a copy that is cut there."""
        copied = deepcopy(self)
        copied.cut(offset)
        return copied

    def become(self, other: "Transcript") -> None:
        self.pieces, self.before_each_cut, self._tokens = other.pieces, other.before_each_cut, other._tokens

    def for_prompt(self, mask: Mask) -> str:
        """Return the text, masked so that only what the model wrote as a special token becomes one again."""
        parts, start = [self._prefill], 0
        for index in [*sorted(self._tokens), len(self.pieces)]:
            text = mask.text("".join(self.pieces[start:index]))
            parts += [text, *self.pieces[index : index + 1]]
            start = index + 1
        return "".join(parts)
