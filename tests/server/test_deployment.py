"""The manual's deployment, with every part real: nginx, two gateways, PostgreSQL and two llama.cpp engines."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anthropic
import openai
import psutil
import pytest

from tests.support.gateway import Gateway
from tests.support.processes import serving
from tests.support.real_engines import ENGINE_KEY, real_engine, wait_until
from tests.support.samples import ARGUMENTS, CALL, CALL_END, SECTION, SECTION_END, tool, user
from tests.support.sdk_clients import STEPS
from tests.support.services import nginx
from tests.support.stand_ins import stand_in
from tests.support.vendor import template

TURN = ["<think>", "Hmm.", "</think>", SECTION, CALL, "functions.f:0", ARGUMENTS, "{}", CALL_END, SECTION_END]
STEPS_IN_ALL, ENGINE_DIES_AT, GATEWAY_DIES_AT = 300, 100, 200


def port_of(url):
    return url.rpartition(":")[2]


@pytest.mark.slow
@pytest.mark.parametrize("api", [pytest.param(api, marks=[pytest.mark.full] * bool(n)) for n, api in enumerate(STEPS)])
def test_a_run_outlives_an_engine_and_a_gateway(api, postgres, tmp_path):
    model = stand_in(tmp_path / "kimi.gguf", template("Kimi-K2-Thinking"), scripts=[TURN]).path
    history, failed = [user()], []

    def take_a_step(number):
        try:
            assert STEPS[api](front, history, [tool("f")], number % 4 < 2, str(number)) == 1
        except (openai.APIError, anthropic.APIError):
            failed.append(number)

    def home():
        port = port_of(front.http("/turns?limit=1").json[0]["replica"])
        alive = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
        return next(child for child in alive if port in child.cmdline())

    def owner_of_the_running_turn():
        for process, gateway in gateways:
            newest = gateway.http("/turns?limit=1").json[0]
            if newest["outcome"] == "running" and "Another gateway" not in newest["ending"]:
                return process
        return None

    with ExitStack() as stack, ThreadPoolExecutor(1) as client:
        engines = [stack.enter_context(real_engine("embedded", model, 65536)) for _ in range(2)]
        options = ["--journal", postgres.new_database(), "--engine-key", ENGINE_KEY, "--temperature", 0]
        options += [f"--engine={url}" for url in engines]
        gateways = [stack.enter_context(serving(*options)) for _ in range(2)]
        front = Gateway(stack.enter_context(nginx(tmp_path, [port_of(gateway.url) for _, gateway in gateways])))
        for number in range(STEPS_IN_ALL + 1):
            if number not in (ENGINE_DIES_AT, GATEWAY_DIES_AT):
                take_a_step(number)
                continue
            if number == GATEWAY_DIES_AT:
                served = [gateway.http("/metrics").text.count("toolspeak_tool_calls_total{") for _, gateway in gateways]
            # The engine is frozen, so that the request is surely in flight when its engine or gateway dies.
            (engine := home()).suspend()
            step = client.submit(take_a_step, number)
            owner = wait_until(owner_of_the_running_turn)
            if number == ENGINE_DIES_AT:
                engine.kill()
            else:
                owner.kill()
                engine.resume()
            step.result()
        turns = front.http("/turns").json
        last = max(turns, key=lambda turn: turn["started"])
        prompt = front.http(f"/turns/{last['id']}").json["prompt"]
        exported = json.loads(front.http(f"/inspector/export?run={last['conversation']}").json["line"])

    assert failed == [GATEWAY_DIES_AT] and served == [1, 1]
    assert "Hmm." not in str(history) and prompt.count("<think>Hmm.</think>") == STEPS_IN_ALL - 1
    assert sum(message.get("reasoning_content") == "Hmm." for message in exported["messages"]) == STEPS_IN_ALL
    assert len(set(re.findall(r"call_[0-9a-f]{24}", str(history)))) == STEPS_IN_ALL
    assert sum(len(turn["calls"]) for turn in turns) == STEPS_IN_ALL
    assert [sum(kind in turn["repairs"] for turn in turns) for kind in ("moved", "recall-miss")] == [1, 0]
    assert (
        len({turn["conversation"] for turn in turns}) == 1 and [turn["outcome"] for turn in turns].count("killed") == 1
    )
