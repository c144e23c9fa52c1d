"""Engines and clients that fail, and what the other side then sees."""

import asyncio
import json
import random
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median_low

import aiohttp
import psutil
import pytest

from tests.support.gateway import Gateway, gateway_for, in_background, scripted_gateway, summary
from tests.support.processes import COMMAND, serving, with_engine
from tests.support.real_engines import free_port, wait_until
from tests.support.requests import ROUTES, post
from tests.support.samples import TOOLS, assistant, hermes_call, history_call, kimi_call, kimi_section, result, user
from tests.support.scripted_engine import Die, Pause, Refuse, ScriptedEngine
from tests.support.stand_ins import stand_in
from tests.support.vendor import template
from toolspeak.server.streaming import Timeouts


@pytest.fixture
def engine():
    return ScriptedEngine(template("Kimi-K2-Thinking"))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "fault",
    [
        Die,
        b"data: {not json\n\n",
        b'data: {"content": 5}\n\n',
        b'data: {"content": "\xff"}\n\n',
        b"<html>Bad gateway</html>\n",
        b'data: {"error": {"message": "out of memory"}}\n\n',
        b'data: {"stop": true}\n\n',
    ],
    ids=["dies", "no-json", "wrong-type", "no-utf8", "html", "error", "no-reason"],
)
def test_an_engine_that_fails_mid_stream_gives_an_error_and_no_call(kimi, route, stream, fault):
    kimi.engine.play(["Text." + kimi_section(), fault], "Fine.")
    tools = [{"name": "tides", "input_schema": {}}] if "messages" in route else TOOLS
    answer = post(kimi, route, tools=tools, stream=stream)
    assert answer.status == (200 if stream else 502)
    assert "the engine at" in json.dumps(answer.events[-1] if stream else answer.json)
    for ending in ("Ellery", "[DONE]", "response.completed", "message_stop"):
        assert ending not in answer.text
    assert summary(kimi.chat())[1] == "Fine."


def test_an_engines_refusal_keeps_a_fitting_status(kimi, stream):
    kimi.engine.play(Refuse(503, {"message": "Loading model"}), Refuse(500, {"message": "boom"}), Refuse(401, {}))
    answers = [kimi.post_chat(stream=stream) for _ in range(3)]
    assert [answer.status for answer in answers] == [503, 502, 502]
    assert "--engine-key" in answers[2].text


def test_the_gateway_waits_for_an_engine_that_is_absent_and_then_loading(engine):
    port, own_port = free_port(), free_port()
    command = [*COMMAND, "serve", "--engine", f"127.0.0.1:{port}/v1", "--port", str(own_port)]
    gateway, engine.loading = Gateway(f"http://127.0.0.1:{own_port}"), True
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "cannot reach the engine" in process.stderr.readline()
            with in_background(engine.listening(port)):
                assert (gateway.http("/health").status, gateway.post_chat().status) == (503, 503)
                engine.loading = False
                assert any(line.startswith("Serving kimi-k2-thinking") for line in process.stderr)
                assert gateway.http("/health").status == 200
        finally:
            process.terminate()


def test_an_engine_that_goes_down_and_comes_back_with_another_model(engine):
    port, other = free_port(), ScriptedEngine(template("Qwen-Qwen3-0.6B"), special=["<|im_start|>"], name="qwen")
    first_life = in_background(engine.listening(port))
    with gateway_for(first_life.__enter__()) as gateway:
        first_life.__exit__(None, None, None)
        assert (gateway.http("/health").status, gateway.post_chat(stream=True).status) == (503, 503)
        with in_background(other.listening(port)):
            other.play(hermes_call())
            reply = gateway.chat(tools=TOOLS)
    assert (reply.model, summary(reply)[3]) == ("qwen", "tool_calls") and other.prompts[0].startswith("<|im_start|>")


@pytest.mark.slow
def test_an_engine_that_we_own_is_restarted(build, tmp_path):
    model = stand_in(tmp_path / "m.gguf", template("Kimi-K2-Thinking"), scripts=[["Hello."]])
    with serving(model.path, "--ctx-size", 512, env=with_engine(build)) as (process, gateway):
        (engine,) = [child for child in psutil.Process(process.pid).children() if child.net_connections()]
        engine.kill()
        wait_until(lambda: not engine.is_running() and gateway.http("/health").status == 200)
        assert summary(gateway.chat())[1] == "Hello."
        assert len(psutil.Process(process.pid).children()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("signals", [1, 2])
def test_sigterm_drains_and_a_second_one_ends_turns_with_an_error(engine, signals):
    engine.play(["One ", Pause(1 if signals == 1 else 60), "two."])
    with (
        in_background(engine.listening()) as url,
        serving("--engine", url) as (process, gateway),
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(gateway.post_chat, stream=True)
        wait_until(lambda: engine.running)
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: gateway.http("/health").status == 503)
        if signals == 2:
            process.send_signal(signal.SIGTERM)
        assert ('"finish_reason":"stop"' if signals == 1 else "shutting down") in running.result().text
        assert process.wait(10) == 0


def test_a_client_that_stops_reading_is_dropped_and_frees_the_engine(engine):
    endless = b'data: {"content": "%b", "tokens_predicted": 1}\n\n' % (b"x" * 60_000)
    engine.play([endless] * 2000 + [Pause(60)])
    with scripted_gateway(engine, timeouts=Timeouts(keep_alive=0.05, stuck_client=0.3)) as gateway:
        body = json.dumps({"messages": [user()], "stream": True}).encode()
        with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as client:
            client.sendall(
                b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
                % (len(body), body)
            )
            wait_until(lambda: engine.hung_up, 20)


@pytest.mark.slow
def test_small_requests_are_served_while_a_huge_one_is_prepared(engine):
    engine.script_for, engine.props["default_generation_settings"]["n_ctx"] = lambda _: "Fine.", 1 << 30
    steps = [(assistant(history_call(str(n))), result(str(n), "x < y\n" * 300)) for n in range(8000)]
    with (
        in_background(engine.listening()) as url,
        serving("--engine", url) as (_, gateway),
        ThreadPoolExecutor() as pool,
    ):
        huge, served = pool.submit(gateway.post_chat, messages=[user(), *(m for step in steps for m in step)]), 0
        while not any(len(body["prompt"]) > 10**6 for body in engine.requests) and not huge.done():
            served += gateway.post_chat().status == 200
        assert huge.result().status == 200 and served >= 3


async def one_stream(session, url, number, hang_up_after):
    request = {"messages": [user(f"[{number}]")], "tools": TOOLS, "stream": True}
    deltas = []
    async with session.post(f"{url}/v1/chat/completions", json=request) as response:
        async for line in response.content:
            deltas += (
                [c["delta"] | {"end": c["finish_reason"]} for c in json.loads(line[5:])["choices"]]
                if line.startswith(b"data: {")
                else []
            )
            if len(deltas) == hang_up_after:
                return
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == f"{number:04}" * 20
    assert [c["function"]["arguments"] for d in deltas for c in d.get("tool_calls", ())] == [
        f'{{"harbor": "{number}"}}'
    ]
    assert deltas[-1]["end"] == "tool_calls"


@pytest.mark.slow
@pytest.mark.full
def test_five_hundred_streams_with_hang_ups_are_not_mixed_up_and_memory_stays_level(engine):
    def script_for(prompt):
        number = int(prompt.rpartition("[")[2].partition("]")[0])
        block = kimi_section(kimi_call(arguments=f'{{"harbor": "{number}"}}'))
        return ["<think>", *[f"{number:04}", Pause(0.1)] * 20, "</think>" + block]

    async def wave(url):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(
                *(one_stream(session, url, n, rng.choice([None, None, rng.randint(1, 20)])) for n in range(500))
            )

    rng, engine.script_for, engine.keeps_requests, sizes = random.Random(0), script_for, False, []
    with (
        in_background(engine.listening()) as url,
        serving("--engine", url, "--journal-size", 2, stderr=subprocess.DEVNULL) as (process, gateway),
    ):
        for _ in range(5):
            asyncio.run(wave(gateway.url))
            wait_until(lambda: not engine.running)
            sizes.append(psutil.Process(process.pid).memory_info().rss >> 20)
    print("MiB after each wave:", sizes)
    # A leak grows with every wave. One wave with a longer backlog only raises the allocator's high-water mark.
    growth = [after - before for before, after in pairwise(sizes)]
    assert engine.hung_up > 500 and median_low(growth) < 5
