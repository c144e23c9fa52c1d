"""Qwen3-Coder, Coder-Next, Qwen3.5 and later."""

from toolspeak.conversation import Sampling
from toolspeak.formats.description import EnvelopeCall, Format, Label, SamplingAdvice, TagCall, Wrapper
from toolspeak.formats.hermes import HERMES

QWEN3_CODER = Format(
    name="qwen3-coder",
    calls=(
        TagCall(
            name=Label("<function=", ">", reads=r"\s*(?P<name>[^\s<]+)\s*"),
            key=Label("<parameter=", ">"),
            value_closers=("</parameter>", "</parameter/>", *(f"</parameter{digit}>" for digit in range(10))),
            closer="</function>",
            padding="\n",
            other_closers=("</tool_call>",),
            # The model often leaves `<tool_call>` out, but so does prose about the syntax.
            declared_only_unwrapped=True,
            loses_value_closers=True,
            doubles_value_closers=True,
        ),
        # The syntax of its predecessors.
        EnvelopeCall(),
    ),
    wrapper=Wrapper(("<tool_call>",), ("</tool_call>",)),
    reasoning=HERMES.reasoning,
    end_tokens=HERMES.end_tokens,
    role_markers=HERMES.role_markers,
    other_tokens=HERMES.other_tokens,
    signature=("<tool_call>", "<function=", "<parameter="),
    sampling=(
        SamplingAdvice(Sampling(temperature=0.6, top_p=0.95, top_k=20), thinking=True),
        SamplingAdvice(Sampling(temperature=0.7, top_p=0.8, top_k=20), template_has="<think>"),
        SamplingAdvice(Sampling(temperature=0.7, top_p=0.8, top_k=20, repetition_penalty=1.05)),
    ),
)
