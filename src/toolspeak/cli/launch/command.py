"""The command line of `toolspeak launch`. It checks all that it can before anything is downloaded or started."""

import shutil
from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

from toolspeak.cli.agents.catalog import AGENTS
from toolspeak.cli.agents.gateway import base_url
from toolspeak.cli.agents.settings import GatewayFacts
from toolspeak.cli.serve import config_of, serve_flags
from toolspeak.config import OPTIONS, Config, flag_of
from toolspeak.folders import launch_journal

_NO_MODEL = """\
name a model. Pass a GGUF file or a Hugging Face repository as MODEL, or --mlx MODEL on a Mac. For a server that is
already running, pass --engine URL (llama-server, vLLM, SGLang) or --upstream URL (Ollama, LM Studio, a provider).

The starter model is too small to drive an agent. These can, by the memory that they need:

   16 GB   ggml-org/gpt-oss-20b-GGUF
   32 GB   unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M
   80 GB   ggml-org/gpt-oss-120b-GGUF
  160 GB   unsloth/MiniMax-M2-GGUF:Q4_K_M
  400 GB   unsloth/Kimi-K2-Thinking-GGUF:UD-Q2_K_XL"""


class _PassingOn(click.Command):
    """Keeps what follows `--` for the agent. click would join it to MODEL."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        end = arguments.index("--") if "--" in arguments else len(arguments)
        context.meta["for the agent"] = arguments[end + 1 :]
        return super().parse_args(context, arguments[:end])


@click.command(cls=_PassingOn, params=serve_flags())
@click.argument("agent", type=click.Choice([name for name, agent in AGENTS.items() if agent.program]), metavar="AGENT")
@click.argument("weights", required=False, metavar="[MODEL] [-- THE AGENT'S ARGUMENTS]")
@click.option("--url", help="Use the gateway that is running at this URL, and start none.", envvar="TOOLSPEAK_URL")
@click.option("--model", help="The model to use, if there are several. By default it is the first.")
@click.pass_context
def launch(
    context: click.Context, /, agent: str, weights: str | None, url: str | None, model: str | None, **_: Any
) -> None:
    """Start a gateway, and run a coding agent on it.

    AGENT is claude-code, codex, opencode, kimi-code, qwen-code, pi or aider. MODEL and the options are those of
    `toolspeak serve`, but the port is a free one, the journal is kept in your state folder, and --warm-cache is on.
    The agent's own settings files are not changed.

    \b
    toolspeak launch claude-code --engine http://127.0.0.1:8080
    toolspeak launch codex unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M -- resume
    """
    from toolspeak.cli.launch.run import AgentRun

    typed = [name for name in context.params if context.get_parameter_source(name) == ParameterSource.COMMANDLINE]
    for_a_gateway = [flag_of(name) for name in typed if name in OPTIONS and name not in ("api_key", "model")]
    for_a_gateway += ["MODEL"] if weights else []
    if "url" in typed and for_a_gateway:
        raise click.UsageError(
            f"--url names a gateway that is already running, so it cannot go with {for_a_gateway[0]}"
        )
    config = None if url and not for_a_gateway else _config(context, weights, typed)
    program = AGENTS[agent].program
    assert program
    missing = f"there is no `{program.command}` on PATH. Install it with:\n\n    {program.install}"
    path = shutil.which(program.command)
    if config and not (config.has_a_backend or config.models):
        raise click.UsageError(_NO_MODEL if path else f"{_NO_MODEL}\n\nAlso, {missing}")
    if not path:
        raise click.ClickException(missing)
    run = AgentRun(agent, path, context.meta["for the agent"], model)
    if config:
        context.exit(run.on_own_gateway(config))
    context.exit(
        run.on_running_gateway(GatewayFacts(base_url(url or ""), next(iter(context.params["api_key"]), "none")))
    )


def _config(context: click.Context, weights: str | None, typed: list[str]) -> Config:
    config = config_of(context, weights)
    tables = [Config(**table) for table in config.models.values()]
    has_an_engine = any(own.has_a_backend and own.backend_kind != "upstream" for own in (config, *tables))
    config = config_of(context, weights, journal=launch_journal(), warm_cache=has_an_engine)
    # An address from the environment or the config file is that of `toolspeak serve`, which may be running too.
    return replace(
        config, host=config.host if "host" in typed else Config.host, port=config.port if "port" in typed else 0
    )
