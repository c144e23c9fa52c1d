"""GLM 4.5, 4.6 and 4.7."""

from toolspeak.formats.description import Format, TemplateQuirks
from toolspeak.formats.hermes import HERMES_CALL
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.heads.label_head import LabelHead

GLM = Format(
    name="glm",
    calls=(
        Call(
            LabelHead("<tool_call>{name}"),
            TagArguments("<arg_key>{name}</arg_key>", value_opener="<arg_value>", value_closer="</arg_value>"),
            closer="</tool_call>",
        ),
        # GLM has also been trained on the hermes syntax.
        HERMES_CALL,
    ),
    end_tokens=("<|user|>", "<|observation|>", "<|endoftext|>"),
    role_markers=("<|assistant|>", "<|system|>"),
    other_tokens=("[gMASK]", "[sMASK]", "[MASK]", "<sop>", "<eop>", "/nothink", "<tool_response>", "</tool_response>"),
    own_tokens=("[gMASK]", "<sop>"),
    # The vendor advises agents to keep all reasoning; it also keeps the prefix when the user speaks.
    template=TemplateQuirks(default_variables=(("clear_thinking", False),)),
)
