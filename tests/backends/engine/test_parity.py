"""The same requests, to a real llama-server and through toolspeak. docs/engines.md has the differences found here."""

import pytest

from tests.support.gateway import Gateway, gateway_for
from tests.support.real_engines import BUILDS, ENGINE_KEY, real_engine
from tests.support.samples import user
from tests.support.stand_ins import stand_in
from tests.support.vendor import template

KEY = {"Authorization": f"Bearer {ENGINE_KEY}"}
STARTED_WITH = ["--temp", "0.15", "--top-k", "7", "--top-p", "0.5", "--min-p", "0.2", "--repeat-penalty", "1.15"]
STARTED_WITH += ["--xtc-threshold", "0.3", "--seed", "11", "--slots"]
REQUESTS = [
    {},
    {"temperature": 0, "top_k": 40.0, "seed": 2**32 - 2, "presence_penalty": 0.5, "frequency_penalty": 0.25},
    {"repeat_penalty": 1.3, "repeat_last_n": 9, "top_n_sigma": 1.5, "typical_p": 0.9, "min_keep": 2},
    {"dry_multiplier": 0.8, "dry_base": 2, "dry_allowed_length": 3, "dry_penalty_last_n": 99, "xtc_probability": 0.01},
    {"samplers": ["min_p", "temperature"], "dynatemp_range": 0.1, "dynatemp_exponent": 2, "n_keep": 3, "n_discard": 5},
    {"mirostat": 2, "mirostat_tau": 4, "mirostat_eta": 0.2, "id_slot": 0, "cache_prompt": False, "lora": []},
    {"n_predict": 3, "max_tokens": 50, "logit_bias": [[5, -1], ["zq", False]]},
    {"logprobs": True, "top_logprobs": 2},
    {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True, "timings_per_token": True},
    {"stream": True, "logprobs": True, "top_logprobs": 2},
]
# What toolspeak does itself, and so does not ask of the engine.
OWN_WORK = {
    "stream",
    "timings_per_token",
    "chat_format",
    "reasoning_format",
    "generation_prompt",
    "thinking_forced_open",
}

pytestmark = pytest.mark.parametrize(
    "server",
    [pytest.param(name, marks=[pytest.mark.slow] * (n > 1)) for n, name in enumerate(BUILDS) if n],
    scope="module",
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    special = ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    source = template("Qwen-Qwen3-0.6B")
    scripts = [["<think>", "Thought.\n", "</think>", "\n\nAt ", "six."]]
    return stand_in(tmp_path_factory.mktemp("model") / "stand-in.gguf", source, special, scripts, prompt_ends="\n")


@pytest.fixture(scope="module")
def both(server, model):
    with (
        real_engine(server, model.path, 4096, STARTED_WITH) as url,
        gateway_for(url, engine_key=ENGINE_KEY, api_key=ENGINE_KEY) as gateway,
    ):
        yield Gateway(url), gateway


def shape(value, path=""):
    """The paths of all that a reply has."""
    if isinstance(value, list):
        return {found for item in value for found in shape(item, path)}
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in shape(item, f"{path}.{key}")}
    return set() if value is None else {path}


@pytest.mark.parametrize("fields", REQUESTS)
def test_the_engine_uses_the_same_settings_and_the_reply_has_the_same_shape(both, fields):
    used, shapes = [], []
    for side in both:
        answer = side.http("/v1/chat/completions", {"messages": [user()], "max_tokens": 50, **fields}, KEY)
        assert answer.status == 200, answer.text
        shapes.append(shape(answer.events if fields.get("stream") else answer.json))
        parameters = max(both[0].http("/slots", headers=KEY).json, key=lambda slot: slot.get("id_task", -1))["params"]
        used.append({name: value for name, value in parameters.items() if name not in OWN_WORK})
    assert used[0] == used[1]
    ids = {".choices.logprobs.content.id", ".choices.logprobs.content.top_logprobs.id"}
    assert shapes[0] - shapes[1] - ids == {".system_fingerprint"}


def test_logprobs_are_the_engines_own_for_the_answers_tokens(both):
    body = {"messages": [user()], "logprobs": True, "top_logprobs": 2, "temperature": 0}
    engines, ours = (side.http("/v1/chat/completions", body, KEY).json["choices"][0] for side in both)
    assert ours["message"]["content"] == "At six."
    pairs = [[(score["token"], score["logprob"]) for score in side["logprobs"]["content"]] for side in (engines, ours)]
    assert pairs[1] == [pair for pair in pairs[0] if pair[0] in ("\n\nAt ", "six.")] != []
    asked = {"input": "a", "include": ["message.output_text.logprobs"], "temperature": 0}
    part = both[1].http("/v1/responses", asked, KEY).json["output"][-1]["content"][0]
    assert [(score["token"], score["logprob"]) for score in part["logprobs"]] == pairs[1]


@pytest.mark.parametrize(
    ("fields", "answer"), [({"grammar": 'root ::= "ebb" | "ebb"'}, "ebb"), ({"json_schema": {"const": 12}}, "12")]
)
def test_a_grammar_or_a_schema_binds_the_answer_after_free_reasoning(both, fields, answer):
    reply = both[1].http("/v1/chat/completions", {"messages": [user()], **fields}, KEY).json["choices"][0]["message"]
    assert (reply["reasoning_content"], reply["content"].strip() if "json_schema" in fields else reply["content"]) == (
        "Thought.",
        answer,
    )


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"content": "a<think>", "with_pieces": True}),
        ("/detokenize", {"tokens": [97, 98]}),
        ("/props", None),
        ("/lora-adapters", None),
        ("/completion", {"prompt": "\n", "n_predict": 2, "response_fields": ["content", "tokens_predicted"]}),
        ("/v1/completions", {"prompt": "\n", "max_tokens": 2}),
        ("/completions", {"prompt": "\n", "n_predict": 2, "stream": True}),
        ("/infill", {"input_prefix": "a", "input_suffix": "b"}),
        ("/v1/embeddings", {"input": "a"}),
        ("/rerank", {"query": "a", "documents": ["b"]}),
    ],
)
def test_its_other_routes_answer_alike(both, path, body):
    engines, ours = (side.http(path, body, KEY) for side in both)
    assert (ours.status, ours.headers["Content-Type"]) == (engines.status, engines.headers["Content-Type"])
    if "completions" in path:
        assert shape(ours.events or ours.json) == shape(engines.events or engines.json)
    else:
        assert ours.text == engines.text
    assert both[1].http(path, body).status == 401


def test_thinking_that_was_turned_off_in_the_engine_is_off(server, model):
    arguments = ["--reasoning", "off"] if server != "llama-6999" else ["--reasoning-budget", "0"]
    with real_engine(server, model.path, 4096, arguments) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        for fields, is_off in [({}, True), ({"enable_thinking": True}, False)]:
            gateway.post_chat(max_tokens=1, **fields)
            prompt = gateway.http(f"/turns/{gateway.http('/turns').json[0]['id']}").json["prompt"]
            assert prompt.endswith("<think>\n\n</think>\n\n") == is_off
