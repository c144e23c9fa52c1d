"""What a shared journal costs, and what it gains to keep a conversation on one replica.

The journal's figures use a scripted engine, and results of 1 KB. The replicas are real engines.
"""

import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.progress import counted
from tests.support.gateway import gateway_for, in_background
from tests.support.processes import serving
from tests.support.real_engines import ENGINE_KEY, real_engine
from tests.support.samples import TOOLS, kimi_section, result, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.services import Postgres
from tests.support.stand_ins import kimi_vocabulary_stand_in
from tests.support.vendor import template

TURN = "<think>Now that I have read this table, we should ask about another port</think>" + kimi_section()
STEPS = 100
_RANDOM = random.Random(0)


def step(gateway, history, result_bytes=1000, **fields):
    reply = gateway.post_chat(messages=history, tools=TOOLS, **fields).json
    message = reply["choices"][0]["message"]
    history += [message, result(message["tool_calls"][0]["id"], _RANDOM.randbytes(result_bytes // 2).hex())]
    return reply["usage"]


def run(gateway, steps=STEPS):
    history = [user()]
    for _ in range(steps):
        step(gateway, history)


def cpu_seconds(pid):
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def cpu_of_a_turn(engine_url, journals, postgres):
    with ExitStack() as stack:
        gateways = {name: stack.enter_context(quietly(engine_url, *flags)) for name, flags in journals.items()}
        spent, database = {name: [] for name in gateways}, cpu_seconds(postgres.pid)
        for _ in counted(range(5), "Rounds"):
            for name, (process, gateway) in gateways.items():
                before = cpu_seconds(process.pid)
                run(gateway)
                spent[name].append(cpu_seconds(process.pid) - before)
        database = cpu_seconds(postgres.pid) - database
    for name, seconds in spent.items():
        print(f"The gateway's CPU time for a turn, {name}: {sorted(seconds)[2] / STEPS * 1000:.1f} ms")
    print(f"PostgreSQL's own: {database / 5 / STEPS * 1000:.1f} ms")


def memory_and_rate(engine_url, postgres):
    flags = "--journal", postgres.new_database(), "--journal-size", 16
    with quietly(engine_url, *flags) as (process, gateway), ThreadPoolExecutor(4) as clients:
        began, database = time.monotonic(), cpu_seconds(postgres.pid)
        for thousands in range(1, 11):
            list(clients.map(lambda _: run(gateway, 25), range(40)))
            print(
                f"After {thousands},000 turns: {psutil.Process(process.pid).memory_info().rss / 1e6:.0f} MB", flush=True
            )
        print(f"{10_000 / (time.monotonic() - began):.0f} turns a second, with the journal full for most of them")
        print(f"PostgreSQL's own CPU time for each: {(cpu_seconds(postgres.pid) - database) / 10:.1f} ms")


def quietly(engine_url, *flags):
    return serving("--engine", engine_url, *flags, stderr=subprocess.DEVNULL)


def tokens_read(model, in_turn):
    """Three runs of 40 steps go on side by side. The client replays the reasoning, so both ways give like prompts."""
    with ExitStack() as stack:
        urls = [stack.enter_context(real_engine("llama-9222", model, 65536, ["-np", 4])) for _ in range(2)]
        gateway = stack.enter_context(gateway_for(urls, engine_key=ENGINE_KEY, temperature=0, model_name="kimi"))
        histories, read = [[user(f"Task {number}.")] for number in range(3)], 0
        for number in counted(range(120), "Steps"):
            name = f"kimi@{urls[number % 2].removeprefix('http://')}" if in_turn else "kimi"
            usage = step(gateway, histories[number % 3], 200, model=name)
            read += usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    return read


if __name__ == "__main__":
    engine = ScriptedEngine(template("Kimi-K2-Thinking"))
    engine.script_for, engine.keeps_requests = lambda _: TURN, False
    with tempfile.TemporaryDirectory() as folder:
        with in_background(engine.listening()) as url, Postgres(Path(folder)) as postgres:
            journals = {"in memory": (), "SQLite": ("--journal", Path(folder, "journal.db"))}
            cpu_of_a_turn(url, journals | {"PostgreSQL": ("--journal", postgres.new_database())}, postgres)
            memory_and_rate(url, postgres)
        model, _ = kimi_vocabulary_stand_in(Path(folder, "kimi.gguf"), template("Kimi-K2-Thinking"), TURN)
        for way, in_turn in (("with affinity", False), ("round robin", True)):
            print(f"Prompt tokens read, {way}: {tokens_read(model.path, in_turn):,}")
