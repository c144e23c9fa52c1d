"""Gemma 4."""

from toolspeak.formats.description import Format
from toolspeak.syntax.arguments.quoted_arguments import QuotedArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.turns.markup import Reasoning

_ARGUMENTS = QuotedArguments('<|"|>', parentheses=True)
_OPENER, _CLOSER = "<|tool_call>", "<tool_call|>"

GEMMA_4 = Format(
    name="gemma-4",
    calls=(
        Call(LabelHead(_OPENER + "call:{name}"), _ARGUMENTS, _CLOSER, omitted_token=_OPENER),
        Call(LabelHead(_OPENER + ":{name}"), _ARGUMENTS, _CLOSER),
    ),
    reasoning=Reasoning("<|channel>thought", "<channel|>", stray_token="<|channel>"),
    # After its calls the model stops on the opener of their results.
    end_tokens=("<turn|>", "<|tool_response>", "<eos>"),
    role_markers=("<|turn>",),
    other_tokens=(_OPENER, "<|channel>", "<tool_response|>", "<|tool>", "<tool|>", "<bos>"),
    own_tokens=("<|turn>", "<turn|>"),
)
