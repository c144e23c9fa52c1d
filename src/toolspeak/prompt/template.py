"""Runs a model's Jinja chat template the way its authors' tools do, inside a sandbox."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.filters import do_dictsort
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from toolspeak.cpu_budget import OverBudgetError, StoppedError, checkpoint, cpu_limit
from toolspeak.errors import SetupError
from toolspeak.prompt.arguments import Arguments, Verbatim
from toolspeak.prompt.inert import CUT, CUT_AS_PYTHON_PRINTS_IT

PROBE_SECONDS = 2

# These tags only mark spans for training.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
_NOT_ASCII = re.compile(f"[^\\x00-\\x7f{CUT}]")


class TemplateRefusedError(Exception):
    """The template raised on this conversation."""


@contextmanager
def probing() -> Iterator[None]:
    """Limit the CPU time of a template's probes. They are tiny, so a template that exceeds the limit is in a loop."""
    try:
        with cpu_limit(PROBE_SECONDS):
            yield
    except OverBudgetError:
        message = f"the chat template ran for {PROBE_SECONDS} s on a few words; pass another with --template"
        raise SetupError(message) from None


@pass_context
def _before_a_loop(_: Context, items: Any) -> Any:
    # Taking the context keeps Jinja from running this only once, while it compiles.
    return _in_time(items)


def _in_time(value: Any) -> Any:
    checkpoint()
    return value


class _Sandbox(SandboxedEnvironment):
    """A sandbox that also limits time. Only loops, calls and powers can take long, so those are watched."""

    intercepted_binops = frozenset(("**", "*"))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super().call(context, _in_time(function), *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(side) if isinstance(side, int | float) else len(side) for side in (left, right)]
        if sizes[1] > 64 if operator == "**" else sizes[0] * sizes[1] > 1 << 30:
            raise TemplateRefusedError(f"the result of {operator} would be too large")
        return super().call_binop(context, operator, left, right)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    if isinstance(value, Verbatim):
        return value.written
    if isinstance(value, Undefined):
        value = None
    text = json.dumps(
        value, ensure_ascii=False, indent=indent, separators=separators, sort_keys=sort_keys, default=list
    )
    return _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text) if ensure_ascii else text


def _dictsort(value: Any, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Arguments) and value.keeps_order:
        return list(value.items())
    return do_dictsort(value, *args, **kwargs)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateRefusedError(message)


# Not the immutable sandbox: templates append to and pop from their own lists.
_ENVIRONMENT = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
_ENVIRONMENT.filters |= {"tojson": _tojson, "from_json": json.loads, "dictsort": _dictsort, "in_time": _before_a_loop}
_ENVIRONMENT.globals |= {
    "raise_exception": _raise_exception,
    "strftime_now": lambda pattern: datetime.now().strftime(pattern),
}

BUILT_IN_NAMES = frozenset(_ENVIRONMENT.globals)


class ChatTemplate:
    def __init__(self, source: str, bos_token: str = "", eos_token: str = "") -> None:
        self.source = source
        self._tokens = {"bos_token": bos_token, "eos_token": eos_token}
        self._compiled, self.names = _compiled(source)

    @cached_property
    def literals(self) -> list[str]:
        """Return the texts that the template can print, without its code."""
        return [text for _, kind, text in _ENVIRONMENT.lex(self.source) if kind in ("data", "string")]

    def render(
        self,
        messages: list[dict[str, Any]],
        tools: list[Any] | None = None,
        variables: dict[str, Any] | None = None,
        generation_prompt: bool = True,
    ) -> str:
        given = {**(variables or {}), "messages": messages, "add_generation_prompt": generation_prompt, **self._tokens}
        for declaration in self._declarations(tools):
            try:
                return self._compiled.render(given | declaration).replace(CUT_AS_PYTHON_PRINTS_IT, CUT)
            except StoppedError:
                raise
            except Exception as error:  # A template is a foreign program, and can raise anything.
                refusal = TemplateRefusedError(str(error) or type(error).__name__)
        raise refusal

    def _declarations(self, tools: list[Any] | None) -> Iterator[dict[str, Any]]:
        """Yield the different ways to give a template its tools, the usual one first."""
        yield {"tools": tools or None}
        if not tools:
            # Most templates test whether `tools` is none, but some loop over it regardless.
            yield {"tools": []}
        if {"functions", "datetime"} <= self.names:
            functions = _tojson([tool["function"] for tool in tools or ()], indent=2)
            yield {"functions": functions, "datetime": datetime.now().strftime("%b %d %Y")}


@lru_cache(maxsize=32)
def _compiled(source: str) -> tuple[Template, frozenset[str]]:
    """Compile a template, and return it with the names of its variables."""
    try:
        tree = _ENVIRONMENT.parse(_GENERATION_TAG.sub(_as_plain_block, source))
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "in_time", [], [], None, None, lineno=loop.lineno)
        names = frozenset(name.name for name in tree.find_all(nodes.Name))
        return _ENVIRONMENT.from_string(tree.set_environment(_ENVIRONMENT)), names  # type: ignore[arg-type]
    except TemplateSyntaxError as error:
        raise SetupError(f"the chat template is not valid Jinja: line {error.lineno}: {error.message}") from error
    except (RecursionError, SyntaxError) as error:
        raise SetupError(f"the chat template nests too deeply: {error}") from None


def _as_plain_block(tag: re.Match[str]) -> str:
    return tag[1] + ("endif" if tag[2] else "if true") + tag[3]
