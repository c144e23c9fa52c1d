"""Which format a template gets, and what can be done with a learned one."""

import copy
import json
import logging
import pickle
import subprocess
import sys

import msgspec
import pytest

import toolspeak
from tests.support.dialects import model_writes, tokens_of
from tests.support.gateway import scripted_gateway, summary
from tests.support.gbnf import admits
from tests.support.parsing import parse_every_way
from tests.support.renaming import renamed
from tests.support.samples import TOOLS, assistant, hermes_call, history_call, result, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import render, template
from toolspeak.learning.choice import choose_format
from toolspeak.models.templates import find_template

SEED, CALLED = "ByteDance-Seed-OSS", [("tides", {"harbor": "Åmål"})]
STEP = [user(), assistant(history_call("a"), reasoning="My thought."), result("a")]


def made_up(call="", declaration="", thought=""):
    """A template with the usual turns around these parts."""
    return (
        "{% if tools %}<|system|>" + declaration + "<|end|>{% endif %}{% for m in messages %}<|{{ m.role }}|>"
        "{% if m.reasoning_content %}" + thought + "{% endif %}{{ m.content }}"
        "{% for c in m.tool_calls %}" + call + "{% endfor %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


def format_of(source):
    return toolspeak.render_prompt({"messages": [user()], "tools": TOOLS}, source).format


def read(text, format, **options):
    message = parse_every_way(text, format, **options)
    return message.reasoning, message.content, [(c.name, json.loads(c.arguments)) for c in message.tool_calls]


def test_a_built_in_format_is_not_lent_to_a_template_that_it_would_misread():
    """MiMo V2.6 has Qwen's tags, but its newlines are data."""
    tag = "<parameter={{ k }}>{{ v if v is string else v | tojson }}</parameter>"
    tags = "{% for k, v in c.function.arguments.items() %}" + tag + "{% endfor %}"
    source = made_up(
        "<tool_call><function={{ c.function.name }}>" + tags + "</function></tool_call>", "{{ tools | tojson }}"
    )
    written = "<tool_call><function=shell><parameter=command>\nls\n</parameter></function></tool_call>"
    assert read(written, format_of(source))[2] == [("shell", {"command": "\nls\n"})]


def test_a_format_is_chosen_by_what_is_rendered_and_not_by_the_source():
    unused = "{# <tool_call> <arg_key> <arg_value> <function= <parameter= #}"
    assert format_of(unused + template("MiniMax-M2")) == "minimax-m2"
    assert format_of(template("Qwen3-Coder").replace("'<parameter='", "'<para' + 'meter='")) == "qwen3-coder"


def test_a_borrower_brings_its_own_end_tokens():
    format = format_of(template("ibm-granite-granite-4.0"))
    assert format == "hermes" and json.dumps(format) == '"hermes"'
    for name in (format, pickle.loads(pickle.dumps(format))):
        assert read("At six.<|end_of_text|>", name) == ("", "At six.", [])
    assert read("At six.<|end_of_text|>", "hermes")[1] == "At six.<|end_of_text|>"


def test_a_prompt_with_a_borrowed_format_can_be_encoded_and_copied():
    prompt = toolspeak.render_prompt({"messages": [{"role": "user"}]}, template("ibm-granite-granite-4.0"))
    assert msgspec.json.decode(msgspec.json.encode(prompt), type=toolspeak.Prompt) == prompt
    assert (repr(prompt.format), f"{prompt.format}", {"hermes": 1}[prompt.format]) == ("'hermes'", "hermes", 1)
    assert read("At six.<|end_of_text|>", copy.deepcopy(prompt).format)[1] == "At six."


def test_reasoning_is_split_off_although_the_calls_cannot_be_learned():
    source = made_up(
        "call {{ c.function.name }} with {{ c.function.arguments.values() | join(' ') }}.",
        thought="◁mull▷{{ m.reasoning_content }}◁/mull▷",
    )
    assert "could not be learned" in choose_format(source).assumed[0]
    assert read("◁mull▷Hm.◁/mull▷" + hermes_call(), format_of(source)) == ("Hm.", "", [("tides", {"harbor": "Ellery"})])


@pytest.mark.parametrize(
    "written",
    [
        "<seed:think>Hm.<seed:tool_call>\n<function=tides>\n<parameter=harbor>Åmål</parameter>\n</function>\n</seed:tool_call>",
        "<function=tides><parameter=harbor>Åmål</parameter></function></seed:tool_call>",
        "<seed:tool_call>\n<function=tides>\n<parameter=harbor>Åmål</parameter>",
        "<seed:tool_call><function=tides><parameter=harbor>Åmål</function></seed:tool_call>",
    ],
)
def test_a_learned_format_has_the_habits_that_all_models_share(written):
    assert read(written, format_of(template(SEED)))[1:] == ("", CALLED)


def test_a_learned_format_means_the_same_in_another_process():
    given = json.dumps([model_writes(SEED, 0, CALLED[0][1]), format_of(template(SEED)), TOOLS])
    code = (
        "import json, sys, toolspeak; text, format, tools = json.load(sys.stdin);"
        "assert 'root ::=' in toolspeak.build_grammar(format, tools=tools);"
        "print(toolspeak.parse(text, format, tools=tools).tool_calls[0].name)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=given, text=True) == "tides\n"


def test_a_turn_in_a_learned_format_is_kept_and_saved_as_a_case_after_the_model_has_gone(tmp_path, caplog):
    caplog.set_level(logging.INFO, "toolspeak")
    journal, engine = tmp_path / "journal.db", ScriptedEngine(template(SEED), special=tokens_of(SEED))
    with scripted_gateway(engine, journal=journal) as gateway:
        engine.play(model_writes(SEED, 0, CALLED[0][1]))
        assert summary(gateway.chat(tools=TOOLS))[2] == CALLED
    assert "(format learned, context" in caplog.text
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), journal=journal) as gateway:
        route = f"/turns/{gateway.http('/turns').json[0]['id']}"
        turn, case = gateway.http(route).json, gateway.http(f"{route}/case").json
    assert turn["format"] == "learned" and "<seed:think>" in turn["markers"]
    assert read(case["output"], case["format"], tools=case["tools"])[2] == CALLED


@pytest.mark.parametrize(
    ("name", "line", "warning"),
    [
        ("MiniMax-M3", "(format minimax-m3, built in,", None),
        ("google-gemma-2-2b-it", "(format generic, context", None),
        ("Apertus-8B-Instruct", "(format learned, context", "Assumed: the template shows no reasoning"),
        ("LFM2-8B-A1B", "(format lfm2, built in,", "Assumed: the template shows no call"),
    ],
)
def test_the_start_up_line_says_where_the_format_is_from(caplog, name, line, warning):
    caplog.set_level(logging.INFO, "toolspeak")
    with scripted_gateway(ScriptedEngine(template(name), special=["<unused>"])):
        warnings = [record.message for record in caplog.records if record.message.startswith("Assumed")]
    assert line in caplog.text and [text[: len(warning or "")] for text in warnings] == [warning] * bool(warning)


@pytest.mark.parametrize(
    ("source", "written"),
    [
        (
            template("ibm-granite-granite-3.3-2B-Instruct"),
            '<|tool_call|>[{"name": "tides", "arguments": {"harbor": "Ellery"}}]',
        ),
        (
            renamed(template("ibm-granite-granite-3.3-2B-Instruct")),
            '<|keer_corr|>[{"name": "tides", "arguments": {"harbor": "Ellery"}}]',
        ),
        (template("LFM2-8B-A1B"), '<|tool_call_start|>[tides(harbor="Ellery")]<|tool_call_end|>'),
        (template("LFM2.5-Instruct"), '<|tool_call_start|>[tides(harbor="Ellery")]<|tool_call_end|>'),
        (
            made_up(declaration='{{ tools | tojson }} Write <use>\n{"name": <name>, "args": <object>}\n</use>'),
            '<use>\n{"name": "tides", "args": {"harbor": "Ellery"}}\n</use>',
        ),
    ],
    ids=["Granite 3.3", "renamed", "LFM2", "LFM2.5", "an example"],
)
def test_a_template_that_shows_no_calls_keeps_its_declarations_and_the_syntax_that_they_state(source, written):
    prompt = toolspeak.render_prompt({"messages": STEP, "tools": TOOLS}, source)
    assert written in prompt.text and "06:10" in prompt.text
    assert prompt.text.count("Tide times.") == 1 and "You can use these tools" not in prompt.text
    assert read(written, prompt.format)[2] == [("tides", {"harbor": "Ellery"})]


def test_a_template_that_declares_tools_and_states_no_syntax_is_taught_only_that():
    text = toolspeak.render_prompt({"messages": STEP, "tools": TOOLS}, made_up(declaration="{{ tools | tojson }}")).text
    assert text.count("Tide times.") == 1 and hermes_call() in text and "TOOL_NAME" in text


def test_granite_3_3_states_its_reasoning_and_its_answers_wrapper():
    format = render("ibm-granite-granite-3.3-2B-Instruct", [user()], thinking=True).format
    assert read("<think>Hm.</think><response>At six.</response>", format) == ("Hm.", "At six.", [])


@pytest.mark.slow
def test_smollm3_gets_the_wording_that_it_was_trained_on():
    try:
        source = find_template("HuggingFaceTB/SmolLM3-3B").source
    except toolspeak.SetupError as error:
        pytest.skip(f"SmolLM3's template cannot be downloaded: {error}")
    prompt = toolspeak.render_prompt({"messages": STEP, "tools": TOOLS}, source)
    assert prompt.format == "hermes" and "### Tools" in prompt.text
    assert "</tool_call>\n\n<|im_end|>\n<|im_start|>user" in prompt.text
    assert "My thought.\n</think>\n\n" + hermes_call() in prompt.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runaway", "cause"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "ran for 2 s"),
        ("{% set l = [1] %}{% for a in l %}{% set _ = l.append(1) %}{% endfor %}", "ran for 2 s"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{{ raise_exception('Not today.') }}", "Not today."),
    ],
)
def test_a_template_that_loops_or_raises_gets_an_error_with_the_cause(runaway, cause):
    with pytest.raises(toolspeak.SetupError, match=cause):
        format_of(runaway + made_up())


def test_a_template_that_raises_only_on_tools_is_generic():
    assert format_of("{% if tools %}{{ raise_exception('No tools.') }}{% endif %}" + made_up()) == "generic"


def test_in_a_turn_of_messages_a_prefill_has_its_header_and_a_required_call_may_follow_reasoning():
    assert render("muse-glimmer", [user(), assistant(content="It is")]).text.endswith(
        "assistant to=user<|message|>It is"
    )
    name = "upstage-Solar-Open-100B"
    with scripted_gateway(ScriptedEngine(template(name), special=tokens_of(name))) as gateway:
        written = model_writes(name, 0, CALLED[0][1])
        gateway.engine.play(written)
        assert summary(gateway.chat(tools=TOOLS, tool_choice="required"))[::2] == ("Thought 0.", CALLED)
    assert admits(gateway.engine.requests[0]["grammar"], written)


def test_parallel_results_do_not_fail_on_a_template_whose_roles_must_alternate():
    rule = (
        "{% for m in messages %}{% if (m.role == 'assistant') == (loop.index0 % 2 == 0) %}"
        "{{ raise_exception('Roles must alternate.') }}{% endif %}{% endfor %}"
    )
    source = rule + made_up("<act>{{ c.function.name }}<with>{{ c.function.arguments | tojson }}</act>", "{{ tools }}")
    history = [
        user(),
        assistant(history_call("a"), history_call("b"), content="Both."),
        result("a", "First."),
        result("b", "Second."),
        user(),
    ]
    text = toolspeak.render_prompt({"messages": history, "tools": TOOLS}, source).text
    assert text.index("<act>tides") < text.index("First.") < text.index("Second.")


def test_prefilled_reasoning_does_not_run_into_an_opener_that_ends_in_a_word():
    prompt = render("google-gemma-4-31B-it", [user(), assistant(content="<think>First")], thinking=True)
    assert prompt.text.endswith("<|channel>thought\nFirst") and prompt.starts_in == "reasoning"
