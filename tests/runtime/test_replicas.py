"""Engines that serve one model share its conversations, and take over each other's turns."""

from contextlib import ExitStack

import pytest

from tests.support.gateway import gateway_for, in_background, summary
from tests.support.samples import TOOLS, kimi_section, user
from tests.support.scripted_engine import Die, Pause, Refuse, ScriptedEngine
from tests.support.sdk_clients import chat_step
from tests.support.vendor import template

TURN = f"<think>A thought.</think>Looking.{kimi_section()}"


@pytest.fixture
def engines():
    """Each has `stop`. They have different names of their own for the model."""
    with ExitStack() as stack:
        engines = [ScriptedEngine(template("Kimi-K2-Thinking"), name=f"kimi-{n}.gguf") for n in range(2)]
        for engine in engines:
            own = stack.enter_context(ExitStack())
            engine.url, engine.stop = own.enter_context(in_background(engine.listening())), own.close
            engine.address, engine.script_for = engine.url.removeprefix("http://"), lambda _: TURN
        yield engines


def over(engines, **options):
    return gateway_for(None, models={"kimi": {"engine": [engine.url for engine in engines]}}, **options)


def counts(engines):
    return [len(engine.requests) for engine in engines]


def test_conversations_are_spread_and_stay_on_every_gateway(engines, journal):
    histories = [[user(f"Task {n}.")] for n in range(4)]
    with over(engines, journal=journal) as first, over(engines[::-1], journal=journal) as second:
        for gateway, order in ((first, histories), (second, histories), (first, histories[::-1])):
            for history in order:
                chat_step(gateway, history, TOOLS, False, "ok")
        assert [model.id for model in first.openai.models.list()] == ["kimi"]
        assert {turn["replica"] for turn in first.http("/turns").json} == {engine.address for engine in engines}
    tasks = [{prompt.partition("Task ")[2][0] for prompt in engine.prompts} for engine in engines]
    assert tasks == [{"0", "2"}, {"1", "3"}]


def test_a_new_conversation_avoids_the_replica_that_any_gateway_keeps_busy(engines, journal):
    engines[0].script_for = lambda _: ["Hm", Pause(60)]
    with (
        over(engines, journal=journal) as first,
        over(engines, journal=journal) as second,
        first.openai.chat.completions.create(model="kimi", messages=[user()], stream=True),
    ):
        first.http("/turns")  # This waits until the journal has the running turn.
        for gateway in (first, first, second, second):
            gateway.chat()
    assert counts(engines) == [1, 4]


def test_a_replica_can_be_pinned_and_one_that_is_down_is_passed_over_with_the_reasoning_recalled(engines):
    history, pinned = [user()], f"kimi@{engines[0].address}"
    with over(engines) as gateway:
        chat_step(gateway, history, TOOLS, False, "ok")
        assert [gateway.post_chat(model=name).status for name in (pinned, pinned, "kimi@a:1")] == [200, 200, 404]
        assert counts(engines) == [3, 0]
        engines[0].stop()
        chat_step(gateway, history, TOOLS, False, "ok")
        assert "A thought." in engines[1].prompts[0] and gateway.post_chat(model=pinned).status == 503
        assert gateway.http("/v1/messages/count_tokens", {"messages": [user()]}).status == 200
        engines[1].stop()
        assert (gateway.post_chat().status, gateway.http("/health").status) == (503, 503)


@pytest.mark.parametrize("live", [False, True], ids=["held", "live"])
def test_a_turn_goes_on_from_wherever_its_engine_dies(engines, stream, live):
    def script_for(prompt):
        kept = prompt.rpartition("<|im_middle|>")[2]
        return TURN.removeprefix(kept) if sum(counts(engines)) % 2 == 0 else [*pieces[:cut], Die]

    pieces = engines[0].pieces(TURN)
    engines[0].script_for = engines[1].script_for = script_for
    with over(engines, live_arguments=live) as gateway:
        for cut in range(len(pieces) + 1):  # noqa: B007
            reply = summary(gateway.chat(stream, tools=TOOLS))
            assert reply == ("A thought.", "Looking.", [("tides", {"harbor": "Ellery"})], "tool_calls")
            assert gateway.http("/turns?limit=1").json[0]["repairs"] == ["moved"]
    assert sum(counts(engines)) == 2 * (len(pieces) + 1)


@pytest.mark.parametrize(("script", "requests"), [(["Hm", Die], 2), (Refuse(400, {"message": "No."}), 1)])
def test_each_replica_is_tried_once_and_a_refusal_is_not_taken_elsewhere(engines, script, requests):
    engines[0].script_for = engines[1].script_for = lambda _: script
    with over(engines) as gateway:
        assert (gateway.post_chat().status, sum(counts(engines))) == (502, requests)


def test_another_template_under_the_same_name_is_no_replica(engines):
    engines[1].props["chat_template"] = template("Kimi-K2-Instruct")
    with gateway_for([engine.url for engine in engines], model_name="kimi") as gateway:
        assert [model.id for model in gateway.openai.models.list()] == ["kimi", f"kimi@{engines[1].address}"]
        assert [gateway.post_chat(model="kimi").status for _ in range(2)] == [200, 200] and counts(engines) == [2, 0]
