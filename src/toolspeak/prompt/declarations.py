"""Declares each tool so that the model sees all that the grammar will hold it to.

A template that takes schemas apart may raise on one, or leave out what it does not know. Its source does not say which,
so it is tried on each tool alone. A keyword counts as shown if the prompt changes when the keyword is taken away. Where
one is not, the tidy schema is added as JSON. A tool that the template shows whole is passed on untouched.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache, cachedmethod

from toolspeak.conversation import Tool
from toolspeak.cpu_budget import OverBudgetError, checkpoint, cpu_limit
from toolspeak.events import Diagnostic
from toolspeak.schemas.document import TidySchema, digest
from toolspeak.schemas.tidy import HOLD_LIST, HOLD_NAMED, HOLD_ONE

Function = dict[str, Any]
_Place = tuple[str, ...]

_MOST_TRIALS = 32
"""A schema with more kinds of keyword than this is added without trying them all."""
_SECONDS_FOR_TRIALS = 1
"""The time for trying all of a request's tools.

The rest get their schemas added untried, now and later, so that the prompt stays the same.
"""
_NOT_BINDING = {"title", "description", "default", "examples", "$defs"}


@dataclass
class Declared:
    functions: list[Function] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    """Text to add to the system message."""
    diagnostics: list[Diagnostic] = field(default_factory=list)


class _Fit(NamedTuple):
    form: Literal["as given", "tidy", "plain"]
    """The first form of the schema that the template accepts."""
    is_whole: bool


class Declarations:
    def __init__(self, show: Callable[[Function], str], keep_descriptions: bool) -> None:
        """`show` gives the text that declares one function, or nothing if the function is refused."""
        self._show = show
        self._keep_descriptions = keep_descriptions
        self._fits: LRUCache[object, _Fit] = LRUCache(8192)
        self._lock = Lock()

    def declare(self, tools: Iterable[Tool]) -> Declared:
        declared = Declared()
        with cpu_limit(_SECONDS_FOR_TRIALS):
            fits = [(tool, self._fit(tool)) for tool in tools]
        for tool, (form, is_whole) in fits:
            function = _FORMS[form](tool)
            if form == "plain":
                message = f"the template cannot show the parameters of {tool.name!r}, so they are given as text"
                declared.diagnostics.append(Diagnostic("tool-simplified", message))
            if not is_whole and self._keep_descriptions and form == "as given":
                declared.instructions.append(f"The parameters of {tool.name}, as JSON Schema: {as_json(tool.schema)}")
            elif not is_whole:
                description = f"{function.get('description', '')} Parameters, as JSON Schema: {as_json(tool.schema)}"
                function = {**function, "description": description.lstrip()}
            declared.functions.append(function)
        return declared

    @cachedmethod(lambda self: self._fits, key=lambda self, tool: digest(tool.function), lock=lambda self: self._lock)
    def _fit(self, tool: Tool) -> _Fit:
        for form in ("as given", "tidy"):
            with cpu_limit(math.inf):
                shown = self._show(_FORMS[form](tool))
            try:
                if shown:
                    return _Fit(form, self._is_whole(tool, shown))
            except OverBudgetError:
                return _Fit(form, is_whole=False)
        return _Fit("plain", is_whole=False)

    def _is_whole(self, tool: Tool, shown: str) -> bool:
        if not tool.parameters or _holds_json(shown, tool.parameters):
            return True
        checkpoint()
        function = _tidy_function(tool)
        schemas = list(_schemas_in(function["parameters"], ()))
        if not all(_is_shown(word, shown) for _, schema in schemas for word in _words(schema)):
            return False
        # A template treats a keyword alike wherever it stands in a like place, so only one of each kind is tried.
        trials = {
            (place, keyword, str(schema.get("type")), "enum" in schema): (schema, keyword)
            for place, schema in schemas
            for keyword in _binding_keywords(schema, is_root=not place)
        }
        if len(trials) > _MOST_TRIALS or not (with_all := self._show(function)):
            return False
        return all(self._show_without(keyword, schema, function) != with_all for schema, keyword in trials.values())

    def _show_without(self, keyword: str, schema: dict[str, Any], function: Function) -> str:
        """Render `function` without one keyword of `schema`, which is a part of it.

        The keyword is put back afterwards.
        """
        checkpoint()
        whole = dict(schema)
        del schema[keyword]
        shown = self._show(function)
        schema.clear()
        schema.update(whole)
        return shown


def as_json(schema: TidySchema) -> str:
    return json.dumps(schema.for_reading(schema.root), ensure_ascii=False)


def _tidy_function(tool: Tool) -> Function:
    """Return the tool's function with a tidied schema, and with the members that templates take for granted."""
    plain = _plain_function(tool)
    return {**plain, "parameters": plain["parameters"] | tool.schema.for_reading(tool.schema.root)}


def _plain_function(tool: Tool) -> Function:
    parameters = {"type": "object", "properties": {}, "required": []}
    return {"name": tool.name, "description": str(tool.function.get("description", "")), "parameters": parameters}


_FORMS: dict[str, Callable[[Tool], Function]] = {
    "as given": lambda tool: tool.function,
    "tidy": _tidy_function,
    "plain": _plain_function,
}


def _is_shown(word: str, shown: str) -> bool:
    checkpoint()
    return word in shown or json.dumps(word) in shown


def _holds_json(text: str, value: Any) -> bool:
    squeezed = "".join(text.split())
    spellings = (json.dumps(value, ensure_ascii=False, sort_keys=is_sorted) for is_sorted in (False, True))
    return any("".join(spelling.split()) in squeezed for spelling in spellings)


def _schemas_in(schema: Any, place: _Place) -> Iterator[tuple[_Place, dict[str, Any]]]:
    """Yield a tidied schema and every schema inside it, each with the keywords that lead there."""
    if not isinstance(schema, dict):
        return
    yield place, schema
    for keyword, value in schema.items():
        if keyword in HOLD_NAMED or keyword == "$defs":
            parts = list(value.values())
        elif keyword in HOLD_LIST:
            parts = value
        else:
            parts = [value] if keyword in HOLD_ONE else []
        for part in parts:
            yield from _schemas_in(part, (*place, keyword))


def _words(schema: dict[str, Any]) -> list[str]:
    """List the names and values that the model must spell, except those that a template would have to escape."""
    words = [*schema.get("properties", ()), *schema.get("enum", ()), schema.get("const")]
    return [word for word in words if isinstance(word, str) and word.isprintable() and not {'"', "\\"} & set(word)]


def _binding_keywords(schema: dict[str, Any], is_root: bool) -> Iterator[str]:
    for keyword, value in schema.items():
        is_implied = keyword == "type" and (is_root or "enum" in schema or "const" in schema)
        is_empty = keyword != "const" and (value in ({}, []) or (value is True and keyword in HOLD_ONE))
        # A list of the keys already says that there are no others.
        only_closes = keyword == "additionalProperties" and value is False
        if keyword not in _NOT_BINDING and not (is_implied or is_empty or only_closes):
            yield keyword
