"""Runs the real agents from the tests' own install, with a cleared environment."""

import os
import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.processes import COMMAND
from toolspeak.cli.agents.catalog import AGENTS
from toolspeak.journal.opening import open_journal

_OPENHANDS = """
import sys
from openhands.sdk import LLM, Conversation
from openhands.tools.preset.default import get_default_agent
conversation = Conversation(agent=get_default_agent(llm=LLM.load_from_env(), cli_mode=True), workspace=".")
conversation.send_message(sys.argv[1])
conversation.run()
conversation.close()
"""
CODEX_OFFLINE = [
    "check_for_update_on_startup=false",
    *(f"{name}.enabled=false" for name in ("analytics", "feedback")),
    *(f"features.{name}=false" for name in ("plugins", "remote_plugin", "apps", "daemon_auto_start", "daemon_updates")),
]
_OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "EXTERNAL_SKILLS")
_OFFLINE = {
    **{f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF},
    **dict.fromkeys(("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"), "1"),
    **dict.fromkeys(
        ("DO_NOT_TRACK", "HF_HUB_OFFLINE", "PI_OFFLINE", "KIMI_DISABLE_TELEMETRY", "KIMI_CODE_NO_AUTO_UPDATE"), "1"
    ),
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
    "npm_config_offline": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "ANONYMIZED_TELEMETRY": "false",
}


def install_folder():
    if not (install := os.environ.get("TOOLSPEAK_TEST_AGENTS")):
        pytest.skip("TOOLSPEAK_TEST_AGENTS does not name a folder with the agents in it; .ci/run makes one")
    return Path(install)


_PROGRAMS = {
    "codex": "node_modules/.bin/codex",
    "claude": "node_modules/@anthropic-ai/claude-code-linux-x64/claude",
    "opencode": "node_modules/opencode-linux-x64/bin/opencode",
    "kimi": "node_modules/.bin/kimi",
    "qwen": "node_modules/.bin/qwen",
    "pi": "node_modules/.bin/pi",
    "aider": "aider/bin/aider",
}
UNATTENDED = {
    "codex": ["exec", "-s", "workspace-write", *(f"-c{setting}" for setting in CODEX_OFFLINE)],
    "claude-code": ["--allowedTools", "Write,Bash", "-p"],
    "opencode": ["run", "--pure", "--title", "task"],
    "kimi-code": ["-p"],
    "qwen-code": ["--yolo"],
    "pi": ["-p"],
    "aider": ["--yes-always", "--no-check-update", "--no-analytics", "--no-auto-commits", "--no-pretty", "-m"],
}
"""The arguments after which each agent takes a task and does it with no questions."""


def isolated(folder):
    """Make `folder`/home and `folder`/work, and return an environment in which the agents are on PATH."""
    install, home, programs = install_folder(), folder / "home", folder / "bin"
    if not programs.exists():
        for path in (home / "tmp", folder / "work", programs):
            path.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "init", "--quiet", folder / "work"], check=True)
        for name, place in _PROGRAMS.items():
            (programs / name).symlink_to(install / place)
    path = os.pathsep.join([str(programs), str(install / "node/bin"), "/usr/bin", "/bin"])
    return {"PATH": path, "HOME": str(home), **dict.fromkeys(("TMPDIR", "TMUX_TMPDIR"), str(home / "tmp")), **_OFFLINE}


def run_agent(agent, gateway, folder, task="Do the task.", variables=(), seconds=240, may_fail=False):
    """Run with the settings of `toolspeak config`, and return what the agent printed."""
    environment = isolated(folder)
    settings = subprocess.check_output([*COMMAND, "config", agent, "--url", gateway.url], text=True)
    files = {
        "codex": "home/.codex/config.toml",
        "qwen-code": "home/.qwen/settings.json",
        "pi": "home/.pi/agent/models.json",
        "opencode": "work/opencode.json",
    }
    if agent in files:
        (folder / files[agent]).parent.mkdir(parents=True, exist_ok=True)
        (folder / files[agent]).write_text(settings)
    else:
        environment |= dict(shlex.split(line)[1].split("=", 1) for line in settings.splitlines())
    if agent == "openhands":
        command = [install_folder() / "oh/bin/python", "-c", _OPENHANDS]
    else:
        model = ["--model", "toolspeak/local"] if agent == "pi" else []
        command = [AGENTS[agent].program.command, *model, *UNATTENDED[agent]]
    return _run([*command, task], folder, environment | dict(variables), seconds, may_fail).stdout


def launch_agent(agent, folder, *options, task="Do the task.", variables=()):
    """Run through `toolspeak launch` alone, and return the finished process."""
    command = [*COMMAND, "launch", agent, *map(str, options), "--", *UNATTENDED[agent], task]
    return _run(command, folder, isolated(folder) | dict(variables), 600, may_fail=False)


def _run(command, folder, environment, seconds, may_fail):
    done = subprocess.run(
        command,
        cwd=folder / "work",
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    assert done.returncode == 0 or may_fail, done.stdout[-2000:] + done.stderr[-2000:]
    return done


def first_prompt_of_a_second_launch(agent, folder, model):
    """Launch twice with different tasks, each on a new engine, and return the second's cached and whole prompt tokens.

    The second agent starts once the opening has been read, like a user who takes that long to type.
    """
    program, state = folder / "bin" / AGENTS[agent].program.command, folder / "home/.local/state/toolspeak"
    launch_agent(agent, folder, model, "--ctx-size", 65536, task="Count the files.")
    real = program.resolve()
    program.unlink()
    wait = f"until grep -qs 'opening: warmed' {state}/*.log; do sleep 0.2; done"
    program.write_text(f'#!/bin/sh\n{wait}\nexec {real} "$@"')
    program.chmod(0o755)
    launch_agent(agent, folder, model, "--ctx-size", 65536, task="What day is it?")
    with closing(open_journal(state / "journal.sqlite", 1 << 30)) as journal:
        usage = next(turn for turn in journal.summaries(10) if turn.task == "What day is it?").usage
    return usage.cached_tokens, usage.prompt_tokens
