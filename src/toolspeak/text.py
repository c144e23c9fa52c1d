"""Small functions on text that several layers need."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Text that can be encoded: each lone surrogate becomes the replacement character."""
    try:
        text.encode()  # Many times quicker than a search.
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def shared_length(first: bytes | str, second: bytes | str) -> int:
    """The length of the common prefix, by comparing halves, which runs at the speed of memory."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def printable(text: str, also: str = "") -> str:
    """A model's or an endpoint's text must not reach the terminal as escape sequences."""
    return "".join(character if character.isprintable() or character in also else "?" for character in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
