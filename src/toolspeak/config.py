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
    model: Annotated[
        str | Path | None, Option("The model to run, as a GGUF file or a Hugging Face repository.", is_a_flag=False)
    ] = None
    engine_arguments: Annotated[
        Sequence[str],
        Option("More arguments for the llama-server that toolspeak starts.", backends=("model",), is_a_flag=False),
    ] = ()
    mlx: Annotated[
        str | Path | None, Option("Run the model in this folder or Hugging Face repository on MLX.", metavar="MODEL")
    ] = None
    trust_remote_code: Annotated[
        bool, Option("Let an --mlx model run the Python files that come with it.", click.BOOL, backends=("mlx",))
    ] = False
    engine: Annotated[
        str | Sequence[str],
        Option("Use the llama-server, vLLM, SGLang or router at this URL. You can give several.", metavar="URL"),
    ] = ()
    upstream: Annotated[
        str | None, Option("Use a server that has only a Chat API, such as Ollama or a hosted provider.", metavar="URL")
    ] = None
    config: Annotated[
        str | Path | None,
        Option(
            "Read options from this TOML file, which can also set them for single models.",
            click.Path(path_type=Path),
            metavar="FILE",
            scope="runtime",
        ),
    ] = None
    host: Annotated[str, Option("The address to listen on.", scope="server")] = "127.0.0.1"
    port: Annotated[int, Option("The port to listen on.", click.IntRange(0, 65535), scope="server")] = 8484
    format: Annotated[
        str | Path | None,
        Option(
            "The name of a built-in format, or a format file. By default the chat template decides.", FormatOption()
        ),
    ] = None
    template: Annotated[
        str | Path | None,
        Option(
            "Use this chat template instead of the engine's. It can be a Jinja file, a tokenizer_config.json, a "
            "GGUF, a folder or a Hugging Face repository.",
            metavar="FILE|REPO",
        ),
    ] = None
    model_name: Annotated[
        str | None,
        Option("The name that clients see for the model. If an upstream has several models, this picks one."),
    ] = None
    ctx_size: Annotated[
        int | None,
        Option(
            "The context size in tokens, for Ollama or for an engine that toolspeak starts.",
            _POSITIVE,
            backends=("model", "mlx", "upstream"),
        ),
    ] = None
    max_tokens: Annotated[
        int | None,
        Option(
            "The output limit for requests that set none. By default it is the engine's limit, or else 32768.",
            _POSITIVE,
        ),
    ] = None
    temperature: Annotated[
        float | None, Option("Use this temperature, whatever the client asks for.", click.FloatRange(0))
    ] = None
    thinking: Annotated[
        str | bool | None,
        Option(
            "Turn thinking on or off, or set its effort, for requests that do not choose. By default the engine's "
            "setting applies.",
            click.Choice(THINKING_WORDS),
        ),
    ] = None
    reasoning_budget: Annotated[
        int | None,
        Option(
            "The most tokens of reasoning, for requests that set no budget. By default the engine's setting applies.",
            click.IntRange(-1),
        ),
    ] = None
    template_kwargs: Annotated[
        Mapping[str, Any] | None,
        Option("Variables for the chat template, for requests that do not set them.", JsonObject()),
    ] = None
    retries: Annotated[
        int, Option("How many times the model may write a faulty call again.", click.IntRange(0, 10))
    ] = 2
    live_arguments: Annotated[
        bool,
        Option(
            "Stream a call's arguments while the model writes them. Such a call cannot be retried.",
            click.BOOL,
            backends=_ENGINES,
        ),
    ] = False
    no_loop_guard: Annotated[bool, Option("Do not end a turn whose text or calls keep repeating.", click.BOOL)] = False
    warm_cache: Annotated[
        bool,
        Option(
            "While the user types, have the idle engine read the beginning of the next prompt.",
            click.BOOL,
            backends=_ENGINES,
        ),
    ] = False
    break_loops: Annotated[
        bool,
        Option(
            "If the model repeats a step that has had the same result four times, forbid that tool for one turn.",
            click.BOOL,
            backends=_ENGINES,
        ),
    ] = False
    api_key: Annotated[
        str | Sequence[str] | None,
        Option(
            "Require this key from clients. It gives access to all turns. You can give several.", Key(), scope="server"
        ),
    ] = ()
    engine_key: Annotated[str | None, Option("The API key to send to the engine.", backends=("engine",))] = None
    upstream_key: Annotated[str | None, Option("The API key to send to the upstream.", backends=("upstream",))] = None
    upstream_timeout: Annotated[
        float,
        Option(
            "Give up a turn if the upstream sends nothing for this many seconds.",
            click.FloatRange(0, min_open=True),
            backends=("upstream",),
        ),
    ] = 600
    allow_host: Annotated[
        Sequence[str],
        Option(
            "Let clients reach the gateway under this host name. You can give several.", metavar="NAME", scope="server"
        ),
    ] = ()
    allow_origin: Annotated[
        Sequence[str],
        Option("Let web pages of this origin use the APIs. You can give several.", metavar="ORIGIN", scope="server"),
    ] = ()
    allow_no_key: Annotated[
        bool,
        Option(
            "Allow other machines, or any web page, to use the gateway without --api-key.", click.BOOL, scope="server"
        ),
    ] = False
    journal: Annotated[
        str | Path | None,
        Option(
            "Keep the journal of turns in this file, or at this PostgreSQL URL, instead of in memory.",
            JournalPlace(),
            metavar="FILE|URL",
            scope="runtime",
        ),
    ] = None
    journal_size: Annotated[int, Option("The most that the journal may hold, in MiB.", _POSITIVE, scope="runtime")] = (
        128
    )
    log_text: Annotated[
        bool, Option("Also log the end of each prompt, and the model's raw output.", click.BOOL, scope="runtime")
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
