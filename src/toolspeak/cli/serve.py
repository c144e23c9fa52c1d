from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from toolspeak.cli.format_option import FormatOption
from toolspeak.config_file import read_config
from toolspeak.errors import RequestError
from toolspeak.json_codec import decode_json
from toolspeak.thinking_hints import THINKING_WORDS

Command = TypeVar("Command", bound=Callable[..., Any])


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


def _option(flag: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "TOOLSPEAK_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, help=help, envvar=variable, show_default=True, **settings)


@click.command()
@click.argument("arguments", nargs=-1, metavar="[MODEL] [-- LLAMA-SERVER ARGUMENTS]")
@_option("--engine", "Stand in front of the engine or router at this URL; repeatable.", multiple=True, metavar="URL")
@_option("--upstream", "Stand in front of a server that has only a Chat API, such as Ollama.", metavar="URL")
@_option("--config", "A TOML file of these options, for all models and for each.", type=click.Path(path_type=Path))
@_option("--host", "The address to listen on.", default="127.0.0.1")
@_option("--port", "The port to listen on.", default=8484, type=click.IntRange(0, 65535))
@_option("--format", "The model's format; detected from its template by default.", type=FormatOption())
@_option("--template", "The chat template to use: a file or a Hugging Face repository.", metavar="FILE|REPO")
@_option("--model-name", "The name that clients see.")
@_option("--ctx-size", "The context size of an engine that toolspeak starts, or of Ollama.", type=click.IntRange(1))
@_option(
    "--max-tokens",
    "The output limit when the client sets none: by default the engine's, or 32768.",
    type=click.IntRange(1),
)
@_option("--temperature", "Override the client's temperature.", type=click.FloatRange(0))
@_option("--thinking", "For requests that do not say: on, off or an effort.", type=click.Choice(THINKING_WORDS))
@_option("--reasoning-budget", "For requests that do not say: the most tokens of reasoning.", type=click.IntRange(-1))
@_option("--template-kwargs", "Template variables, for requests that do not set them.", type=JsonObject())
@_option("--retries", "How often a faulty call may be written again.", default=2, type=click.IntRange(0, 10))
@_option("--live-arguments", "Stream calls as they are written. Such a call cannot be retried.", is_flag=True)
@_option("--no-loop-guard", "Let reasoning and calls that repeat themselves run on.", is_flag=True)
@_option("--warm-cache", "After an answer, have the idle engine read what the next prompt begins with.", is_flag=True)
@_option("--api-key", "The key that clients must send.")
@_option("--engine-key", "The key that the engine wants.")
@_option("--upstream-key", "The key that the upstream wants.")
@_option("--upstream-timeout", "Its longest silence, in seconds.", default=600, type=click.FloatRange(0, min_open=True))
@_option("--allow-host", "A host name that clients may use; repeatable.", multiple=True, metavar="NAME")
@_option("--allow-origin", "An origin whose pages may use the APIs; repeatable.", multiple=True, metavar="ORIGIN")
@_option("--allow-no-key", "Listen beyond loopback, or to any origin, without --api-key.", is_flag=True)
@_option("--journal", "Keep the journal of turns in this file, not in memory.", type=click.Path(path_type=Path))
@_option("--journal-size", "The journal's size limit, in MiB.", default=128, type=click.IntRange(1))
@_option("--log-text", "Also log the end of each prompt, and the raw output.", is_flag=True)
@click.pass_context
def serve(context: click.Context, /, arguments: tuple[str, ...], config: Path | None, **options: Any) -> None:
    """Serve a model to agents.

    MODEL is a GGUF file or a Hugging Face repository[:quant]; with no MODEL, --engine or --upstream, it is a small
    starter model. Every option can also be set as TOOLSPEAK_<OPTION>.

    \b
    toolspeak serve --engine http://127.0.0.1:8080
    toolspeak serve --upstream http://127.0.0.1:11434 --ctx-size 65536
    toolspeak serve model.gguf --ctx-size 131072 -- --n-gpu-layers 99
    """
    from toolspeak.runtime.setup import Launch
    from toolspeak.server.launch import serve_until_signalled

    model = arguments[0] if arguments and not arguments[0].startswith("-") else None
    engine_arguments = arguments[1:] if model else arguments
    if engine_arguments and not engine_arguments[0].startswith("-"):
        raise click.UsageError(f"there can be only one MODEL, but {engine_arguments[0]!r} follows {model!r}")
    if options["engine"] and (arguments or options["ctx_size"]):
        raise click.UsageError(
            "MODEL, --ctx-size and arguments after -- start an engine, so they cannot go with --engine"
        )
    if options["upstream"] and arguments:
        raise click.UsageError(
            "MODEL and arguments after -- start an engine; name an upstream's model with --model-name"
        )
    options |= {"model": model, "engine_arguments": engine_arguments}
    if config:
        given = {name for name in options if context.get_parameter_source(name) not in (None, ParameterSource.DEFAULT)}
        if model or options["engine"] or options["upstream"]:
            # The file's key is for the file's upstream.
            given |= {"model", "engine", "upstream", "upstream_key"}
        if engine_arguments:
            given.add("engine_arguments")
        options |= {name: value for name, value in read_config(config, context).items() if name not in given}
    serve_until_signalled(Launch(**options))
