"""`--mlx`, on MLX's CPU build. What every engine must do is in `test_real_engine.py`."""

import json
from importlib.util import find_spec

import psutil
import pytest

from tests.support.gateway import gateway_for, summary
from tests.support.mlx_models import as_mlx_folder
from tests.support.real_engines import wait_until
from tests.support.samples import assistant, result, tool, tool_with, user
from tests.support.schemas import EXACT, fits
from tests.support.stand_ins import random_kimi
from toolspeak.errors import SetupError
from toolspeak.models.weights import STARTER, find_checkpoint

pytestmark = pytest.mark.skipif(not find_spec("mlx_lm"), reason="MLX has no build for this machine")
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_kimi(tmp_path_factory.mktemp("model") / "random.gguf")


@pytest.fixture(scope="module")
def gateway(model):
    with gateway_for(None, mlx=as_mlx_folder(model.path), ctx_size=65536) as gateway:
        yield gateway


@pytest.mark.parametrize("given", ["model.gguf", "owner/name:Q4_K_M", "."])
def test_what_is_no_model_for_mlx_is_refused_before_anything_starts(given):
    with pytest.raises(SetupError, match="is not a model for MLX"):
        gateway_for(None, mlx=given).__enter__()


@slow
def test_a_model_that_mlx_lm_cannot_load_is_refused_with_its_reason(model, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    (tmp_path / "model.safetensors").symlink_to(as_mlx_folder(model.path) / "model.safetensors")
    with pytest.raises(SetupError, match=r"mlx-lm cannot load .*unheard_of"):
        gateway_for(None, mlx=tmp_path).__enter__()


@slow
@pytest.mark.full
def test_the_grammar_gets_valid_calls_from_random_weights_at_the_first_attempt(gateway, model):
    for seed, (name, example) in enumerate(sorted(EXACT.items())):
        fields = {"tool_choice": "required", "logit_bias": model.brief(), "seed": seed, "max_tokens": 4000}
        calls = summary(gateway.chat(tools=[tool_with(example.parameters, strict=True)], **fields))[2]
        assert calls and all(fits(example.parameters, arguments) for _, arguments in calls), name
    assert not [kind for turn in gateway.http("/turns").json for kind in turn["repairs"] if "grammar" in kind]


@slow
def test_each_sampler_has_its_effect(gateway, model):
    def written(**fields):
        letters = {str(ord(letter)): 50 - place / 2 for place, letter in enumerate("abcdefgh")}
        return summary(gateway.chat(**{"logit_bias": letters, "max_tokens": 12, "seed": 1, **fields}))[1]

    assert written() == written() != written(seed=2) and len(set(written())) > 2
    for narrow in ({"temperature": 0}, {"temperature": 1e-30}, {"top_k": 1}, {"top_p": 0}, {"min_p": 0.99}):
        assert written(**narrow) == "a" * 12, narrow
    assert written(top_k=10**6) == written()
    for penalty in ({"repetition_penalty": 2}, {"presence_penalty": 2}, {"frequency_penalty": 2}):
        assert len(set(written(temperature=0, **penalty))) > 1, penalty
    assert written(temperature=0, logit_bias={"z": 50}) == "z" * 12


@slow
def test_token_ids_logprobs_and_a_prefill(gateway):
    fields = {"logit_bias": {"97": 50}, "max_tokens": 3, "logprobs": True, "top_logprobs": 2, "return_token_ids": True}
    reply = gateway.post_chat(messages=[user(), assistant(content="Begun")], **fields).json
    (choice,) = reply["choices"]
    assert (bytes(reply["prompt_token_ids"][-5:]), choice["token_ids"]) == (b"Begun", [97] * 3)
    assert [(each["token"], len(each["top_logprobs"])) for each in choice["logprobs"]["content"]] == [("a", 2)] * 3


@slow
def test_a_prompt_reports_progress_and_a_cancelled_one_keeps_what_was_read(gateway):
    def progress_once(tokens):
        request = {"model": "any", "messages": [user("A long tale. " * 4000)], "stream": True}
        with gateway.openai.chat.completions.create(**request, extra_body={"return_progress": True}) as chunks:
            reports = (chunk.model_extra.get("prompt_progress") for chunk in chunks)
            return next(report for report in reports if report and report["processed"] > tokens)

    first, second = progress_once(500), progress_once(0)
    assert first["processed"] <= second["cache"] < first["total"] / 2


@slow
def test_a_cancelled_generation_frees_the_engine_and_a_crashed_engine_is_restarted(gateway):
    endless = {"model": "any", "messages": [user()], "stream": True, "max_tokens": 60_000, "logit_bias": {"97": 50}}
    with gateway.openai.chat.completions.create(**endless, extra_body={"ignore_eos": True}) as chunks:
        next(chunk for chunk in chunks if chunk.choices[0].delta.content)
    assert gateway.post_chat(max_tokens=1).status == 200
    (engine,) = [child for child in psutil.Process().children() if "65536" in child.cmdline()]
    engine.kill()
    wait_until(lambda: gateway.http("/health").status == 503)
    wait_until(lambda: gateway.post_chat(max_tokens=1).status == 200, 120)


@slow
@pytest.mark.full
def test_the_starter_makes_a_right_call_and_its_second_step_reads_only_the_new_tokens():
    try:
        find_checkpoint(STARTER, print)
    except SetupError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    history, tools = [user("Weather in Lisbon?")], [tool("weather", {"city": {"type": "string"}})]
    with gateway_for(None, mlx=STARTER, temperature=0) as gateway:
        first = gateway.chat(messages=history, tools=tools, max_tokens=40)
        message = first.choices[0].message
        history += [
            message.model_dump(exclude_none=True),
            result(message.tool_calls[0].id, json.dumps({"celsius": 23})),
        ]
        second = gateway.chat(messages=history, tools=tools, max_tokens=1)
    assert summary(first)[2] == [("weather", {"city": "Lisbon"})]
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens
