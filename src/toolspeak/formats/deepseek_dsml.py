"""DeepSeek V3.2 and V4, whose markup is called DSML. They differ in the name of the wrapper."""

from toolspeak.formats.description import Format
from toolspeak.schemas.json_types import JSON_TYPES
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead

_DSML = "｜DSML｜"
_IS_A_STRING = tuple((kind, "true" if kind == "string" else "false") for kind in JSON_TYPES)
_TAGS = TagArguments(
    f'<{_DSML}parameter name="{{name}}" string="{{type}}">', f"</{_DSML}parameter>\n", type_words=_IS_A_STRING
)


def _format(name: str, wrapper: str, other_wrapper: str) -> Format:
    return Format(
        name=name,
        calls=(Call(LabelHead(f'<{_DSML}invoke name="{{name}}">\n'), _TAGS, f"</{_DSML}invoke>"),),
        call_list=CallList(
            opener=f"<{_DSML}{wrapper}>\n",
            closer=f"\n</{_DSML}{wrapper}>",
            between="\n",
            # V4 still writes V3.2's wrapper now and then.
            other_openers=(f"<{_DSML}{other_wrapper}>",),
            other_closers=(f"</{_DSML}{other_wrapper}>",),
        ),
        end_tokens=("<｜end▁of▁sentence｜>",),
        role_markers=("<｜User｜>", "<｜Assistant｜>"),
        other_tokens=(_DSML,),
        own_tokens=("<｜User｜>", "<｜Assistant｜>"),
    )


DEEPSEEK_V3_2 = _format("deepseek-v3.2", "function_calls", "tool_calls")
DEEPSEEK_V4 = _format("deepseek-v4", "tool_calls", "function_calls")
