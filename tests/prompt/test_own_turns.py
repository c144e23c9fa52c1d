"""Within a run each prompt extends the last, because the model gets its turns back in its own layout."""

import json

import pytest

from tests.support.dialects import tokens_of
from tests.support.gateway import scripted_gateway
from tests.support.growth import REWRITE_ON_PURPOSE, first_break, templates_with_calls
from tests.support.samples import TOOLS, assistant, history_call, kimi_call, kimi_section, result, user
from tests.support.scripted_engine import ScriptedEngine, prompt_segments
from tests.support.vendor import template

GRANITE, QWEN = "ibm-granite-granite-4.0", "Qwen3.5-4B"
TIGHT = '<tool_call>{"name":"tides","arguments":{"harbor":"Ellery"}}</tool_call>'
TAGS = "<tool_call><function=tides><parameter=harbor>\nEllery\n</parameter></function></tool_call>"


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize("name", [GRANITE, QWEN, "GLM-4.6", "MiniMax-M2", "google-gemma-4-31B-it-interleaved"])
def test_oddly_spaced_calls_keep_the_prefix(name, thinking):
    assert first_break(name, thinking, steps=5) is None


@pytest.mark.slow
@pytest.mark.full
def test_so_they_do_on_every_template_that_does_not_rewrite_its_history():
    broken = {name for name in templates_with_calls() if first_break(name, True, 4) or first_break(name, False, 4)}
    assert broken == REWRITE_ON_PURPOSE.keys()


def next_prompt(name, written, change=lambda message: message, after=(), content="06:10"):
    """Return the first prompt, and the next one as text and in segments."""
    with scripted_gateway(ScriptedEngine(template(name), special=tokens_of(name))) as gateway:
        gateway.engine.script_for = lambda _: written
        message = gateway.post_chat(tools=TOOLS).json["choices"][0]["message"]
        forgetful = change(assistant(*message["tool_calls"], content=message["content"]))
        results = [result(call["id"], content) for call in message["tool_calls"]]
        gateway.post_chat(tools=TOOLS, messages=[user(), forgetful, *results, *after])
        return gateway.engine.prompts[0], gateway.engine.prompts[1], prompt_segments(gateway.engine.requests[1])


@pytest.mark.parametrize(
    ("name", "written"),
    [
        (GRANITE, '<tool_call>\n{"arguments": {"harbor": "Ellery"}, "name": "tides"}\n</tool_call>'),
        (GRANITE, f"Two.  {TIGHT}\n\n{TIGHT}\n"),
        (QWEN, f"  Hm. </think>Looking.\n\n{TAGS}"),
        (QWEN, f"</think>{TAGS}"),
        (
            "openai-gpt-oss-120b",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
            + "<|channel|>commentary to=functions.tides <|constrain|>json<|message|>"
            + '{"harbor":"Ellery"}',
        ),
    ],
    ids=["another order of keys", "two calls", "text", "no thought", "harmony's other header"],
)
def test_other_layout_is_kept_too(name, written):
    first, second, _ = next_prompt(name, written)
    assert second.startswith(first + written)


def test_a_result_keeps_its_whitespace_even_if_it_repeats_the_turn():
    content = "  " + json.dumps(json.loads(TIGHT[11:-12])) + "\n"
    assert f"<tool_response>\n{content}\n</tool_response>" in next_prompt(GRANITE, TIGHT, content=content)[1]


def test_a_repaired_slip_is_shown_in_its_sound_form():
    prompt = next_prompt(GRANITE, TIGHT.replace("arguments", "parameters"))[1]
    assert '<tool_call>\n{"name": "tides", "arguments": {"harbor":"Ellery"}}\n</tool_call>' in prompt


def test_qwens_text_is_always_followed_by_two_line_ends():
    assert "Looking.\n\n<tool_call>" in next_prompt(QWEN, f"Hm.\n</think>\n\nLooking. {TAGS}")[1]


def test_what_the_client_changed_stays_changed():
    def change(message):
        return assistant(history_call(message["tool_calls"][0]["id"], arguments='{"harbor":"El lery"}'))

    assert '"El lery"' in next_prompt(GRANITE, TIGHT, change)[1]


@pytest.mark.parametrize("thought", ["A secret plan.", ""])
def test_what_the_template_drops_after_the_users_next_message_stays_dropped(thought):
    prompt = next_prompt(QWEN, f"{thought}</think>{TAGS}", after=[assistant(content="Six."), user()])[1]
    assert "secret" not in prompt and prompt.count("<think>") == 1


def test_kimis_call_keeps_the_number_that_its_result_has():
    prompt = next_prompt("Kimi-K2-Thinking", "<think>Hm.</think>" + kimi_section(kimi_call(number=7)))[1]
    assert prompt.count("functions.tides:0") == 2 and ":7" not in prompt


def test_a_marker_in_a_value_stays_text():
    written = TIGHT.replace("Ellery", "a <|start_of_role|> b <tool_call>")
    first, second, segments = next_prompt(GRANITE, written)
    assert second.startswith(first + written)
    assert [segment[-3:] for segment in segments[:2]] == ["a <", "b <"]
