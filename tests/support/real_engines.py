"""Runs llama.cpp builds: the embedded one, and each llama-server in TOOLSPEAK_TEST_ENGINES or else on PATH."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.mlx_models import as_mlx_folder
from toolspeak.backends.engine import child
from toolspeak.backends.engine.adapters.llama.settings import option_value

ENGINE_KEY = "engine-key"

_servers = os.environ.get("TOOLSPEAK_TEST_ENGINES") or shutil.which("llama-server") or ""
BUILDS = {"embedded": None} | {Path(path).parents[1].name: path for path in _servers.split(os.pathsep) if path}


def chosen_builds():
    """For a benchmark: those that its command line names, or all."""
    if unknown := set(sys.argv[1:]) - BUILDS.keys():
        sys.exit(f"There is no build {', '.join(unknown)}. With TOOLSPEAK_TEST_ENGINES there are: {', '.join(BUILDS)}")
    return sys.argv[1:] or list(BUILDS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(url, body=None, key=ENGINE_KEY):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=300) as response:
        return json.load(response)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if outcome := condition():
                return outcome
        time.sleep(0.02)
    raise TimeoutError(f"{condition} did not come true in {seconds} s")


@contextmanager
def real_engine(build, model, context=16384, arguments=()):
    """A stock server: no --special, and the template that is in the GGUF. With no model it is a router."""
    port = free_port()
    if build == "mlx":
        command = [sys.executable, "-m", f"{child.__name__}.mlx", as_mlx_folder(model), model.name, port, context, ""]
    elif server := BUILDS[build]:
        command = [
            server,
            *(["-m", model] if model else []),
            "--port",
            port,
            "-c",
            context,
            "-np",
            1,
            "-t",
            1,
            "--jinja",
            *arguments,
        ]
    else:
        command = [
            sys.executable,
            "-P",
            Path(child.__file__).with_name("embedded.py"),
            model,
            port,
            context,
            option_value(list(map(str, arguments)), "--mmproj"),
        ]
    environment = {**os.environ, "LLAMA_API_KEY": ENGINE_KEY, "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as no_models:
        environment |= dict.fromkeys(("LLAMA_CACHE", "HF_HUB_CACHE"), no_models)
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            url = f"http://127.0.0.1:{port}"
            wait_until(
                lambda: process.poll() is not None or fetch(f"{url}/{'v1/models' if build == 'mlx' else 'health'}"), 120
            )
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(log.read().decode(errors="replace")[-2000:])
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # A router has children.
            process.wait()
