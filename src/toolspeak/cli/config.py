"""`toolspeak config`, which prints an agent's settings for the running gateway."""

import json
import os
import urllib.error
import urllib.request
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import click

from toolspeak.cli.agents.settings import AGENTS, GatewayFacts


@click.command()
@click.argument("client", type=click.Choice(AGENTS))
@click.option("--url", help="The running gateway. By default it is at --host and --port.", envvar="TOOLSPEAK_URL")
@click.option("--host", default="127.0.0.1", envvar="TOOLSPEAK_HOST", show_default=True)
@click.option("--port", default=8484, envvar="TOOLSPEAK_PORT", show_default=True)
@click.option(
    "--api-key", help="The gateway's key, if it has one. It is part of the settings.", envvar="TOOLSPEAK_API_KEY"
)
@click.option("--model", help="Which model, if the gateway has several. By default it is the first.")
def config(client: str, model: str | None, url: str | None, host: str, port: int, api_key: str | None) -> None:
    """Print the settings that connect an agent to the running gateway.

    \b
    toolspeak config codex
    eval "$(toolspeak config claude-code)"
    """
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = url or f"{f'[{host}]' if ':' in host else host}:{port}"
    url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    agent = AGENTS[client]
    click.echo(agent.settings(_ask(GatewayFacts(url, api_key or "none"), model), _save))
    click.echo(agent.usage, err=True)


def _save(name: str, content: object) -> str:
    """Save a file under a name made from its content, so that settings that were printed earlier keep working."""
    data = json.dumps(content, indent=2).encode()
    folder = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").absolute() / "toolspeak"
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


def _chosen(models: list[dict[str, Any]], name: str | None) -> dict[str, Any]:
    if not models:
        raise click.ClickException("the gateway's upstream lists no model; name one with serve --model-name")
    by_name = {model["id"]: model for model in models}
    if name and name not in by_name:
        raise click.ClickException(f"the gateway has no model named {name!r}, only {', '.join(by_name)}")
    model = by_name[name] if name else models[0]
    if not name and len(models) > 1:
        click.echo(f"These settings are for {model['id']}; --model chooses among {', '.join(by_name)}.", err=True)
    if not model["context_length"]:
        click.echo(f"Warning: the context size is a guess. Run this again once {model['id']} has been used.", err=True)
    return model


def _ask(served: GatewayFacts, name: str | None) -> GatewayFacts:
    request = urllib.request.Request(f"{served.url}/v1/models", headers={"Authorization": f"Bearer {served.key}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as response:
            model = _chosen(json.load(response)["data"], name)
        context = model["context_length"] or served.context
        output = min(model["max_output_tokens"], context // 4)
        temperature = served.temperature if model["temperature"] is None else model["temperature"]
        modalities = tuple(model.get("architecture", {}).get("input_modalities", served.modalities))
        return GatewayFacts(served.url, served.key, model["id"], context, output, temperature, modalities)
    except urllib.error.HTTPError as error:
        hint = {401: "pass its key with --api-key", 503: "its model is not ready yet"}.get(error.code, error.reason)
        raise click.ClickException(f"the gateway at {served.url} answered {error.code}: {hint}") from error
    except OSError as error:
        click.echo(
            f"Warning: no gateway answers at {served.url} ({error}), so the model's name, context size and "
            "temperature are guesses. Start `toolspeak serve` and run this again for the real ones.",
            err=True,
        )
        return replace(served, model=name or served.model)
    except (ValueError, LookupError, TypeError) as error:
        raise click.ClickException(f"the server at {served.url} is not a toolspeak gateway") from error
