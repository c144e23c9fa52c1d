"""Each agent: its settings, how `config` prints them, and how `launch` starts it."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tomli_w

from toolspeak.cli.agents import invocations, settings
from toolspeak.cli.agents.invocations import Invocation
from toolspeak.cli.agents.settings import HOUR, GatewayFacts, Save, Settings


@dataclass(frozen=True)
class Program:
    command: str
    install: str
    """The command that installs it."""
    invocation: Callable[[Settings, GatewayFacts, Path], Invocation]
    """Its last argument is a temporary folder that lasts as long as the run."""


@dataclass(frozen=True)
class Agent:
    settings: Callable[[GatewayFacts, Save], Settings]
    as_text: Callable[[Settings], str]
    usage: str
    """What to do with the printed settings."""
    program: Program | None = None


def _exports(variables: Settings) -> str:
    return "\n".join(f"export {name}={shlex.quote(str(value))}" for name, value in variables.items())


def _toml(table: Settings) -> str:
    return tomli_w.dumps(table).rstrip()


_json = partial(json.dumps, indent=2)

AGENTS = {
    "codex": Agent(
        settings.codex,
        _toml,
        "Merge this into ~/.codex/config.toml. The first lines must stand above any [table] there.",
        Program("codex", "npm install -g @openai/codex", invocations.codex),
    ),
    "claude-code": Agent(
        settings.claude_code,
        _exports,
        "Run these lines in your shell, then start claude.",
        Program("claude", "npm install -g @anthropic-ai/claude-code", invocations.claude_code),
    ),
    "opencode": Agent(
        settings.opencode,
        _json,
        "Save this as opencode.json, in your project or in ~/.config/opencode.",
        Program("opencode", "npm install -g opencode-ai", invocations.opencode),
    ),
    "openhands": Agent(
        settings.openhands, _exports, "Run these lines in your shell; the SDK reads them with LLM.load_from_env()."
    ),
    "kimi-code": Agent(
        settings.kimi_code,
        _exports,
        "Run these lines in your shell, then start kimi.",
        Program("kimi", "npm install -g @moonshot-ai/kimi-code", invocations.by_variables),
    ),
    "qwen-code": Agent(
        settings.qwen_code,
        _json,
        "Merge this into ~/.qwen/settings.json.",
        Program("qwen", "npm install -g @qwen-code/qwen-code", invocations.qwen_code),
    ),
    "pi": Agent(
        settings.pi,
        _json,
        "Merge this into ~/.pi/agent/models.json, then start pi and choose the model with /model.",
        Program("pi", "npm install -g @earendil-works/pi-coding-agent", invocations.pi),
    ),
    "aider": Agent(
        settings.aider,
        _exports,
        "Run these lines in your shell, then start aider.",
        Program("aider", "uv tool install --python 3.12 aider-chat", invocations.aider),
    ),
    "roo-code": Agent(
        settings.roo_code,
        _json,
        "Save this to a file and load it with Import in Roo Code's settings. "
        f'In the settings of VS Code, set "roo-cline.apiRequestTimeout": {HOUR}.',
    ),
}
