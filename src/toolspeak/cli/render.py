"""`toolspeak render`, which prints the prompt for a request."""

from typing import BinaryIO

import click

import toolspeak
from toolspeak.config import FormatOption
from toolspeak.json_codec import decode_json
from toolspeak.models.templates import find_template


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--template", required=True, help="A Jinja file, tokenizer_config.json, GGUF or Hugging Face repository.")
@click.option(
    "--format", "format_name", type=FormatOption(), help="The model's format. By default the template decides."
)
@click.option("--bos-token", default="", help="The token that begins a prompt. A Jinja file alone does not name it.")
@click.option("--eos-token", default="", help="The token that ends a turn. A Jinja file alone does not name it.")
def render(file: BinaryIO, template: str, format_name: str | None, bos_token: str, eos_token: str) -> None:
    """Print the exact prompt for a Chat request.

    The request is read from FILE or from standard input.

    \b
    toolspeak render --template chat_template.jinja request.json
    """
    found = find_template(template)
    prompt = toolspeak.render_prompt(
        decode_json(file.read()),
        found.source,
        format=format_name,
        bos_token=bos_token or found.bos_token,
        eos_token=eos_token or found.eos_token,
    )
    for diagnostic in prompt.diagnostics:
        click.echo(f"{diagnostic.kind}: {diagnostic.message}", err=True)
    click.echo(prompt.text.encode(), nl=False)
