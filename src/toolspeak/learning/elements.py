"""Cuts markup where one marker ends and the next begins.

Comparing texts letter by letter would cut `<|tool_calls_begin|>` in the middle. So markup is cut only beside something
shaped like a token, and not where a word clings to it: `<|open|>think<|sep|>` is one element, and so is
`<|tool_call>call:`.
"""

import re
from itertools import pairwise

TOKEN = re.compile(
    r"""\]<\]\w+\[>\[|<[^<>\n]{1,100}>|\[[/|｜]?[A-Za-z_][\w|｜▁:/ ="\ue000-\ue00f-]{1,100}\]"""
    + "".join(
        rf"|{opener}[^{closer}\n]{{1,100}}{closer}" for opener, closer in ("◁▷", "⟦⟧", "⟨⟩", "«»", "【】", "《》", "‹›")
    )
)
_ATOM = re.compile(rf"{TOKEN.pattern}|\w+|\S")


def elements(text: str, following: str = "") -> list[str]:
    """Split markup into elements, each with the whitespace after it.

    `following` is the text that comes after the last.
    """
    cuts = {0, len(text)}
    atoms = [(atom, TOKEN.fullmatch(atom[0])) for atom in _ATOM.finditer(text + following)]
    for (left, left_is_token), (right, right_is_token) in pairwise(atoms):
        are_apart = left.end() < right.start()
        if (left_is_token and right_is_token) or (are_apart and (left_is_token or right_is_token)):
            cuts.add(min(right.start(), len(text)))
    return [text[start:end] for start, end in pairwise(sorted(cuts)) if text[start:end].strip()]


def first_marker(text: str) -> str:
    """Return the first element, without any word that merely follows its token."""
    element = next(iter(elements(text)), "").strip()
    tokens = list(TOKEN.finditer(element))
    return element[: tokens[-1].end()] if tokens else element


def after_shared(first: str, second: str) -> tuple[str, str]:
    """Return what is left of two texts after the beginning that they share, ignoring whitespace."""
    ends = (0, 0)
    for one, other in zip(_ATOM.finditer(first), _ATOM.finditer(second), strict=False):
        if one[0] != other[0]:
            break
        ends = one.end(), other.end()
    return first[ends[0] :], second[ends[1] :]


def shared_length(first: list[str], second: list[str]) -> int:
    """Count the elements that two lists share at their beginnings."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one.strip() != other.strip()), min(len(first), len(second)))


def between(text: str, start: str, end: str) -> str:
    return text.partition(start)[2].partition(end)[0]


def before_any(text: str, markers: tuple[str, ...]) -> str:
    return text[: min((text.index(marker) for marker in markers if marker and marker in text), default=len(text))]


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]
