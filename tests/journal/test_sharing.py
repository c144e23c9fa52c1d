"""Gateways that share a journal, in each kind of store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle, islice

import pytest

from tests.support.gateway import gateway_for, in_background
from tests.support.processes import serving
from tests.support.real_engines import wait_until
from tests.support.samples import TOOLS, kimi_section, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.sdk_clients import STEPS
from tests.support.vendor import template
from toolspeak.journal.opening import open_journal


@pytest.fixture
def engine():
    engine = ScriptedEngine(template("Kimi-K2-Thinking"))
    with in_background(engine.listening()) as engine.url:
        yield engine


@pytest.fixture
def both(engine, journal):
    with ExitStack() as stack:
        yield [stack.enter_context(gateway_for(engine.url, engine, journal=journal)) for _ in range(2)]


def test_several_may_open_a_new_journal_at_once(journal):
    with ThreadPoolExecutor(6) as pool:
        for opened in list(pool.map(lambda _: open_journal(journal, 1 << 20), range(6))):
            with closing(opened):
                assert opened.summaries(1) == []


def test_any_gateway_recalls_any_turn_and_the_inspectors_agree(both, engine):
    for step in STEPS.values():
        history = [user()]
        for number, gateway in enumerate(both * 2):
            engine.play(f"<think>Thought {number}.</think>{kimi_section()}")
            step(gateway, history, TOOLS, False, f"{number}\0")
            assert engine.prompts[0].count("Thought ") == number
    first, second = (gateway.http("/inspector/news").json["ended"] for gateway in both)
    assert first == second and len(first["turns"]) == 12
    newest = both[0].http(f"/turns/{first['turns'][-1]['id']}").json
    assert newest["prompt"] == engine.prompts[0] and newest["difference"]
    assert len(both[1].http(f"/turns?before={newest['id']}").json) == 11


@pytest.mark.slow
def test_a_chain_finds_its_last_response_while_the_other_gateway_writes(both, engine):
    def chain(_):
        previous = None
        for gateway in islice(cycle(both), 25):
            answer = gateway.http("/v1/responses", {"input": "Go on.", "previous_response_id": previous})
            assert answer.status == 200, answer.text
            previous = answer.json["id"]

    engine.script_for = lambda _: "Done."
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(chain, range(4)))
    assert both[0].http("/v1/responses", {"input": "a", "previous_response_id": "resp_\0"}).status == 400


def test_anothers_turn_is_running_while_it_lives_and_killed_afterwards(engine, journal):
    def outcomes():
        return [turn["outcome"] for turn in second.http("/turns").json]

    engine.play(["Hm", Pause(60)])
    with (
        serving("--engine", engine.url, "--journal", journal) as (process, first),
        first.openai.chat.completions.create(model="any", messages=[user()], stream=True) as chunks,
    ):
        turn_id = next(chunks).id
        with gateway_for(engine.url, journal=journal) as second:
            assert wait_until(outcomes) == ["running"] and second.http(f"/turns/{turn_id}").json["outcome"] == "running"
            process.kill()
            assert wait_until(lambda: outcomes() == ["killed"])
