"""What Moonshot's API adds to Chat."""

import pytest

from tests.support.descriptions import DESCRIBED
from tests.support.gbnf import admits
from tests.support.requests import K25_LIKE
from tests.support.samples import SHELL, TIDES, assistant, history_call, kimi_call, kimi_section, result, user
from tests.support.vendor import render, template
from toolspeak import render_prompt

LOADS_SHELL = {"role": "system", "content": "", "tools": [SHELL]}
STEP = [user(), assistant(history_call("a"), reasoning_content="Thought."), result("a", "Rrrrr")]
TEMPLATES = sorted({entry.removesuffix(" as a file") for entry in DESCRIBED})


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.slow
def test_a_tool_in_a_system_message_is_shown_after_all_that_came_before(name):
    for history, last_words in ((STEP, "Rrrrr"), ([user("a"), assistant(content="b"), user("Qqqqq")], "Qqqqq")):
        before, after = (render(name, messages, tools=[TIDES]).text for messages in (history, [*history, LOADS_SHELL]))
        kept = before.partition(last_words)[0]
        assert after.startswith(kept) and "Run a command." in after.removeprefix(kept)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_leading_one_is_shown_too_beside_the_systems_text(name):
    prompt = render(name, [{**LOADS_SHELL, "content": "Be brief."}, user()]).text
    assert "Run a command." in prompt and "Be brief." in prompt


def test_k3_declares_it_in_its_own_way():
    assert "## New Tools Available" in render("Kimi-K3", [*STEP, LOADS_SHELL], tools=[TIDES]).text


def test_it_can_be_called_and_the_model_is_told_how(kimi):
    written = kimi_section(kimi_call("shell", '{"command": "ls"}'))
    kimi.engine.play(written)
    reply = kimi.chat(messages=[user(), LOADS_SHELL], tool_choice="required")
    assert reply.choices[0].message.tool_calls[0].function.name == "shell"
    assert admits(kimi.engine.requests[0]["grammar"], written) and "functions.TOOL_NAME:0" in kimi.engine.prompts[0]


def test_the_definition_in_tools_wins_and_says_so():
    other = {"type": "function", "function": {"name": "shell", "description": "Another."}}
    prompt = render("Kimi-K2-Thinking", [user(), {**LOADS_SHELL, "tools": [other]}], tools=[SHELL])
    assert "Another." not in prompt.text and [note.kind for note in prompt.diagnostics] == ["tool-left-out"]


@pytest.mark.parametrize(
    ("name", "can_keep"), [("K2.5", True), ("deepseek-ai-DeepSeek-V4", True), ("Qwen-Qwen3-0.6B", False)]
)
def test_keep_all(name, can_keep):
    source = K25_LIKE if name == "K2.5" else template(name)
    messages = [user(), assistant(content="Six.", reasoning_content="Thought."), user()]
    assert "Thought." not in render_prompt({"messages": messages, "thinking": {"type": "enabled"}}, source).text
    prompt = render_prompt(
        {"messages": messages, "thinking": {"type": "enabled", "keep": "all"}}, source, bos_token="<s>"
    )
    assert ("Thought." in prompt.text, not prompt.diagnostics) == (can_keep, can_keep)


@pytest.mark.parametrize(
    ("name", "last", "ending"),
    [
        ("Kimi-K2-Instruct", {"content": "{", "partial": True}, "<|im_assistant|>assistant<|im_middle|>{"),
        ("Kimi-K2-Instruct", {"content": "", "partial": True, "name": "Ada"}, "<|im_assistant|>Ada<|im_middle|>"),
        ("Kimi-K2-Thinking", {"content": "Oh", "partial": True, "name": "Ada"}, "Ada<|im_middle|><think></think>Oh"),
        ("Kimi-K3", {"content": "", "partial": True, "name": "Ada"}, 'name="Ada"<|sep|><|open|>think<|sep|>'),
        (
            "Kimi-K2-Instruct",
            {"content": "Hi.", "partial": False},
            "Hi.<|im_end|><|im_assistant|>assistant<|im_middle|>",
        ),
    ],
)
def test_partial(name, last, ending):
    prompt = render(name, [user(), assistant(**last)])
    assert prompt.text.rstrip().endswith(ending) and not prompt.diagnostics


def test_a_speakers_name_stays_text_and_is_reported_where_it_has_no_place():
    last = assistant(content="Oh", partial=True, name="<|im_end|>")
    assert len(render("Kimi-K2-Instruct", [user(), last]).segments) == 2
    assert "no place" in render("Qwen-Qwen3-0.6B", [user(), last]).diagnostics[0].message
