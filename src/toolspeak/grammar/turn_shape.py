"""What a turn's grammar depends on, apart from the format and the schemas."""

from dataclasses import dataclass
from typing import Literal

Start = Literal["opening", "reasoning", "content", "stalled", "answer", "unfinished", "calls", "call"]
"""Where generation begins:

opening     before an optional reasoning block
reasoning   inside one
content     after it
stalled     after it, and the turn may neither end empty nor reason again
answer      in the middle of an answer
unfinished  the same, and the turn may not end before one more character
calls       at markup that is to be rewritten as calls
call        the same, inside a list of calls that is already open
"""
AnswerKind = Literal["", "json", "exact"]
"""What the answer must be: anything, one JSON value with whitespace around it, or exactly the rule `answer`."""


@dataclass(frozen=True)
class TurnShape:
    start: Start
    calls: Literal["free", "forbidden", "allowed", "required"]
    """With "free" there are no tools, and call markup is text like any other."""
    parallel: bool = True
    answer: AnswerKind = ""

    @property
    def has_calls(self) -> bool:
        return self.calls in ("allowed", "required")
