"""A model may have one template for tools and another for the rest."""

import json

from tests.support.gateway import scripted_gateway, summary
from tests.support.samples import TOOLS, hermes_call
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template
from toolspeak.backends.engine.profile import _engines_template
from toolspeak.backends.engine.protocol import ModelFacts
from toolspeak.models.templates import find_template, named_templates

PLAIN = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def test_llama_servers_template_for_tools_is_used_only_with_tools():
    engine = ScriptedEngine(PLAIN, special=["<|im_start|>", "<|im_end|>"])
    engine.props["chat_template_tool_use"] = template("NousResearch-Hermes-3-Llama-3.1-8B-tool_use")
    with scripted_gateway(engine) as gateway:
        engine.play(hermes_call(), "At six.")
        assert summary(gateway.chat(tools=TOOLS))[2] == [("tides", {"harbor": "Ellery"})]
        gateway.chat()
    assert ["function calling AI model" in prompt for prompt in engine.prompts] == [True, False]


def test_a_folder_with_additional_templates(tmp_path):
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("for tools")
    (tmp_path / "chat_template.jinja").write_text("plain")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "outdated", "eos_token": "</s>"}))
    found = find_template(str(tmp_path))
    assert (found.source, found.plain_source, found.eos_token) == ("for tools", "plain", "</s>")


def test_several_templates_come_as_a_list_or_an_object():
    named = {"default": "plain", "tool_use": "for tools"}
    assert (
        named_templates([{"name": name, "template": text} for name, text in named.items()])
        == named_templates(named)
        == named
    )


def test_the_template_that_sglang_was_started_with_is_used_or_named(tmp_path, caplog):
    (tmp_path / "chat_template.jinja").write_text("the model's")
    (tmp_path / "given.jinja").write_text("the operator's")

    def found(started_with):
        return _engines_template(
            ModelFacts("m", None, None, repository=str(tmp_path), template_file=started_with)
        ).source

    assert found(str(tmp_path / "given.jinja")) == "the operator's" and not caplog.text
    assert found("/elsewhere/given.jinja") == "the model's" and "/elsewhere/given.jinja" in caplog.text
