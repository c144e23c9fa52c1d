"""Encodes JSON, and decodes JSON from outside within limits on its size and depth."""

import json
from typing import Any, NamedTuple, NoReturn

import msgspec

from toolspeak.errors import RequestError, TooLargeError
from toolspeak.text import well_formed

MAX_BODY = 64 << 20
MAX_NESTING = 256
"""This is more than a call's own limit, because the Messages API sends a call's arguments back nested in the request.
"""
MAX_VALUES = 2_000_000
"""Values are limited as well as bytes, because a value of three bytes can take a hundred in memory."""
_CHUNK = 1 << 18
encode = msgspec.json.Encoder().encode


def decode_json(data: bytes | bytearray, what: str = "the request") -> Any:
    if len(data) > MAX_VALUES and _count_values(data) > MAX_VALUES:
        raise TooLargeError(f"{what} has more than the limit of {MAX_VALUES:,} JSON values")
    try:
        # msgspec is not used here, because it refuses the lone surrogates that JavaScript clients send when they cut a
        # string.
        value = json.loads(data, parse_constant=_refuse_constant, parse_int=_integer, object_hook=_with_whole_keys)
        return _checked(value, 0)
    except RecursionError:
        raise RequestError(f"{what} nests deeper than {MAX_NESTING} levels") from None
    except ValueError as error:
        raise RequestError(f"{what} is not valid JSON: {error}") from None


class JsonSize(NamedTuple):
    length: int
    values: int


def measure(value: Any) -> JsonSize:
    data = encode(value)
    return JsonSize(len(data), _count_values(data))


class JsonBudget:
    """Holds a request that is put together from parts to the limits of one that is sent whole."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._length = self._values = 0

    def spend(self, size: JsonSize) -> None:
        self._length, self._values = self._length + size.length, self._values + size.values
        if self._length > MAX_BODY or self._values > MAX_VALUES:
            raise TooLargeError(f"{self._what} is past the limit of {MAX_BODY >> 20} MiB or {MAX_VALUES:,} JSON values")


def _count_values(data: bytes | bytearray) -> int:
    """Count values by the commas and opening brackets outside strings.

    It goes in chunks, so that other threads can run.
    """
    count, in_string, escape = 0, False, b""
    for start in range(0, len(data), _CHUNK):
        chunk = (escape + data[start : start + _CHUNK]).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts = chunk.split(b'"')
        count += sum(map(b"".join(parts[in_string::2]).count, b",[{"))
        in_string ^= len(parts) % 2 == 0
        escape = b"\\" if chunk.endswith(b"\\") else b""
    return count


def _integer(digits: str) -> int | float:
    """Python refuses thousands of digits, but a model may have written them."""
    return int(digits) if len(digits) <= 4000 else float(digits)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _with_whole_keys(members: dict[str, Any]) -> dict[str, Any]:
    return members if all(map(str.isascii, members)) else {well_formed(key): item for key, item in members.items()}


def _checked(value: Any, depth: int) -> Any:
    """Check the depth and repair lone surrogates. This works in place, because a copy would double the memory."""
    if isinstance(value, str):
        return well_formed(value)
    if depth > MAX_NESTING:
        raise RecursionError
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        value[key] = _checked(item, depth + 1)
    return value


def as_text(value: Any) -> str:
    """Return a field of the history as text, whatever the client put there."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
