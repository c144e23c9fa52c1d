"""The starter's trained weights, in a real Ollama and behind llama-server's own Chat endpoint."""

import json
from urllib.error import HTTPError

import pytest

from tests.support.gateway import gateway_for
from tests.support.ollama import real_ollama
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine
from tests.support.samples import assistant, history_call, result, tool_with, user
from tests.support.sdk_clients import STEPS
from tests.support.stand_ins import stand_in
from tests.support.trained import converted_by_toolspeak
from tests.support.vendor import template
from toolspeak.backends.chat.adapters.ollama import Ollama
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


def test_ollama_shows_the_model_what_a_schema_says_and_gives_logprobs(ollama, monkeypatch):
    """Ollama has a request field with which it answers with its prompt, and the test adds that to our own request."""
    crate = {"type": "object", "properties": {"jars": {"type": "integer", "minimum": 37}}}
    properties = {
        "crate": {"$ref": "#/$defs/Crate"},
        "kind": {"const": "plum"},
        "any": True,
        "size": {"oneOf": [{"enum": ["tiny"]}, {"type": "null"}]},
    }
    schema = {
        "type": ["object"],
        "properties": properties | {"label": {"type": "string", "required": True}},
        "$defs": {"Crate": crate},
    }
    sent, native = [], Ollama._native
    monkeypatch.setattr(Ollama, "_native", lambda *given: sent.append(native(*given)) or sent[-1])
    with gateway_for((), upstream=ollama, max_tokens=3) as gateway:
        assert gateway.post_chat(tools=[tool_with(schema)]).status == 200
        assert gateway.chat(logprobs=True).choices[0].logprobs.content[0].logprob < 0
    prompt = fetch(f"{ollama}/api/chat", sent[0] | {"_debug_render_only": True, "stream": False})["_debug_info"][
        "rendered_template"
    ]
    assert [word for word in ("jars", "37", "plum", "tiny", "label") if word not in prompt] == []
    with pytest.raises(HTTPError, match="400"):
        fetch(f"{ollama}/api/chat", sent[0] | {"tools": [tool_with(schema)]})


SYSTEM = {"role": "system", "content": "Be brief."}
STEP = [assistant(history_call("000000001")), result("000000001")]
AWKWARD = {
    "a second system message": [SYSTEM, user(), {"role": "developer", "content": "Use metres."}, user()],
    "no user's message": [SYSTEM, *STEP],
    "a user after a result": [user(), *STEP, user("And low water?")],
    "two users in a row": [user(), user("Hello?")],
}


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "mistralai-Ministral-3-14B-Reasoning-2512"])
def test_llama_servers_own_chat_route_takes_histories_that_its_template_refuses(name, tmp_path):
    """The model is a stand-in, and the templates and their errors are real."""
    model = stand_in(tmp_path / "model.gguf", template(name), ["<|im_end|>"])
    refused = 0
    with real_engine("embedded", model.path) as url:
        for history in AWKWARD.values():
            try:
                fetch(f"{url}/v1/chat/completions", {"messages": history, "max_tokens": 1})
            except HTTPError:
                refused += 1
            with gateway_for((), upstream=url, upstream_key=ENGINE_KEY) as gateway:
                answer = gateway.post_chat(messages=history, max_tokens=1, logit_bias={str(ord("a")): 100})
                assert answer.status == 200, answer.text
    assert refused >= 2


@pytest.mark.parametrize("history", AWKWARD)
def test_ollama_takes_them_as_they_are(ollama, history):
    with gateway_for((), upstream=ollama, max_tokens=1) as gateway:
        assert gateway.post_chat(messages=AWKWARD[history]).status == 200
        assert "history" not in gateway.http("/turns").json[0]["repairs"]
