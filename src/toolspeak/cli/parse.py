"""`toolspeak parse`, which reads a model's raw output or a saved case."""

from typing import Any, BinaryIO

import click
import msgspec
from click.core import ParameterSource

import toolspeak
from toolspeak.cli.replay import is_a_case, read_cases, replay
from toolspeak.config import FormatOption
from toolspeak.events import Channel, Stop
from toolspeak.formats import format_named
from toolspeak.json_codec import decode_json


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--format", "format_name", type=FormatOption(), help="The name of a built-in format, or a format file.")
@click.option(
    "--tools", type=click.File("rb"), help="A JSON file with a list of OpenAI tools, or with a whole request."
)
@click.option(
    "--starts-in",
    type=click.Choice(["content", "reasoning"]),
    default="content",
    show_default=True,
    help="Choose reasoning if the prompt ended inside an open reasoning block.",
)
@click.option(
    "--stop",
    type=click.Choice(["eos", "length"]),
    default="eos",
    show_default=True,
    help="Choose length if the token limit ended the output.",
)
@click.option("--case", type=click.File("rb"), help="Replay the cases in this file, as the inspector saves them.")
@click.pass_context
def parse(context: click.Context, /, case: BinaryIO | None, **raw: Any) -> None:
    """Turn a model's raw output into a JSON message.

    The output is read from FILE or from standard input. With --case, saved cases are replayed instead, and the exit
    status is 1 if one of them gives another result than it expects.

    \b
    toolspeak parse --format kimi-k2 --tools tools.json output.txt
    toolspeak parse --case case.jsonl
    """
    if not case:
        _parse_raw(**raw)
    elif any(context.get_parameter_source(name) != ParameterSource.DEFAULT for name in raw):
        raise click.UsageError("a case has its own output, format and tools, so --case takes no other option or file")
    else:
        results = [replay(saved) for saved in read_cases(_text_of(case, "the case"))]
        for message, _ in results:
            _print(message)
        context.exit(0 if all(is_as_expected for _, is_as_expected in results) else 1)


def _parse_raw(file: BinaryIO, format_name: str | None, tools: BinaryIO | None, starts_in: Channel, stop: Stop) -> None:
    if not format_name:
        raise click.UsageError("pass --format for raw output, or --case FILE for a saved case")
    declared = decode_json(tools.read(), "the tools file") if tools else None
    if isinstance(declared, dict):
        declared = declared.get("tools", [declared])
    text = _text_of(file, "the output")
    if '"expect"' in text and is_a_case(text):
        raise click.UsageError("this is a saved case, not raw output; replay it with: toolspeak parse --case FILE")
    if not declared and any(marker in text for marker in format_named(format_name).markup.call_markers):
        click.echo("No tools were given, so call markup is read as text. Pass --tools FILE.", err=True)
    _print(toolspeak.parse(text, format_name, tools=declared, starts_in=starts_in, stop=stop))


def _text_of(file: BinaryIO, what: str) -> str:
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.ClickException(f"{what} is not UTF-8 text: {error}") from error


def _print(message: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(message)))
