"""Runs an agent in the user's terminal, with a gateway in this process beside it.

The agent shares this process's group, so the terminal's keys reach it as they would from a shell. This process ignores
Ctrl-C while the agent runs, and writes nothing to the terminal. An engine has a session of its own. If this process is
killed, watchdogs end the agent and the engine.
"""

import asyncio
import json
import logging
import os
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import click
import msgspec

from toolspeak.backends.engine.child.process import start_watchdog
from toolspeak.cli.agents.catalog import AGENTS
from toolspeak.cli.agents.gateway import fetch, with_model
from toolspeak.cli.agents.invocations import Invocation
from toolspeak.cli.agents.settings import GatewayFacts
from toolspeak.cli.launch.report import LogFile, print_problems
from toolspeak.config import Config
from toolspeak.errors import SetupError
from toolspeak.journal.record import Summary
from toolspeak.server.guards import is_loopback
from toolspeak.server.launch import Server, run_until_signalled, tune_for_streaming
from toolspeak.server.streaming import Timeouts

log = logging.getLogger("toolspeak")

_SIGNALLED = 128
"""A shell reports a process that a signal ended with this number plus the signal's."""
_NOT_FOR_THE_AGENT = ("TOOLSPEAK_ENGINE_KEY", "TOOLSPEAK_UPSTREAM_KEY", "TOOLSPEAK_JOURNAL")
"""These may hold secrets, and the model can read the agent's environment."""


@dataclass(frozen=True)
class AgentRun:
    """Both ways to run return the exit status."""

    agent: str
    path: str
    arguments: Sequence[str]
    model: str | None

    def on_own_gateway(self, config: Config) -> int:
        turns: list[Summary] = []

        async def serve_the_agent() -> int:
            async with server.running(waits_for_servers=False) as url:
                gateway, registry = (
                    GatewayFacts(url, config.teams[0].key if config.teams else "none"),
                    server.runtime.registry(),
                )
                if routes := await registry.available():
                    route = await registry.find(self.model) if self.model else routes[0]
                    if not route.model.format:
                        log.info("Loading %s", route.name)
                    await server.runtime.expect(self.agent, route)
                served = await asyncio.to_thread(with_model, gateway, self.model)
                tune_for_streaming()
                click.echo(f"The inspector is at {url}/ and the log is in {log_file.path}", err=True)
                log_file.leave_the_terminal()
                return await self._run(served)

        with LogFile() as log_file:
            server = Server(config, Timeouts(drain=0), self.agent)
            server.runtime.listeners.append(lambda record: turns.append(record.summary))
            status = run_until_signalled(serve_the_agent)
        print_problems(turns, f"The log is in {log_file.path}")
        return _SIGNALLED + signal.SIGINT if status is None else status

    def on_running_gateway(self, gateway: GatewayFacts) -> int:
        served = with_model(gateway, self.model)
        earlier = {turn["id"] for turn in fetch(served, "/turns?limit=100")}
        click.echo(f"The inspector is at {served.url}/", err=True)
        status = run_until_signalled(lambda: self._run(served))
        try:
            listed = msgspec.convert(fetch(served, "/turns"), list[Summary])
        except click.ClickException as error:
            click.echo(f"The run's problems are not known, because {error.message}.", err=True)
        else:
            turns = [turn for turn in listed if turn.id not in earlier and turn.model in (served.model, "")]
            print_problems(turns[::-1], "Other clients of this gateway may have caused some of these.")
        return _SIGNALLED + signal.SIGINT if status is None else status

    async def _run(self, served: GatewayFacts) -> int:
        with TemporaryDirectory(prefix="toolspeak-") as folder:
            invocation = self._invocation(served, Path(folder))
            command = [self.path, *invocation.arguments, *self.arguments]
            try:
                process = subprocess.Popen(command, env=_environment(invocation, served.url))
            except OSError as error:
                raise SetupError(f"cannot run {self.path}: {error.strerror}") from None
            _leave_signals_to(process)
            watchdog = await start_watchdog(process.pid, Path(folder))
            status = await asyncio.to_thread(process.wait)
            watchdog.terminate()
            await watchdog.wait()
        return status if status >= 0 else _SIGNALLED - status

    def _invocation(self, served: GatewayFacts, folder: Path) -> Invocation:
        def save(name: str, content: object) -> str:
            (path := folder / f"{name}.json").write_text(json.dumps(content))
            return str(path)

        agent = AGENTS[self.agent]
        assert agent.program
        return agent.program.invocation(agent.settings(served, save), served, folder)


def _environment(invocation: Invocation, url: str) -> dict[str, str]:
    variables = {**os.environ, **dict.fromkeys(_NOT_FOR_THE_AGENT), **invocation.variables}
    if is_loopback(host := urlsplit(url).hostname or ""):
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        direct = direct if direct == "*" else ",".join(filter(None, (direct, host)))
        variables |= {"NO_PROXY": direct, "no_proxy": direct}
    return {name: str(value) for name, value in variables.items() if value is not None}


def _leave_signals_to(process: "subprocess.Popen[bytes]") -> None:
    """Ignore the signals that the terminal sends to the agent too, and pass on those that only this process gets."""

    def handle(number: int, _: object) -> None:
        if signal.Signals(number).name in ("SIGTERM", "SIGHUP"):
            process.send_signal(number)

    # These stay in place after the agent has ended, so that one Ctrl-C too many does not interrupt the cleaning up.
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP"):
            signal.signal(number, handle)
