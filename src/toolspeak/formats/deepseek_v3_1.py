"""DeepSeek V3.1."""

from toolspeak.formats.description import Format
from toolspeak.syntax.arguments.json_arguments import JsonArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.turns.markup import Reasoning

_OPENER, _SEPARATOR, _CLOSER = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
_LIST = CallList(
    opener="<｜tool▁calls▁begin｜>",
    closer="<｜tool▁calls▁end｜>",
    # The model also spells the opener out as text, with underscores or spaces in place of the token's `▁`.
    other_openers=("<｜tool_calls_begin｜>", "<｜tool calls begin｜>"),
)
_AS_IN_V3 = LabelHead(f"{_OPENER}function{_SEPARATOR}{{name}}\n")
CALLS_AS_IN_V3 = (
    *(Call(_AS_IN_V3, JsonArguments(fence, "\n```"), _CLOSER) for fence in ("```json\n", "```\n")),
    # The code fence may be left out.
    Call(_AS_IN_V3, closer=_CLOSER),
)

DEEPSEEK_V3_1 = Format(
    name="deepseek-v3.1",
    calls=(
        Call(LabelHead(f"{_OPENER}{{name}}{_SEPARATOR}"), closer=_CLOSER),
        # The name may come straight after the list's opener.
        *(Call(LabelHead(f"{opener}{{name}}{_SEPARATOR}"), closer=_CLOSER) for opener in _LIST.openers),
        # The model falls back now and then to the shape of V3 and R1.
        *CALLS_AS_IN_V3,
    ),
    call_list=_LIST,
    # There is no generation prompt after a result.
    reasoning=Reasoning(after_results=False),
    end_tokens=("<｜end▁of▁sentence｜>",),
    role_markers=("<｜User｜>", "<｜Assistant｜>", "<｜tool▁output▁begin｜>", "<｜tool▁outputs▁begin｜>"),
    own_tokens=("<｜User｜>", "<｜Assistant｜>"),
)
