"""MiniMax M2 to M2.7."""

from toolspeak.formats.description import Format
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.turns.markup import Reasoning

MINIMAX_M2 = Format(
    name="minimax-m2",
    calls=(
        Call(
            LabelHead('<invoke name="{name}">\n'),
            TagArguments('<parameter name="{name}">', value_closer="</parameter>\n"),
            closer="</invoke>",
        ),
    ),
    call_list=CallList(
        "<minimax:tool_call>\n", "\n</minimax:tool_call>", between="\n", unlisted_calls_must_be_declared=True
    ),
    reasoning=Reasoning(ending="\n</think>\n\n"),
    end_tokens=("[e~[",),
    role_markers=("]~b]",),
    other_tokens=("]~!b[", "]!p~[", "]!d~["),
    own_tokens=("]~b]", "[e~["),
)
