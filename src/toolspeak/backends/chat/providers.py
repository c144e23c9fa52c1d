"""One model of an upstream, with what its refusals have taught us."""

import re
from dataclasses import dataclass, field
from typing import Literal

from toolspeak.backends.chat.protocol import Upstream
from toolspeak.formats.description import Format
from toolspeak.journal.record import Author

Provider = Literal["deepseek", "moonshot", "openrouter", "ollama", "engine", "other"]
"""An "engine" is llama-server, vLLM or SGLang."""


@dataclass
class Habits:
    reasoning_field: str | None = "reasoning_content"
    """Where it takes reasoning that is not in the journal. None if it refuses any."""
    needs_reasoning: bool = False
    """In every message of the assistant's."""
    needs_words: bool = False
    """To it, empty reasoning is none."""
    refused: set[tuple[str, str]] = field(default_factory=set)
    """RequestFields that toolspeak had added, each with its value."""

    @classmethod
    def of(cls, provider: Provider) -> "Habits":
        field = None if provider == "openrouter" else "reasoning_content"
        return cls(field, provider in ("deepseek", "moonshot"), provider == "moonshot")


@dataclass
class UpstreamModel:
    name: str
    """For clients."""
    id: str
    """For the upstream."""
    upstream: Upstream
    provider: Provider
    habits: Habits
    format: Format | None = None
    context: int | None = None
    no_vision_reason: str = ""

    @property
    def author(self) -> Author:
        return Author(self.name, "upstream", self.id)

    @property
    def is_kimi(self) -> bool:
        if self.format and self.format.name.startswith("kimi"):
            return True
        return self.provider == "moonshot" or bool(re.search("kimi", self.id, re.IGNORECASE))
