"""Runs each block of commands in the manual through a shell, as it is printed.

Addresses and models are replaced. Port 8080 is a real llama-server with the starter model, port 11434 is a real Ollama,
and a script stands in for LM Studio and for the hosted provider. Small models stand in for the large ones. A program
that only reaches the gateway stands in for each agent, since the real agents have tests of their own.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.gateway import Gateway, in_background
from tests.support.manual import PAGES, ROOT, blocks
from tests.support.mlx_models import as_mlx_folder
from tests.support.ollama import real_ollama
from tests.support.real_engines import BUILDS, free_port, wait_until
from tests.support.samples import CASES, TOOLS, kimi_section, user
from tests.support.scripted_provider import ScriptedProvider
from tests.support.services import PASSWORD, program
from tests.support.stand_ins import stand_in
from tests.support.trained import converted_by_toolspeak, smolvlm
from tests.support.vendor import template

NOT_RUN = {
    "uv run python -m tests.support.manual": "this would rewrite the pages; `test_pages.py` tests what it writes",
    "uv run pytest": "this would run these tests again",
    ".ci/run": "this would run these tests again",
}
AGENT = f"""#!{sys.executable}
import os, re, sys, urllib.request
given = [*sys.argv, *(value for name, value in os.environ.items() if name.startswith(("ANTHROPIC", "OPENCODE")))]
given += [open(name).read() for name in sys.argv[1:] if os.path.isfile(name)]
address = re.search(r"http://127.0.0.1:\\d+", " ".join(given))[0]
urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(address + "/health")
"""


def commands_of(block):
    """A line that is indented belongs to the command above it."""
    commands = [re.sub(r"\s+# .*", "", text) for text in re.split(r"\n(?=\S)", block.strip())]
    return [command for command in commands if not command.startswith(tuple(NOT_RUN))]


BLOCKS = {
    f"{page}-{number}": commands
    for page in PAGES
    for number, block in enumerate(blocks(page, "sh"))
    if (commands := commands_of(block))
}
BLOCKS["the agents' table"] = re.findall(r"`([^`]*toolspeak config [^`]*)`", PAGES["docs/agents.md"])


class Terminal:
    """A user's folder and shell. It provides what a command takes for granted, when the command names it."""

    def __init__(self, folder, stack, request):
        self._folder, self._stack, self._request = folder, stack, request
        self._ports = {"8080": free_port(), "8484": free_port()}
        self._servers, self._upstreams = {}, {}
        llama = next(filter(None, BUILDS.values()), None) or pytest.skip("there is no llama-server")
        for name in ("claude", "codex", "opencode", "pi"):
            (folder / name).write_text(AGENT)
            (folder / name).chmod(0o755)
        path = os.pathsep.join(map(str, [folder, Path(sys.executable).parent, Path(llama).parent, os.environ["PATH"]]))
        self._variables = {**os.environ, "PATH": path, "TOOLSPEAK_PORT": str(self._ports["8484"])}
        self._small = stand_in(folder / "small.gguf", template("Kimi-K2-Thinking"), scripts=[["Hello."]]).path
        (folder / "tools.json").write_text(json.dumps(TOOLS))
        (folder / "output.txt").write_text(kimi_section())
        (folder / "request.json").write_text(json.dumps({"messages": [user()]}))
        (folder / "case.jsonl").write_text(json.dumps(CASES[0]))
        (folder / "chat_template.jinja").write_text(template("Kimi-K2-Thinking"))

    def run(self, command):
        port = "8080" if command.startswith("llama-server") else "8484"
        is_a_server = re.match("llama-server|toolspeak serve|toolspeak demo --keep", command)
        if "127.0.0.1:8080" in command and "8080" not in self._servers:
            self.run(f"llama-server -m {converted_by_toolspeak()} --jinja --ctx-size 8192 -np 1 --port 8080")
        if re.search("127.0.0.1:8484|toolspeak config", command) and "8484" not in self._servers:
            self.run("toolspeak serve --engine http://127.0.0.1:8080")
        if "export journal.db" in command and not (self._folder / "journal.db").exists():
            self.run("toolspeak serve --engine http://127.0.0.1:8080 --journal journal.db")
        command = self._with_stand_ins(command)
        if not is_a_server:
            with self._started(command) as process:
                assert process.wait(900) == 0, self._log(command)
            return
        self._servers.pop(port, ExitStack()).close()
        self._servers[port] = self._stack.enter_context(ExitStack())
        process = self._servers[port].enter_context(self._started(f"exec {command}"))

        def answers():
            assert process.poll() is None, self._log(command)
            # The demo chooses a port of its own.
            printed = re.findall(r"127\.0\.0\.1:(\d+)", self._log("")) if "demo" in command else [self._ports[port]]
            return any(Gateway(f"http://127.0.0.1:{at}").http("/health").status == 200 for at in printed[-1:])

        wait_until(answers, 180)

    def _with_stand_ins(self, command):
        if command.startswith("pip install"):
            # Resolving is enough here, since `tests/test_installs.py` installs the project and runs it.
            return f"cd {shlex.quote(str(ROOT))} && {command} --dry-run --quiet"
        if command.startswith("createuser"):
            return self._in_postgres(command)
        if "toolspeak demo" in command or command == "toolspeak serve":
            converted_by_toolspeak()
        if command.startswith("toolspeak check"):
            command += " --max-tokens 64"  # Without a limit the starter rambles for minutes.
        if "--mmproj" in command:
            model = smolvlm()
            command = command.replace("model.gguf", str(model)).replace("mmproj-F16", f"{model.parent}/mmproj-F32")
        if "team.toml" in command:
            self._write_the_teams_config()
        if "--mlx" in command:
            pytest.importorskip("mlx_lm")
            command = re.sub(r"mlx-community/\S+", str(as_mlx_folder(self._small)), command)
        command = re.sub(r"Kimi-K2\S+gguf|unsloth/\S+|model\.gguf", str(self._small), command)
        command = re.sub(r"http://127\.0\.0\.1:(11434|1234)|https://api\.moonshot\.ai/v1", self._upstream, command)
        command = re.sub(r"(?<=[: ])(8080|8484)\b", lambda found: str(self._ports[found[1]]), command)
        return command.replace("curl ", "curl --fail --noproxy '*' ")

    def _upstream(self, found):
        if found[0] not in self._upstreams:
            server = real_ollama(4096) if found[1] == "11434" else in_background(ScriptedProvider().listening())
            self._upstreams[found[0]] = self._stack.enter_context(server)
        return self._upstreams[found[0]]

    def _in_postgres(self, command):
        """The tests' server already has a user named toolspeak, so the new one gets another name."""
        port = self._request.getfixturevalue("postgres").port
        self._variables |= {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "toolspeak", "PGPASSWORD": PASSWORD}
        command = re.sub(r"create\w+", lambda name: str(program(name[0])), command.replace("toolspeak", "team"))
        return f"yes {PASSWORD} | {command}"

    def _write_the_teams_config(self):
        self.run(f"llama-server -m {self._small} --port 8080")
        (text,) = blocks("docs/deployment.md", "toml")
        text = text.replace("toolspeak@10.0.0.9", "team@127.0.0.1").replace("0.0.0.0", "127.0.0.1")
        (self._folder / "team.toml").write_text(re.sub(r"10\.0\.0\.\d+:8080", f"127.0.0.1:{self._ports['8080']}", text))

    @contextmanager
    def _started(self, command):
        with (self._folder / "log").open("a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            with subprocess.Popen(["bash", "-c", command], cwd=self._folder, env=self._variables, **options) as process:
                try:
                    yield process
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

    def _log(self, command):
        return f"{command}\n{(self._folder / 'log').read_text(errors='replace')[-3000:]}"


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.parametrize("name", BLOCKS)
def test_each_command_succeeds_and_each_server_comes_up(name, tmp_path, request):
    with ExitStack() as stack:
        terminal = Terminal(tmp_path, stack, request)
        for command in BLOCKS[name]:
            terminal.run(command)
