"""A template that would lose part of a request is mended. Its user is told at start-up, in the turn and by `learn`."""

import pytest
from click.testing import CliRunner

import toolspeak
from tests.support.dialects import tokens_of
from tests.support.gateway import scripted_gateway
from tests.support.other_engines import ScriptedVllm
from tests.support.samples import TOOLS, assistant, history_call, result, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import render, template
from toolspeak.cli import main
from toolspeak.errors import SetupError

SOUND = """
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>{% endif %}
{%- for m in messages %}{% if SHOWN %}<|im_start|>{{ m.role }}
{{ m.content }}
{%- for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>{% endif %}{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
LOSSES = {
    "the system prompt": "m.role != 'system'",
    "the system prompt, so": "m.role != 'system' or not tools",
    "a tool's result": "m.role != 'tool'",
    "a tool's result, so": "m.role != 'tool' or loop.last",
    "the second of two": "m.role != 'tool' or loop.previtem.role != 'tool'",
}
TEMPLATES = {loss: SOUND.replace("SHOWN", shown) for loss, shown in LOSSES.items()}
TEMPLATES["the tools"] = SOUND.replace("SHOWN", "true").replace("if tools", "if false")
TEMPLATES["the tools, so"] = SOUND.replace("SHOWN", "true").replace("if tools", "if tools and messages | length < 3")
HISTORY = [
    {"role": "system", "content": "Be brief."},
    user(),
    assistant(history_call("a"), history_call("b")),
    result("a", "First result."),
    result("b", "Second result."),
]


def learned(source, folder):
    (folder / "template.jinja").write_text(source)
    return CliRunner().invoke(main, ["learn", str(folder / "template.jinja")]).stdout


def served(source):
    with scripted_gateway(ScriptedEngine(source, special=["<|im_start|>", "<|im_end|>"])) as gateway:
        gateway.engine.play("Six.")
        gateway.chat(messages=HISTORY, tools=TOOLS)
        notes = gateway.http("/turns/" + gateway.http("/turns").json[0]["id"]).json["diagnostics"]
        return gateway.engine.prompts[0], [note["message"] for note in notes if note["kind"] == "template"]


@pytest.mark.parametrize("loss", TEMPLATES)
def test_a_loss_is_mended_and_told(loss, caplog, tmp_path):
    prompt, (note,) = served(TEMPLATES[loss])
    assert [
        text for text in ("Be brief.", "Tide times.", "First result.", "Second result.") if text not in prompt
    ] == []
    assert all(f"template drops {loss}" in told for told in (note, caplog.text, learned(TEMPLATES[loss], tmp_path)))


def test_a_sound_template_gets_no_warning(caplog, tmp_path):
    source = SOUND.replace("SHOWN", "true")
    assert served(source)[1] == [] and "drops" not in caplog.text and "Warnings" not in learned(source, tmp_path)


def test_a_request_that_does_not_suffer_the_loss_is_not_told_of_it():
    assert toolspeak.render_prompt({"messages": [user()]}, TEMPLATES["a tool's result"]).diagnostics == []


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("arguments | tojson", "arguments | tojson | tojson", "double-escaped"),
        ("arguments | tojson", "arguments", "as Python prints"),
        ("Tools:", "{{ strftime_now('%H:%M') }} Tools:", "a clock"),
    ],
)
def test_learn_warns_of_a_flaw(old, new, warning, tmp_path):
    assert warning in learned(SOUND.replace("SHOWN", "true").replace(old, new), tmp_path)


MISTRAL = "unsloth-mistral-Devstral-Small-2507"


def test_tokens_that_a_jinja_file_does_not_name_are_missed_aloud(tmp_path):
    assert ["bos_token" in note.message for note in render(MISTRAL, [user()]).diagnostics] == [True, False]
    (tmp_path / "template.jinja").write_text(template(MISTRAL))
    command, request = ["render", "--template", str(tmp_path / "template.jinja")], '{"messages": [{"role": "user"}]}'
    assert "eos_token" in CliRunner().invoke(main, command, input=request).stderr
    given = CliRunner().invoke(main, [*command, "--bos-token", "<s>", "--eos-token", "</s>"], input=request)
    assert given.stdout.startswith("<s>") and given.stderr == ""


class MistralsOwnTokenizer(ScriptedVllm):
    """It has the special tokens, but reads none of them in a text."""

    def encode(self, text):
        return list(map(ord, text))


@pytest.mark.parametrize("is_listed", [True, False], ids=["listed", "only detokenized"])
def test_an_engine_that_reads_control_tokens_as_text_is_refused_with_the_cure(is_listed):
    engine = MistralsOwnTokenizer(template(MISTRAL), special=tokens_of(MISTRAL))
    engine.lists_added_tokens, engine.first_tokens = is_listed, "" if is_listed else "<unk><s></s>[INST][/INST]"
    with pytest.raises(SetupError, match=r"INST\].*--tokenizer-mode hf"), scripted_gateway(engine):
        pass


def test_a_vocabulary_that_lacks_them_gets_only_a_warning(caplog):
    with scripted_gateway(ScriptedVllm(template(MISTRAL), special=["<other>"])):
        assert "reads [INST] as plain text" in caplog.text
