"""Checks a finished attempt: its calls against their schemas, and its answer against the format asked for."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from toolspeak.backends.engine.delivery.stages import Delivery
from toolspeak.backends.engine.plan import Plan
from toolspeak.conversation import AnswerFormat, Request, Tool
from toolspeak.cpu_budget import OverBudgetError, cpu_limit
from toolspeak.events import CallEvent, Diagnostic, Event, TextDelta, ToolCall
from toolspeak.parsing.calls import CallContext, Guess
from toolspeak.parsing.parser import StreamParser
from toolspeak.schemas.document import TidySchema, tidy

CHECK_SECONDS = 2


@dataclass(frozen=True)
class Finding:
    kind: Literal["broken-call", "guess", "invalid-call", "invalid-answer", "no-call", "unchecked"]
    message: str
    offset: int
    """Where the faulty call or answer begins."""
    fatal: bool
    """Whether the turn is an error unless this is put right."""
    defies_grammar: bool = False
    """An engine that applies the grammar could not have written this."""
    guess: Guess | None = None


def calls_to_deliver(delivery: Delivery, request: Request) -> list[CallEvent]:
    calls = [event for event in delivery.held if isinstance(event, CallEvent)]
    return calls if request.tool_choice.parallel else calls[:1]


def review_calls(delivery: Delivery, parser: StreamParser, plan: Plan) -> list[Finding]:
    """In the order of the output."""
    request = plan.request
    calls = calls_to_deliver(delivery, request)
    findings = []
    for broken in broken_calls([*delivery.held, *delivery.diagnostics], parser, plan.model.format.markup.call_markers):
        is_an_extra_call = not request.tool_choice.parallel and calls and broken.offset > calls[0].offset
        if not is_an_extra_call:
            findings.append(broken)
    for event in calls:
        findings += review_call(event, parser, plan)
    return sorted(findings, key=lambda finding: finding.offset)


def review_answer(content: str, offset: int, wanted: AnswerFormat) -> list[Finding]:
    if (errors := _errors(content, tidy(wanted.schema))) is None:
        return [_unchecked("the answer", offset, wanted.strict)]
    message = f"the answer does not fit the response format: {errors}"
    return [Finding("invalid-answer", message, offset, wanted.strict)] if errors else []


def review_call(event: CallEvent, parser: StreamParser, plan: Plan) -> Iterator[Finding]:
    context, shortfall = parser.calls[event.offset], plan.shortfalls.get(event.call.name)
    yield from guesses_in(event, context)
    if shortfall is not None and shortfall.unsatisfiable and event.call.name in plan.allowed_tools:
        return
    if finding := check_call(event.call, event.offset, plan.allowed_tools):
        was_constrained = context.channel == "content" and not shortfall and not context.repairs
        is_misfit = finding.kind == "invalid-call" and event.call.name in plan.allowed_tools
        yield replace(finding, defies_grammar=is_misfit and was_constrained)


def guesses_in(event: CallEvent, context: CallContext) -> Iterator[Finding]:
    for guess in context.guesses:
        if guess not in context.confirmed:
            value = f"the value of {guess.key!r} in a call to {event.call.name}"
            message = f"{value} ends in its own closer, and so has two readings"
            yield Finding("guess", message, event.offset, fatal=True, guess=guess)


def check_call(call: ToolCall, offset: int, allowed: Mapping[str, Tool]) -> Finding | None:
    if not (tool := allowed.get(call.name)):
        return Finding("invalid-call", f"{call.name!r} is not a tool that may be called", offset, fatal=False)
    if (errors := _errors(call.arguments, tool.schema)) is None:
        return _unchecked(f"the arguments of {call.name}", offset, tool.strict)
    message = f"the arguments of {call.name} do not fit its schema: {errors}"
    return Finding("invalid-call", message, offset, tool.strict) if errors else None


def broken_call(reason: str, offset: int) -> Finding:
    return Finding("broken-call", f"the model wrote a broken call: {reason}", offset, fatal=True)


def broken_calls(
    held_events: Sequence[Event], parser: StreamParser, call_markers: tuple[str, ...]
) -> Iterator[Finding]:
    """One in the reasoning counts only if the model ended its turn on it. Otherwise it was a draft."""
    held = "".join(event.text for event in held_events if isinstance(event, TextDelta) and event.broken)
    ended_by_itself = parser.message is not None and parser.message.finish_reason != "length"
    for note in held_events:
        if not isinstance(note, Diagnostic) or note.kind != "broken-call" or note.offset is None:
            continue
        context = parser.calls[note.offset]
        # A draft with no closer runs on into the thoughts after it, which may well reject it.
        is_closed = context.unfinished or note.text.rstrip().endswith((*call_markers, "}"))
        ended_the_turn = ended_by_itself and is_closed and note.text in held
        if context.channel == "content" or ended_the_turn:
            yield broken_call(note.message, note.offset)


def _unchecked(what: str, offset: int, is_strict: bool) -> Finding:
    return Finding("unchecked", f"{what} could not be checked in {CHECK_SECONDS} s, the limit", offset, is_strict)


def _errors(text: str, schema: TidySchema) -> str | None:
    """None if that takes too long to find out."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        return f"it cannot be read as JSON: {error}"
    try:
        with cpu_limit(CHECK_SECONDS):
            return "; ".join(schema.validator.errors(value))
    except OverBudgetError:
        return None
