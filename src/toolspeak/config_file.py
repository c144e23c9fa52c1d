"""Reads options that come as a table: the TOML file of `serve --config`, or the keywords of a `Client`.

The options at the top are for all models, and those in `[models.NAME]` are for one. Each `[keys.NAME]` is a team.
"""

import json
import math
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import click

from toolspeak.config import OPTIONS, BackendKind, Config, Team, is_repeatable, key_of
from toolspeak.errors import OptionError, UnknownOptionError

_MAY_BE_FILES = ("model", "mlx", "template", "format")
_WANTED = {"boolean": "true or false", "integer": "a whole number", "float": "a number", "json": "a table"}


def with_config_file(
    given: Mapping[str, Any], sources: Mapping[str, str], defaults: Mapping[str, Any] | None = None
) -> Config:
    """Make a `Config` of these options, and of those in the file that their `config` names. The file ranks lower.

    `sources` says where to set each option that is not to be set as a flag.
    """
    in_file = read_config(given["config"]) if given.get("config") else {}
    if any(map(given.get, get_args(BackendKind))):
        # Another backend takes the place of the file's, and must not be sent the key of the file's upstream.
        in_file = {
            name: value for name, value in in_file.items() if name not in (*get_args(BackendKind), "upstream_key")
        }
    from_file = {name: f"`{key_of(name)}` in `{given['config']}`" for name in in_file if name not in given}
    return Config(**{**(defaults or {}), **in_file, **given}, sources={**sources, **from_file})


def read_config(path: Path) -> dict[str, Any]:
    """Return the file's options as keywords for `Config`. Relative paths in it start at the file's own folder."""
    try:
        document = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
        if "config" in document:
            raise OptionError("config: a config file cannot name another")
        return read_options(document, path.expanduser().parent)
    except (OSError, UnicodeError, RecursionError, tomllib.TOMLDecodeError, OptionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
        raise OptionError(f"{path}: {cause}") from None


def read_options(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Check and convert options as the command line would, and return them as keywords for `Config`."""
    tables = given.get("models", {})
    if not isinstance(tables, Mapping):
        raise OptionError("models: it must hold a table for each model, as in [models.NAME]")
    models = {name: _options_of_a_model(table, f"models.{name}.", folder) for name, table in tables.items()}
    options = _options({key: value for key, value in given.items() if key not in ("models", "keys")}, "", folder)
    return options | {
        name: value for name, value in (("models", models), ("keys", _teams(given.get("keys", {})))) if value
    }


def _teams(tables: Any) -> tuple[Team, ...]:
    if not (isinstance(tables, Mapping) and all(isinstance(table, Mapping) for table in tables.values())):
        raise OptionError("keys: it must hold a table for each team, as in [keys.NAME]")
    for name, table in tables.items():
        key, models = table.get("key"), table.get("models", [])
        if not (name.strip() and name.isprintable()):
            raise OptionError(f"keys: {name!r} cannot be a team's name")
        if unknown := table.keys() - {"key", "models"}:
            raise OptionError(f"keys.{name}.{min(unknown)}: there is no such option; a team has `key` and `models`")
        if not (isinstance(key, str) and key.strip()):
            raise OptionError(f"keys.{name}.key: it must be text in quotes, and not empty")
        if not (isinstance(models, list) and all(isinstance(model, str) for model in models)):
            raise OptionError(f"keys.{name}.models: it must be a list of names")
    return tuple(Team(name, table["key"], table.get("models")) for name, table in tables.items())


def _options_of_a_model(table: Any, place: str, folder: Path) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise OptionError(f"{place[:-1]}: it must be a table of options")
    options = _options(table, place, folder)
    has_a_backend = not options.keys().isdisjoint(get_args(BackendKind))
    for name in options:
        key = place + key_of(name)
        if OPTIONS[name].scope != "model":
            raise OptionError(f"{key}: this is for the whole gateway, so it goes above all tables")
        if name in ("engine_key", "ctx_size", "engine_arguments", "trust_remote_code") and not has_a_backend:
            raise OptionError(f"{key}: this needs the table to have its own engine or model")
        if name in ("upstream_key", "upstream_timeout") and not has_a_backend:
            raise OptionError(f"{key}: this needs the table to have its own upstream")
    return options


def _options(table: Mapping[str, Any], place: str, folder: Path) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in OPTIONS:
            raise UnknownOptionError(f"{place}{key}: there is no such option{_hint(name, value, place)}")
        if name in options:
            raise OptionError(f"{place}{key}: this option is set twice")
        try:
            if value is not None:
                options[name] = _value(name, value, folder)
        except click.BadParameter as error:
            raise OptionError(f"{place}{key}: {error.message}") from None
    if options.get("engine") and "model" in options:
        raise OptionError(f"{place}model: this starts an engine, so it cannot go with `engine`")
    return options


def _hint(name: str, value: Any, place: str) -> str:
    if similar := get_close_matches(name, OPTIONS, 1):
        return f"; did you mean {key_of(similar[0])}?"
    return "; a model's name that has a dot needs quotes" if place and isinstance(value, dict) else ""


def _value(name: str, value: Any, folder: Path) -> Any:
    if is_repeatable(name):
        return tuple(_converted(name, item) for item in (value if isinstance(value, list | tuple) else [value]))
    if name in _MAY_BE_FILES and isinstance(value, str) and value and (folder / value).exists():
        value = folder / value
    converted = _converted(name, value)
    return folder / converted.expanduser() if isinstance(converted, Path) else converted


def _converted(name: str, value: Any) -> Any:
    """Spell the value as it would be on the command line, so that one check serves both."""
    takes = OPTIONS[name].type.name.split()[0]
    is_a_number = type(value) is int or (type(value) is float and math.isfinite(value))
    if isinstance(value, bool) and takes in ("boolean", "choice"):
        value = "on" if value else "off"
    elif isinstance(value, Mapping) and takes == "json":
        value = json.dumps(dict(value), default=str)
    elif isinstance(value, Path) or (is_a_number and (takes in ("integer", "float") or name == "engine_arguments")):
        value = str(value)
    if not isinstance(value, str):
        raise click.BadParameter(f"it must be {_WANTED.get(takes, 'text in quotes')}")
    return OPTIONS[name].type.convert(value, None, None)
