import json
import sys
from dataclasses import asdict

import click

_VERDICTS = {"pass": ("pass", "green"), "model": ("model's choice", "yellow"), "fail": ("server fault", "red")}


@click.command()
@click.argument("url")
@click.option("--model", help="The model to ask for. By default it is the first that the endpoint lists.")
@click.option("--api-key", help="The endpoint's key.", envvar="TOOLSPEAK_CHECK_API_KEY", show_envvar=True)
@click.option(
    "--steps", help="The length of the chain of calls.", default=5, type=click.IntRange(1, 10_000), show_default=True
)
@click.option("--max-tokens", help="The limit for each reply.", default=2048, type=click.IntRange(1), show_default=True)
@click.option("--json", "as_json", help="Print the results as JSON.", is_flag=True)
def check(url: str, model: str | None, api_key: str | None, steps: int, max_tokens: int, as_json: bool) -> None:
    """Test the tool calling of any OpenAI-compatible endpoint. The exit status is 1 only if the server is at fault.

    \b
    toolspeak check http://127.0.0.1:8484 --steps 20
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from toolspeak.checking.checks import Checks
    from toolspeak.checking.endpoint import Endpoint

    endpoint = Endpoint(url, api_key, max_tokens)
    endpoint.choose_model(model)
    results = list(Checks(endpoint, steps, lambda name: click.echo(f"Checking {name}", err=True)).run())
    ok = all(result.result != "fail" for result in results)
    if as_json:
        click.echo(
            json.dumps(
                {"url": endpoint.url, "model": endpoint.model, "ok": ok, "checks": list(map(asdict, results))}, indent=2
            )
        )
    else:
        table = Table("Check", "Result", "Detail", title=Text(f"{_printable(endpoint.model)} at {endpoint.url}"))
        for result in results:
            table.add_row(result.name, Text(*_VERDICTS[result.result]), Text(_printable(result.detail)))
        Console(width=None if sys.stdout.isatty() else 160).print(table)
    sys.exit(0 if ok else 1)


def _printable(text: str) -> str:
    """The endpoint's text must not reach the terminal as escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)
