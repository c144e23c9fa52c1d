"""Parses regular expressions as JavaScript writes them, which is the dialect of JSON Schema."""

import re
import unicodedata
from dataclasses import dataclass

from toolspeak.schemas.automata import ANY, CharSet, TooComplexError, all_but, characters_of, common, union


@dataclass(frozen=True)
class Characters:
    characters: CharSet


@dataclass(frozen=True)
class Series:
    items: tuple["Node", ...]


@dataclass(frozen=True)
class Alternation:
    options: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    item: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Anchor:
    at_start: bool


@dataclass(frozen=True)
class LookaheadAssertion:
    item: "Node"
    negative: bool


Node = Characters | Series | Alternation | Repeat | Anchor | LookaheadAssertion

_DIGIT: CharSet = ((0x30, 0x39),)
_WORD = union([*_DIGIT, (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)])
_SPACE = union([(9, 13), (0x2000, 0x200A), *characters_of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")])
_CLASSES = {"d": _DIGIT, "w": _WORD, "s": _SPACE, "D": all_but(_DIGIT), "W": all_but(_WORD), "S": all_but(_SPACE)}
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "0": "\0", "b": "\b"}
_DOT = all_but(characters_of("\n\r\u2028\u2029"))
_NOT_ASCII = common(ANY, ((0x80, 0x10FFFF),))
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_MAX_LENGTH = 4000
_MAX_DEPTH = 40


class PatternParser:
    """Parses one pattern. What an automaton cannot express is read as something wider, and `exact` becomes false."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._position = 0
        self._depth = 0
        self.exact = True

    def parse(self) -> Node:
        if len(self._pattern) > _MAX_LENGTH:
            raise TooComplexError
        node = self._choice()
        if self._position < len(self._pattern):
            raise TooComplexError
        return node

    def _take(self, expression: str) -> re.Match[str] | None:
        match = re.compile(expression, re.DOTALL).match(self._pattern, self._position)
        self._position = match.end() if match else self._position
        return match

    def _need(self, expression: str) -> str:
        if match := self._take(expression):
            return match[0]
        raise TooComplexError

    def _choice(self) -> Node:
        options = [self._series()]
        while self._take(r"\|"):
            options.append(self._series())
        return Alternation(tuple(options)) if len(options) > 1 else options[0]

    def _series(self) -> Node:
        items = []
        while not self._take(r"(?=[|)]|\Z)"):
            item = self._atom()
            if times := self._take(r"(?:([*+?])|\{([0-9]{1,9})(,?)([0-9]{0,9})\})\??"):
                if times[1]:
                    item = Repeat(item, *_QUANTIFIERS[times[1]])
                else:
                    least, has_comma, most = times[2], times[3], times[4]
                    most = most if has_comma else least
                    item = Repeat(item, int(least), int(most) if most else None)
            items.append(item)
        return Series(tuple(items))

    def _atom(self) -> Node:
        if anchor := self._take(r"[$^]|\\[AZz]"):
            return Anchor(at_start=anchor[0] in ("^", "\\A"))
        if group := self._take(r"\((?:\?(:|=|!|<=|<!|P?<\w+>)|(?!\?))"):
            return self._group(group[1])
        if self._take(r"\["):
            return Characters(self._class())
        if self._take(r"\."):
            return Characters(_DOT)
        if self._take(r"\\[bB]"):
            self.exact = False
            return Series(())
        if self._take(r"\\(?:[1-9][0-9]*|k<\w+>)"):
            self.exact = False
            return Repeat(Characters(ANY), 0, None)
        if self._take(r"[*+?(]"):
            raise TooComplexError
        return Characters(self._member(negated=False))

    def _group(self, kind: str | None) -> Node:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise TooComplexError
        item = self._choice()
        self._need(r"\)")
        self._depth -= 1
        if kind in ("<=", "<!"):
            self.exact = False
            return Series(())
        return LookaheadAssertion(item, negative=kind == "!") if kind in ("=", "!") else item

    def _class(self) -> CharSet:
        negated = self._take(r"\^") is not None
        ranges: list[tuple[int, int]] = []
        while not self._take(r"\]"):
            member = self._member(negated)
            if _is_single(member) and self._take(r"-(?!\]|\\[dDwWsSpP])"):
                member = ((member[0][0], self._member(negated)[0][0]),)
                if member[0][0] > member[0][1]:
                    raise TooComplexError
            ranges += member
        return all_but(union(ranges)) if negated else common(ANY, union(ranges))

    def _member(self, negated: bool) -> CharSet:
        if not self._take(r"\\"):
            return characters_of(self._need("."))
        if code := self._take(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,6})\}"):
            number = int(code[code.lastindex or 0], 16)
            if not common(ANY, ((number, number),)):
                raise TooComplexError
            return ((number, number),)
        if control := self._take(r"c([A-Za-z])"):
            return characters_of(chr(ord(control[1]) % 32))
        if category := self._take(r"([pP])\{([LMNPSZC][a-z]?)\}"):
            # This is exact only within ASCII, because the rest of a Unicode category has hundreds of ranges.
            self.exact = False
            inside = category[1] == "p"
            members = (c for c in map(chr, range(0x80)) if unicodedata.category(c).startswith(category[2]) == inside)
            return union([*characters_of(members), *(() if negated else _NOT_ASCII)])
        letter = self._need("[^pP]")
        return _CLASSES.get(letter) or characters_of(_CONTROLS.get(letter, letter))


def _is_single(characters: CharSet) -> bool:
    return len(characters) == 1 and characters[0][0] == characters[0][1]
