"""What a turn's grammar depends on, apart from the format and the schemas."""

from dataclasses import dataclass
from typing import Literal

Start = Literal["opening", "reasoning", "content", "stalled", "answer", "call"]
"""Where generation begins: before an optional reasoning block, inside one, after it, after it with the turn not
allowed to end empty, in the middle of an answer, or at a call that is to be rewritten."""


@dataclass(frozen=True)
class TurnRules:
    start: Start
    calls: Literal["free", "forbidden", "allowed", "required"]
    """With "free" there are no tools, and call markup is text like any other."""
    parallel: bool = True
    answer: bool = False
    """Whether the content must be one JSON value."""
