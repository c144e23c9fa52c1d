"""A set of GBNF rules under construction."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from toolspeak.cpu_budget import OverBudgetError, checkpoint
from toolspeak.schemas.automata import CharSet, Dfa

T = TypeVar("T")
Symbols = tuple[str, ...]
"""One alternative of a rule: a sequence of rule names and pieces of GBNF."""

SPACE = r"[ \t\r\n]"
GAP = "[ \\t\\r\\n]{0,8}"
"""The whitespace that is allowed between markers."""
MAX_ALTERNATIVES = 400_000

_NEEDS_ESCAPE = re.compile(r'[^ -~]|["\\]')
_BLOCK = 64


def _escape(code: int) -> str:
    # llguidance drops the leading zeros of longer escapes, so characters that would need such zeros are not escaped.
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if 0x1000 <= code < 0x10000 else chr(code)


def literal(text: str) -> str:
    return '"' + _NEEDS_ESCAPE.sub(lambda match: _escape(ord(match[0])), text) + '"'


def spaced(*texts: str) -> Symbols:
    """Return a literal for each text that is not empty, with a gap before each."""
    return tuple(symbol for text in texts if text for symbol in (GAP, literal(text)))


@lru_cache(maxsize=4096)
def character_class(characters: CharSet) -> str:
    """Write a character class.

    It is never negated, because llama.cpp would then reject tokens that split a character.
    """

    def shown(code: int) -> str:
        return chr(code) if code < 0x80 and chr(code).isalnum() else _escape(code)

    return "[" + "".join(shown(low) + (f"-{shown(high)}" if high > low else "") for low, high in characters) + "]"


class Rules:
    def __init__(self, prefix: str, lean: bool = False) -> None:
        self.lean = lean
        """Whether the rules are for xgrammar, which computes a mask for every state and is slow where much text can
        follow.
        """
        self._prefix = prefix
        self._bodies: dict[str, Iterable[Symbols]] = {}
        self._made: dict[Hashable, Any] = {}
        self._count = 0
        self._most = math.inf
        self.size = 0
        """The number of alternatives so far."""

    def reserve(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"

    def define(self, name: str, alternatives: list[Symbols] | tuple[Symbols, ...]) -> str:
        checkpoint()
        self.size += len(alternatives)
        if self.size > self._most:
            raise OverBudgetError
        self._bodies[name] = alternatives
        return name

    def add(self, *alternatives: Symbols) -> str:
        """Add a rule with these alternatives and return its name. Equal rules are shared."""
        name: str | None = self._made.get(alternatives)
        if name is None:
            name = self._made[alternatives] = self.define(self.reserve(), alternatives)
        return name

    def any_of(self, symbols: Iterable[str | None]) -> str | None:
        """Make a rule that matches any of these rules. None, here and in the result, is a rule that nothing matches."""
        options = list(dict.fromkeys(filter(None, symbols)))
        return self.add(*((option,) for option in options)) if len(options) > 1 else next(iter(options), None)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def literals(self, choices: Mapping[str, Symbols]) -> str:
        """Make a rule for one of many texts, each with its sequel.

        Shared beginnings are factored out, because engines try each alternative in turn.
        """
        if len(choices) <= 8:
            return self.add(*((literal(text), *sequel) for text, sequel in choices.items()))
        root = self.reserve()
        pending = [(root, dict(choices))]
        while pending:
            checkpoint()
            name, texts = pending.pop()
            groups: dict[str, list[str]] = defaultdict(list)
            for text in texts:
                groups[text[:1]].append(text)
            alternatives = []
            for group in groups.values():
                if len(group) == 1:
                    alternatives.append((literal(group[0]), *texts[group[0]]))
                    continue
                first, last = min(group), max(group)
                shared = next((i for i, character in enumerate(first) if character != last[i]), len(first))
                pending.append((self.reserve(), {text[shared:]: texts[text] for text in group}))
                alternatives.append((literal(first[:shared]), pending[-1][0]))
            self.define(name, alternatives)
        return root

    def repeat(self, item: Symbols, least: int, most: int | None, then: Symbols, in_blocks: bool = True) -> str:
        """Make a rule for `least` to `most` items, followed by `then`.

        With `in_blocks`, even large counts take few rules. But each item then has two readings, which multiply where
        items nest.
        """
        if most is None:
            rest = self.once(("loop", item, then), lambda: self._loop(item, then))
        else:
            blocks, singles = divmod(most - least, _BLOCK) if in_blocks else (0, most - least)
            rest = self._at_most(item, singles, then)
            for _ in range(blocks):
                rest = self.add((self._at_most(item, _BLOCK - 1, then),), (self._exactly(item, _BLOCK), rest))
        return self.add((self._exactly(item, least), rest)) if least else rest

    def automaton(self, dfa: Dfa, spell: Callable[[CharSet], str], then: Symbols) -> str:
        """Write an automaton as rules, with one right-recursive rule for each state."""
        names = [self.reserve() for _ in dfa.edges]
        for state, edges in enumerate(dfa.edges):
            alternatives: list[Symbols] = [(spell(characters), names[target]) for characters, target in edges]
            self.define(names[state], [*alternatives, then] if state in dfa.accepting else alternatives)
        return names[0]

    def dispatch(self, sequels: Mapping[str, str | None]) -> str:
        """Make xgrammar's own kind of free text, which may end anywhere.

        Each marker leads to a rule or is forbidden.
        """
        parts = [f"({literal(marker)}, {rule})" for marker, rule in sequels.items() if rule]
        if forbidden := [literal(marker) for marker, rule in sequels.items() if not rule]:
            parts.append(f"excludes=({', '.join(forbidden)})")
        return self.add((f"TagDispatch({', '.join([*parts, 'loop_after_dispatch=false'])})",))

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """Forget the rules that the block began if it is stopped, whether for its time or for the grammar's size."""
        bodies, made, size = len(self._bodies), len(self._made), self.size
        self._most = MAX_ALTERNATIVES
        try:
            yield
        except OverBudgetError:
            for kept, table in ((bodies, self._bodies), (made, self._made)):
                while len(table) > kept:
                    table.popitem()
            self.size = size
            raise
        finally:
            self._most = math.inf

    def mark(self) -> int:
        return len(self._bodies)

    def drop_endless(self, mark: int) -> set[str]:
        """Remove the rules since `mark` that can never finish, and return their names."""
        names = list(islice(self._bodies, mark, None))
        endless = set(names)
        users: dict[str, set[str]] = defaultdict(set)
        for name in names:
            for symbol in {symbol for symbols in self._bodies[name] for symbol in symbols}:
                users[symbol].add(name)
        while names:
            name = names.pop()
            if name in endless and any(map(endless.isdisjoint, self._bodies[name])):
                endless.remove(name)
                names += users[name]
        for name in {user for symbol in endless for user in users[symbol]} - endless:
            self._bodies[name] = list(filter(endless.isdisjoint, self._bodies[name]))
        for name in endless:
            del self._bodies[name]
        return endless

    def text(self) -> str:
        empty = '""'
        return "".join(
            [
                f"{name} ::= {' | '.join([' '.join(symbols) or empty for symbols in alternatives])}\n"
                for name, alternatives in self._bodies.items()
            ]
        )

    def _loop(self, item: Symbols, then: Symbols) -> str:
        name = self.reserve()
        return self.define(name, [(*item, name), then])

    def _at_most(self, item: Symbols, count: int, then: Symbols) -> str:
        rest = self.add(then)
        for _ in range(count):
            rest = self.add((*item, rest), then)
        return rest

    def _exactly(self, item: Symbols, count: int) -> str:
        if count == 1:
            return self.add(item)
        half = self._exactly(item, count // 2)
        return self.add((half, half, *item) if count % 2 else (half, half))
