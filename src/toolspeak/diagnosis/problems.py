"""Says how a turn ended, or how it stands, and what is wrong with it."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from toolspeak.conversation import Finished, Request
from toolspeak.diagnosis.advice import problem
from toolspeak.errors import (
    ContextOverflowError,
    EngineDiedError,
    EngineError,
    EngineUnavailableError,
    JournalUnavailableError,
    LiveCallError,
    ModelError,
    NoCreditError,
    RateLimitError,
    RequestError,
    SetupError,
    StalledError,
    ToolspeakError,
    UpstreamForbiddenError,
    UpstreamKeyError,
    UpstreamStalledError,
)
from toolspeak.events import DiagnosticKind
from toolspeak.journal.record import Problem
from toolspeak.text import counted
from toolspeak.turns import repetition
from toolspeak.turns.progress import RequestContext, TurnProgress

LONG_SILENCE = 120
"""How many seconds of silence count as a problem. On CPUs one batch of a prompt can take nearly that long."""

_KIND_OF_ERROR: dict[type[BaseException], str] = {
    ContextOverflowError: "prompt-too-long",
    UpstreamForbiddenError: "forbidden",
    RequestError: "refused",
    UpstreamStalledError: "upstream-stalled",
    UpstreamKeyError: "upstream-key",
    NoCreditError: "no-credit",
    RateLimitError: "rate-limit",
    EngineUnavailableError: "engine-down",
    EngineDiedError: "engine-died",
    EngineError: "engine-failed",
    StalledError: "stalled",
    LiveCallError: "live-call-failed",
    ModelError: "retries-failed",
    JournalUnavailableError: "journal-down",
    SetupError: "setup",
    Exception: "bug",
}
_PROBLEMS_IN_THEMSELVES = ("crowded", "moved", "journal-down", "grammar-refused", "grammar-ignored", "unchecked")
_GROUPS: dict[DiagnosticKind, str] = {
    "retry": "retries",
    "stall": "retries",
    "repair": "repairs",
    "guess": "repairs",
    "call-in-reasoning": "repairs",
    "rescued": "repairs",
    "history": "repairs",
    "tool-simplified": "repairs",
}


class Ending(NamedTuple):
    outcome: str
    sentence: str
    problems: list[Problem]


def group_of(kind: DiagnosticKind) -> str:
    return _GROUPS.get(kind, "notes")


def tally(progress: TurnProgress) -> dict[str, int]:
    return dict(Counter(group_of(note.kind) for note in progress.diagnostics))


def so_far(context: RequestContext, request: Request, progress: TurnProgress) -> Ending:
    doing = _doing(context, progress, "is")
    problems = [*_silence(context), *_problems(request, progress, _facts(context, progress))]
    return Ending("running", f"{doing[0].upper()}{doing[1:]}.", problems)


def ending_of(
    context: RequestContext, request: Request | None, progress: TurnProgress, error: BaseException | None
) -> Ending:
    facts, outcome = _facts(context, progress), "hung_up"
    if isinstance(error, Exception):
        outcome = f"{error.fault if isinstance(error, ToolspeakError) else 'gateway'}_error"
        first = [_failure(error, facts)]
    elif not progress.finished:
        outcome = "shut_down" if context.cut_off == "shut-down" else outcome
        first = [problem(context.cut_off or "client-left", **facts), *_silence(context)]
    else:
        outcome = progress.finished.message.finish_reason
        first = [problem(_limit_reached(progress), **facts)] if _is_cut_by_a_limit(progress) else []
    problems = [*first, *(_problems(request, progress, facts) if request else ())]
    failure = next((found for found in problems if found.is_failure), None if progress.finished else first[0])
    return Ending(outcome, failure.cause if failure else _sound_ending(progress), problems)


def _facts(context: RequestContext, progress: TurnProgress) -> dict[str, object]:
    attempts = 1 + tally(progress).get("retries", 0)
    return {
        "server": context.server,
        "seconds": round(time.time() - context.started),
        "doing": _doing(context, progress, "was"),
        "prompt": progress.usage.prompt_tokens,
        "generated": progress.usage.completion_tokens,
        "limit": progress.limit,
        "context": progress.context or "an unknown number of",
        "attempts": counted(attempts, "attempt"),
        "temperature": "unset" if progress.temperature is None else f"{progress.temperature:g}",
    }


def _doing(context: RequestContext, progress: TurnProgress, is_or_was: str) -> str:
    if progress.writing:
        what = {"reasoning": "its reasoning", "content": "its answer", "call": "a call"}[progress.writing]
        return f"the model {is_or_was} writing {what}"
    if read := progress.prompt_progress:
        return f"the engine {is_or_was} reading the prompt, at {read.processed:,} of {read.total:,} tokens"
    return f"the {context.server} {is_or_was} reading the prompt or busy with other turns"


def _failure(error: Exception, facts: dict[str, object]) -> Problem:
    kind = next(kind for error_type, kind in _KIND_OF_ERROR.items() if isinstance(error, error_type))
    if isinstance(error, ContextOverflowError):
        facts = facts | {"prompt": error.tokens or "too many", "context": error.limit or "fewer"}
    return problem(kind, **facts, error=type(error).__name__ if kind == "bug" else str(error).rstrip("."))


def _is_cut_by_a_limit(progress: TurnProgress) -> bool:
    assert progress.finished
    is_cut = progress.finished.message.finish_reason == "length"
    return is_cut and progress.limit != 0 and not progress.finished.is_runaway


def _limit_reached(progress: TurnProgress) -> str:
    assert progress.finished
    if not progress.finished.is_context_full:
        return f"{progress.limit_of}-limit"
    # An engine does not say which of its two limits it stopped at.
    used = progress.usage.prompt_tokens + progress.usage.completion_tokens
    return "context-full" if progress.context and used > progress.context * 0.9 else "engine-limit"


def _silence(context: RequestContext) -> list[Problem]:
    silence = round(time.time() - context.heard_at)
    return [problem("engine-silent", silence=silence, server=context.server)] if silence >= LONG_SILENCE else []


def _problems(request: Request, progress: TurnProgress, facts: dict[str, object]) -> Iterator[Problem]:
    """Yield the turn's problems, apart from the one that may have ended it."""
    kinds, finished = {note.kind for note in progress.diagnostics}, progress.finished
    if finished and kinds & {"invalid-call", "invalid-answer"}:
        names = ", ".join(_undeclared(request, finished))
        yield problem("undeclared-tool" if names else "invalid-output", **facts, names=names)
    for note in progress.diagnostics:
        # A loop diagnostic with no text was found in earlier turns. Report it only if this turn continues that loop.
        if note.kind == "loop" and (
            note.text or not (finished and repetition.leaves(request.history, finished.message))
        ):
            yield problem("loop", **facts, loop=note.message[0].upper() + note.message[1:])
    if finished and "announcement" in kinds and not finished.message.tool_calls:
        yield problem("announced", **facts)
    if progress.cache_miss:
        yield progress.cache_miss
    yield from (problem(kind) for kind in _PROBLEMS_IN_THEMSELVES if kind in kinds)


def _undeclared(request: Request, finished: Finished) -> list[str]:
    offered = request.allowed_tools
    return [call.name for call in finished.message.tool_calls if call.name not in offered]


def _sound_ending(progress: TurnProgress) -> str:
    assert progress.finished
    message = progress.finished.message
    if message.finish_reason == "length":
        return "The client asked only for the prompt to be read."
    if message.tool_calls:
        return f"The model called {', '.join(call.name for call in message.tool_calls)}."
    if progress.finished.stop_string:
        return "The model wrote one of the client's stop strings."
    if any(note.kind == "role-marker" for note in progress.diagnostics):
        return "The model began to write someone else's message, which ended its turn."
    return "The model chose to stop with an answer and no call."
