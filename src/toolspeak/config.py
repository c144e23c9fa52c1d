"""toolspeak's options. Each is declared once, as a field of `Config`.

The field `max_tokens` is the flag `--max-tokens`, the variable `TOOLSPEAK_MAX_TOKENS`, the key `max-tokens` in a config
file, and the keyword `max_tokens` of `Client`.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import click

from toolspeak.errors import DescriptionError, RequestError
from toolspeak.formats import FORMATS, format_named, name_of
from toolspeak.formats.files import from_toml
from toolspeak.json_codec import decode_json
from toolspeak.thinking_hints import THINKING_WORDS

BackendKind = Literal["model", "mlx", "engine", "upstream"]
"""Each is named for the option that chooses it. With "model", toolspeak starts llama.cpp itself."""


class FormatOption(click.ParamType):  # type: ignore[type-arg]  # It is generic only in later releases.
    """Takes the name of a built-in format or a format file, and gives the text by which the library knows it."""

    name = "name|file"

    def convert(self, value: str, parameter: click.Parameter | None, context: click.Context | None) -> str:
        if value in FORMATS:
            return value
        try:
            if ":{" in value:  # A program has passed on the `format` of a `Prompt`.
                return name_of(format_named(value))
            return name_of(from_toml(Path(value).expanduser().read_text("utf-8-sig")))
        except FileNotFoundError:
            self.fail(f"{value!r} is not one of {', '.join(FORMATS)}, and there is no such file", parameter, context)
        except (OSError, UnicodeError, DescriptionError, RequestError) as error:
            self.fail(f"cannot use {value}: {error}", parameter, context)


class JsonObject(click.ParamType):  # type: ignore[type-arg]  # It is generic only in later releases.
    name = "json"

    def convert(self, value: str, parameter: click.Parameter | None, context: click.Context | None) -> dict[str, Any]:
        try:
            decoded = decode_json(value.encode(errors="replace"), "it")
        except RequestError as error:
            self.fail(str(error), parameter, context)
        if not isinstance(decoded, dict):
            self.fail("it must be a JSON object", parameter, context)
        return decoded


class JournalPlace(click.Path):
    """Takes a file, or a database's URL, which a `Path` would garble."""

    def convert(self, value: Any, parameter: click.Parameter | None, context: click.Context | None) -> Any:
        return value if "://" in str(value) else Path(str(super().convert(value, parameter, context)))


class Key(click.types.StringParamType):
    def split_envvar_value(self, value: str) -> Sequence[str]:
        """A key may hold spaces, so a variable holds just one."""
        return [value]


@dataclass(frozen=True)
class Team:
    name: str = ""
    """This is empty for those who have `--api-key`, or need no key. They see everything."""
    key: str = field(default="", repr=False)
    models: Collection[str] | None = None
    """The models that the team may use, or None for all."""


@dataclass(frozen=True)
class Option:
    help: str
    type: click.ParamType = click.STRING  # type: ignore[type-arg]
    metavar: str | None = None
    scope: Literal["model", "runtime", "server"] = "model"
    """Only options of a model may be set in a `[models.NAME]` table. Those of the server mean nothing to a client."""
    backends: tuple[BackendKind, ...] = get_args(BackendKind)
    """The kinds of backend on which the option has an effect."""
    is_a_flag: bool = True
    """If not, the command line takes it as an argument."""


_ENGINES: tuple[BackendKind, ...] = ("model", "mlx", "engine")
_POSITIVE = click.IntRange(1)


@dataclass(frozen=True, kw_only=True)
class Config:
    model: Annotated[str | Path | None, Option("A GGUF file or a Hugging Face repository.", is_a_flag=False)] = None
    engine_arguments: Annotated[
        Sequence[str], Option("More arguments for llama-server.", backends=("model",), is_a_flag=False)
    ] = ()
    mlx: Annotated[str | Path | None, Option("Run this folder or Hugging Face repository on MLX.", metavar="MODEL")] = (
        None
    )
    trust_remote_code: Annotated[
        bool, Option("Let an --mlx model run the Python files that come with it.", click.BOOL, backends=("mlx",))
    ] = False
    engine: Annotated[
        str | Sequence[str], Option("Stand in front of the engine or router at this URL; repeatable.", metavar="URL")
    ] = ()
    upstream: Annotated[
        str | None, Option("Stand in front of a server that has only a Chat API, such as Ollama.", metavar="URL")
    ] = None
    config: Annotated[
        str | Path | None,
        Option(
            "A TOML file of these options, for all models and for each.", click.Path(path_type=Path), scope="runtime"
        ),
    ] = None
    host: Annotated[str, Option("The address to listen on.", scope="server")] = "127.0.0.1"
    port: Annotated[int, Option("The port to listen on.", click.IntRange(0, 65535), scope="server")] = 8484
    format: Annotated[
        str | Path | None, Option("The model's format; detected from its template by default.", FormatOption())
    ] = None
    template: Annotated[
        str | Path | None, Option("The chat template to use: a file or a Hugging Face repository.", metavar="FILE|REPO")
    ] = None
    model_name: Annotated[str | None, Option("The name that clients see.")] = None
    ctx_size: Annotated[
        int | None,
        Option(
            "The context size of an engine that toolspeak starts, or of Ollama.",
            _POSITIVE,
            backends=("model", "mlx", "upstream"),
        ),
    ] = None
    max_tokens: Annotated[
        int | None, Option("The output limit when the client sets none: by default the engine's, or 32768.", _POSITIVE)
    ] = None
    temperature: Annotated[float | None, Option("Override the client's temperature.", click.FloatRange(0))] = None
    thinking: Annotated[
        str | bool | None, Option("For requests that do not say: on, off or an effort.", click.Choice(THINKING_WORDS))
    ] = None
    reasoning_budget: Annotated[
        int | None, Option("For requests that do not say: the most tokens of reasoning.", click.IntRange(-1))
    ] = None
    template_kwargs: Annotated[
        Mapping[str, Any] | None, Option("Template variables, for requests that do not set them.", JsonObject())
    ] = None
    retries: Annotated[int, Option("How often a faulty call may be written again.", click.IntRange(0, 10))] = 2
    live_arguments: Annotated[
        bool, Option("Stream calls as they are written. Such a call cannot be retried.", click.BOOL, backends=_ENGINES)
    ] = False
    no_loop_guard: Annotated[bool, Option("Let reasoning and calls that repeat themselves run on.", click.BOOL)] = False
    warm_cache: Annotated[
        bool,
        Option(
            "After an answer, have the idle engine read what the next prompt begins with.",
            click.BOOL,
            backends=_ENGINES,
        ),
    ] = False
    break_loops: Annotated[
        bool,
        Option(
            "When the model repeats a step that has had the same result four times, bar that tool for once.",
            click.BOOL,
            backends=_ENGINES,
        ),
    ] = False
    api_key: Annotated[
        str | Sequence[str] | None,
        Option("A key that clients may send, which sees everything; repeatable.", Key(), scope="server"),
    ] = ()
    engine_key: Annotated[str | None, Option("The key that the engine wants.", backends=("engine",))] = None
    upstream_key: Annotated[str | None, Option("The key that the upstream wants.", backends=("upstream",))] = None
    upstream_timeout: Annotated[
        float,
        Option(
            "The upstream's longest silence, in seconds.", click.FloatRange(0, min_open=True), backends=("upstream",)
        ),
    ] = 600
    allow_host: Annotated[
        Sequence[str], Option("A host name that clients may use; repeatable.", metavar="NAME", scope="server")
    ] = ()
    allow_origin: Annotated[
        Sequence[str], Option("An origin whose pages may use the APIs; repeatable.", metavar="ORIGIN", scope="server")
    ] = ()
    allow_no_key: Annotated[
        bool, Option("Listen beyond loopback, or to any origin, without --api-key.", click.BOOL, scope="server")
    ] = False
    journal: Annotated[
        str | Path | None,
        Option("Keep the journal of turns in this file or PostgreSQL database.", JournalPlace(), scope="runtime"),
    ] = None
    journal_size: Annotated[int, Option("The journal's size limit, in MiB.", _POSITIVE, scope="runtime")] = 128
    log_text: Annotated[
        bool, Option("Also log the end of each prompt, and the raw output.", click.BOOL, scope="runtime")
    ] = False
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each named model, the options in which it differs from the above."""
    keys: Sequence[Team] = ()
    """The teams of the config file's `[keys.NAME]` tables."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """For each option that was not given as a flag, the words that tell a person where it was set."""

    @property
    def teams(self) -> list[Team]:
        """Everyone who has a key."""
        api_keys = [self.api_key] if isinstance(self.api_key, str) else self.api_key or ()
        return [*(Team(key=key) for key in api_keys if key), *self.keys]

    @property
    def engines(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.engine] if isinstance(self.engine, str) else self.engine)))

    @property
    def has_a_backend(self) -> bool:
        return bool(self.model or self.mlx or self.engines or self.upstream)

    @property
    def backend_kind(self) -> BackendKind:
        return "upstream" if self.upstream else "engine" if self.engines else "mlx" if self.mlx else "model"

    def places(self, *names: str | None) -> dict[str, str]:
        """For the model that has these names, map each flag that would not be the place to change an option to the
        words for the place that is.
        """
        places = dict(self.sources)
        for model, table in self.models.items():
            if model in names or (table.get("model_name") or model) in names:
                # A table's own server gets its key from that table, unless one was given for all.
                keys = [f"{kind}_key" for kind in ("engine", "upstream") if table.get(kind)]
                for name in (*table, *(key for key in keys if not getattr(self, key))):
                    in_a_file = f" in `{self.config}`" if self.config else ""
                    places[name] = f"`{key_of(name)}` under `[models.{_toml_key(model)}]`{in_a_file}"
        return {flag_of(name): place for name, place in places.items()}

    def chosen(self) -> Iterator[str]:
        """Yield the names of the options that are not at their defaults."""
        return (name for name in OPTIONS if getattr(self, name) not in (getattr(Config, name), ""))


OPTIONS: dict[str, Option] = {
    declared.name: get_args(declared.type)[1]
    for declared in fields(Config)
    if declared.name not in ("models", "keys", "sources")
}


def key_of(name: str) -> str:
    return name.replace("_", "-")


def flag_of(name: str) -> str:
    return f"--{key_of(name)}"


def variable_of(name: str) -> str:
    return f"TOOLSPEAK_{name.upper()}"


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def is_repeatable(name: str) -> bool:
    return isinstance(getattr(Config, name), tuple)
