"""Qwen3-Coder, Coder-Next, Qwen3.5 and later."""

from toolspeak.formats.description import Format, TemplateQuirks
from toolspeak.formats.hermes import HERMES, HERMES_CALL
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead

QWEN3_CODER = Format(
    name="qwen3-coder",
    calls=(
        Call(
            LabelHead("<function={name}>\n"),
            TagArguments(
                key="<parameter={name}>",
                value_closer="</parameter>\n",
                padding="\n",
                other_value_closers=("</parameter/>", *(f"</parameter{digit}>" for digit in range(10))),
                loses_value_closers=True,
                doubles_value_closers=True,
            ),
            closer="</function>",
        ),
        # Earlier Qwen models were trained on this syntax, and later ones fall back to it.
        HERMES_CALL,
    ),
    call_list=CallList(
        opener="<tool_call>\n",
        closer="\n</tool_call>",
        between="\n",
        wraps_each=True,
        # The model often leaves `<tool_call>` out, but so does prose about the syntax.
        unlisted_calls_must_be_declared=True,
    ),
    reasoning=HERMES.reasoning,
    end_tokens=HERMES.end_tokens,
    role_markers=HERMES.role_markers,
    other_tokens=HERMES.other_tokens,
    # Other whitespace becomes other tokens, from which the model learns to end its turn where the call should be.
    template=TemplateQuirks(exact_before_calls=True),
)
