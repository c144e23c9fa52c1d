"""The events that a model's output is parsed into, and the message that they add up to."""

import secrets
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

Channel = Literal["reasoning", "content"]
Stop = Literal["eos", "length"]
FinishReason = Literal["stop", "length", "tool_calls"]
DiagnosticKind = Literal[
    # These kinds come from reading the request.
    "history",
    "tool-left-out",
    "tool-simplified",
    "field-ignored",
    "template",
    "recall-miss",
    "journal-down",
    # These kinds come from the parser.
    "repair",
    "guess",
    "draft",
    "quoted-call",
    "call-in-reasoning",
    "undeclared-tool",
    "unread-call",
    "broken-call",
    "cut-call",
    "role-marker",
    "reasoning-only",
    "empty-turn",
    # These kinds come from running the turn.
    "invalid-call",
    "invalid-answer",
    "unchecked",
    "extra-call",
    "rescued",
    "retry",
    "stall",
    "reasoning-budget",
    "loop",
    "loop-break",
    "announcement",
    "crowded",
    "moved",
    "cache-miss",
    "grammar-refused",
    "grammar-ignored",
]


def new_id(prefix: str = "") -> str:
    """Make an unguessable id, of only those characters that no client rewrites."""
    return prefix + secrets.token_hex(12)


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """One JSON object, as text."""


class Diagnostic(Struct, frozen=True, omit_defaults=True):
    """A repair, an omission or a fault."""

    kind: DiagnosticKind
    message: str
    text: str = ""
    """The text concerned, so that nothing the model wrote is lost."""
    offset: int | None = None
    """Where that text starts in the output."""


class ReasoningDelta(Struct, frozen=True, gc=False):
    text: str
    broken: bool = False
    """The text belongs to a call that could not be read."""


class ContentDelta(Struct, frozen=True, gc=False):
    text: str
    broken: bool = False
    """The text belongs to a call that could not be read."""


class CallEvent(Struct, frozen=True):
    """A whole call."""

    call: ToolCall
    offset: int
    """Where the call starts in the output."""
    channel: Channel = "content"


class CallDelta(Struct, frozen=True, gc=False):
    """More of the arguments of a call that is still being read. Only the gateway's parser reports these."""

    offset: int
    text: str
    name: str = ""
    """The tool's name. It is set only in a call's first delta."""


TextDelta = ReasoningDelta | ContentDelta
Event = ReasoningDelta | ContentDelta | CallEvent | Diagnostic
Parsed = Event | CallDelta


class Message(Struct, frozen=True):
    """One whole turn of the model, which is the sum of its events."""

    reasoning: str
    content: str
    tool_calls: list[ToolCall]
    finish_reason: FinishReason
    diagnostics: list[Diagnostic]

    def to_chat(self) -> dict[str, Any]:
        """Return the turn as a Chat Completions message, to append to the history of the next request."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or (None if self.tool_calls else "")}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [chat_call(call) for call in self.tool_calls]
        return message


def chat_call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def fold(events: Sequence[Parsed], stop: Stop) -> Message:
    calls = [event.call for event in events if isinstance(event, CallEvent)]
    return Message(
        reasoning="".join([event.text for event in events if isinstance(event, ReasoningDelta)]),
        content="".join([event.text for event in events if isinstance(event, ContentDelta)]),
        tool_calls=calls,
        finish_reason="length" if stop == "length" else "tool_calls" if calls else "stop",
        diagnostics=[event for event in events if isinstance(event, Diagnostic)],
    )
