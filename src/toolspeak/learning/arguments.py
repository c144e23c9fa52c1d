"""Learns the dialect of the arguments, and where in a call they stand."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from toolspeak.learning.elements import between, elements, leading_space, trailing_space
from toolspeak.prompt.probes import KEY, LATER, VALUE
from toolspeak.schemas.json_types import JSON_TYPES
from toolspeak.syntax.arguments.json_arguments import JsonArguments
from toolspeak.syntax.arguments.nested_arguments import NestedArguments
from toolspeak.syntax.arguments.python_arguments import PythonArguments
from toolspeak.syntax.arguments.quoted_arguments import QuotedArguments
from toolspeak.syntax.arguments.tags.part import TagArguments

Render = Callable[[dict[str, Any]], str]
"""Returns the markup of one call with these arguments."""

_OTHER_KEY = "bword"
_NUMBER = 4171
_OF_EACH_TYPE = {"object": {"a": 1}, "array": [1], "number": 0.5, "integer": 1, "boolean": True, "null": None}
_WORDS = re.compile(r"(\w+)")


class DialectCandidate(NamedTuple):
    dialect: JsonArguments | TagArguments | PythonArguments | QuotedArguments | NestedArguments
    written: str
    """The one argument of the simplest call, with all the markup that the dialect puts around it."""


def dialects(render: Render) -> Iterator[DialectCandidate]:
    """Yield the dialects that the rendering of one argument looks like, the likeliest first."""
    plain = render({KEY: VALUE})
    if json_object := re.search(rf'(```\w*\s*)?\{{\s*"{KEY}"\s*:\s*"{VALUE}"\s*\}}(?(1)(\s*```))', plain):
        yield DialectCandidate(JsonArguments(json_object[1] or "", json_object[2] or ""), json_object[0])
    elif keywords := re.search(rf"""\(\s*{KEY}\s*=\s*(['"]?){VALUE}\1\s*\)""", plain):
        yield from (DialectCandidate(PythonArguments(unescaped), keywords[0]) for unescaped in (False, True))
    elif quoted := re.search(rf"\{{\s*{KEY}\s*:\s*(\S\S+){VALUE}\1\s*\}}", plain):
        yield DialectCandidate(QuotedArguments(quoted[1]), quoted[0])
    elif nested := re.search(rf"{VALUE}(\S*)</{KEY}>", plain):
        item = re.search(rf"<(\w+)>{VALUE}", render({KEY: [VALUE]}))
        dialect = NestedArguments(nested[1], item[1] if item else "item")
        yield DialectCandidate(dialect, VALUE.join(dialect.tags(KEY)))
    else:
        yield _tags(render)


def _tags(render: Render) -> DialectCandidate:
    two = render({KEY: VALUE, _OTHER_KEY: LATER})
    # Between the first value and the second stand a closer, then a label, and then perhaps an opener.
    gap = between(two, VALUE, LATER)
    parts = elements(gap)
    at = next((index for index, part in enumerate(parts) if _OTHER_KEY in part), 0)
    closer, label, opener = "".join(parts[:at]), "".join(parts[at : at + 1]), "".join(parts[at + 1 :])
    written = (label + opener).replace(_OTHER_KEY, KEY) + VALUE + closer
    padding = leading_space(gap)
    opener = (trailing_space(label) + opener).removesuffix(padding)
    label, type_words = _with_type_slot(label.strip().replace(_OTHER_KEY, KEY), render)
    dialect = TagArguments(
        label.replace(KEY, "{name}"),
        value_closer=closer.lstrip(),
        value_opener=opener,
        padding=padding,
        type_words=type_words,
        string_quotes=_string_quotes(render, written),
        python_values=f"['{VALUE}']" in render({KEY: [VALUE]}),
        # A closer that has a line to itself is the kind that models forget.
        loses_value_closers=padding == "\n",
    )
    return DialectCandidate(dialect, written.strip())


def _with_type_slot(label: str, render: Render) -> tuple[str, tuple[tuple[str, str], ...]]:
    """Find a word in the label that changes with the value's type.

    Return the label with a slot for it, and each type's word.
    """
    parts = _WORDS.split(label)
    for index in range(1, len(parts), 2):
        before, after = "".join(parts[:index]), "".join(parts[index + 1 :])
        with_any_word = re.compile(rf"{re.escape(before)}(\w+){re.escape(after)}")
        for_number = with_any_word.search(render({KEY: _NUMBER})) if KEY in before else None
        if for_number and for_number[1] != parts[index]:
            matches = {kind: with_any_word.search(render({KEY: value})) for kind, value in _OF_EACH_TYPE.items()}
            words = {"string": parts[index]} | {kind: (match or for_number)[1] for kind, match in matches.items()}
            unusual = [kind for kind in JSON_TYPES if words[kind] != kind.replace("integer", "number")]
            return f"{before}{{type}}{after}", tuple((kind, words[kind]) for kind in unusual)
    return label, ()


def _string_quotes(render: Render, written: str) -> tuple[str, str] | None:
    """Find markers that the template puts around a string only when the string needs them."""
    awkward = f"{VALUE} <&\n{LATER}"
    before, _, after = (re.escape(part) for part in written.strip().partition(VALUE))
    quoted = re.search(rf"{before}(\S+){re.escape(awkward)}(\S+?){after}", render({KEY: awkward}))
    return (quoted[1], quoted[2]) if quoted else None
