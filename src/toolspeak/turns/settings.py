"""The operator's settings for the turns of one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toolspeak.conversation import Request, Thinking

DEFAULT_MAX_TOKENS = 32_768


@dataclass(frozen=True)
class TurnSettings:
    """`temperature` overrides what a request says. The other settings apply only where a request says nothing."""

    max_tokens: int | None = None
    temperature: float | None = None
    retries: int = 2
    thinking: Thinking = Thinking()
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    live_arguments: bool = False
    no_loop_guard: bool = False
    warm_cache: bool = False
    break_loops: bool = False

    def guards_loops(self, request: Request) -> bool:
        """Whether output that repeats itself is ended. A request with `ignore_eos` wants the model to run on."""
        return not (self.no_loop_guard or request.ignore_eos)
