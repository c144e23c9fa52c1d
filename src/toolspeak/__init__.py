"""Dependable reasoning and tool calling for open-weight models. Only the names listed here are public."""

from toolspeak.client.asynchronous import AsyncClient
from toolspeak.client.blocking import Client
from toolspeak.errors import RequestError, SetupError, ToolspeakError
from toolspeak.events import CallEvent, ContentDelta, Diagnostic, Event, Message, ReasoningDelta, ToolCall
from toolspeak.library import Parser, Prompt, build_grammar, parse, render_prompt

__all__ = [
    "AsyncClient",
    "CallEvent",
    "Client",
    "ContentDelta",
    "Diagnostic",
    "Event",
    "Message",
    "Parser",
    "Prompt",
    "ReasoningDelta",
    "RequestError",
    "SetupError",
    "ToolCall",
    "ToolspeakError",
    "build_grammar",
    "parse",
    "render_prompt",
]
