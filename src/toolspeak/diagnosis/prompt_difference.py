"""Finds where a prompt departs from the previous prompt and output. An engine's cache is useful only up to there."""

import re
from typing import Any

from toolspeak.text import shared_length

_CONTEXT, _EXCERPT, _ANCHOR = 200, 3000, 40
_WORD_START = re.compile(r"\b\w|\W")
_BEGUN_WORD = re.compile(r"\w{0,40}\Z")


def difference(earlier_prompt: str, earlier_output: str, prompt: str) -> dict[str, Any]:
    """Describe the first change in whole words, as the texts `before`, `removed`, `added` and `after`.

    These are excerpts. `left_out` counts the characters of the prompt that follow them.
    """
    earlier = earlier_prompt + earlier_output
    offset = start = shared_length(earlier, prompt)
    if offset == len(earlier):
        kind, removed, added = "appends", "", prompt[offset : offset + _EXCERPT]
    elif prompt == earlier_prompt:
        kind, removed, added = "same", "", ""
    else:
        kind = "keeps-prompt" if offset >= len(earlier_prompt) else "differs"
        start -= len(_BEGUN_WORD.findall(prompt[max(offset - _ANCHOR, 0) : offset])[0])
        removed, added = _until_they_agree(earlier[start : start + _EXCERPT], prompt[start : start + _EXCERPT])
    end = start + len(added)
    return {
        "offset": offset,
        "only_appends": kind == "appends",
        "was": earlier[offset : offset + 300],
        "kind": kind,
        "before": prompt[max(start - _CONTEXT, 0) : start],
        "removed": removed,
        "added": added,
        "after": prompt[end : end + _CONTEXT] if len(added) < _EXCERPT else "",
        "left_out": 0 if kind == "same" else max(len(prompt) - end - (_CONTEXT if len(added) < _EXCERPT else 0), 0),
        "is_removed_cut": len(removed) == _EXCERPT and len(earlier) > start + _EXCERPT,
    }


def _until_they_agree(old: str, new: str) -> tuple[str, str]:
    """Return the shortest beginnings of two texts after which they go on alike."""
    best = len(old), len(new)
    for word in _WORD_START.finditer(old):
        at, anchor = word.start(), old[word.start() : word.start() + _ANCHOR]
        if at >= sum(best) or len(anchor) < _ANCHOR // 4:
            break
        if (found := new.find(anchor)) >= 0 and 0 < at + found < sum(best):
            best = at, found
    return old[: best[0]], new[: best[1]]
