"""Gemma 4."""

from toolspeak.formats.description import Format
from toolspeak.syntax.arguments.quoted_arguments import QuotedArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.turns.markup import Reasoning

GEMMA_4 = Format(
    name="gemma-4",
    calls=(Call(LabelHead("<|tool_call>call:{name}"), QuotedArguments('<|"|>'), "<tool_call|>"),),
    reasoning=Reasoning("<|channel>thought", "<channel|>"),
    # After its calls the model stops on the opener of their results.
    end_tokens=("<turn|>", "<|tool_response>", "<eos>"),
    role_markers=("<|turn>",),
    other_tokens=("<|tool_call>", "<|channel>", "<tool_response|>", "<|tool>", "<tool|>", "<bos>"),
    own_tokens=("<|turn>", "<turn|>"),
)
