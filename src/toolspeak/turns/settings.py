"""The operator's settings for the turns of one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toolspeak.conversation import Thinking

DEFAULT_MAX_TOKENS = 32_768


@dataclass(frozen=True)
class TurnSettings:
    """The operator's. The temperature overrides the request's; the rest serves a request that does not say."""

    max_tokens: int | None = None
    temperature: float | None = None
    retries: int = 2
    thinking: Thinking = Thinking()
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    live_arguments: bool = False
    no_loop_guard: bool = False
    warm_cache: bool = False
