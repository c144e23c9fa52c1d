"""Reads `serve --config`: the command's options as TOML, at the top for all models and in `[models.NAME]` for one."""

import json
import math
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

_ARGUMENTS = [click.Option(["--model"]), click.Option(["--engine-arguments"], multiple=True)]
_OF_THE_GATEWAY = (
    *("host", "port", "api_key", "allow_host", "allow_origin", "allow_no_key"),
    *("journal", "journal_size", "log_text"),
)
_SOURCES = {"engine", "model", "upstream"}
_MAY_BE_FILES = ("model", "template", "format")


class _Fault(Exception):
    pass


def read_config(path: Path, context: click.Context) -> dict[str, Any]:
    """By the names of the command's parameters, with the tables under `models`."""
    reader = _Reader(context, path.expanduser().parent)
    try:
        document = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
        tables = document.pop("models", {})
        if not isinstance(tables, dict):
            raise _Fault("models: it must hold a table for each model, as in [models.NAME]")
        models = {name: reader.of_a_model(table, f"models.{name}.") for name, table in tables.items()}
        return {**reader.options(document, ""), "models": models}
    except (OSError, UnicodeError, RecursionError, tomllib.TOMLDecodeError, _Fault) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
        raise click.BadParameter(f"{path}: {cause}", context, param_hint="--config") from None


class _Reader:
    def __init__(self, context: click.Context, folder: Path) -> None:
        self._context = context
        self._folder = folder
        parameters = [*context.command.params, *_ARGUMENTS]
        self._options = {str(p.name): p for p in parameters if isinstance(p, click.Option) and p.name != "config"}

    def of_a_model(self, table: Any, place: str) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise _Fault(f"{place[:-1]}: it must be a table of options")
        options = self.options(table, place)
        for name in options:
            if name in _OF_THE_GATEWAY:
                raise _Fault(
                    f"{place}{name.replace('_', '-')}: this is for the whole gateway, so it goes above all tables"
                )
            if name in ("engine_key", "ctx_size", "engine_arguments") and not options.keys() & _SOURCES:
                raise _Fault(f"{place}{name.replace('_', '-')}: this needs the table to have its own engine or model")
            if name in ("upstream_key", "upstream_timeout") and "upstream" not in options:
                raise _Fault(f"{place}{name.replace('_', '-')}: this needs the table to have its own upstream")
        if len(options.get("engine", ())) > 1:
            raise _Fault(f"{place}engine: a model has only one")
        return options

    def options(self, table: dict[str, Any], place: str) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for key, value in table.items():
            name = key.replace("-", "_")
            if name not in self._options or name in options:
                raise _Fault(
                    f"{place}{key}: {'it is there twice' if name in options else self._unknown(name, value, place)}"
                )
            try:
                options[name] = self._value(name, value)
            except click.BadParameter as error:
                raise _Fault(f"{place}{key}: {error.message}") from None
        if options.get("engine") and (starters := options.keys() & {"model", "ctx_size", "engine_arguments"}):
            raise _Fault(
                f"{place}{min(starters).replace('_', '-')}: this starts an engine, so it cannot go with `engine`"
            )
        return options

    def _unknown(self, name: str, value: Any, place: str) -> str:
        if similar := get_close_matches(name, self._options, 1):
            return f"there is no such option; did you mean {similar[0].replace('_', '-')}?"
        return "there is no such option" + "; a model's name that has a dot needs quotes" * bool(
            place and isinstance(value, dict)
        )

    def _value(self, name: str, value: Any) -> Any:
        option = self._options[name]
        if option.multiple:
            return tuple(self._converted(option, item) for item in (value if isinstance(value, list) else [value]))
        if name in _MAY_BE_FILES and isinstance(value, str) and value and (self._folder / value).exists():
            value = str(self._folder / value)
        converted = self._converted(option, value)
        return self._folder / converted.expanduser() if isinstance(converted, Path) else converted

    def _converted(self, option: click.Option, value: Any) -> Any:
        """As the command line would have it, so that one check serves both."""
        takes = option.type.name.split()[0]
        is_a_number = type(value) is int or (type(value) is float and math.isfinite(value))
        if isinstance(value, bool) and takes in ("boolean", "choice"):
            value = "on" if value else "off"
        elif isinstance(value, dict) and takes == "json":
            value = json.dumps(value, default=str)
        elif is_a_number and (takes in ("integer", "float") or option.name == "engine_arguments"):
            value = str(value)
        if not isinstance(value, str):
            wanted = {"boolean": "true or false", "integer": "a whole number", "float": "a number", "json": "a table"}
            raise click.BadParameter(f"it must be {wanted.get(takes, 'text in quotes')}")
        return option.type.convert(value, option, self._context)
