"""Small functions on text that several layers need."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace each lone surrogate by the replacement character, so that the text can be encoded."""
    try:
        text.encode()  # Encoding is many times quicker than a search.
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def shared_length(first: bytes | str, second: bytes | str) -> int:
    """Return the length of the common prefix. A binary search compares whole slices, which is much faster in Python."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def printable(text: str, also: str = "") -> str:
    """Replace control characters, so that a model's or a server's text cannot send escape sequences to the terminal."""
    return "".join(character if character.isprintable() or character in also else "?" for character in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
