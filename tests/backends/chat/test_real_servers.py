"""The starter's trained weights, in a real Ollama and behind llama-server's own Chat endpoint."""

import json

import pytest

from tests.support.gateway import gateway_for
from tests.support.ollama import real_ollama
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine
from tests.support.samples import user
from tests.support.sdk_clients import STEPS
from tests.support.trained import converted_by_toolspeak
from toolspeak.cli.demo_task import TOOLS
from toolspeak.errors import SetupError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ollama():
    with real_ollama(context=1024) as url:
        yield url


@pytest.fixture(scope="module")
def llama_server():
    with real_engine("embedded", converted_by_toolspeak(), 2048) as url:
        yield url


@pytest.mark.parametrize("server", ["ollama", "llama_server"])
def test_a_tool_loop_in_each_api(request, server):
    url = request.getfixturevalue(server)
    with gateway_for((), upstream=url, upstream_key=ENGINE_KEY, temperature=0, max_tokens=100) as gateway:
        for number, step in enumerate(STEPS.values()):
            history, result = [user("What is the weather in Lisbon?")], '{"celsius": 23, "sky": "foggy"}'
            assert step(gateway, history, TOOLS, number % 2 == 0, result) == 1
            assert "get_weather" in json.dumps(history[1:]) and "Lisbon" in json.dumps(history[1:])
            asked = len(history)
            assert step(gateway, history, TOOLS, number % 2 == 1, result) == 0
            assert "23" in json.dumps(history[asked:])
        assert all(turn["usage"]["prompt_tokens"] > 100 for turn in gateway.http("/turns").json)


@pytest.mark.parametrize(
    "history",
    [[user("tide " * 1500)], [user("tide " * 1500), {"role": "assistant", "content": "Yes."}, user("And?")]],
    ids=["a long message", "a long history"],
)
def test_ollama_refuses_a_prompt_that_it_would_cut(ollama, history):
    with gateway_for((), upstream=f"{ollama}/v1") as gateway:
        answer = gateway.post_chat(messages=history)
    assert answer.status == 400
    assert all(part in answer.text for part in ("prompt is too long", "1024 tokens", "--ctx-size"))


def test_ollamas_context_can_be_set_and_is_told_to_clients(ollama):
    with gateway_for((), upstream=ollama, ctx_size=512) as gateway:
        (model,) = gateway.http("/v1/models").json["data"]
        assert gateway.post_chat(model="starter", max_tokens=1, reasoning_effort="low").status == 200
    assert model["context_length"] == fetch(f"{ollama}/api/ps")["models"][0]["context_length"] == 512


def test_as_an_engine_ollama_is_refused_with_the_option_that_takes_it(ollama):
    with pytest.raises(SetupError, match="--upstream"), gateway_for(ollama):
        pass
