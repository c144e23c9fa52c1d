"""An engine that toolspeak starts and owns: on loopback, behind a random key, and gone when toolspeak is."""

import asyncio
import os
import secrets
import shutil
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from toolspeak.errors import SetupError
from toolspeak.models.weights import Weights

_HERE = Path(__file__).parent


class ChildEngine:
    def __init__(self, weights: Weights, context: int | None, arguments: Sequence[str]) -> None:
        self.key = secrets.token_urlsafe(24)
        self.port = _free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.model = weights.model
        self.arguments = tuple(arguments)
        self._command = _command(weights, self.port, context, arguments)
        self._log: deque[str] = deque(maxlen=25)
        self._processes: list[Process] = []
        self._reader: asyncio.Task[None] | None = None

    @property
    def latest_line(self) -> str:
        return self._log[-1] if self._log else ""

    async def start(self) -> None:
        self._log.clear()
        # A session of its own keeps the terminal's Ctrl-C from stopping the engine before running turns have ended.
        engine = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            env={**os.environ, "LLAMA_API_KEY": self.key},
            start_new_session=True,
        )
        self._processes = [engine]
        self._processes.append(await start_watchdog(engine.pid))
        self._reader = asyncio.create_task(self._read_log(engine))

    async def exited(self) -> SetupError:
        """Wait for the engine to exit, and return an error with the last lines of its log."""
        assert self._reader
        status = await self._processes[0].wait()
        await asyncio.wait([self._reader], timeout=2)
        return SetupError(f"the engine exited with status {status}. It said:\n" + "\n".join(self._log))

    async def stop(self) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.terminate()
        for process in self._processes:
            try:
                await asyncio.wait_for(process.wait(), 5)
            except TimeoutError:
                process.kill()
                await process.wait()
        self._processes = []

    async def _read_log(self, engine: Process) -> None:
        assert engine.stdout
        unfinished = b""
        while chunk := await engine.stdout.read(1 << 16):
            *lines, unfinished = (unfinished[-2000:] + chunk).split(b"\n")
            self._log.extend(line.decode(errors="replace").rstrip()[:500] for line in lines if line.strip())
        if unfinished.strip():
            self._log.append(unfinished.decode(errors="replace")[:500])


async def start_watchdog(pid: int, *folders: Path) -> Process:
    """Start a process that ends another and deletes its folders if toolspeak dies. Terminate it to call that off."""
    command = (sys.executable, "-I", "-S", str(_HERE / "watchdog.py"), str(pid), *map(str, folders))
    return await asyncio.create_subprocess_exec(*command, stdin=PIPE, start_new_session=True)


def require_engine(arguments: Sequence[str]) -> str | None:
    """Return the path of llama-server, or None for the embedded engine. This raises if there is neither."""
    if server := shutil.which("llama-server"):
        return server
    if arguments:
        raise SetupError("arguments after -- are for llama-server, which is not on PATH")
    if not find_spec("xllamacpp"):
        raise SetupError(
            "there is no engine to run the model with. Put llama.cpp's llama-server on PATH, "
            "or install toolspeak again with its `embedded` extra."
        )
    return None


def chooses_projector(arguments: Sequence[str]) -> bool:
    options = {"-mm", "--mmproj", "-mmu", "--mmproj-url", "--no-mmproj", "--no-mmproj-auto"}
    return not options.isdisjoint(arguments) or "LLAMA_ARG_MMPROJ" in os.environ


def _command(weights: Weights, port: int, context: int | None, arguments: Sequence[str]) -> list[str]:
    model, projector = str(weights.model), str(weights.projector or "")
    if server := require_engine(arguments):
        size = ["--ctx-size", str(context)] if context else []
        sight = ["--mmproj", projector] if projector else []
        # toolspeak's own arguments come last, so that they override the user's.
        return [server, "--model", model, *size, *sight, *arguments, "--host", "127.0.0.1", "--port", str(port)]
    return [sys.executable, "-P", str(_HERE / "embedded.py"), model, str(port), str(context or 0), projector]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
