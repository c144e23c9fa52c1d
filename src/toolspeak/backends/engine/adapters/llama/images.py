"""Builds a prompt with images for llama-server, which takes it only as one string and finds special tokens anywhere."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from toolspeak.backends.engine.protocol import images_in
from toolspeak.conversation import Image

_BREAK = "\N{ZERO WIDTH SPACE}"
_BARRED = r"<\|[^\s<>|]{1,64}\|>|<｜[^\s<>｜]{1,64}｜>"


class Media(Struct):
    media_marker: str = "<__media__>"
    """Recent builds make up a new marker each time that they start."""


def prompt_with_images(segments: Sequence[str | Image], marker: str, tokens: Collection[str]) -> dict[str, Any]:
    """Join the segments into one string.

    The model may copy a break, so one is put only where a token would span two.
    """
    token = re.compile("|".join([_BARRED, *map(re.escape, sorted(tokens, key=len, reverse=True))]))
    inert_marker, text = marker[0] + _BREAK + marker[1:], []
    for is_text, parts in groupby(segments, lambda part: isinstance(part, str)):
        if is_text:
            text.append(_joined(list(map(str, parts)), token).replace(marker, inert_marker))
        else:
            text += [marker for _ in parts]
    # Bytes are sent as base64.
    return {"prompt_string": "".join(text), "multimodal_data": [image.data for image in images_in(segments)]}


def _joined(texts: list[str], token: re.Pattern[str]) -> str:
    whole, parts, cut = "".join(texts), [], 0
    for text in texts:
        # A cut always lies within the first two characters of the marker that it breaks.
        matches = (token.match(whole, start) for start in (cut - 1, cut - 2) if start >= 0)
        parts += [(_BREAK if any(match and match.end() > cut for match in matches) else ""), text]
        cut += len(text)
    return "".join(parts)
