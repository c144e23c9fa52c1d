"""Writes a stored run as Chat messages, in the form that chat templates and Hugging Face's `datasets` read.

Each turn knows the turn that it follows and the messages that its request added. So the run is the chain of turns that
ends in its newest one. Turns that are not on that chain, because they failed or the client went back, are left out.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import msgspec

from toolspeak.events import ToolCall
from toolspeak.formats import format_named
from toolspeak.journal.record import InputMessage, StoredRun, StoredStep, Summary
from toolspeak.text import counted, well_formed

Json = dict[str, Any]

_STORED_EARLIER = "an earlier release kept them only inside its prompts, which the inspector shows"
_IMAGE = "[An image was here.]"


class ExportedRun(NamedTuple):
    messages: list[Json]
    tools: list[Json]
    warnings: list[str]
    """What the messages lack, as sentences."""

    @property
    def line(self) -> str:
        return well_formed(json.dumps({"messages": self.messages, "tools": self.tools}, ensure_ascii=False))


def has_problems(turn: Summary) -> bool:
    if turn.problems is None:  # An earlier release stored only how the turn ended.
        return turn.outcome not in ("stop", "tool_calls") or "loop" in turn.repairs
    return bool(turn.problems)


def export(run: StoredRun) -> ExportedRun:
    steps, writer = _chain(run.steps), _MessageWriter()
    if steps[0].messages is None and (task := steps[0].summary.task):
        writer.messages.append({"role": "user", "content": task})
    for step in steps:
        writer.add(step)
    return ExportedRun(writer.messages, run.tools, list(_warnings(run, steps)))


def _chain(steps: Sequence[StoredStep]) -> list[StoredStep]:
    """Return the turns that lead to the newest. Those of an earlier release are taken to follow each other."""
    # The newest is not always the last to be stored. A killed turn is stored when another gateway notices it.
    newest = max(reversed(range(len(steps))), key=lambda index: steps[index].summary.started)
    chain = [steps[newest]]
    for step in reversed(steps[:newest]):
        parent = chain[-1].parent
        if step.summary.id == parent or (parent is None and step.summary.finish_reason):
            chain.append(step)
    return chain[::-1]


def _warnings(run: StoredRun, steps: Sequence[StoredStep]) -> Iterator[str]:
    if lacking := [step for step in steps if step.messages is None]:
        is_old = lacking[0].parent is None
        cause = _STORED_EARLIER if is_old else "the journal had no room for them, so raise --journal-size"
        yield f"The client's messages and the tools' results are missing for {counted(len(lacking), 'step')}: {cause}."
    if steps[0].messages is None and steps[0].summary.task:
        yield "The run's short name stands in for its system prompt and its first message."
    if steps[0].parent:
        yield "Its earlier steps have been evicted from the journal."
    if not run.tools and any(step.delivered.tool_calls for step in steps):
        yield "Its tools are no longer in the journal."
    if images := sum(message.images for step in steps for message in step.messages or ()):
        yield f"The journal keeps no images, so a line of text stands in for {counted(images, 'image')}."
    if others := len(run.steps) - len(steps):
        yield f"It leaves out {counted(others, 'step')} that failed, or that the client did not go on from."
    if steps[-1].summary.finish_reason not in ("stop", "tool_calls"):
        yield f"Its last step did not finish. {steps[-1].summary.ending}"
    if len(models := dict.fromkeys(step.summary.model for step in steps if step.summary.model)) > 1:
        yield f"Several models wrote it: {', '.join(models)}."


class _MessageWriter:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        self._calls: dict[str, Json] = {}
        """The calls that have been written, by the ids that the client had for them."""
        self._numbers = count()

    def add(self, step: StoredStep) -> None:
        for message in step.messages or ():
            self._add(message, step)
        turn = step.delivered
        if step.summary.finish_reason or turn.tool_calls:
            last = self.messages[-1] if self.messages and step.messages is not None else {}
            if last.get("role") == "assistant" and "tool_calls" not in last:
                # The model went on from the client's last message, so the two are one.
                self.messages.pop()
            else:
                last = {}
            text, reasoning = last.get("content", "") + turn.content, last.get("reasoning_content", "") + turn.reasoning
            self._add(InputMessage("assistant", text, reasoning, tuple(turn.tool_calls)), step)

    def _add(self, message: InputMessage, step: StoredStep) -> None:
        written: Json = {"role": message.role, "content": "\n".join([message.text, *[_IMAGE] * message.images])}
        if message.reasoning:
            written["reasoning_content"] = message.reasoning
        if message.calls:
            written["tool_calls"] = [self._call(call, step) for call in message.calls]
        if message.role == "tool":
            call = self._calls.get(message.call_id)
            written["tool_call_id"] = call["id"] if call else message.call_id
            written["name"] = call["function"]["name"] if call else ""
        self.messages.append(written)

    def _call(self, call: ToolCall, step: StoredStep) -> Json:
        """A call gets an id of the model's own form. Kimi's template shows the tool's name only through the id."""
        own, number = step.written.own_calls.get(call.id), next(self._numbers)
        if own and own.id and step.written.own_fields:
            call_id = own.id
        else:
            call_id = format_named(step.format).markup.call.head.call_id(call.name, number) if step.format else call.id
        function = {"name": call.name, "arguments": _as_an_object(call.arguments)}
        self._calls[call.id] = {"id": call_id, "type": "function", "function": function}
        return self._calls[call.id]


def _as_an_object(arguments: str) -> Json:
    try:
        value = msgspec.json.decode(arguments.strip() or "{}")
    except (msgspec.DecodeError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"unparsed_arguments": arguments}
