"""Tracks the text that a client has been sent, so that a later attempt does not send it again."""

from collections.abc import Sequence

from toolspeak.backends.chat.extraction import Rescued
from toolspeak.events import ContentDelta, ReasoningDelta, TextDelta
from toolspeak.text import shared_length

_BETWEEN = "\n\n"


class RetryFilter:
    def __init__(self) -> None:
        self.sent: list[TextDelta] = []
        self._earlier: dict[type[TextDelta], str] = {ReasoningDelta: "", ContentDelta: ""}
        """The text that earlier attempts sent. More text of the same kind waits until it is known not to repeat that.
        """
        self._attempt_began = 0

    @property
    def has_sent_content(self) -> bool:
        return any(isinstance(piece, ContentDelta) for piece in self.sent)

    def live(self, pieces: Sequence[TextDelta]) -> Sequence[TextDelta]:
        if self._attempt_began:
            pieces = [piece for piece in pieces if not self._earlier[type(piece)]]
        self.sent += pieces
        return pieces

    def next_attempt(self) -> None:
        self._attempt_began = len(self.sent)
        self._earlier = {kind: self._text(kind, 0) for kind in self._earlier}

    def rest(self, text: Rescued, has_calls: bool) -> list[TextDelta]:
        """Return the text of the last attempt that has not gone out yet."""
        reasoning_sent, content_sent = (self._text(kind, self._attempt_began) for kind in self._earlier)
        reasoning, content = text.reasoning, text.content
        if text.starts_in == "reasoning" and content_sent and not reasoning_sent:
            # The text went out as content before its closer showed that it was reasoning.
            reasoning, content = _beyond(content_sent, reasoning), _BETWEEN + content.lstrip()
        else:
            reasoning, content = _beyond(reasoning_sent, reasoning), _beyond(content_sent, content)
        if earlier := self._earlier[ReasoningDelta]:
            reasoning = _unless_said(earlier, reasoning, _BETWEEN + reasoning.lstrip())
        if earlier := self._earlier[ContentDelta]:
            # Text before a call only announces the call, and an earlier attempt has done that already.
            content = _unless_said(earlier, content, "" if has_calls else _BETWEEN + content.lstrip())
        elif not content_sent and text.reasoning and not text.is_plain:
            content = content.lstrip("\n")
        pieces: list[TextDelta] = (
            [ReasoningDelta(reasoning)] if (reasoning if text.is_plain else reasoning.strip()) else []
        )
        if content.strip() or (content and content_sent and not has_calls):
            pieces.append(ContentDelta(content))
        self.sent += pieces
        return pieces

    def _text(self, kind: type[TextDelta], start: int) -> str:
        return "".join([piece.text for piece in self.sent[start:] if type(piece) is kind])


def _beyond(sent: str, whole: str) -> str:
    """Return the part of `whole` after what was sent. The two may differ in whitespace at their edges."""
    if whole.startswith(sent):
        return whole[len(sent) :]
    whole = whole.lstrip()
    return whole[shared_length(sent.lstrip(), whole) :]


def _unless_said(earlier: str, new: str, otherwise: str) -> str:
    if new.strip() in earlier:
        return ""
    return _beyond(earlier, new) if new.lstrip().startswith(earlier.strip()) else otherwise
