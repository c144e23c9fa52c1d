"""Checks a finished attempt: its calls against their schemas, and its answer against what the request asked for.

A backend describes the attempt as an `AttemptOutput`. The review says which calls would be delivered and what is wrong,
and `toolspeak.turns.verdict` decides what to do about it.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from toolspeak.conversation import AnswerFormat, Request, Tool
from toolspeak.cpu_budget import OverBudgetError, cpu_limit
from toolspeak.errors import ModelError, RequestError, StalledError
from toolspeak.events import CallEvent, Diagnostic, Event, Stop, TextDelta
from toolspeak.grammar.calls import is_unsatisfiable
from toolspeak.parsing.calls import CallContext
from toolspeak.parsing.parser import StreamParser
from toolspeak.schemas.document import TidySchema, digest, tidy
from toolspeak.turns.loop_guard import Runaway, runaway_calls
from toolspeak.turns.verdict import Finding

CHECK_SECONDS = 2
TIDY_SECONDS = 1
STALLS = ("reasoning-only", "empty-turn")
"""The kinds of diagnostic with which the parser reports a turn that has no answer and no call."""


@dataclass(frozen=True)
class AttemptOutput:
    stop: Stop
    calls: Sequence[CallEvent]
    """The calls that could be read, in the order of the output."""
    findings: Sequence[Finding]
    """What went wrong in reading: broken calls, and values that have two readings."""
    stall: str = ""
    """If the model ended its turn with no answer and no call, a sentence that says so."""
    is_complete: bool = True
    """This is false if one of the client's stop strings cut the answer short."""
    answer: str | None = None
    """The whole answer, or None if only a part of it is known."""
    answer_offset: int = 0
    runaway: Runaway | None = None
    """The repetition for which the attempt was ended, if it was."""


@dataclass(frozen=True)
class Review:
    calls: Sequence[CallEvent] = ()
    findings: Sequence[Finding] = ()
    diagnostics: Sequence[Diagnostic] = ()
    """What to record if this attempt is the last."""


def require_usable_schemas(request: Request) -> None:
    """Refuse a request whose schemas take too long to read, or whose strict schemas nothing can fit."""
    digest([tool.parameters for tool in request.tools])
    wanted, tools = request.answer_format, list(request.allowed_tools.values())
    try:
        # The prompt, the grammar and the check all need tidied schemas, so this step cannot be skipped when it is slow.
        with cpu_limit(TIDY_SECONDS):
            for tool in request.tools:
                _ = tool.schema
            answer_schema = tidy(wanted.schema if wanted else {})
    except OverBudgetError:
        raise RequestError(f"the request's schemas take more than the limit of {TIDY_SECONDS} s to read") from None
    if wanted and wanted.strict and is_unsatisfiable(answer_schema, as_arguments=False):
        raise RequestError("the response format is strict, but no value can fit its schema")
    if tools and all(tool.strict and is_unsatisfiable(tool.schema, as_arguments=True) for tool in tools):
        raise RequestError(_nothing_fits(tools[0]))


def review(output: AttemptOutput, request: Request, guards_loops: bool) -> Review:
    calls, findings, notes = list(output.calls), list(output.findings), list[Diagnostic]()
    if guards_loops and (runaway := runaway_calls(calls)):
        calls, findings = _up_to(runaway.first, calls, findings)
        notes.append(runaway.diagnostic)
    if calls and not request.tool_choice.parallel:
        for extra in calls[1:]:
            message = f"left out a call to {extra.call.name}, because only one call was allowed"
            notes.append(Diagnostic("extra-call", message, extra.call.arguments, extra.offset))
        calls, findings = _up_to(0, calls, findings)
    allowed = request.allowed_tools
    findings += filter(None, (check_call(event, allowed) for event in calls))
    if output.runaway:
        notes.append(output.runaway.diagnostic("it was ended"))
    if not (calls or findings):
        findings += _check_turn_without_calls(output, request)
    if not (calls or findings) and _ends_on_an_announcement(output, request):
        notes.append(Diagnostic("announcement", "the turn ends on a colon, where a call might have followed"))
    findings.sort(key=lambda finding: finding.offset)
    for finding in findings:
        if finding.kind in ("invalid-call", "invalid-answer", "unchecked"):  # The parser has reported the other kinds.
            notes.append(Diagnostic(finding.kind, finding.message, offset=finding.offset))
    return Review(calls, findings, notes)


def check_call(event: CallEvent, allowed: Mapping[str, Tool]) -> Finding | None:
    call, offset = event.call, event.offset
    if not (tool := allowed.get(call.name)):
        return Finding("invalid-call", f"{call.name!r} is not a tool that may be called", offset, None)
    if (errors := _schema_errors(call.arguments, tool.schema)) is None:
        return _unchecked(f"the arguments of {call.name}", offset, tool.strict)
    if not errors:
        return None
    if is_unsatisfiable(tool.schema, as_arguments=True):
        return Finding("invalid-call", _nothing_fits(tool), offset, RequestError if tool.strict else None, False)
    message = f"the arguments of {call.name} do not fit its schema: {errors}"
    return Finding("invalid-call", message, offset, ModelError if tool.strict else None, tool=tool.name)


def guesses_in(event: CallEvent, context: CallContext) -> Iterator[Finding]:
    for guess in context.guesses:
        if guess not in context.confirmed:
            value = f"the value of {guess.key!r} in a call to {event.call.name}"
            message = f"{value} ends in its own closer, and so has two readings"
            yield Finding("guess", message, event.offset, ModelError, guess=guess)


def broken_call(reason: str, offset: int) -> Finding:
    return Finding("broken-call", f"the model wrote a broken call: {reason}", offset, ModelError)


def faults_in_reading(held: Sequence[Event], parser: StreamParser, call_markers: tuple[str, ...]) -> Iterator[Finding]:
    """Find the broken calls and the guessed values among a parser's diagnostics and the events that were held back.

    A broken call in the reasoning counts only if the model ended its turn on it. Otherwise it was a draft.
    """
    broken_text = "".join(event.text for event in held if isinstance(event, TextDelta) and event.broken)
    ended_by_itself = parser.message is not None and parser.message.finish_reason != "length"
    for event in held:
        if isinstance(event, CallEvent):
            yield from guesses_in(event, parser.calls[event.offset])
        elif isinstance(event, Diagnostic) and event.kind == "broken-call" and event.offset is not None:
            context = parser.calls[event.offset]
            # A draft with no closer runs on into the thoughts after it, which may well reject it.
            is_closed = context.unfinished or event.text.rstrip().endswith((*call_markers, "}"))
            if context.channel == "content" or (ended_by_itself and is_closed and event.text in broken_text):
                yield broken_call(event.message, event.offset)


def _up_to(last: int, calls: list[CallEvent], findings: list[Finding]) -> tuple[list[CallEvent], list[Finding]]:
    """Drop everything after the call with this index. Faults in what is dropped do not matter."""
    return calls[: last + 1], [finding for finding in findings if finding.offset <= calls[last].offset]


def _check_turn_without_calls(output: AttemptOutput, request: Request) -> Iterator[Finding]:
    if output.runaway:
        is_usable = output.runaway.channel == "content" and request.tool_choice.mode != "required"
        yield Finding("loop", output.runaway.message, output.answer_offset, None if is_usable else ModelError)
    elif output.stall:
        # An empty reply makes agents exit as if they were done, but an error makes them ask again.
        yield Finding("stall", output.stall, output.answer_offset, StalledError)
    elif output.stop != "eos" or not output.is_complete:
        return
    elif request.tool_choice.mode == "required":
        names = ", ".join(list(request.allowed_tools)[:20])
        yield Finding("no-call", f"a call to a tool ({names}) was required", output.answer_offset, ModelError)
    elif request.answer_format and output.answer is not None:
        yield from _check_answer(output.answer, output.answer_offset, request.answer_format)


def _ends_on_an_announcement(output: AttemptOutput, request: Request) -> bool:
    may_call = request.allowed_tools and not request.answer_format
    is_finished = output.stop == "eos" and output.is_complete
    return bool(may_call and is_finished and (output.answer or "").rstrip().endswith((":", "：")))


def _check_answer(answer: str, offset: int, wanted: AnswerFormat) -> Iterator[Finding]:
    schema = tidy(wanted.schema)
    if (errors := _schema_errors(answer, schema)) is None:
        yield _unchecked("the answer", offset, wanted.strict)
    elif errors:
        message = f"the answer does not fit the response format: {errors}"
        can_fit = not is_unsatisfiable(schema, as_arguments=False)
        yield Finding("invalid-answer", message, offset, ModelError if wanted.strict else None, can_fit)


def _nothing_fits(tool: Tool) -> str:
    return f"no arguments can fit the schema of the {'strict ' if tool.strict else ''}tool {tool.name}"


def _unchecked(what: str, offset: int, is_strict: bool) -> Finding:
    message = f"{what} could not be checked within the limit of {CHECK_SECONDS} s"
    return Finding("unchecked", message, offset, ModelError if is_strict else None, can_retry=False)


def _schema_errors(text: str, schema: TidySchema) -> str | None:
    """Say how a JSON text fails its schema. The result is empty if the text fits, and None if the check is too slow."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        return f"it cannot be read as JSON: {error}"
    try:
        with cpu_limit(CHECK_SECONDS):
            return "; ".join(schema.validator.errors(value))
    except OverBudgetError:
        return None
