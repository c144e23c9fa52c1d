"""toolspeak as a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.gateway import Gateway
from tests.support.real_engines import BUILDS, free_port, wait_until

COMMAND = [sys.executable, "-m", "toolspeak"]


def with_engine(build):
    """An environment in which this build is the one that toolspeak finds."""
    return {**os.environ, "PATH": str(Path(BUILDS[build]).parent) if BUILDS[build] else ""}


@contextmanager
def serving(*arguments, env=None, **options):
    port = free_port()
    environment = {**(env or os.environ), "TOOLSPEAK_PORT": str(port)}
    process = subprocess.Popen([*COMMAND, "serve", *map(str, arguments)], env=environment, **options)
    try:
        gateway = Gateway(f"http://127.0.0.1:{port}")
        wait_until(lambda: gateway.http("/health").status == 200, 60)
        yield process, gateway
    finally:
        process.terminate()
        process.wait()
