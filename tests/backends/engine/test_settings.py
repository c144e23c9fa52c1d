"""Who decides how a turn samples and thinks."""

import json
import logging
import re

import pytest

from tests.support.engine_in_memory import EngineInMemory
from tests.support.families import MODELS, turn
from tests.support.gateway import scripted_gateway, summary
from tests.support.samples import TOOLS, assistant, result, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template, template_folder
from toolspeak.backends.engine.adapters.llama.settings import Props, defaults_of
from toolspeak.backends.engine.defaults import with_thinking_defaults
from toolspeak.backends.engine.protocol import EngineDefaults
from toolspeak.conversation import Request, Sampling, Thinking
from toolspeak.models.generation_config import configured_sampling
from toolspeak.models.vendor_sampling import vendor_sampling
from toolspeak.turns.settings import TurnSettings

SAMPLERS = ("temperature", "top_p", "top_k", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
BUILT_IN = {"temperature": 0.800000011920929, "top_k": 40, "top_p": 0.949999988079071, "min_p": 0.05000000074505806}


def test_each_sampler_comes_from_the_first_source_that_has_it(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "model.gguf").touch()
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.1, "top_k": 3, "min_p": 0.25, "top_p": 0.4}')
    engine = ScriptedEngine(template("Qwen3-Coder"), special=["<unused>"])
    engine.props["model_path"] = str(tmp_path / "model.gguf")
    engine.props["default_generation_settings"]["params"] = {**BUILT_IN, "temperature": 0.15000000596, "top_k": 7}
    with scripted_gateway(engine, temperature=0.3) as gateway:
        engine.play("a")
        gateway.chat(temperature=0.2, top_p=0.5)
        record = gateway.http(f"/turns/{gateway.http('/turns').json[0]['id']}").json["sampling"]
    assert [engine.requests[0][name] for name in SAMPLERS] == [0.3, 0.5, 7, 0.25, 1.05, 0, 0]
    sources = ["option", "request", "engine", "generation_config.json", "vendor", "neutral", "neutral"]
    assert [setting["source"] for setting in record.values()] == sources
    assert (
        "option: temperature 0.3; generation_config.json: top_p 0.4, min_p 0.25; engine: top_k 7; vendor: "
        in caplog.text
    )


def test_a_built_in_value_counts_only_where_the_arguments_show_that_it_was_chosen():
    props = Props(default_generation_settings={"params": BUILT_IN})
    assert defaults_of(props, ()) == EngineDefaults()
    arguments = ["--top_p", "0.95", "-n", "77", "--reasoning-budget", "0", "--chat-template-kwargs", '{"a": 1}']
    assert defaults_of(props, arguments) == EngineDefaults(Sampling(top_p=0.95), 77, Thinking(False), {"a": 1})


def test_no_model_gets_another_makers_values():
    makers = "kimi|deepseek|qwen|glm|mistral|gpt-oss|minimax-m[23]|gemma-4|meta-llama|lfm2"
    paths = sorted(template_folder().iterdir())
    advised = [path.stem for path in paths if vendor_sampling(path.read_text("utf-8"), path.stem, True).chosen]
    assert len(paths) == 70
    assert advised == [path.stem for path in paths if re.search(makers, path.stem, re.IGNORECASE)]
    assert [vendor_sampling(template("GLM-4.6"), name, True).temperature for name in ("GLM-4.5-Air", "GLM-4.6")] == [
        0.6,
        1,
    ]


def test_a_generation_config_counts_only_if_it_is_surely_the_models_own(tmp_path, caplog):
    (tmp_path / "generation_config.json").write_text(
        json.dumps({"temperature": 0.4, "top_k": 5.0, "do_sample": True}), "utf-8-sig"
    )
    for name in ("a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "mmproj.gguf", "other.jinja"):
        (tmp_path / name).touch()
    model = str(tmp_path / "a-00001-of-00002.gguf")
    assert configured_sampling("", str(tmp_path / "other.jinja"), model) == Sampling(0.4, top_k=5)
    (tmp_path / "b.gguf").touch()
    assert configured_sampling(model, str(tmp_path / "other.jinja")) == Sampling()
    (tmp_path / "generation_config.json").write_text('{"temperature": "warm"}')
    assert configured_sampling(str(tmp_path)) == Sampling() and "$.temperature" in caplog.text


@pytest.mark.parametrize(
    ("options", "fields", "shown"),
    [
        ({}, {}, "medium"),
        ({"thinking": "high"}, {}, "high"),
        ({"thinking": "off"}, {}, "low"),
        ({"thinking": "off"}, {"thinking": {"type": "enabled"}}, "medium"),
        ({"thinking": "high"}, {"thinking": {"type": "enabled"}}, "high"),
        ({"thinking": "high"}, {"reasoning_effort": "low"}, "low"),
        ({"template_kwargs": {"reasoning_effort": "high"}}, {}, "high"),
        ({"template_kwargs": {"reasoning_effort": "high"}}, {"reasoning_effort": "none"}, "low"),
        ({"template_kwargs": {"reasoning_effort": "high"}, "thinking": "low"}, {}, "low"),
        ({"thinking": "low"}, {"chat_template_kwargs": {"reasoning_effort": "high"}}, "high"),
    ],
)
def test_the_options_serve_requests_that_do_not_say(options, fields, shown):
    with scripted_gateway(ScriptedEngine(template("openai-gpt-oss-120b"), special=["<unused>"]), **options) as gateway:
        gateway.engine.play("a")
        gateway.post_chat(max_tokens=1, **fields)
    assert f"Reasoning: {shown}" in gateway.engine.prompts[0]


def test_the_engines_defaults_come_last():
    told = EngineDefaults(thinking=Thinking(budget=9), template_variables={"enable_thinking": False, "a": 1, "b": 1})
    model = EngineInMemory(template("Qwen3.5-4B"), defaults=told).model()
    alone = with_thinking_defaults(Request(()), model, TurnSettings())
    assert alone.thinking == Thinking(False, budget=9)
    under = with_thinking_defaults(
        Request(()), model, TurnSettings(thinking=Thinking(True), template_variables={"a": 2})
    )
    assert (under.thinking, under.template_variables) == (Thinking(True, budget=9), {"a": 2, "b": 1})


def test_the_budget_and_template_variables_work_in_all_three_apis():
    source = "{{ word }}{{ other }}" + template("Kimi-K2-Thinking")
    with scripted_gateway(
        ScriptedEngine(source), reasoning_budget=3, template_kwargs={"word": "ebb", "other": "!"}
    ) as gateway:
        for path in ("/chat/completions", "/responses", "/messages"):
            gateway.engine.play("<think>" + "long" * 9, "Done.")
            body = {"messages": [user()], "input": "a", "chat_template_kwargs": {"word": "flood"}}
            assert "Done." in gateway.http(path, body).text
            assert "flood!" in gateway.engine.prompts[0] and gateway.engine.prompts[1].endswith("longlong</think>")


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "Qwen-Qwen3-0.6B", "GLM-4.6", "MiniMax-M2"])
def test_the_layout_around_reasoning_stays_in_the_prompt_and_out_of_the_reply(name, stream):
    with scripted_gateway(ScriptedEngine(template(name), special=MODELS[name].tokens)) as gateway:
        gateway.engine.play(turn(name), turn(name).partition("Next:")[0] + "  Indented.")
        first = gateway.chat(stream, tools=TOOLS)
        assert summary(first)[0] == "Thought 0." and summary(first)[1].startswith("Next:")
        call = first.choices[0].message.tool_calls[0]
        history = [user(), assistant(call.model_dump(), content=summary(first)[1]), result(call.id)]
        assert summary(gateway.chat(stream, history, tools=TOOLS))[1] == "  Indented."
    assert gateway.engine.prompts[1].startswith(gateway.engine.prompts[0] + turn(name))
