"""Runs PostgreSQL, nginx and an OTLP receiver from the folder that TOOLSPEAK_TEST_SERVICES names, on loopback."""

import os
import re
import secrets
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.support.real_engines import free_port, wait_until

PASSWORD = "s3cret-pa55word"


def program(name):
    if not (folder := os.environ.get("TOOLSPEAK_TEST_SERVICES")):
        pytest.skip(f"TOOLSPEAK_TEST_SERVICES does not name a folder with {name} in it; .ci/run makes one")
    return str(Path(folder, name))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self, folder):
        self.port, self._data = free_port(), folder / "data"
        (folder / "password").write_text(PASSWORD)
        options = ["--username=toolspeak", "--auth=scram-sha-256", f"--pwfile={folder / 'password'}", "--no-sync"]
        subprocess.run([*self._command("initdb"), *options], check=True, capture_output=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        subprocess.run([*self._command("pg_ctl"), "start", "-s", "-l", self._data / "log", "-o", options], check=True)

    def stop(self):
        subprocess.run([*self._command("pg_ctl"), "stop", "-s"], check=True)

    @property
    def pid(self):
        return int((self._data / "postmaster.pid").read_text().split()[0])

    def url(self, database="postgres"):
        return f"postgresql://toolspeak:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := 'journal_' + secrets.token_hex(4))}")
        return self.url(name)

    def _command(self, name):
        # PostgreSQL refuses to run as root. In a namespace it has another user's number, and the same files.
        return [
            *(["unshare", "--user", "--map-user=1000"] if os.getuid() == 0 else []),
            program(name),
            "-D",
            self._data,
        ]


@contextmanager
def nginx(folder, ports):
    """Run with the manual's own settings, in front of gateways at these ports."""
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")
    port, gateways = free_port(), iter(ports)
    (settings,) = re.findall(r"```nginx\n(.*?)```", manual, re.DOTALL)
    settings = re.sub(r"10\.0\.0\.\d+:8484", lambda _: f"127.0.0.1:{next(gateways)}", settings)
    settings = settings.replace("listen 80;", f"listen 127.0.0.1:{port};")
    folders = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    user = "user root root;" if os.getuid() == 0 else ""
    alone = f"{user} daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{alone} http {{ access_log off; {folders} {settings} }}")
    with subprocess.Popen([program("nginx"), "-c", folder / "nginx.conf", "-e", folder / "nginx.log"]) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
