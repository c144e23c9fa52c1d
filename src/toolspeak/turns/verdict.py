"""Decides what becomes of an attempt once it has been reviewed. The first row that fits is the verdict.

    The request itself proves impossible                       fail at once
    The model stopped by itself, and a finding can be retried  retry, while the budget lasts
    The turn is empty, and no tokens are left                  deliver, as cut by the limit
    A finding has an error                                     fail with that error
    The answer repeated itself                                 deliver, as cut short
    Anything else                                              deliver; the findings become diagnostics

How a turn is retried is up to its backend.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from toolspeak.errors import ToolspeakError
from toolspeak.events import Stop
from toolspeak.parsing.calls import Guess


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with an attempt."""

    kind: Literal["broken-call", "guess", "invalid-call", "invalid-answer", "no-call", "unchecked", "stall", "loop"]
    message: str
    offset: int
    """Where the faulty call or answer begins in the model's output."""
    error: type[ToolspeakError] | None
    """What the turn fails with unless this is put right. With None the turn is delivered all the same."""
    can_retry: bool = True
    tool: str = ""
    """The tool whose schema the call does not fit."""
    guess: Guess | None = None


@dataclass(frozen=True)
class Deliver:
    stop: Stop


@dataclass(frozen=True)
class Retry:
    findings: Sequence[Finding]
    """What the next attempt is to put right, in the order of the output."""


@dataclass(frozen=True)
class Fail:
    error: ToolspeakError


@dataclass(frozen=True)
class RetryBudget:
    """How often a turn may be tried again, and how often it has been."""

    retries: int
    continuations: int = 0
    """Further tries for a turn that ended empty. A backend that has none spends its retries on such turns."""
    retried: int = 0
    continued: int = 0

    def is_a_continuation(self, finding: Finding) -> bool:
        return finding.kind == "stall" and self.continuations > 0

    def allows(self, finding: Finding) -> bool:
        return self.continued < self.continuations if self.is_a_continuation(finding) else self.retried < self.retries

    def after(self, retry: Retry) -> "RetryBudget":
        if self.is_a_continuation(retry.findings[0]):
            return RetryBudget(self.retries, self.continuations, self.retried, self.continued + 1)
        return RetryBudget(self.retries, self.continuations, self.retried + 1, self.continued)


def decide(
    findings: Sequence[Finding], stop: Stop, budget: RetryBudget, has_tokens_left: bool
) -> Deliver | Retry | Fail:
    for finding in findings:
        if finding.error and finding.error.fault == "client":
            return Fail(finding.error(finding.message))
    retriable = [finding for finding in findings if finding.can_retry]
    if retriable and stop == "eos" and has_tokens_left and budget.allows(retriable[0]):
        return Retry(retriable)
    if not has_tokens_left and any(finding.kind == "stall" for finding in findings):
        return Deliver("length")
    for finding in findings:
        if finding.error and budget.is_a_continuation(finding):
            return Fail(finding.error(f"{finding.message}, although it was continued {budget.continued} times"))
        if finding.error:
            return Fail(finding.error(f"{finding.message} (attempts: {budget.retried + 1})"))
    return Deliver("length" if any(finding.kind == "loop" for finding in findings) else stop)
