"""Asks a running gateway what an agent's settings need to know."""

import json
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any

import click

from toolspeak.cli.agents.settings import GatewayFacts


class NoGatewayError(click.ClickException):
    """Nothing answers at the address."""


def base_url(given: str) -> str:
    return (given if "://" in given else f"http://{given}").rstrip("/").removesuffix("/v1")


def fetch(gateway: GatewayFacts, path: str) -> Any:
    try:
        request = urllib.request.Request(gateway.url + path, headers={"Authorization": f"Bearer {gateway.key}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        hint = {401: "pass its key with --api-key", 503: "its model is not ready yet"}.get(error.code, error.reason)
        raise click.ClickException(f"the gateway at {gateway.url} answered {error.code}: {hint}") from error
    except OSError as error:
        raise NoGatewayError(f"no gateway answers at {gateway.url} ({error})") from error
    except (ValueError, HTTPException) as error:
        raise _not_a_gateway(gateway) from error


def with_model(gateway: GatewayFacts, name: str | None) -> GatewayFacts:
    """Fill in the facts of the model with this name, or else of the gateway's first."""
    try:
        model = _chosen(fetch(gateway, "/v1/models")["data"], name)
        context = model["context_length"] or gateway.context
        output = min(model["max_output_tokens"], context // 4)
        temperature = gateway.temperature if model["temperature"] is None else model["temperature"]
        modalities = tuple(model.get("architecture", {}).get("input_modalities", gateway.modalities))
        return GatewayFacts(gateway.url, gateway.key, model["id"], context, output, temperature, modalities)
    except (LookupError, TypeError) as error:
        raise _not_a_gateway(gateway) from error


def _not_a_gateway(gateway: GatewayFacts) -> click.ClickException:
    return click.ClickException(f"the server at {gateway.url} is not a toolspeak gateway")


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
