"""Prompts are what the vendors' own encoders write, but for the differences that are listed here with their reasons."""

import json
import re
from datetime import date

import pytest

import toolspeak
from tests.support.samples import assistant, history_call, result, user
from tests.support.vendor import run_in_the_vendors_python, template

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"harbor": {"type": "string"}}, "required": ["harbor"]}
TOOLS = [{"type": "function", "function": {"name": "tides", "description": "Tide times.", "parameters": SCHEMA}}]
RESULT = 'High at "06:10"\n<é>'
THOUGHT, TEXT = {"reasoning_content": "Hm."}, {"content": "Looking."}
MISTRAL_BOS, DEEPSEEK_BOS = "<s>", "<｜begin▁of▁sentence｜>"


def harmonys_headers(prompt):
    """A recipient may stand before or after the channel. OpenAI's template puts it before, and this package after."""
    return re.sub(r"( to=[\w.]+)(<\|channel\|>commentary)", r"\2\1", prompt)


def nemos_results(prompt):
    """Mistral's own template prints a result as it is, where its package writes JSON. And both move the system prompt
    to the newest question, where the template then loses it, so toolspeak keeps it in the first.
    """
    return prompt.replace(RESULT, json.dumps(RESULT, ensure_ascii=False)).replace("Be brief.\n\n", "")


def without_blank_lines(prompt):
    """vLLM's copy of the V3.2 encoder has no blank lines in its lesson on tools, and llama.cpp's template has."""
    return re.sub(r"(?s)## Tools.*?<functions>", lambda lesson: lesson[0].replace("\n\n", "\n"), prompt)


def cases(folder):
    """Yield a template, its first token, each step's fields, more fields, the encoder, and the known difference."""
    v4, v3_2 = "deepseek-ai-DeepSeek-V4-Flash-0731", "deepseek-ai-DeepSeek-V3.2"
    yield "openai-gpt-oss-120b", "", THOUGHT, {}, ["gpt_oss", str(date.today())], harmonys_headers
    yield "Mistral-Small-3.2-24B-Instruct-2506", MISTRAL_BOS, TEXT, {}, ["mistral", "v11", folder], str
    yield "mistralai-Ministral-3-14B-Reasoning-2512", MISTRAL_BOS, TEXT, {}, ["mistral", "v13", folder], str
    yield "unsloth-mistral-Devstral-Small-2507", MISTRAL_BOS, TEXT, {}, ["mistral", "v13", folder], str
    yield "mistralai-Mistral-Nemo-Instruct-2407", MISTRAL_BOS, {}, {}, ["mistral", "v3", folder], nemos_results
    for fields in ({}, {"thinking": {"type": "disabled"}}, {"reasoning_effort": "max"}, {"reasoning_effort": "low"}):
        yield v4, DEEPSEEK_BOS, THOUGHT | TEXT, fields, ["deepseek", "DeepseekV4Encoding"], str
    yield v3_2, DEEPSEEK_BOS, THOUGHT | TEXT, {"thinking": True}, ["deepseek_v3_2", "thinking"], without_blank_lines
    yield v3_2, DEEPSEEK_BOS, {}, {}, ["deepseek_v3_2", "chat"], without_blank_lines


def histories(said):
    start = [{"role": "system", "content": "Be brief."}, user()]
    first, second = ([assistant(history_call(f"{n:09}"), **said), result(f"{n:09}", RESULT)] for n in range(2))
    return (
        start,
        [*start, *first, *second],
        [*start, *first, assistant(content="Six.", **THOUGHT if "reasoning_content" in said else {}), user("And low?")],
    )


def test_they_are_the_vendors_own(tmp_path):
    questions, ours = [], []
    for name, bos, said, fields, (encoder, *arguments), but_for in cases(str(tmp_path)):
        for messages in histories(said):
            request = {"messages": messages, "tools": TOOLS, **fields}
            questions.append([encoder, request, *arguments])
            ours.append(
                (toolspeak.render_prompt(request, template(name), bos_token=bos, eos_token="</s>").text, but_for)
            )
    for (prompt, but_for), theirs in zip(ours, run_in_the_vendors_python("vendor_prompts.py", questions), strict=True):
        assert but_for(prompt) == (theirs.replace("Be brief.\n\n", "") if but_for is nemos_results else theirs)


def test_deepseek_v4_1s_calls_are_written_as_its_encoder_writes_them():
    request = {"model": "DeepSeek-V4.1-Flash", "messages": histories(THOUGHT)[1], "tools": TOOLS}
    (theirs,) = run_in_the_vendors_python("vendor_prompts.py", [["deepseek", request, "DeepseekV41Encoding"]])
    turn = theirs.rpartition("</think>")[2].partition("<｜end▁of▁sentence｜>")[0]
    message = toolspeak.parse(turn, "deepseek-v4.1", tools=TOOLS)
    assert ([call.arguments for call in message.tool_calls], message.diagnostics) == (['{"harbor": "Ellery"}'], [])
