"""`toolspeak config`, which prints an agent's settings for the running gateway."""

import json
from dataclasses import replace
from hashlib import sha256

import click

from toolspeak.cli.agents.catalog import AGENTS
from toolspeak.cli.agents.gateway import NoGatewayError, base_url, with_model
from toolspeak.cli.agents.settings import GatewayFacts
from toolspeak.folders import data_folder


@click.command()
@click.argument("client", type=click.Choice(AGENTS))
@click.option("--url", help="The running gateway. By default it is at --host and --port.", envvar="TOOLSPEAK_URL")
@click.option("--host", help="The gateway's address.", default="127.0.0.1", envvar="TOOLSPEAK_HOST", show_default=True)
@click.option("--port", help="The gateway's port.", default=8484, envvar="TOOLSPEAK_PORT", show_default=True)
@click.option(
    "--api-key", help="The gateway's key, if it has one. It becomes part of the settings.", envvar="TOOLSPEAK_API_KEY"
)
@click.option("--model", help="The model to use, if the gateway has several. By default it is the first.")
def config(client: str, model: str | None, url: str | None, host: str, port: int, api_key: str | None) -> None:
    """Print the settings that connect an agent to the running gateway.

    \b
    toolspeak config codex
    eval "$(toolspeak config claude-code)"
    """
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    served = GatewayFacts(base_url(url or f"{f'[{host}]' if ':' in host else host}:{port}"), api_key or "none")
    try:
        served = with_model(served, model)
    except NoGatewayError as error:
        click.echo(
            f"Warning: {error.message}, so the model's name, context size and temperature are guesses. "
            "Start `toolspeak serve` and run this again for the real ones.",
            err=True,
        )
        served = replace(served, model=model or served.model)
    agent = AGENTS[client]
    click.echo(agent.as_text(agent.settings(served, _save)))
    click.echo(agent.usage, err=True)


def _save(name: str, content: object) -> str:
    """Save a file under a name made from its content, so that settings that were printed earlier keep working."""
    data = json.dumps(content, indent=2).encode()
    folder = data_folder()
    path = folder / f"{name}-{sha256(data).hexdigest()[:8]}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise click.ClickException(
            f"cannot write {path}: {error.strerror}; XDG_DATA_HOME can name another folder"
        ) from None
    click.echo(f"Wrote {path}, which the settings point to.", err=True)
    return str(path)
