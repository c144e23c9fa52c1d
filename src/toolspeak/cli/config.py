import json
import urllib.error
import urllib.request
from dataclasses import replace

import click

from toolspeak.cli.agent_settings import AGENTS, Served


@click.command()
@click.argument("client", type=click.Choice(AGENTS))
@click.option("--url", help="The running gateway. By default it is at --host and --port.", envvar="TOOLSPEAK_URL")
@click.option("--host", default="127.0.0.1", envvar="TOOLSPEAK_HOST", show_default=True)
@click.option("--port", default=8484, envvar="TOOLSPEAK_PORT", show_default=True)
@click.option(
    "--api-key", help="The gateway's key, if it has one. It is part of the settings.", envvar="TOOLSPEAK_API_KEY"
)
def config(client: str, url: str | None, host: str, port: int, api_key: str | None) -> None:
    """Print the settings that connect an agent to the running gateway.

    \b
    toolspeak config codex > ~/.codex/config.toml
    eval "$(toolspeak config claude-code)"
    """
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = url or f"{f'[{host}]' if ':' in host else host}:{port}"
    url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    agent = AGENTS[client]
    click.echo(agent.settings(_ask(Served(url, api_key or "none"))))
    click.echo(agent.usage, err=True)


def _ask(served: Served) -> Served:
    request = urllib.request.Request(f"{served.url}/v1/models", headers={"Authorization": f"Bearer {served.key}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as response:
            model = json.load(response)["data"][0]
        context = model["context_length"] or served.context
        output = min(model["max_output_tokens"], context // 4)
        return replace(served, model=model["id"], context=context, output=output, temperature=model["temperature"])
    except urllib.error.HTTPError as error:
        hint = {401: "pass its key with --api-key", 503: "its model is not ready yet"}.get(error.code, error.reason)
        raise click.ClickException(f"the gateway at {served.url} answered {error.code}: {hint}") from error
    except OSError as error:
        click.echo(
            f"Warning: no gateway answers at {served.url} ({error}), so the model's name, context size and "
            "temperature are guesses. Start `toolspeak serve` and run this again for the real ones.",
            err=True,
        )
        return served
    except (ValueError, LookupError, TypeError) as error:
        raise click.ClickException(f"the server at {served.url} is not a toolspeak gateway") from error
