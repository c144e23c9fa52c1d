"""Turns an agent's settings into variables and arguments for one run, so that none of the user's files is changed.

Each agent lays these over the user's own settings. The gateway's key goes only into the environment, because other
users can read a command line and a temporary file may outlive a crash.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toolspeak.cli.agents.settings import KEY_VARIABLE, GatewayFacts, Settings
from toolspeak.errors import SetupError

_CLAUDE_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_QWEN_SYSTEM_FOLDERS = {"darwin": "/Library/Application Support/QwenCode", "win32": "C:/ProgramData/qwen-code"}
_PI_PROVIDER = "toolspeak-launch"
"""pi lets models.json override an extension, so this differs from the name that `toolspeak config` puts there."""


@dataclass(frozen=True)
class Invocation:
    variables: Mapping[str, object | None] = field(default_factory=dict)
    """A value of None takes the variable out of the agent's environment."""
    arguments: Sequence[str] = ()


def by_variables(settings: Settings, served: GatewayFacts, folder: Path) -> Invocation:
    return Invocation(settings)


def claude_code(settings: Settings, served: GatewayFacts, folder: Path) -> Invocation:
    # Claude Code asks whether to use an API key, and saves the answer. It takes a token without asking.
    credentials = {"ANTHROPIC_API_KEY": None, "ANTHROPIC_AUTH_TOKEN": served.key}
    elsewhere = ["ANTHROPIC_SMALL_FAST_MODEL", *(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLAUDE_CLOUDS)]
    return Invocation(settings | credentials | dict.fromkeys(elsewhere))


def codex(settings: Settings, served: GatewayFacts, folder: Path) -> Invocation:
    provider = settings["model_providers"]["toolspeak"]
    del provider["experimental_bearer_token"]
    provider["env_key"] = KEY_VARIABLE
    return Invocation({KEY_VARIABLE: served.key}, [part for line in _dotted(settings) for part in ("-c", line)])


def _dotted(table: Settings, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={json.dumps(value, ensure_ascii=False)}"


def opencode(settings: Settings, served: GatewayFacts, folder: Path) -> Invocation:
    variable = "OPENCODE_CONFIG_CONTENT"
    if re.search(r"\{(env|file):", served.model):
        raise SetupError("OpenCode would read this model's name as a variable or a file; choose one with --model-name")
    return Invocation({variable: json.dumps(_laid_over(os.environ.get(variable) or "{}", variable, settings))})


def qwen_code(settings: Settings, served: GatewayFacts, folder: Path) -> Invocation:
    """Only the system's settings outrank the user's, so ours are laid over a copy of those."""
    usual = Path(_QWEN_SYSTEM_FOLDERS.get(sys.platform, "/etc/qwen-code"), "settings.json")
    system, file = Path(os.environ.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or usual), folder / "qwen-settings.json"
    variables = settings.pop("env")
    file.write_text(json.dumps(_laid_over(system.read_bytes() if system.exists() else "{}", str(system), settings)))
    defaults = os.environ.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json")
    return Invocation(variables | {"QWEN_CODE_SYSTEM_SETTINGS_PATH": file, "QWEN_CODE_SYSTEM_DEFAULTS_PATH": defaults})


def pi(settings: Settings, served: GatewayFacts, folder: Path) -> Invocation:
    provider, extension = settings["providers"]["toolspeak"], folder / "toolspeak.mjs"
    provider["apiKey"] = f"${KEY_VARIABLE}"
    provider["models"][0] |= {
        "name": served.model,
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
    }
    extension.write_text(f'export default (pi) => pi.registerProvider("{_PI_PROVIDER}", {json.dumps(provider)});')
    arguments = ["--extension", str(extension), "--provider", _PI_PROVIDER, "--model", served.model]
    return Invocation({KEY_VARIABLE: served.key}, arguments)


def aider(settings: Settings, served: GatewayFacts, folder: Path) -> Invocation:
    # aider lets a project's .env override its environment, but not its command line.
    flags = {"--model": "AIDER_MODEL", "--openai-api-base": "AIDER_OPENAI_API_BASE"}
    return Invocation(settings, [f"{flag}={settings[variable]}" for flag, variable in flags.items()])


def _laid_over(text: str | bytes, place: str, ours: Settings) -> Settings:
    """Merge our settings into those that `text` holds as JSON."""

    def merged(theirs: Settings, own: Settings) -> Settings:
        tables = [key for key in own if isinstance(own[key], dict) and isinstance(theirs.get(key), dict)]
        return theirs | own | {key: merged(theirs[key], own[key]) for key in tables}

    try:
        return merged(dict(json.loads(text)), ours)
    except (ValueError, TypeError) as error:
        raise SetupError(
            f"toolspeak must add its settings to those in {place}, which is not plain JSON: {error}"
        ) from None
