"""The functions and classes that `import toolspeak` offers."""

from collections.abc import Iterable, Mapping
from typing import Any

from toolspeak.conversation import read_tools
from toolspeak.errors import RequestError
from toolspeak.events import Channel, Event, Message, Stop
from toolspeak.formats import format_named
from toolspeak.parsing.parser import StreamParser

Tools = Iterable[Mapping[str, Any]] | None


class Parser:
    """Parses one turn as it streams. The result does not depend on how the text is cut into pieces.

    `tools` are OpenAI tool objects; without any, call markup is text. `starts_in` is "reasoning" when the prompt
    ended inside an open reasoning block.
    """

    def __init__(self, format: str, *, tools: Tools = None, starts_in: Channel = "content") -> None:
        self._parser = StreamParser(format_named(format), read_tools(tools), starts_in)

    def feed(self, piece: str) -> list[Event]:
        """Add text, with special tokens spelled out, and return the events that are now certain."""
        return self._parser.feed(piece)

    def finish(self, stop: Stop = "eos") -> list[Event]:
        """Say why the output ended, and return the last events."""
        return self._parser.finish(stop)

    @property
    def message(self) -> Message:
        if self._parser.message is None:
            raise RequestError("there is no message before finish() has been called")
        return self._parser.message


def parse(
    text: str, format: str, *, tools: Tools = None, starts_in: Channel = "content", stop: Stop = "eos"
) -> Message:
    """Parse one whole turn. Nothing that a model writes makes this raise; see the message's diagnostics."""
    parser = Parser(format, tools=tools, starts_in=starts_in)
    parser.feed(text)
    parser.finish(stop)
    return parser.message
