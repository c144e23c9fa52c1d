"""Every template that llama.cpp collects."""

from itertools import product

import pytest

import toolspeak
from tests.support.requests import BROKEN_HISTORIES, CONVERSATION
from tests.support.samples import TOOLS
from tests.support.vendor import KIMI_TEMPLATES, template, template_folder
from toolspeak.formats.gpt_oss import GPT_OSS
from toolspeak.prompt.template import ChatTemplate

# Other makers' templates are here when they write calls in exactly this syntax. All the rest are learned.
FORMATS = {
    "kimi-k2": KIMI_TEMPLATES,
    "kimi-k3": ["Kimi-K3"],
    "deepseek-v3.1": ["deepseek-ai-DeepSeek-V3.1"],
    "gpt-oss": ["openai-gpt-oss-120b"],
    "minimax-m2": ["MiniMax-M2"],
    "qwen3-coder": ["Qwen3-Coder", "Qwen3.5-4B", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "StepFun3.5-Flash"],
    "glm": [
        *("GLM-4.6", "GLM-4.7-Flash", "Spark2.5", "inclusionai-ling-3.0-flash"),
        *("poolside-Laguna-S-2.1", "poolside-Laguna-XS-2.1", "poolside-Laguna-XS.2"),
    ],
    "hermes": [
        *("Qwen-QwQ-32B", "Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Bielik-11B-v3.0-Instruct", "MiMo-VL"),
        *("NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use", "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"),
        *("Reka-Edge", "ibm-granite-granite-4.0", "ibm-granite-granite-4.1"),
    ],
    "deepseek-v3.2": ["deepseek-ai-DeepSeek-V3.2"],
    "deepseek-v4": ["deepseek-ai-DeepSeek-V4", "deepseek-ai-DeepSeek-V4-Flash-0731"],
    "deepseek-v3": [
        "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
        "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
        "llama-cpp-deepseek-r1",
    ],
    "minimax-m3": ["MiniMax-M3"],
    "gemma-4": ["google-gemma-4-31B-it", "google-gemma-4-31B-it-interleaved"],
    "mistral": ["mistralai-Ministral-3-14B-Reasoning-2512", "unsloth-mistral-Devstral-Small-2507"],
    "mistral-small-3.2": ["Mistral-Small-3.2-24B-Instruct-2506"],
    "mistral-nemo": ["mistralai-Mistral-Nemo-Instruct-2407"],
    "llama-3": [f"meta-llama-Llama-{size}-Instruct" for size in ("3.1-8B", "3.2-3B", "3.3-70B")],
    "lfm2": ["LFM2-8B-A1B", "LFM2.5-8B-A1B", "LFM2.5-Instruct"],
    # These have no place for tools.
    "generic": [
        "google-gemma-2-2b-it",
        "microsoft-Phi-3.5-mini-instruct",
        "llama-cpp-rwkv-world",
        "HuggingFaceTB-SmolLM3-3B",
    ],
}


@pytest.mark.slow
def test_each_has_its_format_and_renders_a_tool_conversation():
    expected = {name: family for family, names in FORMATS.items() for name in names}
    names, found, lost = sorted(path.stem for path in template_folder().iterdir()), {}, []
    assert len(names) == 70
    for name in names:
        prompt = toolspeak.render_prompt({"messages": CONVERSATION, "tools": TOOLS}, template(name))
        found[name] = prompt.format.partition(":")[0]
        texts = ("Be brief.", "Tide times.", "result of df", "result for Ellery", "Which day?", "Today.")
        lost += [(name, text) for text in texts if text not in prompt.text]
    assert found == {name: expected.get(name, "learned") for name in names} and lost == []


@pytest.mark.slow
def test_no_history_fails_on_any():
    for path in template_folder().iterdir():
        for history in BROKEN_HISTORIES:
            assert toolspeak.render_prompt({"messages": history, "tools": TOOLS}, template(path.stem)).text.encode()


def test_the_fix_for_gpt_oss_quadratic_time_changes_no_prompt():
    source = template("openai-gpt-oss-120b")
    (fix,) = (fix for fix in GPT_OSS.template_fixes if "future_message" in fix.faulty)
    stock, fixed = ChatTemplate(source), ChatTemplate(source.replace(fix.faulty, fix.fixed))
    assert "loop_messages[loop.index:]" in stock.source and "loop_messages[loop.index:]" not in fixed.source
    call = {"function": {"name": "tides", "arguments": {"harbor": "Brest"}}}
    steps = (
        [{"role": "assistant", "thinking": "Look.", "tool_calls": [call]}, {"role": "tool", "content": "06:10"}],
        [{"role": "assistant", "thinking": "Known.", "content": "At six."}],
        [{"role": "user", "content": "More."}],
    )
    for chosen in product(steps, repeat=4):
        messages = [{"role": "user", "content": "When?"}, *(message for step in chosen for message in step)]
        assert fixed.render(messages) == stock.render(messages)
