"""Compiles a request's schemas: those of its tools into the rule `call`, and that of its answer into `answer`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import islice
from typing import Any, Protocol

from toolspeak.conversation import Tool
from toolspeak.cpu_budget import CpuBudget, OverBudgetError
from toolspeak.grammar.rules import Rules, Symbols
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.schemas.document import TidySchema
from toolspeak.schemas.shapes import Shape

SECONDS = 1.2
SECONDS_FOR_A_SCHEMA = 0.4
_MOST_KEYS = 64
_AN_OBJECT = {"type": ["object"]}

ObjectRule = Callable[[Shape], str | None]
"""Makes the rule for arguments of one shape, or returns None if no arguments can fit that shape."""


class CallSyntax(Protocol):
    def arguments_rule(self, compiler: SchemaCompiler) -> ObjectRule: ...

    def call_rule(self, rules: Rules, arguments: Mapping[str, str]) -> list[Symbols]:
        """Make the rule for a call to any of these tools, from just after the call's opener to its end."""


@dataclass(frozen=True)
class Shortfall:
    """Describes what the grammar cannot enforce of one schema."""

    keywords: tuple[str, ...] = ()
    """The keywords that the grammar leaves to the check after the turn."""
    unsatisfiable: bool = False
    """No value fits the schema, so the grammar admits any value instead."""

    def __bool__(self) -> bool:
        return bool(self.keywords) or self.unsatisfiable


@dataclass(frozen=True)
class Compiled:
    text: str = ""
    tools: Mapping[str, Shortfall] = field(default_factory=dict)
    answer: Shortfall = Shortfall()


def compile_calls(syntax: CallSyntax, tools: tuple[Tool, ...], tight: bool, lean: bool = False) -> Compiled:
    rules = Rules("c", lean)
    compiler = SchemaCompiler(rules, tight)
    of_object = syntax.arguments_rule(compiler)

    def of_shapes(shapes: list[Shape]) -> str | None:
        return rules.any_of([of_object(shape) for shape in shapes if "object" in shape.types()])

    any_arguments = cache(lambda: compiler.document({}, of_shapes) or "")
    arguments, shortfalls, budget = {}, {}, CpuBudget(SECONDS, SECONDS_FOR_A_SCHEMA)
    for tool in tools:
        rule, shortfalls[tool.name] = _within(budget, compiler, tool.schema, of_shapes)
        arguments[tool.name] = rule or any_arguments()
    rules.define("call", syntax.call_rule(rules, arguments))
    return Compiled(rules.text(), tools=shortfalls)


def compile_answer(schema: TidySchema, tight: bool, lean: bool = False) -> Compiled:
    rules = Rules("a", lean)
    compiler = SchemaCompiler(rules, tight)
    rule, shortfall = _within(CpuBudget(SECONDS / 2, SECONDS_FOR_A_SCHEMA), compiler, schema, compiler.any_shape)
    rules.define("answer", [(rule or "value",)])
    return Compiled(rules.text(), answer=shortfall)


@lru_cache(maxsize=64)
def is_unsatisfiable(schema: TidySchema, as_arguments: bool) -> bool:
    """Whether it can be shown that no value fits the schema. A call's arguments must also be an object."""
    compiler = SchemaCompiler(Rules("u", lean=False), tight=False)

    def of_shapes(shapes: list[Shape]) -> str | None:
        return compiler.any_shape([Shape((*shape.parts, _AN_OBJECT)) for shape in shapes] if as_arguments else shapes)

    return _within(CpuBudget(SECONDS / 2, SECONDS_FOR_A_SCHEMA), compiler, schema, of_shapes)[1].unsatisfiable


def _within(
    budget: CpuBudget, compiler: SchemaCompiler, schema: TidySchema, build: Callable[[list[Shape]], str | None]
) -> tuple[str | None, Shortfall]:
    """Compile a schema within the time budget.

    If that takes too long, only its top keys and their types are compiled. If even that is too slow, it gets no rule.
    """
    for root, cut in ((schema.root, ()), (_surface(schema.root), ("size",))):
        with suppress(OverBudgetError), budget.job(), compiler.rules.all_or_none():
            rule = compiler.document(root, build)
            keywords = tuple(dict.fromkeys((*schema.left_out, *cut, *compiler.loosened)))
            return rule, Shortfall(keywords, unsatisfiable=rule is None)
    return None, Shortfall(("size",))


def _surface(root: dict[str, Any]) -> dict[str, Any]:
    def its_type(schema: Any) -> dict[str, Any]:
        return {"type": schema["type"]} if isinstance(schema, dict) and "type" in schema else {}

    properties = {name: its_type(part) for name, part in islice(root.get("properties", {}).items(), _MOST_KEYS)}
    required = [name for name in root.get("required", ()) if name in properties]
    return {**its_type(root), "properties": properties, "required": required, "additionalProperties": {}}
