"""What the runtime does when some of its backends fail, and when an option does not fit its backend."""

import logging

import pytest

from tests.support.gateway import gateway_for, in_background, summary
from tests.support.processes import serving
from tests.support.real_engines import free_port, wait_until
from tests.support.scripted_engine import ScriptedEngine
from tests.support.scripted_provider import Error, ScriptedProvider, gateway_over
from tests.support.vendor import template
from toolspeak.backends.chat import backend
from toolspeak.config import Config
from toolspeak.errors import SetupError, UpstreamKeyError
from toolspeak.runtime import runtime
from toolspeak.runtime.setup import make_backends

NOWHERE = "http://127.0.0.1:1"


def names(gateway):
    return [model["id"] for model in gateway.http("/v1/models").json["data"]]


@pytest.mark.parametrize("fails_from_the_start", [False, True])
def test_a_model_list_that_answers_503_fails_no_turn(monkeypatch, fails_from_the_start):
    provider = ScriptedProvider()
    provider.listing_status = 503 if fails_from_the_start else 200
    monkeypatch.setattr(backend, "LIST_EVERY", 0)
    with gateway_over(provider) as gateway:
        provider.listing_status = 503
        provider.play("One.", "Two.")
        assert [summary(gateway.chat())[1] for _ in range(2)] == ["One.", "Two."]
        provider.listing_status, provider.cards = 200, [{"id": "new"}]
        assert names(gateway) == ["new"]


def test_a_refusal_is_remembered_for_a_model_that_is_not_listed_and_for_no_other():
    provider = ScriptedProvider({"id": "a"}, {"id": "b"})
    provider.script_for = lambda body: Error(400, "unknown: stream_options") if "stream_options" in body else "Hi."
    with gateway_over(provider) as gateway:
        assert [gateway.post_chat(model=model).status for model in ("secret", "secret", "a")] == [200] * 3
    assert [body["model"] for body in provider.requests] == ["secret"] * 3 + ["a"] * 2


@pytest.mark.parametrize("status", [401, 402, 429, 500])
def test_an_upstream_that_fails_at_the_start_is_tried_again_while_the_other_is_served(monkeypatch, caplog, status):
    good, bad = ScriptedProvider({"id": "good"}), ScriptedProvider({"id": "bad", "context_length": 777})
    good.play("Good.")
    bad.listing_status, bad.script_for = status, lambda _: Error(status, "not now")
    monkeypatch.setattr(runtime, "FIRST_PAUSE", 0.05)
    caplog.set_level(logging.INFO, "toolspeak")
    with (
        in_background(good.listening()) as good_url,
        in_background(bad.listening()) as bad_url,
        gateway_for((), models={"bad": {"upstream": bad_url}, "good": {"upstream": good_url}}) as gateway,
    ):
        assert gateway.post_chat(model="good").status == 200
        assert gateway.post_chat(model="bad").status == (502 if status == 500 else status)
        assert "trying again later" in caplog.text and "Serving bad" not in caplog.text
        bad.listing_status, bad.script_for = 200, lambda _: "Better."
        wait_until(lambda: "Serving bad" in caplog.text, 10)
        assert gateway.post_chat(model="bad").status == 200
        assert gateway.http("/v1/models/bad").json["context_length"] == 777


def test_the_start_fails_if_every_backend_does_or_an_option_is_wrong():
    provider, other = ScriptedProvider(), ScriptedProvider({"id": "a"}, {"id": "b"})
    provider.listing_status = 401
    with pytest.raises(UpstreamKeyError), gateway_over(provider):
        pass
    with (
        in_background(other.listening()) as url,
        pytest.raises(SetupError, match="has no model named 'c'"),
        gateway_for((), models={"a": {"upstream": url}, "c": {"upstream": url}}),
    ):
        pass


def test_the_second_engine_of_a_model_keeps_its_name_when_the_gateway_starts_without_the_first():
    first, second = (ScriptedEngine(template("Kimi-K2-Thinking"), name="kimi") for _ in range(2))
    first.script_for, second.script_for, port = lambda _: "First.", lambda _: "Second.", free_port()
    with (
        in_background(second.listening()) as url,
        serving("--engine", f"127.0.0.1:{port}", "--engine", url) as (_, gateway),
    ):
        name = f"kimi@{url.removeprefix('http://')}"
        assert gateway.post_chat(model=name).json["model"] == name
        with in_background(first.listening(port)):
            wait_until(lambda: gateway.post_chat(model=f"kimi@127.0.0.1:{port}").status == 200, 10)
            assert gateway.post_chat(model=name).json["model"] == name and names(gateway) == ["kimi"]
    assert (len(first.requests), len(second.requests)) == (1, 2)


@pytest.mark.parametrize(
    ("options", "warned"),
    [
        ({"upstream": NOWHERE, "warm_cache": True, "live_arguments": True}, ["--live-arguments", "--warm-cache"]),
        ({"upstream": NOWHERE, "engine_key": "k", "upstream_key": "k", "ctx_size": 9}, ["--engine-key"]),
        ({"engine": NOWHERE, "upstream_timeout": 5, "ctx_size": 9}, ["--ctx-size", "--upstream-timeout"]),
        ({"engine": NOWHERE, "engine_key": "k", "warm_cache": True, "retries": 0}, []),
        ({"engine": NOWHERE, "warm_cache": True, "upstream_key": "k", "models": {"a": {"upstream": NOWHERE}}}, []),
        ({"engine": NOWHERE, "models": {"a": {"upstream": NOWHERE, "warm_cache": True}}}, ["models.a.warm-cache"]),
    ],
)
def test_an_option_without_effect_is_warned_of_and_not_refused(caplog, options, warned):
    assert make_backends(Config(**options))
    assert [message.partition(" has no effect on ")[0] for message in caplog.messages] == warned


@pytest.mark.parametrize(("card", "is_warned"), [({"id": "a"}, True), ({"id": "a", "canonical_slug": "a"}, False)])
def test_a_reasoning_budget_is_warned_of_where_the_provider_takes_none(caplog, card, is_warned):
    with gateway_over(ScriptedProvider(card), reasoning_budget=100):
        assert ("--reasoning-budget has no effect" in caplog.text) == is_warned
