"""Tells why an engine read again what it had read for the step before."""

from dataclasses import dataclass
from typing import Literal

from toolspeak.backends.engine import follow_up
from toolspeak.backends.engine.plan import Plan
from toolspeak.conversation import Usage
from toolspeak.diagnosis.advice import problem
from toolspeak.journal.record import Problem, StoredTurn
from toolspeak.prompt.inert import unmasked
from toolspeak.text import shared_length

_NEARLY_ALL = 0.9
_SMALLEST_MISS = 32


@dataclass(frozen=True)
class PreviousPrompt:
    """The prompt that the engine last read in this conversation."""

    tokens: int
    shared_characters: int
    explanation: Literal["cache-lost", "prompt-changed", "run-rewritten"]
    """If there should be a miss."""

    def miss(self, usage: Usage) -> Problem | None:
        reachable = min(self.tokens, usage.prompt_tokens)
        missed = reachable - usage.cached_tokens
        # A little is read again after nearly every answer.
        smallest = follow_up.LARGE_MISS if self.explanation == "run-rewritten" else _SMALLEST_MISS
        if missed < smallest or (missed < follow_up.LARGE_MISS and usage.cached_tokens >= reachable * _NEARLY_ALL):
            return None
        return problem(self.explanation, missed=missed, prompt=usage.prompt_tokens, offset=self.shared_characters)


def precedent_of(plan: Plan, previous: StoredTurn | None) -> PreviousPrompt | None:
    if not (previous and previous.prompt):
        return None
    earlier, prompt = previous.prompt.text, unmasked(plan.rendering.masked)
    tokens, shared = previous.summary.usage.prompt_tokens, shared_length(earlier, prompt)
    # What opened the answer may be written in another way once that is history.
    if len(earlier) - shared < _SMALLEST_MISS:
        return PreviousPrompt(tokens, shared, "cache-lost")
    if follow_up.template_rewrote(plan, earlier):
        return PreviousPrompt(tokens, shared, "run-rewritten")
    return PreviousPrompt(tokens, shared, "prompt-changed")
