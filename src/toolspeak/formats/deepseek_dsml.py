"""DeepSeek V3.2, V4 and V4.1, whose markup is called DSML.

They differ in the name of the wrapper, and V4.1 has a space after the DSML token. Each may write as the others do, and
now and then spells the token out with the wrong bars or leaves it out.
"""

from toolspeak.formats.description import Format, TemplateFix, TemplateQuirks
from toolspeak.schemas.json_types import JSON_TYPES
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead

_DSML = "｜DSML｜"
_SPELLINGS = (_DSML, "｜｜DSML｜｜", "|DSML|", "||DSML||")
_PREFIXES = (*(spelling + space for spelling in _SPELLINGS for space in ("", " ")), "")
_IS_A_STRING = tuple((kind, "true" if kind == "string" else "false") for kind in JSON_TYPES)


def _call(prefix: str) -> Call:
    key = f'<{prefix}parameter name="{{name}}" string="{{type}}">'
    tags = TagArguments(key, f"</{prefix}parameter>\n", type_words=_IS_A_STRING)
    # With no token at all, the markup may as well be another model's, in an answer about that model.
    return Call(LabelHead(f'<{prefix}invoke name="{{name}}">\n'), tags, f"</{prefix}invoke>", declared_only=not prefix)


def _format(name: str, prefix: str, wrapper: str, quirks: TemplateQuirks, *fixes: TemplateFix) -> Format:
    return Format(
        name=name,
        calls=tuple(map(_call, dict.fromkeys((prefix, *_PREFIXES)))),
        call_list=CallList(
            opener=f"<{prefix}{wrapper}>\n",
            closer=f"\n</{prefix}{wrapper}>",
            between="\n",
            opener_starts=(*(f"<{spelling}" for spelling in _SPELLINGS), "<function_calls", "<tool_calls"),
        ),
        end_tokens=("<｜end▁of▁sentence｜>",),
        role_markers=("<｜User｜>", "<｜Assistant｜>"),
        other_tokens=(_DSML,),
        own_tokens=("<｜User｜>", "<｜Assistant｜>"),
        template_fixes=fixes,
        template=quirks,
    )


# These two follow DeepSeek's own encoders, where llama.cpp's templates do not.
_CLOSER_ALONE = TemplateFix("thinking_start_token + thinking_end_token", "thinking_end_token")
_THINKS_BY_DEFAULT = TemplateQuirks(default_variables=(("thinking", True), ("reasoning_effort", "high")))

DEEPSEEK_V3_2 = _format("deepseek-v3.2", _DSML, "function_calls", TemplateQuirks(), _CLOSER_ALONE)
DEEPSEEK_V4 = _format("deepseek-v4", _DSML, "tool_calls", _THINKS_BY_DEFAULT)
DEEPSEEK_V4_1 = _format("deepseek-v4.1", f"{_DSML} ", "calls", _THINKS_BY_DEFAULT)
