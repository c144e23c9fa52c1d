"""What makers advise for sampling their own models.

Many makers borrow a call syntax, so a model is known by text in its template that only its own maker's has, and by its
name where one template serves several models. The first row that fits is used; a model that has none gets no advice.
"""

import re
from dataclasses import dataclass

from toolspeak.conversation import Sampling


@dataclass(frozen=True)
class _Advice:
    marks: tuple[str, ...]
    sampling: Sampling
    without_thinking: Sampling | None = None
    name: str = ""
    """A regular expression that the model's name must match."""


_QWEN_THINKING = Sampling(0.6, top_p=0.95, top_k=20)
_QWEN_PLAIN = Sampling(0.7, top_p=0.8, top_k=20)
_QWEN_WITH_PENALTY = Sampling(0.7, top_p=0.8, top_k=20, repetition_penalty=1.05)
_QWEN_CALLS, _GLM, _DEEPSEEK = "<args-json-object>", ("[gMASK]", "<arg_key>"), "<｜Assistant｜>"
_LFM = ("List of tools: ", "<|im_start|>")

_ADVICE = (
    # Kimi K2.5, K2 Thinking, K2 Instruct and K3.
    _Advice(("<|im_middle|>", "tools_ts_str"), Sampling(1.0, top_p=0.95), Sampling(0.6, top_p=0.95)),
    _Advice(("<|im_middle|>", "<think>"), Sampling(1.0)),
    _Advice(("<|im_middle|>",), Sampling(0.6)),
    _Advice(("<|sep|>", "thinking_effort"), Sampling(1.0, top_p=0.95)),
    # DeepSeek V3.2, V4, V3.1 and R1, and V3.
    _Advice((_DEEPSEEK, "DSML", "function_calls"), Sampling(1.0, top_p=0.95)),
    _Advice((_DEEPSEEK, "DSML"), Sampling(1.0, top_p=1.0)),
    _Advice((_DEEPSEEK, "think>"), Sampling(0.6, top_p=0.95)),
    _Advice((_DEEPSEEK,), Sampling(0.3)),
    # Qwen3.5, Qwen3 in its three templates, QwQ, and Qwen2.5 and Qwen3-Coder.
    _Advice(("<|vision_start|>", "<function="), _QWEN_THINKING, _QWEN_PLAIN),
    _Advice((_QWEN_CALLS, "multi_step_tool"), _QWEN_THINKING, _QWEN_PLAIN),
    _Advice((_QWEN_CALLS,), _QWEN_THINKING, _QWEN_PLAIN, name="qwen3"),
    _Advice((_QWEN_CALLS, "assistant\\n<think>\\n"), _QWEN_THINKING),
    _Advice(("You are Qwen",), _QWEN_WITH_PENALTY),
    # GLM 4.7, 4.5 and 4.6.
    _Advice((*_GLM, "clear_thinking"), Sampling(1.0, top_p=0.95)),
    _Advice(_GLM, Sampling(0.6), name=r"glm.?4[._]5"),
    _Advice(_GLM, Sampling(1.0)),
    # Mistral's models that reason, its other recent ones, and Nemo.
    _Advice(("[INST]", "[THINK]"), Sampling(0.7, top_p=0.95), Sampling(0.15)),
    _Advice(("[INST]", "[ARGS]"), Sampling(0.15)),
    _Advice(("[INST]", "[TOOL_CALLS]"), Sampling(0.3), name="nemo"),
    # gpt-oss, MiniMax, Gemma 4, Llama, LFM2.5 in two sizes, LFM2, the rest of LFM2.5, and SmolLM2.
    _Advice(("You are ChatGPT", "<|channel|>"), Sampling(1.0, top_p=1.0)),
    _Advice(("]~b]",), Sampling(1.0, top_p=0.95, top_k=40)),
    _Advice(("<|turn>",), Sampling(1.0, top_p=0.95, top_k=64)),
    _Advice(("tools_in_user_message",), Sampling(0.6, top_p=0.9)),
    _Advice(_LFM, Sampling(0.2, repetition_penalty=1.05), name=r"lfm.?2[._]5.*a1b"),
    _Advice(_LFM, Sampling(0.05, repetition_penalty=1.05), name=r"lfm.?2[._]5.*thinking"),
    _Advice((*_LFM, "<|tool_list_start|>"), Sampling(0.3, min_p=0.15, repetition_penalty=1.05)),
    _Advice(_LFM, Sampling(0.1, repetition_penalty=1.05)),
    _Advice(("assistant named SmolLM",), Sampling(0.2, top_p=0.9), name="smollm2"),
)


def vendor_sampling(template: str, name: str, thinking: bool) -> Sampling:
    for advice in _ADVICE:
        if all(mark in template for mark in advice.marks) and re.search(advice.name, name, re.IGNORECASE):
            return advice.sampling if thinking else advice.without_thinking or advice.sampling
    return Sampling()
