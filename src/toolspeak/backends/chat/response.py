"""Puts the pieces of an upstream's answer together into one message."""

from dataclasses import dataclass, field

from toolspeak.backends.chat.protocol import CallFragment, ChatOutput, Json, MessageFields, Stopped, UsageReport
from toolspeak.conversation import Timings, Usage
from toolspeak.events import ContentDelta, ReasoningDelta, Stop
from toolspeak.json_codec import as_text


@dataclass
class NativeCall:
    """A call that the upstream parsed itself. Nothing in it has been checked."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    fields: Json = field(default_factory=dict)


class ChatResponse:
    """What an upstream has said so far in reply to one request."""

    def __init__(self) -> None:
        self.reasoning: list[str] = []
        self.content: list[str] = []
        self.calls: list[NativeCall] = []
        self.fields: Json = {}
        """The rest of the message, which is sent back as it is."""
        self.reasoning_field = ""
        self.stop: Stop | None = None
        self.knows_cache = False
        self.timings: Timings = {}
        self._reported_usage: Usage | None = None
        self._call_fragments = 0
        self._calls_by_index: dict[int | None, NativeCall] = {}

    @property
    def has_tokens(self) -> bool:
        return bool(self.reasoning or self.content or self.calls)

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
                self._add_to_calls(piece)
            case MessageFields():
                self.reasoning_field = piece.reasoning_field or self.reasoning_field
                self._add_fields(piece.fields)
            case UsageReport():
                self.timings |= piece.timings
                if piece.usage:
                    self._reported_usage, self.knows_cache = piece.usage, piece.knows_cache
            case Stopped():
                self.stop = piece.stop

    def _add_to_calls(self, piece: CallFragment) -> None:
        """Some providers give no index, or the same index to all calls. Some repeat the id and name in each piece."""
        call = None if piece.is_whole else self._calls_by_index.get(piece.index)
        has_another_id = call and piece.id and call.id and piece.id != call.id
        begins_anew = call and call.arguments.rstrip().endswith("}") and piece.arguments.startswith("{")
        if not call or (piece.name and (has_another_id or (begins_anew and not piece.id))):
            call = self._calls_by_index[piece.index] = NativeCall()
            self.calls.append(call)
        call.id = call.id or piece.id
        if piece.name:
            call.name = piece.name if piece.name.startswith(call.name) else call.name + piece.name
        call.arguments += piece.arguments
        call.fields |= piece.fields
        self._call_fragments += 1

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
