"""`toolspeak launch` as a process, with a small program in the agent's place. The real agents have their own tests."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from tests.support.gateway import gateway_for, in_background
from tests.support.processes import COMMAND
from tests.support.real_engines import free_port, wait_until
from tests.support.samples import TOOLS, assistant, history_call, kimi_section, result, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.stand_ins import random_kimi
from tests.support.vendor import template
from toolspeak.cli import main

AGENT = f"""#!{sys.executable}
import json, os, signal, sys, urllib.request
signal.signal(signal.SIGINT, lambda *_: os.write(1, b'"interrupted"\\n'))
print(json.dumps({{"pid": os.getpid(), "arguments": sys.argv[1:], "variables": dict(os.environ)}}), flush=True)
for line in sys.stdin:
    if line.strip().isdigit():
        sys.exit(int(line))
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/chat/completions"
    request = urllib.request.Request(url, line.encode(), {{"Content-Type": "application/json"}})
    print(urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(request).read().decode(), flush=True)
"""
"""It says how it was started, posts each line of its input to the gateway, and exits with a line that is a number."""


class Launch(subprocess.Popen):
    def read(self):
        return json.loads(self.stdout.readline() or pytest.fail(self.stderr.read()))

    def send(self, **request):
        print(json.dumps({"messages": [user()], **request}), file=self.stdin, flush=True)

    def ask(self, **request):
        self.send(**request)
        return self.read()["choices"][0]["message"]

    def end(self, status=0):
        return self.communicate(f"{status}\n", timeout=30)[1]


@pytest.fixture
def launch(tmp_path):
    for name in ("claude", "codex"):
        (tmp_path / name).write_text(AGENT)
        (tmp_path / name).chmod(0o755)
    started = []

    def launch(*arguments, agent="claude-code", **variables):
        environment = {"PATH": str(tmp_path), "HOME": str(tmp_path), "TMPDIR": str(tmp_path), **variables}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*COMMAND, "launch", agent, *map(str, arguments)]
        started.append(Launch(command, env=environment, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def engine():
    engine = ScriptedEngine(template("Kimi-K2-Thinking"), name="local")
    engine.script_for = lambda _: engine.scripts.pop(0) if engine.scripts else "Done."
    with in_background(engine.listening()) as engine.url:
        yield engine


def test_the_agent_gets_its_settings_its_arguments_and_ctrl_c_and_its_problems_come_last(launch, engine, tmp_path):
    own = {"MINE": "kept", "CLAUDE_CODE_USE_BEDROCK": "1", "TOOLSPEAK_ENGINE_KEY": "secret", "TOOLSPEAK_PORT": "1"}
    run = launch("--engine", engine.url, "--", "--help", "--", "a b", **own)
    started = run.read()
    variables = started["variables"]
    assert started["arguments"] == ["--help", "--", "a b"] and variables.keys() & own == {"MINE", "TOOLSPEAK_PORT"}
    assert variables["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == "local" and variables["NO_PROXY"] == "127.0.0.1"
    os.killpg(run.pid, signal.SIGINT)
    assert run.read() == "interrupted"
    run.ask(max_tokens=1)
    said = run.end(7)
    assert run.returncode == 7 and f"The inspector is at {variables['ANTHROPIC_BASE_URL']}/ " in said
    assert "limit of 1 tokens" in said.splitlines()[-2] and "Raise the output limit" in said.splitlines()[-1]
    state = tmp_path / ".local/state/toolspeak"
    assert "api=chat" in next(state.glob("launch-*.log")).read_text() and "api=chat" not in said
    assert (state / "journal.sqlite").exists() and not [
        path for path in (state, *state.iterdir()) if path.stat().st_mode & 0o77
    ]


@pytest.mark.slow
def test_two_launches_share_the_journal_and_a_third_recalls_from_it_and_warms_the_opening(launch, engine):
    first, second = launch("--engine", engine.url), launch("--engine", engine.url, agent="codex")
    first.read(), second.read()
    opening = [{"role": "system", "content": "You look up tides. Never write </think>."}, user("tides")]
    engine.play("<think>A private thought.</think>" + kimi_section(), "A title", [Pause(60)])
    call_id = first.ask(messages=opening, tools=TOOLS)["tool_calls"][0]["id"]
    first.ask(messages=[user("Make a title.")])
    segments = engine.requests[0]["prompt"]["prompt_string"]
    assert "problems" not in first.end() + second.end()

    engine.play([Pause(60)])
    third = launch("--engine", engine.url)
    third.read()
    (warmed,) = wait_until(lambda: engine.requests)
    assert warmed["prompt"]["prompt_string"] == [*segments[:-1], segments[-1].partition("tides")[0]]
    third.ask(messages=[*opening, assistant(history_call(call_id)), result(call_id)], tools=TOOLS)
    assert "A private thought." in engine.prompts[1] and wait_until(lambda: engine.hung_up)


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [
        ("agent", signal.SIGKILL, 137),
        ("launch", signal.SIGKILL, -9),
        pytest.param("launch", signal.SIGHUP, 129, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_all_that_was_started_ends_after_a_kill(launch, tmp_path, victim, number, status):
    run = launch(random_kimi(tmp_path / "random.gguf").path, "--ctx-size", 2048, agent="codex")
    started = run.read()
    wait_until(lambda: len(psutil.Process(run.pid).children()) == 4)  # The engine, the agent and a watchdog for each.
    children = psutil.Process(run.pid).children()
    catalog = Path(json.loads(next(each for each in started["arguments"] if "catalog" in each).partition("=")[2]))
    assert catalog.exists()
    os.kill(started["pid"] if victim == "agent" else run.pid, number)
    assert run.wait(30) == status
    wait_until(lambda: not catalog.parent.exists() and all(map(has_ended, children)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_with_a_running_gateway_only_the_runs_own_problems_are_given(launch, engine):
    with gateway_for(engine.url) as gateway:
        gateway.post_chat(messages=[])
        run = launch("--url", gateway.url)
        assert run.read()["variables"]["ANTHROPIC_BASE_URL"] == gateway.url
        run.ask(max_tokens=1)
        said = run.end()
    assert "limit of 1 tokens" in said and "refused" not in said and "log is in" not in said


@pytest.mark.parametrize(("option", "said"), [("--engine", "cannot reach the engine"), ("--url", "no gateway answers")])
def test_the_agent_is_not_started_if_nothing_answers(launch, option, said):
    run = launch(option, f"http://127.0.0.1:{free_port()}")
    printed, errors = run.communicate(timeout=30)
    assert (run.returncode, printed) == (1, "") and said in errors


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["codex", "owner/a-large-model"], "npm install -g @openai/codex"),
        (["aider"], "32 GB"),
        (["pi", "--url", "localhost:1", "--retries", "1"], "cannot go with --retries"),
        (["pi", "a.gguf", "--engine", "localhost:1"], "cannot go with --engine"),
        (["roo-code"], "is not one of"),
    ],
)
def test_what_is_missing_is_named_before_any_download(arguments, said):
    refused = CliRunner().invoke(main, ["launch", *arguments], env={"PATH": ""})
    assert refused.exit_code and said in refused.stderr
