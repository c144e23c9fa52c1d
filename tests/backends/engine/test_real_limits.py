"""Requests that would take a real llama.cpp down, or fail each other in it."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import gateway_for
from tests.support.real_engines import BUILDS, ENGINE_KEY, real_engine
from tests.support.samples import TOOLS, user
from tests.support.stand_ins import random_kimi
from toolspeak.backends.engine.adapters.request_fields import LLAMA

EXTREMES = [-1e300, -1000, -1, -1e-40, 0, 1e-300, 1e-40, 1e-5, 0.01, 1, 2, 100, 1000, 2**20, 2**31 - 1, 1e39]
SAMPLERS = [
    *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
    *(name for name in LLAMA if name.startswith(("top_", "typ", "xtc", "dyna", "dry", "miro", "adap", "rep", "min"))),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_kimi(tmp_path_factory.mktemp("model") / "random.gguf")


@pytest.fixture
def server_build(build):
    if not BUILDS[build]:
        pytest.skip("the embedded engine takes no arguments")
    return build


@pytest.mark.parametrize("mixes", [0, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.full
def test_no_sampling_value_that_is_accepted_aborts_the_engine(build, model, mixes):
    with real_engine(build, model.path) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:

        def is_accepted(**fields):
            answer = gateway.post_chat(messages=[user("aaa b" * 9)], max_tokens=6, **fields)
            # Random weights write invalid UTF-8 and broken calls, which are errors that the engine survives.
            assert answer.status != 503 and "lost the connection" not in answer.text, fields
            return answer.status != 400

        assert is_accepted(temperature=1e-40)
        assert not is_accepted(repetition_penalty=1e-40) and not is_accepted(repetition_penalty=-1)
        required = {"tools": TOOLS, "tool_choice": "required", "seed": 346}
        assert is_accepted(xtc_probability=1, xtc_threshold=0, **required) and not is_accepted(typical_p=-1)
        for temperature, spread, exponent in [(1, 1, 100), (0, 1e-40, 1), (0, 0.01, 100), (1, 100, 100)]:
            assert is_accepted(temperature=temperature, dynatemp_range=spread, dynatemp_exponent=exponent, **required)
        rng = random.Random(0)
        accepted = {name: [v for v in EXTREMES if is_accepted(**{name: v})] for name in SAMPLERS if mixes}
        for _ in range(mixes):
            fields = {name: rng.choice(values) for name, values in accepted.items() if values and rng.random() < 0.4}
            bias = {str(rng.randrange(256)): rng.choice([-100, 100])}
            is_accepted(**fields, logit_bias=bias, **rng.choice([{"seed": rng.randrange(999)}, required]))


def test_prompts_that_each_fit_a_shared_context_both_get_answers(server_build, model):
    with (
        real_engine(server_build, model.path, 4096, ("-np", 4, "--kv-unified")) as url,
        gateway_for(url, engine_key=ENGINE_KEY) as gateway,
        ThreadPoolExecutor() as pool,
    ):
        if gateway.http("/props").json["default_generation_settings"]["n_ctx"] < 4096:
            pytest.skip("this build divides the context among its slots")

        def ask(letter):
            return gateway.post_chat(messages=[user(letter * 2800)], max_tokens=200, logit_bias={"97": 50}).json

        for letters in ("xyz", "uv"):
            assert [reply["usage"]["completion_tokens"] for reply in pool.map(ask, letters)] == [200] * len(letters)


def test_an_engine_that_would_shift_its_context_stops_at_its_end(server_build, model):
    with (
        real_engine(server_build, model.path, 512, ("--context-shift",)) as url,
        gateway_for(url, engine_key=ENGINE_KEY) as gateway,
    ):
        reply = gateway.chat(max_tokens=2000, logit_bias={"97": 50})
        too_long = gateway.post_chat(messages=[user("x" * 600)])
    assert reply.choices[0].finish_reason == "length" and 500 < reply.usage.total_tokens <= 512
    assert too_long.json["error"]["code"] == "context_length_exceeded"
