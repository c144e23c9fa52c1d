"""Reads GBNF into rules, and writes it out again with new names and plain spellings."""

import re
from dataclasses import dataclass
from typing import NoReturn

from toolspeak.errors import RequestError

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
class Item:
    rule: str | None
    """The name of the rule that this item refers to, or None if the item is literal text."""
    optional: bool
    repeats: int = 1
    text: str = ""
    """A literal or a character class, in GBNF."""
    suffixes: tuple[str, ...] = ()
    """Its repetitions, such as `*` and `{1,3}`, the innermost first."""


class GbnfReader:
    def __init__(self, grammar: str) -> None:
        self.rules: dict[str, list[list[Item]]] = {}
        """The rules by name. Each pair of parentheses becomes a rule of its own."""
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

    def _alternatives(self) -> list[list[Item]]:
        options = [self._sequence()]
        while self._token == "|":
            self._take("|")
            options.append(self._sequence())
        return options

    def _sequence(self) -> list[Item]:
        items = []
        while self._kind in ("name", "text") or self._token == "(":
            item = self._atom()
            while self._kind == "repeat":
                counts = _BOUNDS.get(self._token) or [int(count) for count in re.findall(r"\d+", self._token)]
                suffix, repeats = "".join(self._token.split()), item.repeats * max(*counts, 1)
                item = Item(item.rule, item.optional or counts[0] == 0, repeats, item.text, (*item.suffixes, suffix))
                if item.repeats >= MAX_REPEATS or counts[0] > counts[-1]:
                    self._fail(f"a repeat must count upwards, and stay under {MAX_REPEATS:,} with those inside it")
                self._take(suffix)
            items.append(item)
        if not items:
            self.written.append('""')
        return items

    def _atom(self) -> Item:
        kind, token, start = self._kind, self._token, self._start
        if kind == "name":
            self._take(self.renamed(token))
            return Item(token, False)
        if kind == "text":
            # Use spellings that llama.cpp and xgrammar read in the same way.
            spelled = token.replace("\\\\", r"\x5c").replace("\n", r"\n").replace("\r", r"\r")
            self._take(r"[\x00-\U0010ffff]" if token == "." else spelled)
            return Item(None, token == '""', text=self.written[-1])
        self._take("(")
        options = self.rules[f"({start}"] = self._alternatives()
        if self._token != ")":
            self._fail("a parenthesis should close")
        self._take(")")
        return Item(f"({start}", False, 1 + sum(item.repeats - 1 for items in options for item in items))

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
