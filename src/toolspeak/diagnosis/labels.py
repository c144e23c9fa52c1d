"""Short names for a run and for a step, by which a person finds them in a list."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile

from toolspeak.conversation import ChatMessage
from toolspeak.events import Message, ToolCall
from toolspeak.text import well_formed

_LONGEST, _LONGEST_VALUE = 120, 70
_OPENING_TAG = re.compile(r"\s*<([\w-]{1,40})[^<>]{0,200}>")
_MOST_BLOCKS = 50


def task_of(history: Sequence[ChatMessage]) -> str:
    """Return the user's own words before the first step. Agents put their own context first, mostly between tags."""
    opening = takewhile(lambda entry: entry.role != "assistant", history)
    texts = [entry.text for entry in opening if entry.role == "user"][:-_MOST_BLOCKS:-1]
    own_words = next(filter(None, map(_after_tagged_blocks, texts)), "")
    first_block = _OPENING_TAG.sub("", texts[0][:1000], 1).partition("</")[0] if texts else ""
    return _shortened(own_words or first_block, _LONGEST)


def gist_of(message: Message) -> str:
    calls = "; ".join(f"{call.name} {_values(call)}".strip() for call in message.tool_calls[:10])
    return _shortened(calls or message.content, _LONGEST)


def _after_tagged_blocks(text: str) -> str:
    start = 0
    for _ in range(_MOST_BLOCKS):
        if not (tag := _OPENING_TAG.match(text, start)) or (end := text.find(f"</{tag[1]}>", start)) < 0:
            break
        start = end + len(f"</{tag[1]}>")
    return text[start : start + 1000].strip()


def _values(call: ToolCall) -> str:
    try:
        values = list(json.loads(call.arguments).values())[:10]
    except (ValueError, RecursionError):
        return ""
    texts = (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values)
    return " ".join(_shortened(text, _LONGEST_VALUE) for text in texts)


def _shortened(text: str, most: int) -> str:
    line = well_formed(" ".join(text[: most * 10].split()))
    return line if len(line) <= most else f"{line[: most - 1]}…"
