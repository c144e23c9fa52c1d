"""`toolspeak learn`, which prints the format of a chat template."""

import click

from toolspeak.formats.files import to_toml
from toolspeak.models.templates import find_template


@click.command()
@click.argument("template")
def learn(template: str) -> None:
    """Print what toolspeak learns from a chat template.

    TEMPLATE is a Jinja file, tokenizer_config.json, GGUF or Hugging Face repository. The output is a format file in
    TOML, which you can edit and pass as --format.

    \b
    toolspeak learn chat_template.jinja > my-model.toml
    """
    from toolspeak.learning.choice import choose_format
    from toolspeak.learning.report import report

    found = find_template(template)
    choice = choose_format(found.source)
    comments = "\n".join(f"# {line}".rstrip() for line in report(choice, found.source).split("\n"))
    click.echo(f"{comments}\n\n{to_toml(choice.format.with_end_tokens([found.eos_token]))}".encode(), nl=False)
