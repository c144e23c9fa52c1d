"""Collects the token ids of a turn, for clients that train on their runs."""

from collections.abc import Sequence

from toolspeak.errors import ModelError


class TurnIds:
    """A later attempt goes on from the prompt plus the text that was kept. The ids of that text begin the reply's."""

    def __init__(self) -> None:
        self.prompt: Sequence[int] | None = None
        self.reply: list[int] = []

    def begin_attempt(self, ids: Sequence[int]) -> None:
        if self.prompt is None:
            self.prompt = list(ids)
        if list(ids[: len(self.prompt)]) != self.prompt:
            raise ModelError(
                "return_token_ids cannot be exact: the turn had to be continued, and that changed the prompt's tokens"
            )
        self.reply = list(ids[len(self.prompt) :])
