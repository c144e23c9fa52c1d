"""MiniMax M3, which puts one token before every tag of a call."""

from toolspeak.formats.description import Format
from toolspeak.formats.minimax_m2 import MINIMAX_M2
from toolspeak.syntax.arguments.nested_arguments import NestedArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.turns.markup import Reasoning

_PREFIX = "]<]minimax[>["

MINIMAX_M3 = Format(
    name="minimax-m3",
    calls=(Call(LabelHead(f'{_PREFIX}<invoke name="{{name}}">'), NestedArguments(_PREFIX), f"{_PREFIX}</invoke>"),),
    call_list=CallList(f"{_PREFIX}<tool_call>\n", f"\n{_PREFIX}</tool_call>", between="\n"),
    reasoning=Reasoning("<mm:think>", "</mm:think>", lone_closer=True),
    end_tokens=MINIMAX_M2.end_tokens,
    role_markers=MINIMAX_M2.role_markers,
    other_tokens=(_PREFIX, *MINIMAX_M2.other_tokens),
    own_tokens=MINIMAX_M2.own_tokens,
)
