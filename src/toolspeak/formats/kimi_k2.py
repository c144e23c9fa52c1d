"""Kimi K2: Instruct, 0905, Thinking, K2.5 and later."""

from toolspeak.formats.description import Format, TemplateFix, TemplateQuirks
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead

_ID = "functions.{name}:{index}"
# The model imitates the ids it has seen: counters, UUIDs, and those of other APIs.
_FOREIGN_ID = r"\d+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?=.*\d)(call|toolu|chatcmpl-tool)[-_\d][^:]*"
_CLOSER = "<|tool_call_end|>"

KIMI_K2 = Format(
    name="kimi-k2",
    calls=(
        Call(LabelHead("<|tool_call_begin|>{id}<|tool_call_argument_begin|>", _ID, _FOREIGN_ID), closer=_CLOSER),
        # The marker before the arguments may be lost.
        Call(LabelHead("<|tool_call_begin|>{id}", _ID, _FOREIGN_ID), closer=_CLOSER),
    ),
    call_list=CallList(
        opener="<|tool_calls_section_begin|>",
        closer="<|tool_calls_section_end|>",
        # The singular spellings are not tokens; the model writes them out now and then.
        other_openers=("<|tool_call_section_begin|>",),
        other_closers=("<|tool_call_section_end|>",),
        stray_text=80,
    ),
    end_tokens=("<|im_end|>",),
    role_markers=("<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>"),
    other_tokens=("[BOS]", "[EOS]", "[EOT]", "[UNK]", "[PAD]"),
    own_tokens=("<|im_middle|>", "<|tool_call_begin|>"),
    template_fixes=(
        # llama.cpp's copies lose the compact separators that the vendor declares tools with.
        TemplateFix("{{ tools | tojson }}", "{{ tools | tojson(separators=(',', ':')) }}"),
        # The launch template restarts the call number in every turn, so results would name the wrong call.
        TemplateFix("'functions.' + func_name + ':' + loop.index0|string", "tool_call['id']"),
        # That template also has a written `\n` where a line end belongs.
        TemplateFix("tool_call_id }}\\n", "tool_call_id }}\n"),
    ),
    template=TemplateQuirks(
        # The template would print a message's name in place of its role.
        result_names=False,
        # llama.cpp's Thinking copy splits the history at the first answer where the vendor's splits at the last.
        keep_reasoning_variable="preserve_thinking",
        typescript_variable="tools_ts_str",
    ),
)
