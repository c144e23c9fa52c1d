"""Rules for one call to any of the request's tools, from just after its opener to its closer."""

import json
import re
from dataclasses import dataclass
from typing import Any

from toolspeak.conversation import Tool
from toolspeak.errors import RequestError
from toolspeak.formats.description import CallSyntax, EnvelopeCall, HeaderCall
from toolspeak.grammar.rules import Rules, Symbols, literal
from toolspeak.grammar.schema import SchemaCompiler
from toolspeak.grammar.tidy import tidy

UNSATISFIABLE = "no value fits the schema"
GAP = "[ \\t\\r\\n]{0,8}"

_ENDS_A_NAME = re.compile(r"[\s<>{]")


@dataclass(frozen=True)
class Compiled:
    text: str
    loosened: dict[str, list[str]]
    """For each schema that the rules do not enforce exactly, the keywords concerned."""


def compile_calls(syntax: CallSyntax, tools: tuple[Tool, ...], tight: bool) -> Compiled:
    """Defines the rule `call`."""
    rules = Rules("c")
    compiler = SchemaCompiler(rules, tight)
    arguments, loosened = {}, {}
    for tool in tools:
        schema, left_out = tidy(tool.parameters)
        rule = compiler.document(
            schema,
            lambda shapes: rules.any_of([compiler.object(shape) for shape in shapes if "object" in shape.types()]),
        )
        arguments[tool.name] = rule or "object"
        if report := [*left_out, *compiler.loosened, *([] if rule else [UNSATISFIABLE])]:
            loosened[tool.name] = list(dict.fromkeys(report))
    rules.define("call", [_call(rules, syntax, arguments)])
    return Compiled(rules.text(), loosened)


def compile_answer(schema: dict[str, Any], tight: bool) -> Compiled:
    """Defines the rule `answer`."""
    rules = Rules("a")
    compiler = SchemaCompiler(rules, tight)
    schema, left_out = tidy(schema)
    rule = compiler.document(schema, compiler.any_shape)
    rules.define("answer", [(rule or "value",)])
    report = [*left_out, *compiler.loosened, *([] if rule else [UNSATISFIABLE])]
    return Compiled(rules.text(), {"response_format": report} if report else {})


def header_start(syntax: CallSyntax) -> str:
    """The character that shows a header to be beginning, if there is just one."""
    return "{" if isinstance(syntax, EnvelopeCall) else syntax.id_prefix[:1]


def _call(rules: Rules, syntax: CallSyntax, arguments: dict[str, str]) -> Symbols:
    match syntax:
        case HeaderCall():
            for name in filter(_ENDS_A_NAME.search, arguments):
                raise RequestError(f"this model cannot call a tool named {name!r}: it has whitespace, <, > or {{ in it")
            number = ('":"', "[0-9]{1,6}") if syntax.id_prefix else ()
            to_arguments = rules.add((*number, GAP, literal(syntax.separator), GAP))
            named = rules.literals({syntax.id_prefix + name: (to_arguments, rule) for name, rule in arguments.items()})
            return GAP, named, GAP, literal(syntax.closer)
        case EnvelopeCall():
            to_arguments = rules.add(("ws", '","', "ws", literal(f'"{syntax.argument_keys[0]}"'), "ws", '":"', "ws"))
            named = rules.literals(
                {json.dumps(name, ensure_ascii=False): (to_arguments, rule) for name, rule in arguments.items()}
            )
            opening = (GAP, '"{"', "ws", literal('"name"'), "ws", '":"', "ws")
            return *opening, named, "ws", '"}"', GAP, literal(syntax.closer)
