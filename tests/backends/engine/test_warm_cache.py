"""What the engine reads between an answer and the user's follow-up."""

import time
from contextlib import contextmanager

import pytest

from tests.support.costly import run_of
from tests.support.gateway import gateway_for, scripted_gateway, summary
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine, wait_until
from tests.support.samples import TOOLS, assistant, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.sdk_clients import STEPS
from tests.support.stand_ins import stand_in
from tests.support.vendor import template

RUN = run_of(40)
FOLLOW_UP = [*RUN, assistant(content="At six."), user("And tomorrow?")]
ANSWER = "<think>Enough.</think>At six."


@contextmanager
def warming(name="Kimi-K2-Thinking", **options):
    with scripted_gateway(ScriptedEngine(template(name)), **{"warm_cache": True, **options}) as gateway:
        yield gateway, gateway.engine


def stays_at(engine, requests):
    time.sleep(0.3)
    return len(engine.requests) == requests


@pytest.mark.parametrize("api", STEPS)
def test_the_follow_up_begins_with_all_that_was_warmed(api):
    call = '<|tool_call_begin|>functions.tides:0<|tool_call_argument_begin|>{"harbor": "A"}<|tool_call_end|>'
    with warming() as (gateway, engine):
        engine.play(
            f"<think>Look.</think><|tool_calls_section_begin|>{call}<|tool_calls_section_end|>", ANSWER, "a", "b", "c"
        )
        history = [user()]
        assert STEPS[api](gateway, history, TOOLS, True, "06:10") == 1 and stays_at(engine, 1)
        STEPS[api](gateway, history, TOOLS, True, "")
        wait_until(lambda: len(engine.requests) == 3)
        STEPS[api](gateway, history if api == "messages" else [*history, user("Go on.")], TOOLS, True, "")
    _, run, warmed, follow_up = engine.prompts[:4]
    assert "Look." in run and follow_up.startswith(warmed + "Go on.") and engine.requests[2]["n_predict"] == 1


def test_nothing_is_read_when_the_prefix_stays():
    with warming("Kimi-K2-Instruct") as (gateway, engine):
        engine.play("At six.", "a")
        gateway.chat(messages=RUN, tools=TOOLS)
        assert stays_at(engine, 1)


def test_it_waits_for_an_idle_engine_and_leaves_a_sleeping_one_alone():
    with warming() as (gateway, engine):
        engine.play(ANSWER, "a", ANSWER, "a")
        engine.has_another_client = True
        gateway.chat(messages=RUN)
        assert stays_at(engine, 1)
        engine.has_another_client = False
        wait_until(lambda: len(engine.requests) == 2)
        engine.props["is_sleeping"] = True
        gateway.chat(messages=RUN)
        assert stays_at(engine, 3)


def test_a_real_request_cancels_it_and_counting_tokens_does_not():
    with warming() as (gateway, engine):
        engine.play(ANSWER, [Pause(60)], "At seven.", "a")
        gateway.chat(messages=RUN)
        wait_until(lambda: len(engine.requests) == 2)
        assert gateway.http("/v1/messages/count_tokens", {"messages": [user()]}).status == 200 and not engine.hung_up
        assert summary(gateway.chat(messages=FOLLOW_UP))[1] == "At seven." and engine.hung_up == 1


def test_without_the_option_a_large_miss_is_named_with_its_cure(caplog):
    for name, is_named in (("Kimi-K2-Instruct", False), ("Kimi-K2-Thinking", True)):
        with warming(name, warm_cache=False) as (gateway, engine):
            engine.play("At six.", "At seven.")
            gateway.chat(messages=RUN)
            gateway.chat(messages=FOLLOW_UP)
            newest = gateway.http("/turns").json[0]
        assert ("cache-miss" in newest["repairs"], "--warm-cache" in caplog.text) == (is_named, is_named)


def test_a_real_engine_reads_only_the_follow_up(build, tmp_path, caplog):
    caplog.set_level("INFO", "toolspeak")
    model = stand_in(
        tmp_path / "m.gguf", template("Kimi-K2-Thinking"), scripts=[["<think>", "Enough.", "</think>", "At six."]]
    )
    with real_engine(build, model.path) as url, gateway_for(url, engine_key=ENGINE_KEY, warm_cache=True) as gateway:
        assert summary(gateway.chat(messages=RUN, temperature=0))[1] == "At six."
        wait_until(lambda: "warmed the cache" in caplog.text)
        usage = gateway.chat(messages=FOLLOW_UP, temperature=0).usage
    assert usage.prompt_tokens > 3000 and usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens < 30


@pytest.mark.slow
@pytest.mark.full
def test_a_real_engine_with_several_slots_keeps_what_it_had_read_when_cancelled(build, tmp_path, caplog):
    caplog.set_level("INFO", "toolspeak")
    model = stand_in(
        tmp_path / "m.gguf", template("Kimi-K2-Thinking"), scripts=[["<think>", "Enough.", "</think>", "At six."]]
    )
    run, slots = run_of(90), ("-np", 2, "-b", 512)
    with (
        real_engine(build, model.path, 65536, slots) as url,
        gateway_for(url, engine_key=ENGINE_KEY, warm_cache=True) as gateway,
    ):
        gateway.chat(messages=run, temperature=0)
        time.sleep(0.3)
        wait_until(lambda: "warmed" in caplog.text or any(slot["is_processing"] for slot in fetch(f"{url}/slots")))
        if "warmed" in caplog.text:
            pytest.skip("this engine had read it all before it could be cancelled")
        usage = gateway.chat(messages=[*run, *FOLLOW_UP[-2:]], temperature=0).usage
    assert usage.prompt_tokens_details.cached_tokens > 500
