"""The worst requests that are known, each sent while another client streams and another process has the journal's lock.

For each: the gateway's CPU time and peak memory, and the other stream's longest gap. The engine is scripted, in a
process of its own.
"""

import http.client
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from threading import Event

from aiohttp import web

from benchmarks.gateway import cpu_seconds
from tests.support import costly
from tests.support.gateway import in_background
from tests.support.processes import serving
from tests.support.samples import kimi_call, kimi_section, tool_with, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.vendor import template
from toolspeak.schemas.document import tidy

KIMI = "Kimi-K2-Thinking"
INVALID_CALL = kimi_call("submit", json.dumps(costly.tree(12, 20, leaf="no such kind")))
LONG_CALL = kimi_call("submit", json.dumps({"items": [{"b": 1}] * 2000}))


def asking(*schemas, text="Hi"):
    tools = [tool_with(schema, f"submit{number or ''}") for number, schema in enumerate(schemas)]
    return {"messages": [user(text)], "tools": tools}


REQUESTS = {
    "An invalid call to a union, at depth 12": (KIMI, lambda: asking(costly.union(20), text="call tree")),
    "A call to a tool with 2,000 patterns": (
        KIMI,
        lambda: asking(costly.with_patterns(2000, costly.WORDS), text="call items"),
    ),
    "A call with 2,000 items of a union of 5,000": (KIMI, lambda: asking(costly.wide_union(5000), text="call items")),
    **{f"Schema: {name}": (KIMI, lambda make=make: asking(*make())) for name, make in costly.SCHEMAS.items()},
    "The same kinds in tags": ("Qwen3.5-4B", lambda: asking(*costly.all_kinds())),
    "The same kinds for gpt-oss": ("openai-gpt-oss-120b", lambda: asking(*costly.all_kinds())),
    "10 MB of `[],`": (KIMI, lambda: {"messages": [user()], "x": [[]] * 2_500_000}),
    "The most values allowed": (KIMI, lambda: {"messages": [user()], "x": [[]] * 999_000}),
    "60 MB of text": (KIMI, lambda: {"messages": [user('word "é"\n' * 3_500_000)]}),
    "3,000 messages for gpt-oss": ("openai-gpt-oss-120b", lambda: {"messages": costly.run_of(1500)}),
    "39,000 messages and calls": (KIMI, lambda: {"messages": costly.run_of(13_000)}),
}


class Engine(ScriptedEngine):
    async def _complete(self, request):
        if request.content_length < 20 << 20:
            return await super()._complete(request)
        # Decoding this would hold up the other stream here, and not in the gateway.
        await request.release()
        return web.json_response({"error": {"type": "exceed_context_size_error", "message": "too long"}}, status=400)


def run_engine(name):
    def script_for(prompt):
        if "stream on" in prompt[-200:]:
            return [step for number in range(100_000) for step in (f"{number:<4}", Pause(0.01))]
        if "call items" in prompt:
            return kimi_section(LONG_CALL)
        return kimi_section(INVALID_CALL) if "call tree" in prompt else "Done."

    engine = Engine(template(name), context=1 << 30, **({} if name == KIMI else {"special": ["<none>"]}))
    engine.script_for, engine.keeps_requests = script_for, False
    with in_background(engine.listening()) as url:
        print(url, flush=True)
        sys.stdin.read()


@contextmanager
def locked_gateway(name):
    command = [sys.executable, "-m", __spec__.name, "engine", name]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as engine,
    ):
        options = ("--engine", engine.stdout.readline().strip(), "--journal", Path(folder, "journal"))
        with serving(*options, stderr=subprocess.DEVNULL) as served, closing(sqlite3.connect(options[-1])) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield served


def longest_gap(url, begun, done):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request(
            "POST", "/v1/chat/completions", json.dumps({"messages": [user("stream on")], "stream": True})
        )
        response, times = connection.getresponse(), []
        while not done.is_set() and response.readline():
            times.append(time.monotonic())
            begun.set()
    return max(later - earlier for earlier, later in pairwise(times))


def row(name, model, make):
    body, begun, done, answers = json.dumps(make()).encode(), Event(), Event(), []
    with locked_gateway(model) as (process, gateway), ThreadPoolExecutor() as pool:
        gap = pool.submit(longest_gap, gateway.url, begun, done)
        begun.wait()
        seconds = cpu_seconds(process, lambda: answers.append(gateway.http("/v1/chat/completions", body)))
        time.sleep(0.3)
        done.set()
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
        print(
            f"| {name} | {answers[0].status} | {seconds:.2f} s | {peak} MB | {gap.result() * 1e3:.0f} ms |", flush=True
        )


def check_the_union():
    for name, leaf in (("valid", "k19"), ("invalid", "no such kind")):
        validator, value = tidy({**costly.union(20), "title": name}).validator, costly.tree(12, 20, leaf)
        start = time.process_time()
        assert bool(validator.errors(value)) == (name == "invalid")
        seconds = time.process_time() - start
        tracemalloc.start()
        validator.errors(value)
        print(f"Checking the union, {name}: {seconds * 1e3:.1f} ms, {tracemalloc.get_traced_memory()[1] >> 10} KB")
        tracemalloc.stop()


if __name__ == "__main__":
    if sys.argv[1:2] == ["engine"]:
        run_engine(sys.argv[2])
    else:
        check_the_union()
        print("| Request | Status | CPU | Peak memory | Another stream's longest gap |")
        for name, request in REQUESTS.items():
            if all(word in name for word in sys.argv[1:]):
                row(name, *request)
