"""DeepSeek V3.1."""

from dataclasses import replace

from toolspeak.conversation import Sampling
from toolspeak.formats.description import Format, HeaderCall, ReasoningBlock, SamplingAdvice, Wrapper

# The model also spells the first one out, with other characters for its low blocks.
_SECTION_OPENERS = ("<｜tool▁calls▁begin｜>", "<｜tool_calls_begin｜>", "<｜tool calls begin｜>")
# It falls back now and then to the shape of V3 and R1, where the header is the word `function`.
_CALL = HeaderCall("<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>", type_word="function")

DEEPSEEK_V3_1 = Format(
    name="deepseek-v3.1",
    # The name may come straight after the section's opener.
    calls=(_CALL, *(replace(_CALL, opener=opener) for opener in _SECTION_OPENERS)),
    wrapper=Wrapper(_SECTION_OPENERS, ("<｜tool▁calls▁end｜>",)),
    # There is no generation prompt after a result.
    reasoning=ReasoningBlock(after_results=False),
    end_tokens=("<｜end▁of▁sentence｜>",),
    role_markers=("<｜User｜>", "<｜Assistant｜>", "<｜tool▁output▁begin｜>", "<｜tool▁outputs▁begin｜>"),
    signature=("<｜tool▁sep｜>",),
    own_tokens=("<｜User｜>", "<｜Assistant｜>"),
    sampling=(SamplingAdvice(Sampling(temperature=0.6, top_p=0.95)),),
)
