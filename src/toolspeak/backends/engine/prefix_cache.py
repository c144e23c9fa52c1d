"""Explains why an engine read a prompt again, and works out what it can read ahead of the next prompt.

Most templates drop the reasoning of a run of steps once the user has spoken again. The engine's cache then differs from
the prompt at the run's first step, and everything after that point is read again. But all of that prompt except the
user's new words is known as soon as the run has ended.
"""

import re
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Literal

from msgspec.structs import replace

from toolspeak.backends.engine.plan import Plan
from toolspeak.backends.engine.protocol import Generation, texts_in
from toolspeak.conversation import ChatMessage, Sampling, Usage
from toolspeak.diagnosis.advice import problem
from toolspeak.diagnosis.labels import task_of
from toolspeak.errors import RequestError
from toolspeak.events import Message, new_id
from toolspeak.journal.record import Problem, StoredTurn
from toolspeak.prompt.inert import segments_and_images, unmasked
from toolspeak.prompt.renderer import Rendering
from toolspeak.text import shared_length

_NEARLY_ALL = 0.9
_SMALLEST_MISS, _LARGE_MISS = 32, 1000
"""These are in tokens."""


@dataclass(frozen=True)
class PreviousPrompt:
    """The prompt that the engine last read in this conversation."""

    tokens: int
    shared_characters: int
    explanation: Literal["cache-lost", "prompt-changed", "run-rewritten"]
    """The cause to report if the engine turns out to read much of the prompt again."""

    def miss(self, usage: Usage) -> Problem | None:
        reachable = min(self.tokens, usage.prompt_tokens)
        missed = reachable - usage.cached_tokens
        # A little is read again after nearly every answer.
        smallest = _LARGE_MISS if self.explanation == "run-rewritten" else _SMALLEST_MISS
        if missed < smallest or (missed < _LARGE_MISS and usage.cached_tokens >= reachable * _NEARLY_ALL):
            return None
        return problem(self.explanation, missed=missed, prompt=usage.prompt_tokens, offset=self.shared_characters)


def previous_prompt(plan: Plan, previous: StoredTurn | None) -> PreviousPrompt | None:
    if not (previous and previous.prompt):
        return None
    earlier, prompt = previous.prompt.text, unmasked(plan.rendering.masked)
    tokens, shared = previous.summary.usage.prompt_tokens, shared_length(earlier, prompt)
    # The prompt's last few characters opened the answer, and the template may write them differently in history.
    if len(earlier) - shared < _SMALLEST_MISS:
        return PreviousPrompt(tokens, shared, "cache-lost")
    if _template_rewrote(plan, earlier):
        return PreviousPrompt(tokens, shared, "run-rewritten")
    return PreviousPrompt(tokens, shared, "prompt-changed")


@dataclass(frozen=True)
class AnsweredTurn:
    """A turn that ended with an answer and no call."""

    plan: Plan
    message: Message
    text: str
    """What the engine has in its cache after the prompt."""
    prompt_tokens: int


def read_ahead(answered: AnsweredTurn) -> Generation | None:
    """Make a generation that reads all that a follow-up will begin with, or None if the engine has that already."""
    plan, message, words = answered.plan, answered.message, new_id()
    history = plan.request.history[:-1] if plan.rendering.prefill else plan.request.history
    answer = ChatMessage("assistant", (unmasked(message.content),), unmasked(message.reasoning))
    if not (rendering := _rendered(plan, (*history, answer, ChatMessage("user", (words,))))):
        return None
    # A space would be part of the user's first token.
    known = rendering.masked.partition(words)[0].rstrip(" ")
    cached = plan.rendering.masked + answered.text
    if unmasked(known).startswith(unmasked(cached).rstrip()):
        return None
    return Generation(segments_and_images(known, rendering.images), Sampling(), 1, None, (), own_fields=plan.own_fields)


def opening_of(plan: Plan) -> list[int]:
    """Measure the segments of a first prompt up to the user's own words, which its agent will send again."""
    history = plan.request.history
    if any(entry.role == "assistant" for entry in history) or not (words := task_of(history).split()):
        return []
    if words[-1].endswith("…"):
        words = words[:-1] or [words[0][:-1]]
    parts = segments_and_images(plan.rendering.masked, plan.rendering.images)
    texts = texts_in(list(takewhile(lambda part: isinstance(part, str), parts)))
    # An agent's instructions may hold the same words, and they come first.
    matches = list(re.finditer(r"(?<!\w)" + r"\s+".join(map(re.escape, words)) + r"(?![a-z])", "".join(texts)))
    end = len(matches[-1].string[: matches[-1].start()].rstrip(" ")) if matches else 0
    starts = accumulate(map(len, texts), initial=0)
    return [min(len(text), end - start) for text, start in zip(texts, starts, strict=False) if start < end]


def _template_rewrote(plan: Plan, earlier_prompt: str) -> bool:
    """Whether the client left the earlier history unchanged, so that the template itself must have rewritten it."""
    history = plan.request.history
    answers = [index for index, entry in enumerate(history) if entry.role == "assistant"]
    if not answers or not any(entry.role == "user" for entry in history[answers[-1] :]):
        return False
    before = _rendered(plan, history[: answers[-1]])
    return before is not None and unmasked(before.masked) == earlier_prompt


def _rendered(plan: Plan, history: tuple[ChatMessage, ...]) -> Rendering | None:
    try:
        request = replace(plan.request, history=history)
        return plan.model.renderer_for(request).render(request, plan.model.no_vision_reason)
    except RequestError:
        return None
