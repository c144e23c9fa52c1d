"""Makes a client's own GBNF the rule `answer` of a turn's grammar, so that the reasoning before it stays free.

Its rules are renamed, since they share one namespace with ours. It is also checked as llama.cpp would check it: some
builds run the turn with no grammar at all, and say nothing, when they cannot load one.
"""

import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NoReturn

from toolspeak.errors import RequestError

MAX_LENGTH = 1 << 20
MAX_REPEATS = 2000
"""The most repetitions that llama.cpp allows. Nested repetitions multiply toward this limit."""

_ESCAPE = r"""\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[trn\\"\[\]])"""
_TOKEN = re.compile(
    rf"""(?:\s|\#[^\n]*+)*+(?:(?P<head>[\w-]++)\s*+::=|(?P<name>[\w-]++)
    |(?P<text>"(?:[^"\\]|{_ESCAPE})*+"|\[(?:[^\]\\]|{_ESCAPE})*+\]|\.)
    |(?P<repeat>[*+?]|\{{\s*\d{{1,9}}\s*(?:,\s*\d{{0,9}}\s*)?\}})|(?P<mark>[()|])|(?P<end>\Z))""",
    re.VERBOSE | re.ASCII,
)
_BOUNDS = {"*": (0, 1), "+": (1, 1), "?": (0, 1)}


@dataclass(frozen=True)
class _Item:
    rule: str | None
    """The name of the rule that this item refers to, or None if the item is literal text."""
    optional: bool
    repeats: int = 1


def answer_rules(grammar: str) -> str:
    if len(grammar) > MAX_LENGTH:
        raise RequestError(f"the grammar is longer than {MAX_LENGTH:,} characters, the limit")
    try:
        reader = _Reader(grammar)
    except RecursionError:
        raise RequestError("the grammar's parentheses nest too deeply") from None
    rules = reader.rules
    used = ["root", *(item.rule for options in rules.values() for items in options for item in items)]
    if missing := [name for name in used if name and name not in rules]:
        raise RequestError(f"the grammar has no rule named {missing[0]!r}")
    _refuse_left_recursion(rules)
    return f"answer ::= {reader.renamed('root')}{' '.join(reader.written)}\n"


class _Reader:
    def __init__(self, grammar: str) -> None:
        self.rules: dict[str, list[list[_Item]]] = {}
        """The client's rules by name. Each pair of parentheses becomes a rule of its own."""
        self.written: list[str] = []
        self._grammar = grammar
        self._names: dict[str, str] = {}
        self._kind, self._token, self._start, self._end = "", "", 0, 0
        self._advance()
        while self._kind == "head":
            name = self._token
            if name in self.rules:
                self._fail(f"{name!r} is defined twice")
            self._take(f"\n{self.renamed(name)} ::=")
            self.rules[name] = self._alternatives()
        if self._kind != "end":
            self._fail("a rule should begin")

    def renamed(self, name: str) -> str:
        return self._names.setdefault(name, f"given{len(self._names)}")

    def _alternatives(self) -> list[list[_Item]]:
        options = [self._sequence()]
        while self._token == "|":
            self._take("|")
            options.append(self._sequence())
        return options

    def _sequence(self) -> list[_Item]:
        items = []
        while self._kind in ("name", "text") or self._token == "(":
            item = self._atom()
            while self._kind == "repeat":
                counts = _BOUNDS.get(self._token) or [int(count) for count in re.findall(r"\d+", self._token)]
                item = _Item(item.rule, item.optional or counts[0] == 0, item.repeats * max(*counts, 1))
                if item.repeats >= MAX_REPEATS or counts[0] > counts[-1]:
                    self._fail(f"a repeat must count upwards, and stay under {MAX_REPEATS:,} with those inside it")
                self._take("".join(self._token.split()))
            items.append(item)
        if not items:
            self.written.append('""')
        return items

    def _atom(self) -> _Item:
        kind, token, start = self._kind, self._token, self._start
        if kind == "name":
            self._take(self.renamed(token))
            return _Item(token, False)
        if kind == "text":
            # Use spellings that llama.cpp and xgrammar read in the same way.
            spelled = token.replace("\\\\", r"\x5c").replace("\n", r"\n").replace("\r", r"\r")
            self._take(r"[\x00-\U0010ffff]" if token == "." else spelled)
            return _Item(None, token == '""')
        self._take("(")
        options = self.rules[f"({start}"] = self._alternatives()
        if self._token != ")":
            self._fail("a parenthesis should close")
        self._take(")")
        return _Item(f"({start}", False, 1 + sum(item.repeats - 1 for items in options for item in items))

    def _take(self, spelling: str) -> None:
        self.written.append(spelling)
        self._advance()

    def _advance(self) -> None:
        self._start = self._end
        if not (match := _TOKEN.match(self._grammar, self._end)) or not match.lastgroup:
            self._fail("it is not GBNF over characters")
        self._kind, self._token, self._end = match.lastgroup, match[match.lastgroup], match.end()

    def _fail(self, cause: str) -> NoReturn:
        place = self._grammar[self._start :].lstrip()[:40]
        raise RequestError(f"the grammar cannot be read at {repr(place) if place else 'its end'}: {cause}")


def _refuse_left_recursion(rules: dict[str, list[list[_Item]]]) -> None:
    may_be_empty = _those_that_may_be_empty(rules)
    first: dict[str, set[str]] = {name: set() for name in rules}
    for name, options in rules.items():
        for items in options:
            for item in items:
                first[name].update(filter(None, [item.rule]))
                if not item.optional and item.rule not in may_be_empty:
                    break
    try:
        TopologicalSorter(first).prepare()
    except CycleError as error:
        name = next(name for name in error.args[1] if not name.startswith("("))
        raise RequestError(f"the grammar's rule {name!r} begins with itself, which engines cannot follow") from None


def _those_that_may_be_empty(rules: dict[str, list[list[_Item]]]) -> set[str]:
    """Find the rules that can match the empty string.

    Each alternative counts how many of its rules are not yet known to be empty, so one pass is enough.
    """
    waiting: dict[str | None, list[tuple[str, set[str | None]]]] = {}
    found = []
    for name, options in rules.items():
        for items in options:
            needed = {item.rule for item in items if not item.optional}
            if not needed:
                found.append(name)
            for rule in needed:
                waiting.setdefault(rule, []).append((name, needed))
    for rule in found:
        for name, needed in waiting.pop(rule, ()):
            needed.remove(rule)
            if not needed:
                found.append(name)
    return set(found)
