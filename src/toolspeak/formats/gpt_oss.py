"""gpt-oss, whose format is called harmony."""

from toolspeak.formats.description import Format, TemplateFix, TemplateQuirks
from toolspeak.syntax.call import Call
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.turns.markup import Reasoning
from toolspeak.syntax.turns.messages import Messages

_ONLY_THE_LAST_ANSWER = (
    "{%- if last_tool_call.answer_at is undefined %}{%- set last_tool_call.answer_at = -1 %}"
    "{%- for said in loop_messages %}{%- if said.role == 'assistant' and 'tool_calls' not in said %}"
    "{%- set last_tool_call.answer_at = loop.index0 %}{%- endif %}{%- endfor %}{%- endif %}"
    "{%- set answer_at = last_tool_call.answer_at %}"
    "{%- for future_message in ([loop_messages[answer_at]] if answer_at > loop.index0 else []) %}"
)

GPT_OSS = Format(
    name="gpt-oss",
    calls=(Call(LabelHead("to=functions.{name}")),),
    turn=Messages(
        opener="<|start|>",
        channel="<|channel|>",
        constraint="<|constrain|>",
        separator="<|message|>",
        closer="<|end|>",
        role="assistant",
        recipient="to=",
        reasoning_channel="analysis",
        call_channel="commentary",
        answer_channel="final",
    ),
    reasoning=Reasoning(
        opener="<|channel|>analysis<|message|>",
        closer="<|end|>",
        ending="<|end|><|start|>assistant",
        answer_opener="<|channel|>final<|message|>",
    ),
    end_tokens=("<|return|>", "<|call|>"),
    role_markers=tuple(f"<|start|>{role}" for role in ("user", "system", "developer", "functions.")),
    own_tokens=("<|channel|>", "<|message|>", "<|call|>"),
    template_fixes=(
        # The template raises on a tool with no description, and on an enum whose default is not a string.
        TemplateFix('"// " + tool.description + "\\n"', '"// " ~ tool.description ~ "\\n"'),
        TemplateFix("+ param_spec.default }}", "~ param_spec.default }}"),
        # At every call the template searches all later messages for an answer, which takes quadratic time.
        TemplateFix("{%- for future_message in loop_messages[loop.index:] %}", _ONLY_THE_LAST_ANSWER),
        # OpenAI's own encoder writes a result as it is, and marks the type of a call's arguments.
        TemplateFix("message.content|tojson", "message.content"),
        TemplateFix('is defined else "json")', 'is defined else "<|constrain|>json")'),
    ),
    template=TemplateQuirks(
        effort_variable="reasoning_effort",
        efforts=(("off", "low"), ("low", "low"), ("medium", "medium"), ("high", "high"), ("max", "high")),
    ),
)
