"""The starter's trained weights, on real engines."""

import json

import pytest

from tests.support.gateway import gateway_for
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine
from tests.support.samples import user
from tests.support.sdk_clients import STEPS
from tests.support.trained import converted_by_llama_cpp, converted_by_toolspeak
from toolspeak.cli.demo_task import TOOLS
from toolspeak.models.weights import STARTER

pytestmark = pytest.mark.slow

AWKWARD = "It's 12345.67 €, isn't it?\r\n\n\tdef f(x):  return x**2 # 東京 🙂 <tool_call><|end_of_text|></think>"


def tokens_and_greedy_text(model):
    with real_engine("embedded", model, 2048) as url:
        tokens = fetch(f"{url}/tokenize", {"content": AWKWARD, "add_special": True})["tokens"]
        request = {"messages": [user("Explain the tides.")], "temperature": 0, "max_tokens": 40}
        return tokens, fetch(f"{url}/v1/chat/completions", request)["choices"][0]["message"]["content"]


def test_the_conversion_agrees_with_llama_cpps_own():
    tokens, text = tokens_and_greedy_text(converted_by_toolspeak())
    assert (tokens, text) == tokens_and_greedy_text(converted_by_llama_cpp(STARTER))
    assert "Moon" in text or "moon" in text


def test_the_earlier_starter_is_still_served_by_its_name():
    assert "tide" in tokens_and_greedy_text(converted_by_toolspeak("HuggingFaceTB/SmolLM2-360M-Instruct"))[1].lower()


@pytest.fixture(scope="module")
def starter():
    with (
        real_engine("embedded", converted_by_toolspeak(), 4096) as url,
        gateway_for(url, engine_key=ENGINE_KEY, temperature=0) as gateway,
    ):
        yield gateway


@pytest.mark.parametrize("api", STEPS)
def test_it_chooses_a_call_and_answers_from_the_result(starter, api, stream):
    history, result = [user("What is the weather in Lisbon?")], '{"celsius": 23, "sky": "foggy"}'
    assert STEPS[api](starter, history, TOOLS, stream, result) == 1
    assert "get_weather" in json.dumps(history[1:]) and "Lisbon" in json.dumps(history[1:])
    asked = len(history)
    assert STEPS[api](starter, history, TOOLS, stream, result) == 0
    assert "23" in json.dumps(history[asked:]) and "fog" in json.dumps(history[asked:])
