"""The functions and classes that `import toolspeak` offers."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Final

from msgspec import Struct

from toolspeak.apis.chat.request import read_chat
from toolspeak.apis.common.openai_tools import ToolSet
from toolspeak.conversation import Request, read_tools
from toolspeak.errors import RequestError
from toolspeak.events import Channel, Diagnostic, Event, Message, Stop
from toolspeak.formats import format_named, name_of
from toolspeak.formats.description import Format
from toolspeak.grammar.constraint import Constraint
from toolspeak.parsing.parser import StreamParser

if TYPE_CHECKING:
    from toolspeak.prompt.renderer import Renderer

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
        return self._parser.feed(piece)  # type: ignore[return-value]  # Only a live parser gives other events.

    def finish(self, stop: Stop = "eos") -> list[Event]:
        """Say why the output ended, and return the last events."""
        return self._parser.finish(stop)  # type: ignore[return-value]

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


class Prompt(Struct, frozen=True):
    segments: list[str]
    """Tokenize each segment by itself, with special tokens on. Marker text from the request is split across two."""
    format: str
    starts_in: Channel
    """Pass `format` and `starts_in` to the parser and to `build_grammar`."""
    diagnostics: list[Diagnostic]

    @property
    def text(self) -> str:
        return "".join(self.segments)


def render_prompt(
    request: Mapping[str, Any], template: str, *, format: str | None = None, bos_token: str = "", eos_token: str = ""
) -> Prompt:
    """Render a Chat Completions request with the source of a Jinja chat template, repairing its history first.

    Many templates write `bos_token` and `eos_token`. A diagnostic says so if one of them is needed and not given.
    """
    from toolspeak.prompt.inert import segments

    renderer = _renderer(template, format_named(format) if format else None, bos_token, eos_token)
    rendering = renderer.render(read_chat(request)[0])
    after_prefill = StreamParser(renderer.format, (), rendering.starts_in)
    after_prefill.feed(rendering.prefill)
    parts = segments(rendering.masked + rendering.prefill)
    given = {"bos_token": bos_token, "eos_token": eos_token}
    lacking = [
        Diagnostic("template", f"the template writes {name}, but none was given, so the prompt may lack that token")
        for name, token in given.items()
        if name in renderer.template.names and not token
    ]
    return Prompt(parts, name_of(renderer.format), after_prefill.channel, [*rendering.diagnostics, *lacking])


@lru_cache(maxsize=16)
def _renderer(template: str, format: Format | None, bos_token: str, eos_token: str) -> "Renderer":
    # Imported here so that programs that only parse do not load Jinja.
    from toolspeak.learning.choice import choose_format
    from toolspeak.prompt.renderer import Renderer

    return Renderer(
        template, format or choose_format(template).format.with_end_tokens([eos_token]), bos_token, eos_token
    )


def build_grammar(
    format: str,
    *,
    tools: Tools = None,
    tool_choice: str | dict[str, Any] = "auto",
    parallel_tool_calls: bool = True,
    starts_in: Channel = "content",
) -> str:
    """Build the GBNF grammar of one turn, for llama.cpp.

    The options mean what they do in a Chat Completions request.
    """
    if starts_in not in ("content", "reasoning"):
        raise RequestError(f"starts_in must be 'content' or 'reasoning', not {starts_in!r}")
    request = Request((), read_tools(tools), ToolSet((), "chat", []).choice(tool_choice, parallel_tool_calls))
    start: Final = "reasoning" if starts_in == "reasoning" else "opening"
    return Constraint(format_named(format), request.tools, request.tool_choice, start).gbnf()
