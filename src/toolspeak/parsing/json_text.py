"""Reads JSON as it arrives, finds the exact place of a fault, and makes only repairs that cannot change a value."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from toolspeak.parsing.calls import BrokenCallError, CallContext, UnfinishedCallError
from toolspeak.parsing.live import JsonCopy, with_controls_escaped
from toolspeak.parsing.scanner import Scanner, Step, markers, result_of

MAX_DEPTH = 200

_SPACE = re.compile(r"[ \t\r\n]*")
_SURPLUS = re.compile(r"[\s}]*")
_WORD = re.compile(r"[-+.\w]*")
_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_SCALAR_BEGINNING = re.compile(
    r"t(?:ru?)?|f(?:a(?:ls?)?)?|n(?:ul?)?|-|-?(?:0|[1-9][0-9]*)(?:\.|(?:\.[0-9]+)?[eE][-+]?)"
)
_ESCAPE = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_AT_MOST_HALF_AN_ESCAPE = re.compile(r"(\\(?:u[0-9a-fA-F]{0,3})?)?\Z")
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_CONTROL = re.compile(r"[\x00-\x1f]")
_BETWEEN_TOKENS = re.compile(r"[\s{:,]*")


def read_object(context: CallContext, opened: bool = False, tool_of: Callable[[str], str] | None = None) -> Step[str]:
    """Read one object and return it as valid JSON text. `opened` says that its first brace has been read.

    If the object holds both a name and the arguments, `tool_of` is given the text before the first inner object. It
    returns the tool's name if that inner object is the arguments.
    """
    scanner, live = context.scanner, context.live
    if not opened and not (yield from scanner.take(markers("{"))):
        raise context.fault("the arguments are not a JSON object")
    start = scanner.offset
    closers, opened_at = ["}"], [start]
    keys: Counter[tuple[int, str]] = Counter()
    expecting = "first"
    comma, trailing_commas = 0, []
    copy, copied_depth = JsonCopy(live, scanner) if live.open() else None, 1
    while closers:
        if copy and expecting != "next":
            copy.between_strings()
        yield from scanner.run(_SPACE)
        character = yield from scanner.next_character()
        if character == closers[-1] and expecting in ("first", "next", "comma"):
            if expecting == "next":
                trailing_commas.append(comma)
                if copy:
                    copy.leave_out(comma)
            copy = None if len(closers) == copied_depth else copy
            closers.pop()
            opened_at.pop()
            scanner.advance(1)
            expecting = "comma"
        elif expecting in ("comma", "colon"):
            if character != ("," if expecting == "comma" else ":"):
                raise context.fault(f"a {expecting} or bracket is missing before {character!r}")
            comma = scanner.offset
            scanner.advance(1)
            expecting = "next" if expecting == "comma" else "value"
        elif expecting != "value" and closers[-1] == "}":
            if character != '"':
                raise context.fault(f"a key must start with a double quote, not {character!r}")
            key_start = scanner.offset
            yield from _skip_string(context, copy)
            key = opened_at[-1], scanner.since(key_start)
            keys[key] += 1
            context.looping |= keys[key] > 2
            expecting = "colon"
        elif character in ("{", "["):
            if len(closers) == MAX_DEPTH:
                raise BrokenCallError(f"the arguments nest deeper than {MAX_DEPTH} levels")
            closers.append("}" if character == "{" else "]")
            scanner.advance(1)
            opened_at.append(scanner.offset)
            expecting = "first"
            if tool_of and live.is_wanted and closers == ["}", "}"]:
                live.name, tool_of = tool_of(scanner.between(start, scanner.offset - 1)), None
                copy, copied_depth = JsonCopy(live, scanner) if live.open() else None, 2
        else:
            if character == '"':
                yield from _skip_string(context, copy)
            else:
                yield from read_scalar(context, {})
            expecting = "comma"

    if trailing_commas:
        context.repairs.append("removed a trailing comma")
    starts, ends = [start, *(comma + 1 for comma in trailing_commas)], [*trailing_commas, scanner.offset]
    text = _escape_controls("{" + "".join(map(scanner.between, starts, ends)), context)
    _DECODER.decode(text)
    return text


def read_arguments(context: CallContext) -> Step[str]:
    """Read an object, or a string that holds one."""
    scanner = context.scanner
    if (yield from scanner.next_character()) != '"':
        return (yield from read_object(context))
    start = scanner.offset
    yield from _skip_string(context)
    return decode_once(scanner.since(start), context)


def decode_once(string: str, context: CallContext) -> str:
    """Return the object that is encoded inside a JSON string."""
    context.repairs.append("decoded arguments that were written as a string")
    # A lone surrogate goes back to being an escape, so that the result can be encoded.
    inside = json.loads(string, strict=False).encode(errors="backslashreplace").decode()
    return whole_object(inside, context.repairs)


def whole_object(text: str, repairs: list[str]) -> str:
    """Read `text` as exactly one object."""

    scanner = Scanner()
    scanner.end("eos", text.strip())
    context = CallContext(scanner, repairs=repairs)
    try:
        arguments = result_of(read_object(context))
    except UnfinishedCallError:
        raise BrokenCallError("the arguments are not a whole JSON object") from None
    result_of(skip_surplus_braces(context))
    if not scanner.at_end:
        raise BrokenCallError("text follows the arguments")
    return arguments


def skip_surplus_braces(context: CallContext) -> Step[None]:
    scanner, start = context.scanner, context.scanner.offset
    surplus = (yield from scanner.run(_SURPLUS)).rstrip()
    scanner.rewind(start + len(surplus))
    if surplus:
        context.repairs.append("removed a surplus closing brace")


def members(valid_object: str) -> dict[str, str]:
    """Return each key of an object, with its value as it was written."""
    found: dict[str, str] = {}
    position = _skip(valid_object, 0)
    while valid_object[position] != "}":
        key, position = _DECODER.raw_decode(valid_object, position)
        start = valid_object.index(":", position) + 1
        start = _SPACE.match(valid_object, start).end()  # type: ignore[union-attr]
        position = _DECODER.raw_decode(valid_object, start)[1]
        found[key] = valid_object[start:position]
        position = _skip(valid_object, position)
    return found


def with_plain_strings(valid_json: str) -> str:
    """Return the same JSON text without the escapes that JSON does not need."""
    if "\\u" not in valid_json and "\\/" not in valid_json:
        return valid_json
    return _STRING.sub(lambda string: json.dumps(json.loads(string[0]), ensure_ascii=False), valid_json)


def _skip(text: str, position: int) -> int:
    match = _BETWEEN_TOKENS.match(text, position)
    return match.end() if match else position


def _skip_string(context: CallContext, copy: JsonCopy | None = None) -> Step[None]:
    scanner, interrupts = context.scanner, context.interrupts
    body, unended_body = _string_bodies(interrupts)
    if copy:
        copy.between_strings()
    emit = copy.in_a_string if copy else None
    scanner.advance(1)
    context.in_string = True
    while True:
        scanner.skip(body)
        if emit:
            emit()
        if scanner.sees(_AT_MOST_HALF_AN_ESCAPE):
            if scanner.stop:
                raise UnfinishedCallError
            scanner.spare(unended_body.match, emit, wakes_on="" if interrupts else '"')
            yield
            continue
        character = yield from scanner.next_character()
        if character == "\\":
            raise BrokenCallError("a string has an unknown escape")
        if (yield from scanner.peek(markers(*interrupts))):
            raise BrokenCallError("the reasoning ended inside a string")
        scanner.advance(1)
        if character == '"':
            context.in_string = False
            return


@lru_cache(maxsize=64)
def _string_bodies(interrupts: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return two patterns for the inside of a string, both of which stop where one of these markers may begin.

    The second is for output that has ended.
    """
    firsts = re.escape("".join(marker[0] for marker in interrupts))
    plain = rf'[^"\\{firsts}]*'
    body = rf"{plain}(?:{_ESCAPE}{plain})*"
    return re.compile(body), re.compile(body + _AT_MOST_HALF_AN_ESCAPE.pattern)


def read_scalar(context: CallContext, other_words: Mapping[str, str]) -> Step[str]:
    """Read a number or a word, and return it as JSON."""
    word = yield from context.scanner.run(_WORD)
    if _SCALAR.fullmatch(word) or word in other_words:
        return other_words.get(word, word)
    reason = f"{word[:40]!r} is not a JSON value" if word else "a value is missing or is not JSON"
    could_go_on = not word or _SCALAR_BEGINNING.fullmatch(word) or any(other.startswith(word) for other in other_words)
    raise context.fault(reason) if could_go_on else BrokenCallError(reason)


def _escape_controls(text: str, context: CallContext) -> str:
    if not _CONTROL.search(text):
        return text
    escaped = _STRING.sub(lambda string: with_controls_escaped(string[0]), text)
    if escaped != text:
        context.repairs.append("escaped raw control characters in a string")
    return escaped


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise BrokenCallError(f"the key {key!r} has two different values")
    return found


def _as_written(number: str) -> tuple[str]:
    # The number stays text, because JSON allows any length and because in Python 1 would equal True.
    return (number,)


_DECODER = json.JSONDecoder(object_pairs_hook=_without_conflicts, parse_int=_as_written, parse_float=_as_written)
