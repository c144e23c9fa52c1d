"""An engine that toolspeak starts and owns: on loopback, behind a random key, and gone when toolspeak is."""

import asyncio
import os
import secrets
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from toolspeak.errors import SetupError

KEY_VARIABLE = "LLAMA_API_KEY"
"""llama-server reads its key from this variable, and so does the MLX process."""
_HERE = Path(__file__).parent


class ChildEngine:
    def __init__(self, model: Path, command: Callable[[int], list[str]], arguments: Sequence[str] = ()) -> None:
        """`command` makes the command line for a port. `arguments` are those in it that the user gave."""
        self.key = secrets.token_urlsafe(24)
        self.port = _free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.model = model
        self.arguments = tuple(arguments)
        self._command = command(self.port)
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
            env={**os.environ, KEY_VARIABLE: self.key},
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


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
