"""Llama 3 and 4, whose calls have no marker: they are the whole answer."""

from toolspeak.formats.description import Format
from toolspeak.syntax.arguments.python_arguments import PythonArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.heads.name_head import NameHead
from toolspeak.syntax.turns.blocks.part import Blocks

_AS_JSON = Call(MemberHead(arguments_key="parameters"))


def _format(name: str, call: Call, call_list: CallList, framing: tuple[str, ...], *tokens: str) -> Format:
    header, *end_tokens = tokens
    return Format(
        name=name,
        calls=(call,),
        call_list=call_list,
        # The model may announce a call as it would code for its built-in interpreter.
        turn=Blocks(other_framing=framing),
        end_tokens=tuple(end_tokens),
        role_markers=(header,),
    )


_FRAMING_OF_4 = ("<|python_start|>", "<|python_end|>")
_TOKENS_OF_4 = ("<|header_start|>", "<|eot|>", "<|eom|>")

LLAMA_3 = _format(
    "llama-3", _AS_JSON, CallList(), ("<|python_tag|>",), "<|start_header_id|>", "<|eot_id|>", "<|eom_id|>"
)
LLAMA_4 = _format("llama-4", _AS_JSON, CallList(), _FRAMING_OF_4, *_TOKENS_OF_4)
LLAMA_PYTHONIC = _format(
    "llama-pythonic",
    Call(NameHead(), PythonArguments()),
    CallList(bracketed=True, between=" "),
    ("<|python_tag|>", *_FRAMING_OF_4),
    *_TOKENS_OF_4,
    "<|eot_id|>",
    "<|eom_id|>",
)
