"""Tries a format on a template, with other words than any format was learned from.

What the template renders must parse back unchanged and with no repair, and so must what the format writes. A built-in
format meets the same proof before another maker's model may borrow it.
"""

import json
from collections.abc import Iterator
from typing import Any

from toolspeak.conversation import read_tools
from toolspeak.formats.description import Format
from toolspeak.grammar.calls import compile_calls
from toolspeak.learning.frame import TurnFrame
from toolspeak.learning.samples import Samples, SampleTurn
from toolspeak.parsing.parser import StreamParser

_VALUES: dict[str, Any] = {
    "body": "\nif a < b && c:\n    print(\"Tromsø, 釜山 🧭\", 'D:\\temp')\n",
    "code": "0071",
    "count": 12,
    "grid": {"row": {"cell": "x y"}, "sizes": [1.5, 2]},
    "list": ["one", "two words"],
    "on": False,
    "ratio": -0.75,
    "zone": "Harbour",
}
_STRING = {"type": "string"}
_PROPERTIES = {
    **dict.fromkeys(("body", "code", "zone"), _STRING),
    "count": {"type": "integer"},
    "grid": {
        "type": "object",
        "properties": {"row": {"type": "object"}, "sizes": {"type": "array", "items": {"type": "number"}}},
    },
    "list": {"type": "array", "items": _STRING},
    "on": {"type": "boolean"},
    "ratio": {"type": "number"},
}
TOOLS = read_tools([{"name": "draw-chart", "parameters": {"properties": _PROPERTIES}}, {"name": "ring_bell"}])

_THOUGHT, _ANSWER = "Let me weigh this.", "The tide is out."
_PLAIN, _RICH = ("draw-chart", {"zone": "Quay"}), ("draw-chart", _VALUES)
_EMPTY: tuple[str, dict[str, Any]] = ("ring_bell", {})
SAMPLE_TURN = SampleTurn(_THOUGHT, calls=(("draw-chart", {"zone": "Quay", "count": 2}),))
WITHOUT_CALLS = (SampleTurn(content=_ANSWER), SampleTurn(_THOUGHT, _ANSWER))
WITHOUT_VALUES = (*WITHOUT_CALLS, SampleTurn(calls=(_EMPTY,)))
EVERY_KIND = (
    SampleTurn(calls=(_PLAIN,)),
    *WITHOUT_VALUES,
    SampleTurn(_THOUGHT, calls=(_PLAIN,)),
    SampleTurn(calls=(_RICH,)),
    SampleTurn(calls=(_EMPTY, _PLAIN)),
)


def first_fault(
    format: Format, samples: Samples, frame: TurnFrame, turns: tuple[SampleTurn, ...] = EVERY_KIND
) -> str | None:
    """Describe the first of these turns that the format misreads, or return None if it reads them all."""
    return next(_template_faults(format, samples, frame, turns), None)


def fault_of_its_own(format: Format) -> str | None:
    """Describe a fault of the format itself, or return None if it reads what it writes and has a grammar for that."""
    compile_calls(format, TOOLS, tight=False)
    faults = (_fault(format, written_by(format, turn), turn, in_reasoning=False) for turn in EVERY_KIND)
    return next(filter(None, faults), None)


def written_by(format: Format, turn: SampleTurn) -> str:
    calls = [(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in turn.calls]
    return format.write_turn(turn.reasoning, turn.content, calls)


def _template_faults(
    format: Format, samples: Samples, frame: TurnFrame, turns: tuple[SampleTurn, ...]
) -> Iterator[str]:
    call_id = format.markup.call.head.call_id
    for turn in turns:
        thinking = bool(turn.reasoning)
        if not (sample := samples.of(turn, thinking, call_id)):
            if turn is EVERY_KIND[0]:
                yield "the template refuses its calls"
            continue
        trimmed = SampleTurn(calls=(("draw-chart", _VALUES | {"body": _VALUES["body"].strip()}),))
        if turn.calls == (_RICH,) and samples.of(trimmed, thinking, call_id) == sample:
            turn = trimmed  # The template trims values, so it cannot show what the model does with their ends.
        output, block = frame.without_end(sample.output, turn.traces[-1]), format.reasoning
        is_open = samples.prompt(thinking).rstrip().endswith(block.opener)
        # Where the prompt opens the reasoning, the history may show no block or an unclosed one.
        in_reasoning = is_open and (thinking or block.closer in output)
        if fault := _fault(format, output, turn, in_reasoning):
            yield fault


def _fault(format: Format, output: str, turn: SampleTurn, in_reasoning: bool) -> str | None:
    parser = StreamParser(format, TOOLS, "reasoning" if in_reasoning else "content")
    parser.feed(output)
    parser.finish("eos")
    message = parser.message
    assert message
    calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
    read, meant = (
        [message.reasoning.strip(), message.content.strip(), calls],
        [turn.reasoning, turn.content, turn.calls],
    )
    # Templates may close reasoning that was never opened, or leave a list unclosed. That is still the same syntax.
    harmless = ("", *format.reasoning.closers)
    notes = [note.message for note in message.diagnostics if note.kind != "repair" or note.text not in harmless]
    if json.dumps(read, sort_keys=True) != json.dumps(meant, sort_keys=True) or notes:
        return f"{output[:200]!r} was misread" + (f": {notes[0]}" if notes else "")
    return None
