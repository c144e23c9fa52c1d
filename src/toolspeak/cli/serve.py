"""`toolspeak serve`. Its flags are made from the fields of `Config`."""

from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from toolspeak.config import OPTIONS, Config, flag_of, is_repeatable, variable_of
from toolspeak.config_file import with_config_file
from toolspeak.errors import OptionError


def serve_flags() -> list[click.Parameter]:
    flags: list[click.Parameter] = []
    for name, option in OPTIONS.items():
        settings: dict[str, Any] = {"type": option.type, "metavar": option.metavar}
        if option.type is click.BOOL:
            settings = {"is_flag": True}
        elif is_repeatable(name):
            settings["multiple"] = True
        elif (default := getattr(Config, name)) is not None:
            settings["default"] = default
        if option.is_a_flag:
            variable = variable_of(name)
            flags.append(
                click.Option([flag_of(name)], help=option.help, envvar=variable, show_default=True, **settings)
            )
    return flags


@click.command(params=serve_flags())
@click.argument("arguments", nargs=-1, metavar="[MODEL] [-- LLAMA-SERVER ARGUMENTS]")
@click.pass_context
def serve(context: click.Context, /, arguments: tuple[str, ...], **_: Any) -> None:
    """Serve a model to agents.

    MODEL is a GGUF file, or a Hugging Face repository with an optional :QUANT. If you give no MODEL, --mlx, --engine or
    --upstream, a small starter model is served. Each option is also an environment variable, such as TOOLSPEAK_API_KEY.

    \b
    toolspeak serve --engine http://127.0.0.1:8080
    toolspeak serve --upstream http://127.0.0.1:11434 --ctx-size 65536
    toolspeak serve model.gguf --ctx-size 131072 -- --n-gpu-layers 99
    """
    from toolspeak.server.launch import serve_until_signalled

    model = arguments[0] if arguments and not arguments[0].startswith("-") else None
    engine_arguments = arguments[1:] if model else arguments
    if engine_arguments and not engine_arguments[0].startswith("-"):
        raise click.UsageError(f"there can be only one MODEL, but {engine_arguments[0]!r} follows {model!r}")
    serve_until_signalled(config_of(context, model, engine_arguments))


def config_of(
    context: click.Context, model: str | None, engine_arguments: Sequence[str] = (), **defaults: Any
) -> Config:
    """Make the `Config` that a command's flags ask for. `defaults` rank below the flags and the config file."""
    given = {
        name: value
        for name, value in context.params.items()
        if name in OPTIONS and OPTIONS[name].is_a_flag and context.get_parameter_source(name) != ParameterSource.DEFAULT
    }
    if model and given.get("engine"):
        raise click.UsageError("MODEL starts an engine, so it cannot go with --engine")
    if model and given.get("upstream"):
        raise click.UsageError("MODEL starts an engine; name an upstream's model with --model-name")
    given |= {name: value for name, value in (("model", model), ("engine_arguments", engine_arguments)) if value}
    variables = {
        name: f"the variable `{variable_of(name)}`"
        for name in given
        if context.get_parameter_source(name) == ParameterSource.ENVIRONMENT
    }
    try:
        return with_config_file(given, variables, defaults)
    except OptionError as error:
        raise click.BadParameter(str(error), context, param_hint="--config") from None
