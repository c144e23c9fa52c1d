"""Reads the many ways in which clients say how a model should think."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolspeak.conversation import Effort, Thinking

_EFFORTS: dict[str, Effort] = {
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "max",
    "max": "max",
}
_OFF = ("none", "off", "disabled", "false")
_ON = ("on", "enabled", "adaptive", "true")

THINKING_WORDS = ("on", "off", *_EFFORTS)
SWITCH_VARIABLES = ("thinking", "enable_thinking")
EFFORT_VARIABLES = ("reasoning_effort", "thinking_effort")


def read_thinking(
    variables: Mapping[str, Any], switches: Sequence[Any] = (), efforts: Sequence[Any] = (), budgets: Sequence[Any] = ()
) -> Thinking:
    """Combine thinking hints with template variables. A switch outranks an effort, and a variable outranks a field."""
    return _combined(
        *map(variables.get, SWITCH_VARIABLES),
        *switches,
        *map(variables.get, EFFORT_VARIABLES),
        *efforts,
        *({"budget_tokens": tokens} for tokens in (*budgets, variables.get("thinking_budget"))),
    )


def _combined(*hints: Any) -> Thinking:
    """Combine hints, each a flag, a word or an object. Earlier ones win, and unknown ones are ignored."""
    enabled: bool | None = None
    effort: Effort | None = None
    budget: int | None = None
    for hint in reversed(hints):
        values = [hint.get(key) for key in ("effort", "enabled", "type")] if isinstance(hint, Mapping) else [hint]
        for word in (str(value).lower() for value in values if isinstance(value, str | bool)):
            if word in _EFFORTS:
                enabled, effort = True, _EFFORTS[word]
            elif word in _OFF + _ON:
                enabled = word in _ON
        for tokens in map(hint.get, ("max_tokens", "budget_tokens")) if isinstance(hint, Mapping) else ():
            if type(tokens) is int and tokens >= 0:
                budget = tokens
    return Thinking(False if budget == 0 else enabled, effort, budget or None)
