"""Mistral's three generations of calls. A model of one now and then writes those of another."""

from toolspeak.formats.description import Format
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.turns.markup import Reasoning

_NAMED = Call(LabelHead("[TOOL_CALLS]{name}[ARGS]"))
_WITH_ID = Call(LabelHead("[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]"))
_WITHOUT_MARKER = Call(LabelHead("[TOOL_CALLS]{name}"))
_LIST_OF_ONE = Call(MemberHead("[TOOL_CALLS][", id_key="id"), closer="]")


def _format(name: str, calls: tuple[Call, ...], call_list: CallList) -> Format:
    return Format(
        name=name,
        calls=calls,
        call_list=call_list,
        reasoning=Reasoning("[THINK]", "[/THINK]"),
        end_tokens=("</s>",),
        role_markers=("[INST]", "[TOOL_RESULTS]"),
        other_tokens=("[/INST]", "[/TOOL_RESULTS]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[AVAILABLE_TOOLS]", "<s>"),
    )


MISTRAL = _format("mistral", (_NAMED, _WITH_ID, _WITHOUT_MARKER, _LIST_OF_ONE), CallList())
MISTRAL_SMALL_3_2 = _format("mistral-small-3.2", (_WITH_ID, _NAMED, _WITHOUT_MARKER, _LIST_OF_ONE), CallList())
MISTRAL_NEMO = _format(
    "mistral-nemo", (Call(MemberHead(id_key="id")), _NAMED), CallList("[TOOL_CALLS]", bracketed=True, between=" ")
)
