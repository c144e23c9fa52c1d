"""Journals that commits 8fe7360 and 3b61750 wrote, with what those releases served from them."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.gateway import scripted_gateway
from tests.support.requests import K25_LIKE
from tests.support.samples import TOOLS
from tests.support.scripted_engine import ScriptedEngine
from tests.support.scripted_provider import OpenRouter, gateway_over

RELEASED = Path(__file__).parents[1] / "support" / "released"
RECORDED, WITH_RESPONSES = (
    json.loads((RELEASED / commit / "journal.json").read_text("utf-8")) for commit in ("8fe7360", "3b61750")
)
BROKEN_OFF = next(turn["id"] for turn in RECORDED["served"]["/turns"] if turn["outcome"] == "engine_error")


def journal_of(commit, folder):
    return Path(shutil.copy(RELEASED / commit / "journal.db", folder))


@pytest.fixture
def gateway(tmp_path):
    with scripted_gateway(ScriptedEngine(K25_LIKE), journal=journal_of("8fe7360", tmp_path)) as gateway:
        yield gateway


def as_far_as(expected, served):
    """Without the fields that have been added since."""
    if isinstance(expected, list):
        return [as_far_as(*pair) for pair in zip(expected, served, strict=True)]
    return {key: as_far_as(expected[key], served[key]) for key in expected} if isinstance(expected, dict) else served


def test_every_turn_and_case_is_served_as_it_was(gateway):
    assert len(RECORDED["served"]["/turns"]) == 6
    for route, expected in RECORDED["served"].items():
        served = gateway.http(route).json
        if "markers" in expected:
            served["markers"], expected["markers"] = sorted(served["markers"]), sorted(expected["markers"])
            assert (served.pop("sampling"), served.pop("images")) == ({}, [])
        if "stop" in expected and BROKEN_OFF in route:
            # That release claimed the token limit for a turn in which the model never stopped.
            expected["stop"] = expected.get("expect", {})["finish_reason"] = None
        assert as_far_as(expected, served) == expected, route


def test_its_conversation_goes_on_with_the_models_own_reasoning_and_bytes(gateway):
    gateway.engine.play("Enough.</think>Done.")
    assert gateway.http("/v1/chat/completions", RECORDED["next_request"]).status == 200
    assert gateway.engine.prompts == [RECORDED["next_prompt"]]
    assert "First thought." in RECORDED["next_prompt"] and "First thought." not in json.dumps(RECORDED["next_request"])
    assert len({turn["conversation"] for turn in gateway.http("/turns").json[:4]}) == 1


def test_stored_responses_and_a_running_turn_open_whole(tmp_path):
    with scripted_gateway(ScriptedEngine(K25_LIKE), journal=journal_of("3b61750", tmp_path)) as gateway:
        killed, *ended = gateway.http("/turns").json
        assert (killed["outcome"], len(ended)) == ("killed", 6)
        for route, expected in WITH_RESPONSES["served"].items():
            assert as_far_as(expected, ended if route == "/turns" else gateway.http(route).json) == expected, route
        gateway.engine.play("Enough.</think>Done.")
        assert gateway.http("/v1/responses", WITH_RESPONSES["chained_request"]).status == 200
    assert gateway.engine.prompts == [WITH_RESPONSES["chained_prompt"]]
    assert "A stored thought." in gateway.engine.prompts[0]


def test_an_upstream_gets_back_the_message_that_was_stored_for_it(tmp_path):
    provider = OpenRouter()
    provider.said = list(WITH_RESPONSES["upstream_said"])
    with gateway_over(provider, journal=journal_of("3b61750", tmp_path)) as gateway:
        assert gateway.post_chat(messages=WITH_RESPONSES["upstream_history"], tools=TOOLS).status == 200
    assert provider.requests[0]["messages"][1] == {"role": "assistant", "content": "", **provider.said[0]}
