"""Short names for a run and for a step, by which a person finds them in a list."""

import json
import re
from collections.abc import Sequence
from itertools import filterfalse, groupby, islice

from toolspeak.conversation import ChatMessage
from toolspeak.events import Message, ToolCall
from toolspeak.text import well_formed

_LONGEST, _LONGEST_VALUE = 120, 70
_OPENING_TAG = re.compile(r"\s*<([\w-]{1,40})[^<>]{0,200}>")
_MOST_BLOCKS, _MOST_GREETINGS = 50, 5
_SHORTEST_TASK = 10
_GREETINGS = frozenset(
    re.findall(
        r"\w+",
        "hi, hello, hey there, good morning, good afternoon, good evening, how are you today, who are you, "
        "say hi again, are you working, thanks, thank you, ok, ping, test, testing",
    )
)


def task_of(history: Sequence[ChatMessage]) -> str:
    """Return the first thing that the user said in their own words, passing over a greeting if there is more."""
    stretches = (list(entries) for is_answer, entries in groupby(history, _is_an_answer) if not is_answer)
    spoken = filter(None, ([entry.text for entry in entries if entry.role == "user"] for entries in stretches))
    tasks = [_own_words(texts) for texts in islice(spoken, _MOST_GREETINGS)]
    return next(filterfalse(is_small_talk, tasks), None) or max(tasks, key=len, default="")


def is_small_talk(task: str) -> bool:
    return len(task) < _SHORTEST_TASK or _GREETINGS.issuperset(re.findall(r"\w+", task.lower()))


def gist_of(message: Message) -> str:
    calls = message.tool_calls[:10]
    # Each call gets its share of the line, so that the first one's arguments do not push out the others' names.
    share = _LONGEST // max(len(calls), 1)
    gists = (
        _shortened(f"{call.name} {_values(call)}", max(share, min(len(call.name) + 2, _LONGEST))) for call in calls
    )
    return "; ".join(gists) or _shortened(message.content, _LONGEST)


def _is_an_answer(entry: ChatMessage) -> bool:
    return entry.role == "assistant"


def _own_words(messages: Sequence[str]) -> str:
    """Agents put their own context before the user's words, mostly between tags."""
    texts = messages[:-_MOST_BLOCKS:-1]
    own_words = next(filter(None, map(_after_tagged_blocks, texts)), "")
    first_block = _OPENING_TAG.sub("", texts[0][:1000], 1).partition("</")[0]
    return _shortened(own_words or first_block, _LONGEST)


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
