"""MiniMax M2 to M2.7."""

from toolspeak.conversation import Sampling
from toolspeak.formats.description import Format, Label, ReasoningBlock, SamplingAdvice, TagCall, Wrapper

# The model writes double quotes, single ones or none.
_QUOTED = r"""\s*(["']?)(?P<name>[^<]+?)\1\s*"""

MINIMAX_M2 = Format(
    name="minimax-m2",
    calls=(
        TagCall(
            name=Label("<invoke name=", ">", reads=_QUOTED, writes='"{name}"'),
            key=Label("<parameter name=", ">", reads=_QUOTED, writes='"{name}"'),
            value_closers=("</parameter>",),
            closer="</invoke>",
            declared_only_unwrapped=True,
        ),
    ),
    wrapper=Wrapper(("<minimax:tool_call>",), ("</minimax:tool_call>",)),
    reasoning=ReasoningBlock(ending="\n</think>\n\n"),
    end_tokens=("[e~[",),
    role_markers=("]~b]",),
    other_tokens=("]~!b[", "]!p~[", "]!d~["),
    signature=("<minimax:tool_call>", "<parameter name="),
    own_tokens=("]~b]", "[e~["),
    sampling=(SamplingAdvice(Sampling(temperature=1.0, top_p=0.95, top_k=40)),),
)
