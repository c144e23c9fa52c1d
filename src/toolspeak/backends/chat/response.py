"""Puts the pieces of an upstream's answer together into one message."""

from toolspeak.backends.chat.native_calls import NativeCalls
from toolspeak.backends.chat.protocol import CallFragment, ChatOutput, Json, MessageFields, Scores, Stopped, UsageReport
from toolspeak.conversation import Timings, TokenScore, Usage
from toolspeak.events import ContentDelta, ReasoningDelta, Stop
from toolspeak.json_codec import as_text


class ChatResponse:
    """What an upstream has said so far in reply to one request."""

    def __init__(self) -> None:
        self.reasoning: list[str] = []
        self.content: list[str] = []
        self.calls = NativeCalls()
        self.scores: list[TokenScore] = []
        self.fields: Json = {}
        """The rest of the message, which is sent back as it is."""
        self.reasoning_field = ""
        self.ending: Stopped | None = None
        self.knows_cache = False
        self.timings: Timings = {}
        self._reported_usage: Usage | None = None
        self._call_fragments = 0

    @property
    def stop(self) -> Stop | None:
        return self.ending.stop if self.ending else None

    @property
    def has_tokens(self) -> bool:
        return bool(self.reasoning or self.content or self.calls.all)

    @property
    def usage(self) -> Usage:
        """Until the upstream has reported its own count, each piece is counted as one token."""
        return self._reported_usage or Usage(0, 0, len(self.reasoning) + len(self.content) + self._call_fragments)

    def add(self, piece: ChatOutput) -> None:
        match piece:
            case ContentDelta():
                self.content.append(piece.text)
            case ReasoningDelta():
                self.reasoning.append(piece.text)
            case CallFragment():
                self.calls.add(piece)
                self._call_fragments += 1
            case Scores():
                self.scores += piece.scores
            case MessageFields():
                self.reasoning_field = piece.reasoning_field or self.reasoning_field
                self._add_fields(piece.fields)
            case UsageReport():
                self.timings |= piece.timings
                if piece.usage:
                    self._reported_usage, self.knows_cache = piece.usage, piece.knows_cache
            case Stopped():
                self.ending = piece

    def _add_fields(self, fields: Json) -> None:
        for name, value in fields.items():
            if name == "reasoning_details":
                details = self.fields.setdefault(name, [])
                for detail in value:
                    _add_detail(detail, details)
            elif isinstance(value, str | list) and type(self.fields.get(name)) is type(value):
                self.fields[name] += value
            else:
                self.fields[name] = value


def _add_detail(piece: Json, details: list[Json]) -> None:
    """OpenRouter streams a detail in pieces, its signature last, and wants it back whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(piece.get("type")))
    last = details[-1] if details else {}
    is_same = all(None in (last.get(name), piece.get(name)) or last[name] == piece[name] for name in ("id", "index"))
    if key and is_same and last.get("type") == piece["type"] and not (last.get("signature") and piece.get(key)):
        text = as_text(last.get(key)) + as_text(piece.get(key))
        last |= {name: value for name, value in piece.items() if value or name not in last} | {key: text}
    else:
        details.append(dict(piece))
