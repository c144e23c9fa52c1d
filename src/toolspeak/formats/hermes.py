"""The hermes syntax, as Qwen2.5 and Qwen3 write it."""

from toolspeak.conversation import Sampling
from toolspeak.formats.description import EnvelopeCall, Format, ReasoningBlock, SamplingAdvice

HERMES = Format(
    name="hermes",
    # Qwen2.5-Coder leaves the tags out, or uses the ones that the tools were declared in.
    calls=(EnvelopeCall(bare_enclosures=(("```", "```"), ("<tools>", "</tools>"))),),
    reasoning=ReasoningBlock(ending="\n</think>\n\n"),
    end_tokens=("<|im_end|>", "<|endoftext|>"),
    role_markers=("<|im_start|>",),
    other_tokens=("<tool_response>", "</tool_response>"),
    signature=("<tool_call>",),
    sampling=(
        SamplingAdvice(Sampling(temperature=0.6, top_p=0.95, top_k=20), thinking=True),
        SamplingAdvice(Sampling(temperature=0.7, top_p=0.8, top_k=20), template_has="<think>"),
        SamplingAdvice(Sampling(temperature=0.7, top_p=0.8, top_k=20, repetition_penalty=1.05)),
    ),
)
