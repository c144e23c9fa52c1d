"""Mistral's three generations of calls. A model of one now and then writes those of another."""

from toolspeak.formats.description import Format, TemplateFix
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.turns.markup import Reasoning

_NAMED = Call(LabelHead("[TOOL_CALLS]{name}[ARGS]"))
_WITH_ID = Call(LabelHead("[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]"))
_WITHOUT_MARKER = Call(LabelHead("[TOOL_CALLS]{name}"))
_LIST_OF_ONE = Call(MemberHead("[TOOL_CALLS][", id_key="id"), closer="]")


_CALLS_OF_3_2 = "{%- if message.get('tool_calls') %}\n            {%- for tool_call in message.tool_calls %}"
# Small 3.2's template drops the text beside a call, which Mistral's own encoder keeps.
_WITH_THE_TEXT = TemplateFix(_CALLS_OF_3_2, _CALLS_OF_3_2.replace("\n", "{{- message['content'] or '' }}", 1))


def _format(name: str, calls: tuple[Call, ...], call_list: CallList, *fixes: TemplateFix) -> Format:
    return Format(
        name=name,
        calls=calls,
        call_list=call_list,
        reasoning=Reasoning("[THINK]", "[/THINK]"),
        end_tokens=("</s>",),
        role_markers=("[INST]", "[TOOL_RESULTS]"),
        other_tokens=("[/INST]", "[/TOOL_RESULTS]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[AVAILABLE_TOOLS]", "<s>"),
        template_fixes=fixes,
    )


MISTRAL = _format("mistral", (_NAMED, _WITH_ID, _WITHOUT_MARKER, _LIST_OF_ONE), CallList())
MISTRAL_SMALL_3_2 = _format(
    "mistral-small-3.2", (_WITH_ID, _NAMED, _WITHOUT_MARKER, _LIST_OF_ONE), CallList(), _WITH_THE_TEXT
)
MISTRAL_NEMO = _format(
    "mistral-nemo", (Call(MemberHead(id_key="id")), _NAMED), CallList("[TOOL_CALLS]", bracketed=True, between=" ")
)
