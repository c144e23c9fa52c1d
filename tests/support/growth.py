"""Plays a run on a real template, to see whether each prompt extends the last prompt and what the model then wrote."""

import json
import re

from tests.support.dialects import format_of, tokens_of
from tests.support.gateway import scripted_gateway
from tests.support.samples import TOOLS, assistant, history_call, result, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template, template_folder
from toolspeak.learning.samples import Samples
from toolspeak.text import shared_length

_NO_REASONING = "The template shows no reasoning in the history."
_NEWEST_RESULT = "The template ends the newest result otherwise than the earlier ones."
REWRITE_ON_PURPOSE = {
    **dict.fromkeys(("NVIDIA-Nemotron-Nano-v2", "Qwen-QwQ-32B", "Apriel-1.6-15b-Thinker-fixed"), _NO_REASONING),
    **dict.fromkeys(("deepseek-ai-DeepSeek-V3.1", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B"), _NO_REASONING),
    "llama-cpp-deepseek-r1": _NO_REASONING,
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": f"{_NO_REASONING} {_NEWEST_RESULT}",
    "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": _NEWEST_RESULT,
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": _NEWEST_RESULT,
    "ByteDance-Seed-OSS": "With thinking off, the prompt ends in a remark on the budget, which the history leaves out.",
    "CohereForAI-c4ai-command-r-plus-tool_use": "The template puts an instruction after the last message.",
    "unsloth-Apriel-1.5": "The template adds an id to each earlier call.",
}


def templates_with_calls():
    names = sorted(path.stem for path in template_folder().glob("*.jinja"))
    return [name for name in names if Samples(template(name)).conventions.shows_calls]


def oddly_spaced(format, step):
    """A call with the wrong whitespace wherever the format leaves the model a choice."""
    call = format.markup.call
    arguments = json.dumps(
        {"harbor": f"Åmål {step}"}, ensure_ascii=False, separators=[(",", ":"), (" ,  ", " :  ")][step % 2]
    )
    written = format.write_turn(calls=[("tides", arguments)])
    written = written.replace(call.write("tides", arguments), call.write("tides", arguments, _number(format, step)))
    written = written.replace(f'"tool_call_id": "{step:09}"', f'"tool_call_id": "{step}"')  # Cohere's models count.
    if step % 3 == 0:
        return re.sub(r'(?<=")(:|,) ', r"\1", written).replace(">\n<", "><")
    return written.replace(">\n<", ">\n\n<") + "\n" * (step % 3 - 1)


def _number(format, step):
    """Kimi K3 counts the calls of a turn, and all others those of the conversation."""
    return 0 if format.name == "kimi-k3" else step


def model_writes(name, step, prompt, thinking):
    format, block = format_of(name), format_of(name).reasoning
    is_open = prompt.rstrip().endswith(block.opener)
    may_open = thinking and not prompt.rstrip().endswith(block.closers) and block.opener in template(name)
    thought = ("\n", " ", "\n\n")[step % 3] + f"Thought {step}." + "\n" * (step % 3) + block.closing
    if is_open or (may_open and block.after_results):
        return ("" if is_open else block.opener) + thought + oddly_spaced(format, step)
    return oddly_spaced(format, step)


def first_break(name, thinking, steps=10):
    """Describe the first place where a prompt leaves the one before, for a client that drops the reasoning."""
    special = [token for n, token in enumerate(tokens_of(name)) if not n or token in template(name)]
    engine, history, expected = ScriptedEngine(template(name), special=special), [user()], ""
    engine.props |= {"bos_token": "<s>", "eos_token": tokens_of(name)[0]}
    with scripted_gateway(engine) as gateway:
        for step in range(steps):
            engine.play()
            engine.script_for = lambda prompt, step=step: model_writes(name, step, prompt, thinking)
            reply = gateway.post_chat(messages=history, tools=TOOLS, enable_thinking=thinking).json
            (prompt,), (call,) = engine.prompts, reply["choices"][0]["message"]["tool_calls"]
            if not prompt.startswith(expected):
                at = shared_length(prompt, expected)
                return f"step {step} has {prompt[at - 40 : at + 50]!r} for {expected[at - 40 : at + 50]!r}"
            expected = prompt + model_writes(name, step, prompt, thinking)
            respelled = json.dumps(json.loads(call["function"]["arguments"]))
            history += [
                assistant(history_call(call["id"], "tides", respelled)),
                result(call["id"], f"{step}:10" * (step % 4)),
            ]
    return None
