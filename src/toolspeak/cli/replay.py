"""Reads saved cases, and parses them again."""

import json
from typing import Annotated, Any

import click
import msgspec
from msgspec import Meta, Struct

import toolspeak
from toolspeak.errors import RequestError
from toolspeak.events import Channel, Stop
from toolspeak.json_codec import decode_json
from toolspeak.text import counted


class SavedAttempt(Struct):
    output: str
    stop: Stop | None = "eos"
    """Why the output ended, or None if the model had not stopped."""
    discarded_calls: Annotated[int, Meta(ge=0)] = 0
    """How many calls at the end of the output the gateway left out, because they looped or only one was allowed."""
    expect: dict[str, Any] | None = None


class Case(SavedAttempt, kw_only=True):
    format: str
    id: str = ""
    starts_in: Channel = "content"
    tools: list[dict[str, Any]] | None = None
    attempts: list[SavedAttempt] = []


def read_cases(text: str) -> list[Case]:
    """Read cases that stand one to a line, or a single case that an editor has spread over many lines."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise RequestError("the file holds no case")
    is_spread = lines[0][1].strip() == "{"
    return [_case(number, line) for number, line in ([(lines[0][0], text)] if is_spread else lines)]


def is_a_case(text: str) -> bool:
    try:
        return bool(read_cases(text))
    except RequestError:
        return False


def replay(case: Case) -> tuple[dict[str, Any], bool]:
    """Parse a case. Return its message with those of any faulty attempts, and whether all are as the case expects."""
    *earlier, last = results = [_replay(case, attempt) for attempt in (*case.attempts, case)]
    message = last[0] | ({"attempts": [message for message, _ in earlier]} if earlier else {})
    return message, all(is_as_expected for _, is_as_expected in results)


def _case(number: int, text: str) -> Case:
    try:
        return msgspec.convert(decode_json(text.encode(), f"line {number}"), Case)
    except msgspec.ValidationError as error:
        raise RequestError(f"line {number} is not a case: {error}") from None


def _replay(case: Case, attempt: SavedAttempt) -> tuple[dict[str, Any], bool]:
    stop = attempt.stop or "length"
    message = toolspeak.parse(attempt.output, case.format, tools=case.tools, starts_in=case.starts_in, stop=stop)
    if discarded := attempt.discarded_calls:
        click.echo(
            f"Case {case.id!r}: leaving out its last {counted(discarded, 'call')}, as the gateway did.", err=True
        )
        del message.tool_calls[-discarded:]
    read = {
        "reasoning": message.reasoning.strip(),
        "content": message.content.strip(),
        "tool_calls": [{"name": call.name, "arguments": json.loads(call.arguments)} for call in message.tool_calls],
        "finish_reason": attempt.stop and message.finish_reason,
    }
    if differing := [name for name, value in (attempt.expect or {}).items() if name in read and read[name] != value]:
        click.echo(f"Case {case.id!r} is not read as it expects, in: {', '.join(differing)}", err=True)
    return msgspec.to_builtins(message) | {"finish_reason": read["finish_reason"]}, not differing
