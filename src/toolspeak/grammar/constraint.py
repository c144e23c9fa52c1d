"""The grammar that one generation must follow. Compiled rules are cached, since agents resend the same tools."""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from threading import Condition
from typing import Any, Protocol

from cachetools import LRUCache, cached

from toolspeak.conversation import Tool, ToolChoice
from toolspeak.errors import RequestError
from toolspeak.grammar.calls import CallSyntax, Compiled, compile_answer, compile_calls
from toolspeak.grammar.client_grammar import answer_rules
from toolspeak.grammar.json_syntax import SHARED_RULES
from toolspeak.grammar.rules import Rules
from toolspeak.grammar.turn_shape import AnswerKind, Start, TurnShape
from toolspeak.schemas.document import digest, tidy

MAX_GRAMMAR_BYTES = 16 << 20
CACHE_BYTES = 64 << 20


class Constrainable(CallSyntax, Hashable, Protocol):
    def define_turn(self, rules: Rules, shape: TurnShape) -> None:
        """Define the rule `root`. It may refer to the rules `call` and `answer`, if the turn has them."""


@dataclass(frozen=True)
class Constraint:
    format: Constrainable
    tools: tuple[Tool, ...]
    """All of the request's tools, whether or not they may be called."""
    choice: ToolChoice
    start: Start
    answer: dict[str, Any] | str | None = None
    """The JSON schema that the answer must fit, or the client's own grammar for the answer."""
    tight: bool = False
    lean: bool = False
    """Write the simpler grammar that xgrammar can compile in reasonable time."""

    def gbnf(self) -> str:
        return _joined(_turn_rules(self.format, self._shape(), self.lean), self.schema_rules().text)

    def schema_rules(self) -> Compiled:
        """Compile the rules `call` and `answer`, or whichever of them the turn needs."""
        calls = answer = Compiled()
        if tools := self.choice.among(self.tools):
            key = self.format, self.tight, self.lean, digest([(tool.name, tool.parameters) for tool in tools])
            calls = _kept(key, lambda: compile_calls(self.format, tools, self.tight, self.lean))
        if isinstance(grammar := self.answer, str):
            answer = _kept(grammar, lambda: Compiled(answer_rules(grammar)))
        elif (schema := grammar) is not None:
            answer = _kept(
                (self.tight, self.lean, digest(schema)), lambda: compile_answer(tidy(schema), self.tight, self.lean)
            )
        text = _joined(calls.text, answer.text, SHARED_RULES) if calls.text or answer.text else ""
        return Compiled(text, calls.tools, answer.answer)

    def _shape(self) -> TurnShape:
        answer: AnswerKind = "" if self.answer is None else "exact" if isinstance(self.answer, str) else "json"
        if not self.tools:
            return TurnShape(self.start, "free", answer=answer)
        if self.choice.mode == "none":
            return TurnShape(self.start, "forbidden", answer=answer)
        if self.choice.mode == "required":
            return TurnShape(self.start, "required", self.choice.parallel, answer)
        return TurnShape(self.start, "allowed", self.choice.parallel, answer)


@lru_cache(maxsize=4)
def _joined(*rules: str) -> str:
    """Return the whole grammar. It is cached so that streams with the same grammar share one copy."""
    return "".join(rules)


# Requests that arrive together wait for one compilation. The same holds for the caches below.
@cached(LRUCache(128), condition=Condition())
def _turn_rules(format: Constrainable, shape: TurnShape, lean: bool) -> str:
    rules = Rules("t", lean)
    format.define_turn(rules, shape)
    return rules.text()


@cached(
    LRUCache(CACHE_BYTES, getsizeof=lambda compiled: sys.getsizeof(compiled.text) + 1024),
    key=lambda key, compile_: key,
    condition=Condition(),
)
def _kept(key: Hashable, compile_: Callable[[], Compiled]) -> Compiled:
    compiled = compile_()
    if len(compiled.text) > MAX_GRAMMAR_BYTES:
        raise RequestError(f"the schemas need a grammar that is larger than the limit of {MAX_GRAMMAR_BYTES:,} bytes")
    return compiled
