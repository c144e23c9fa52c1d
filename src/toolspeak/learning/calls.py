"""Learns the markup of calls, by comparing a turn of one call with a turn of two.

The core of a call runs from its name to the end of its arguments. Of the text around the cores, what stands before
each is the call's opener, what stands after each is its closer, and what stands only once belongs to the list.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolspeak.learning.arguments import DialectCandidate, dialects
from toolspeak.learning.elements import TOKEN, elements, leading_space, shared_length, trailing_space
from toolspeak.learning.frame import CALL, TurnFrame
from toolspeak.learning.samples import Samples, SampleTurn
from toolspeak.prompt.probes import CALL_ID, KEY, LATER, NAME, VALUE
from toolspeak.syntax.arguments.json_arguments import JsonArguments
from toolspeak.syntax.arguments.nested_arguments import NestedArguments
from toolspeak.syntax.arguments.tags.part import TagArguments
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.heads.member_head import MemberHead
from toolspeak.syntax.heads.name_head import NameHead

_INDEX, _PREFIX = "\ue000", "\ue001"
_COUNTER = re.compile(r"(?<![\w.])[012](?![\w.])")
_USUAL_ID = "functions.{name}:{index}"


class Syntax(NamedTuple):
    call: Call
    call_list: CallList
    recipient: str = ""
    assumed: tuple[str, ...] = ()


class _Around(NamedTuple):
    """The markup that stands around the cores of the calls."""

    call_opener: str
    call_closer: str
    call_list: CallList
    recipient: str = ""


def learn_calls(samples: Samples, frame: TurnFrame) -> Iterator[Syntax]:
    """Yield candidate syntaxes, the likeliest first.

    This raises `DescriptionError` if the markup cannot be described.
    """

    def render(*calls: tuple[str, dict[str, Any]]) -> str:
        sample = samples.of(SampleTurn(calls=calls))
        last_word = next((word for word in (LATER, VALUE, KEY) if sample and word in sample.output), "")
        return frame.only_calls(sample.output, last_word) if sample and last_word else ""

    one, two = (_COUNTER.sub(_INDEX, render(*calls)) for calls in ([CALL], [CALL, CALL]))
    for found in dialects(lambda arguments: render((NAME, arguments))):
        if found.written not in one:
            continue
        if envelope := _envelope(one, found):
            yield _with_members(*envelope, one, two, frame)
        else:
            yield _with_label(found, one, two, frame)


def _envelope(one: str, found: DialectCandidate) -> tuple[str, dict[str, Any]] | None:
    """Find the JSON object that holds both the name and the arguments, if there is one."""
    if found.dialect != JsonArguments():
        return None
    readable = one.replace(_INDEX, "0")
    for brace in reversed(list(re.finditer(r"\{", one[: one.index(found.written)]))):
        try:
            members, end = json.JSONDecoder().raw_decode(readable, brace.start())
        except ValueError:
            continue
        if NAME in (*members, *members.values()) and {KEY: VALUE} in members.values():
            return one[brace.start() : end], members
    return None


def _with_members(core: str, members: dict[str, Any], one: str, two: str, frame: TurnFrame) -> Syntax:
    around = _around(core, one, two, frame)
    head = MemberHead(around.call_opener, name_key="")
    if NAME not in members:
        name_key = next(key for key, value in members.items() if value == NAME)
        arguments_key = next(key for key, value in members.items() if isinstance(value, dict))
        id_key = next((key for key in members if key not in (name_key, arguments_key)), "")
        keys = list(members)
        head = MemberHead(
            around.call_opener,
            name_key,
            arguments_key,
            id_key=id_key,
            id_first=id_key == keys[0],
            name_last=keys.index(name_key) > keys.index(arguments_key),
        )
    return Syntax(Call(head, closer=around.call_closer), around.call_list, around.recipient)


def _with_label(found: DialectCandidate, one: str, two: str, frame: TurnFrame) -> Syntax:
    # A prefix before every tag would be split from its tag, so it is hidden inside the tag while the markup is split.
    prefix = found.dialect.prefix + "<" if isinstance(found.dialect, NestedArguments) else "\0"
    one, two, written = (text.replace(prefix, "<" + _PREFIX) for text in (one, two, found.written))

    def restored(text: str) -> str:
        for word, slot in (("<" + _PREFIX, prefix), (NAME, "{name}"), (CALL_ID, "{id}"), (_INDEX, "{index}")):
            text = text.replace(word, slot)
        return text

    before_arguments = one.partition(written)[0]
    has_name = NAME in before_arguments
    rest_of_head = before_arguments[before_arguments.rfind(NAME if has_name else CALL_ID) :]
    around = _around(rest_of_head + written, one, two, frame)
    head: LabelHead | NameHead
    if around.call_opener:
        head = LabelHead(restored(around.call_opener + rest_of_head), id="" if has_name else _USUAL_ID)
    else:
        head = NameHead(rest_of_head.removeprefix(NAME))
    call_list = replace(
        around.call_list,
        opener=restored(around.call_list.opener),
        closer=restored(around.call_list.closer),
        # An opener that is only half a tag is no special token, so prose about the syntax may contain it too.
        unlisted_calls_must_be_declared=bool(around.call_list.opener and head.opener and not TOKEN.search(head.opener)),
    )
    closer = restored(around.call_closer)
    if isinstance(found.dialect, TagArguments):  # That whitespace is already part of the value's closer.
        closer = closer.lstrip()
    assumed = () if has_name else (f"the template shows only a call's id, which is taken to be {_USUAL_ID}",)
    return Syntax(Call(head, found.dialect, closer), call_list, around.recipient, assumed)


def _around(core: str, one: str, two: str, frame: TurnFrame) -> _Around:
    if two.count(core) == 2:
        before, middle, after = two.split(core)
    else:
        before, _, after = one.partition(core)
        middle = after + before
    if before.rstrip().endswith("[") and after.lstrip().startswith("]"):
        opener, closer = before.rstrip()[:-1], after.lstrip()[1:].rstrip()
        return _Around(
            "", "", CallList(opener, closer, bracketed=True, between=leading_space(middle.partition(",")[2])[:1])
        )

    middle = middle.replace(frame.turn.separator or "\0", "\n")
    openers, closers, middles = elements(before, core), elements(after), elements(middle, core)
    # If a call's opener is only words, it has ended up in the same element as the list's opener.
    last, shared = "".join(openers[-1:]), "".join(middles[-1:]).lstrip()
    if shared and not TOKEN.match(shared) and last.endswith(shared) and last != shared:
        openers[-1:] = last.removesuffix(shared), shared
    opens = shared_length(openers[::-1], middles[::-1])
    closes = shared_length(closers, middles[: len(middles) - opens])
    list_openers, call_openers = openers[: len(openers) - opens], openers[len(openers) - opens :]
    call_closers, list_closers = closers[:closes], closers[closes:]
    recipient, call_openers = _split_off_recipient(call_openers)
    wraps_each = not list_openers and not list_closers and len(call_openers) > 1 and len(call_closers) > 1
    if wraps_each:
        list_openers, list_closers = [call_openers.pop(0)], [call_closers.pop()]

    # Each closer keeps the whitespace before it, because the writer needs that.
    between = trailing_space(middles[closes - 1]) if closes else leading_space(middle)
    call_closer = leading_space(after) + "".join(call_closers).strip() if call_closers else ""
    list_layout = trailing_space("".join(call_closers)) if call_closers else leading_space(after)
    list_closer = list_layout + "".join(list_closers).strip() if list_closers else ""
    call_list = CallList("".join(list_openers), list_closer, between=between, wraps_each=wraps_each)
    return _Around("".join(call_openers), call_closer, call_list, recipient.replace(NAME, "{name}"))


def _split_off_recipient(call_openers: list[str]) -> tuple[str, list[str]]:
    """Split off a header that names the tool once more before the call itself."""
    if not call_openers or NAME not in call_openers[0]:
        return "", call_openers
    if len(call_openers) > 1:
        return call_openers[0], call_openers[1:]
    before_name, _, opener = call_openers[0].partition(NAME)
    return before_name + NAME, [opener]
