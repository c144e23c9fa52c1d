"""The real agents through `toolspeak launch` alone, in a home folder whose settings point somewhere else."""

import json
import re

import pexpect
import psutil
import pytest

from tests.server.test_agents import block, calls_of
from tests.support.agents import CODEX_OFFLINE, first_prompt_of_a_second_launch, isolated, launch_agent
from tests.support.gateway import gateway_for, in_background
from tests.support.processes import COMMAND
from tests.support.real_engines import wait_until
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.stand_ins import stand_in
from tests.support.vendor import template

pytestmark = pytest.mark.agents

OWN, NOWHERE = "Always speak of harbors.", "http://127.0.0.1:9/v1"
OLD_PROVIDER = {"baseUrl": NOWHERE, "api": "openai-completions", "apiKey": "old", "models": [{"id": "local"}]}
SETTINGS = {
    "codex": {
        ".codex/config.toml": f'''
            model = "other"
            developer_instructions = "{OWN}"
            projects."WORK".trust_level = "trusted"
            [model_providers.toolspeak]
            name = "old"
            base_url = "{NOWHERE}"
            experimental_bearer_token = "old"
        '''
    },
    "claude-code": {".claude/settings.json": json.dumps({"model": "other", "language": OWN})},
    "opencode": {
        ".config/opencode/opencode.json": json.dumps(
            {"$schema": "https://opencode.ai/config.json", "model": "a/b", "agent": {"build": {"prompt": OWN}}}
        )
    },
    "kimi-code": {".kimi-code/config.toml": "# Mine.\n", ".kimi-code/AGENTS.md": OWN},
    "qwen-code": {
        ".qwen/settings.json": json.dumps(
            {
                "$version": 4,
                "model": {"name": "other"},
                "modelProviders": {"openai": [{"id": "local", "baseUrl": NOWHERE}]},
                "context": {"fileName": "OWN.md"},
            }
        ),
        ".qwen/OWN.md": OWN,
    },
    "pi": {".pi/agent/models.json": json.dumps({"providers": {"toolspeak": OLD_PROVIDER}}), ".pi/agent/AGENTS.md": OWN},
    "aider": {".aider.conf.yml": "model: other\nread: [HOME/own.md]\n", "own.md": OWN, ".env": "AIDER_MODEL=other\n"},
}


@pytest.fixture
def engine():
    engine = ScriptedEngine(template("Kimi-K2-Thinking"), name="local")
    with in_background(engine.listening()) as engine.url:
        yield engine


def with_settings(folder, files):
    """Write files in the home folder, and return a function that says whether they are still the same."""
    home = folder / "home"
    texts = {
        home / name: text.replace("WORK", str(folder / "work")).replace("HOME", str(home))
        for name, text in files.items()
    }
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return lambda: {path: path.read_text() for path in texts} == texts


@pytest.mark.parametrize("agent", SETTINGS)
def test_an_agent_does_its_task_and_keeps_its_settings(engine, tmp_path, agent):
    is_unchanged = with_settings(tmp_path, SETTINGS[agent])
    if agent == "aider":
        engine.play("twice.txt\n```\n<<<<<<< SEARCH\n=======\nhéllo\nhéllo\n>>>>>>> REPLACE\n```\nAll done.")
    else:
        calls = calls_of(agent, str(tmp_path / "work/note.txt"))
        engine.play(*(block(*call, number) for number, call in enumerate(calls)), "All done.")
    done = launch_agent(agent, tmp_path, "--engine", engine.url, "--api-key", "!a$ecret")
    assert "All done." in done.stdout and "inspector" in done.stderr
    assert (tmp_path / "work/twice.txt").read_text() == "héllo\n" * 2
    assert OWN in engine.prompts[0] and is_unchanged()


@pytest.mark.parametrize("model", ["haiku", "claude-opus-4-5"])
def test_a_subagent_of_claude_code_gets_the_served_model_whichever_it_names(engine, tmp_path, model):
    helper = f"---\nname: helper\ndescription: Helps.\nmodel: {model}\n---\nYou are the helper.\n"
    with_settings(tmp_path, {".claude/agents/helper.md": helper})
    task = {"description": "Help", "prompt": "Help me.", "subagent_type": "helper", "run_in_background": False}
    engine.script_for = lambda prompt: (
        "The helper's answer."
        if "You are the helper." in prompt
        else "All done."
        if "Help me." in prompt
        else block("Agent", task)
    )
    # With only one model, the gateway would take any name.
    with gateway_for(engine.url, models={"second": {"engine": engine.url}}) as gateway:
        done = launch_agent("claude-code", tmp_path, "--url", gateway.url)
    assert "no model named" not in done.stderr and "The helper's answer." in engine.prompts[-1]


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_an_agent_is_driven_in_a_terminal_where_ctrl_c_is_its_own(engine, tmp_path, agent):
    environment = isolated(tmp_path) | {"TERM": "xterm-256color"}
    seen_before = {"hasCompletedOnboarding": True, "projects": {"WORK": {"hasTrustDialogAccepted": True}}}
    with_settings(tmp_path, {".claude.json": json.dumps(seen_before), **SETTINGS["codex"]})
    # A terminal's screen is redrawn only where it changes, so the answer has letters that stand nowhere else on it.
    engine.script_for = lambda prompt: "ЖЩЮЯ" if "Second question" in prompt else ["Hm", Pause(600)]
    own = [f"-c{setting}" for setting in CODEX_OFFLINE if "daemon" not in setting] if agent == "codex" else []
    arguments = [*COMMAND[1:], "launch", agent, "--engine", engine.url, "--", *own]
    terminal = pexpect.spawn(
        COMMAND[0], arguments, cwd=tmp_path / "work", env=environment, dimensions=(40, 160), timeout=30
    )

    def settle():
        terminal.expect(pexpect.TIMEOUT, timeout=2)

    def ask(question):
        settle()
        terminal.send(question)
        settle()
        terminal.send("\r")

    with terminal:
        terminal.expect(r"The inspector is at (http://\S+/) and the log")
        terminal.expect("local")
        ask("First question")
        # A request for a title has the question too, but no tools.
        wait_until(lambda: settle() or any(re.search("(?s)tool_declare.*First question", p) for p in engine.prompts))
        terminal.sendintr()
        ask("Second question")
        terminal.expect("ЖЩЮЯ".encode())
        ask("/exit")
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0 and re.search(
            r"The client hung up.*\s+If you did not stop", terminal.before.decode()
        )
    wait_until(lambda: not [each for each in psutil.process_iter(["cwd"]) if str(tmp_path) in (each.info["cwd"] or "")])


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_after_the_engines_restart_most_of_the_first_prompt_is_cached(tmp_path, agent):
    model = stand_in(tmp_path / "model.gguf", template("Kimi-K2-Thinking"), scripts=[["All done."]])
    cached, whole = first_prompt_of_a_second_launch(agent, tmp_path, model.path)
    print(f"{cached:,} of {whole:,} tokens were cached")
    assert whole > 5000 and cached > 0.8 * whole
