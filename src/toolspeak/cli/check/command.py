"""`toolspeak check`, which runs the checks and prints their results."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from toolspeak.text import printable

if TYPE_CHECKING:
    from toolspeak.cli.check.checks import Result
    from toolspeak.cli.check.endpoint import Endpoint

_VERDICTS = {"pass": ("pass", "green"), "model": ("model's choice", "yellow"), "fail": ("server fault", "red")}
_LIKE_A_FILE = re.compile(r"^[./~]|\.(?:jsonl?|toml|jinja|gguf|txt|db|sqlite)$")


def _not_a_file(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    if url and "://" not in url and (os.path.isfile(url) or _LIKE_A_FILE.search(url)):
        raise click.BadParameter(
            f"{url} looks like a file, but `check` takes a server's address, such as http://127.0.0.1:8484.\n"
            "To replay a saved case, use `toolspeak parse --case FILE`. To examine a template, use `toolspeak learn`."
        )
    return url


@click.command()
@click.argument("url", callback=_not_a_file)
@click.option("--model", help="The model to ask for. By default it is the first that the endpoint lists.")
@click.option("--api-key", help="The endpoint's key.", envvar="TOOLSPEAK_CHECK_API_KEY", show_envvar=True)
@click.option(
    "--compare", help="Check this endpoint too, and print the two side by side.", metavar="URL", callback=_not_a_file
)
@click.option("--compare-model", help="The model to use at the --compare endpoint, if it is another.")
@click.option(
    "--compare-api-key",
    help="The key of the --compare endpoint.",
    envvar="TOOLSPEAK_CHECK_COMPARE_API_KEY",
    show_envvar=True,
)
@click.option(
    "--steps",
    help="How many dependent calls the model must make in a row.",
    default=5,
    type=click.IntRange(1, 10_000),
    show_default=True,
)
@click.option(
    "--max-tokens", help="The most tokens for each reply.", default=2048, type=click.IntRange(1), show_default=True
)
@click.option("--json", "as_json", help="Print the results as JSON.", is_flag=True)
def check(
    url: str,
    model: str | None,
    api_key: str | None,
    compare: str | None,
    compare_model: str | None,
    compare_api_key: str | None,
    steps: int,
    max_tokens: int,
    as_json: bool,
) -> None:
    """Test the tool calling of any OpenAI-compatible endpoint.

    The exit status is 1 only if the server at URL is at fault, and not if the model merely makes a poor choice.

    \b
    toolspeak check http://127.0.0.1:8484 --steps 20
    toolspeak check http://127.0.0.1:8484 --compare http://127.0.0.1:8080
    """
    from toolspeak.cli.check.checks import Checks
    from toolspeak.cli.check.endpoint import Endpoint

    if compare_model and not compare:
        raise click.UsageError("--compare-model needs --compare")
    endpoints = [Endpoint(url, api_key, max_tokens)]
    endpoints[0].choose_model(model)
    if compare:
        endpoints.append(Endpoint(compare, compare_api_key, max_tokens, option_prefix="--compare-"))
        endpoints[1].choose_model(compare_model or model)

    results: list[list[Result]] = []
    for endpoint in endpoints:
        with _progress(endpoint.url) as show:
            results.append(list(Checks(endpoint, steps, show).run()))
    first, *others = map(_report, endpoints, results)
    if as_json:
        click.echo(json.dumps(first | ({"compared": others[0]} if others else {}), indent=2))
    else:
        _print_table(endpoints, results)
    sys.exit(0 if first["ok"] else 1)


@contextmanager
def _progress(url: str) -> Iterator[Callable[[str, float], None]]:
    """Show progress as a bar on a terminal, and as lines anywhere else."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda doing, _: click.echo(f"Checking {doing} at {url}", err=True)
        return
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(url, total=1)
        yield lambda doing, done: bar.update(task, description=f"{url}: {doing}", completed=done, refresh=True)


def _report(endpoint: "Endpoint", results: Sequence["Result"]) -> dict[str, Any]:
    ok = all(result.result != "fail" for result in results)
    return {"url": endpoint.url, "model": endpoint.model, "ok": ok, "checks": list(map(asdict, results))}


def _print_table(endpoints: Sequence["Endpoint"], results: Sequence[Sequence["Result"]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    names = [Text(f"{printable(endpoint.model)} at {endpoint.url}") for endpoint in endpoints]
    if len(endpoints) == 1:
        table = Table("Check", "Result", "Detail", title=names[0])
        for result in results[0]:
            table.add_row(result.name, Text(*_VERDICTS[result.result]), Text(printable(result.detail)))
    else:
        table = Table("Check", show_lines=True)
        for name in names:
            table.add_column(name, overflow="fold")
        for pair in zip(*results, strict=True):
            cells = (Text.assemble(_VERDICTS[result.result], f"\n{printable(result.detail)}") for result in pair)
            table.add_row(pair[0].name, *cells)
    Console(width=None if sys.stdout.isatty() else 160).print(table)
