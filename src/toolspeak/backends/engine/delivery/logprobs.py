"""Matches the engine's logprobs, which come with the tokens that it writes, to the content that the client gets."""

from collections import deque
from typing import NamedTuple

from toolspeak.backends.engine.protocol import Piece
from toolspeak.conversation import ScoredDelta, TokenScore
from toolspeak.events import ContentDelta


class _Waiting(NamedTuple):
    offset: int
    """Where the token begins in the turn's text."""
    text: str
    scores: tuple[TokenScore, ...]


class LogprobAligner:
    def __init__(self) -> None:
        self.given: list[TokenScore] = []
        self._waiting: deque[_Waiting] = deque()
        self._length = 0

    def resume_at(self, length: int) -> None:
        """Note that the turn's text has been cut back to this length, and forget the tokens after it."""
        self._waiting = deque(waiting for waiting in self._waiting if waiting.offset < length)
        self._length = length

    def add(self, piece: Piece, may_be_content: bool) -> None:
        if may_be_content and (piece.text or piece.scores):
            self._waiting.append(_Waiting(self._length, piece.text, piece.scores))
        self._length += len(piece.text)

    def scored(self, delta: ContentDelta) -> ScoredDelta:
        """Return the delta with the tokens that wrote it. Tokens before those wrote only markup, and are dropped."""
        start = "".join(waiting.text for waiting in self._waiting).find(delta.text)
        left, scores = start + len(delta.text) if start >= 0 else 0, list[TokenScore]()
        while left > 0:
            offset, text, its_scores = self._waiting.popleft()
            if len(text) > start or (not text and start <= 0):
                scores += its_scores
            if len(text) > left:
                self._waiting.appendleft(_Waiting(offset + left, text[left:], ()))
            start, left = start - len(text), left - len(text)
        self.given += scores
        return ScoredDelta(delta.text, scores=tuple(scores))
