"""The hermes syntax, as Qwen2.5 and Qwen3 write it."""

from toolspeak.formats.description import Format
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.turns.markup import Reasoning

HERMES_CALL = Call(MemberHead("<tool_call>\n"), closer="\n</tool_call>")
# Qwen2.5-Coder leaves the tags out, or uses the ones that the tools were declared in.
_HEAD = MemberHead("<tool_call>\n", bare_enclosures=(("```", "```"), ("<tools>", "</tools>")))

HERMES = Format(
    name="hermes",
    calls=(Call(_HEAD, closer=HERMES_CALL.closer),),
    call_list=CallList(between="\n"),
    reasoning=Reasoning(ending="\n</think>\n\n"),
    end_tokens=("<|im_end|>", "<|endoftext|>"),
    role_markers=("<|im_start|>",),
    other_tokens=("<tool_response>", "</tool_response>"),
    stated_by=("<tool_call>",),
)
