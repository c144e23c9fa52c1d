"""Liquid's LFM2 and LFM2.5."""

from toolspeak.formats.description import Format
from toolspeak.syntax.arguments.python_arguments import PythonArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.heads.name_head import NameHead

LFM2 = Format(
    name="lfm2",
    calls=(
        # Some of its templates escape nothing, so the model has seen quotes both ways.
        Call(NameHead(), PythonArguments(unescaped_quotes=True)),
        # It writes JSON when the system prompt asks for that.
        Call(MemberHead()),
    ),
    call_list=CallList("<|tool_call_start|>", "<|tool_call_end|>", bracketed=True, between=" "),
    end_tokens=("<|im_end|>",),
    role_markers=("<|im_start|>",),
    stated_by=("List of tools: ",),
)
