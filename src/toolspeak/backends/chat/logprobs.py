"""Passes on an upstream's logprobs, which are right only for as long as its text reaches the client unchanged."""

from collections.abc import Sequence

from toolspeak.conversation import ScoredDelta, TokenScore
from toolspeak.events import ContentDelta, TextDelta


class ScoreRelay:
    def __init__(self) -> None:
        self._sent = 0

    def scored(self, deltas: Sequence[TextDelta], scores: Sequence[TokenScore]) -> list[TextDelta]:
        """Give the first delta of content all the scores that have not gone out yet."""
        passed: list[TextDelta] = []
        for delta in deltas:
            if isinstance(delta, ContentDelta):
                delta, self._sent = ScoredDelta(delta.text, scores=tuple(scores[self._sent :])), len(scores)
            passed.append(delta)
        return passed

    def rest(self, scores: Sequence[TokenScore]) -> list[TextDelta]:
        """Return an empty delta for the scores after the last text, such as those of the calls."""
        return self.scored([ContentDelta("")], scores) if self._sent < len(scores) else []
