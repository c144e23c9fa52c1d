"""Kimi K3, which writes every part of a turn as an element made of three tokens and plain words."""

from toolspeak.formats.description import Format, TemplateQuirks
from toolspeak.syntax.arguments.json_arguments import JsonArguments
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.turns.blocks.part import Blocks
from toolspeak.syntax.turns.markup import Reasoning

_OPEN, _CLOSE, _SEP = "<|open|>", "<|close|>", "<|sep|>"
_ENTITIES = (("&", "&amp;"), ('"', "&quot;"))


def _opening(element: str) -> str:
    return f"{_OPEN}{element}{_SEP}"


def _closing(element: str) -> str:
    return f"{_CLOSE}{element}{_SEP}"


_HEAD = LabelHead(_opening('call tool="{name}" index="{index}"'), escapes=_ENTITIES)
_TAGS = TagArguments(_opening('argument key="{name}" type="{type}"'), _closing("argument"), escapes=_ENTITIES)

KIMI_K3 = Format(
    name="kimi-k3",
    calls=(
        Call(_HEAD, _TAGS, _closing("call")),
        # This is how the template shows arguments that a client sent as a string.
        Call(_HEAD, JsonArguments(_opening('json type="object"'), _closing("json")), _closing("call")),
    ),
    call_list=CallList(_opening("tools"), _closing("tools")),
    turn=Blocks(
        answer_closer=_closing("response"),
        closer=_closing("message"),
        other_framing=(_opening("response"), _closing("think"), _closing("")),
    ),
    reasoning=Reasoning(
        opener=_opening("think"),
        closer=_closing("think"),
        ending=_closing("think") + _opening("response"),
        # The model sometimes goes straight on to its response.
        other_closers=(_opening("response"),),
    ),
    end_tokens=("<|end_of_msg|>",),
    role_markers=(f"{_OPEN}message ",),
    other_tokens=(_OPEN, _CLOSE, _SEP, "[BOS]", "[EOS]", "[EOT]", "[UNK]", "[PAD]"),
    own_tokens=(_OPEN, _SEP, "<|end_of_msg|>"),
    template=TemplateQuirks(
        effort_variable="thinking_effort",
        # The template raises on `medium`.
        efforts=(("low", "low"), ("medium", "high"), ("high", "high"), ("max", "max")),
        states_demands=True,
    ),
)
