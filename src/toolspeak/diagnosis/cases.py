"""Turns a stored turn into a case: one line that `toolspeak parse --case` replays and that the tests can use."""

from typing import Any

import msgspec

from toolspeak.conversation import read_tools
from toolspeak.events import Stop
from toolspeak.formats import format_named
from toolspeak.journal.record import StoredTurn
from toolspeak.parsing.parser import StreamParser


def stop_of(turn: StoredTurn) -> Stop | None:
    """Return why the turn's output ended, or None if the model had not stopped."""
    return turn.details.stop if turn.summary.finish_reason or turn.summary.outcome == "model_error" else None


def as_case(turn: StoredTurn) -> dict[str, Any]:
    """Make a case. Its `expect` is what the parser reads today, for the person who reports the fault to correct."""
    details, tools = turn.details, msgspec.json.decode(turn.prompt.tools) if turn.prompt else []
    format = format_named(details.format)

    # The loop guard and `parallel_tool_calls: false` drop calls that the parser has read.
    is_shortened = turn.summary.finish_reason and {"loop", "extra-call"} & {note.kind for note in details.diagnostics}

    def read(output: str, stop: Stop | None, most_calls: int | None = None) -> dict[str, Any]:
        parser = StreamParser(format, read_tools(tools), details.starts_in)
        parser.feed(output)
        parser.finish(stop or "length")
        assert parser.message
        message = parser.message
        calls = [{"name": call.name, "arguments": _on_one_line(call.arguments)} for call in message.tool_calls]
        kept = calls[:most_calls]
        expect = {"reasoning": message.reasoning.strip(), "content": message.content.strip(), "tool_calls": kept}
        return {
            "output": output,
            "stop": stop,
            **({"discarded_calls": len(calls) - len(kept)} if len(kept) < len(calls) else {}),
            "expect": {**expect, "finish_reason": stop and message.finish_reason},
        }

    return {
        "id": f"{format.name}-{turn.summary.id[:8]}",
        "format": details.format,
        "starts_in": details.starts_in,
        "tools": tools,
        **read(details.output, stop_of(turn), len(details.delivered.tool_calls) if is_shortened else None),
        "why": turn.summary.ending + ("" if turn.prompt else " Its tools are no longer in the journal."),
        **({"attempts": [read(output, "eos") for output in details.attempts]} if details.attempts else {}),
    }


def _on_one_line(valid_json: str) -> msgspec.Raw:
    return msgspec.Raw(valid_json.replace("\n", " ").replace("\r", " "))
