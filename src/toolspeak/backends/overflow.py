"""Recognises, in the error of any engine or provider, that a prompt did not fit the model's context."""

import re
from collections.abc import Mapping
from typing import Any

from toolspeak.errors import ContextOverflowError

_OVERFLOW = re.compile(
    r"exceed\w*[ _](the )?(available )?context|maximum context length|longer than the model's context"
    r"|longer than the maximum model length|exceeds the maximum allowed length|exceeds the KV memory budget"
    r"|context_length_exceeded|exceeded model token limit|prompt is too long|greater than the context length"
    r"|context length of only"
)
_STATED_LIMIT = re.compile(r"(?:context length is|context length of only|token limit:?|n_ctx:) (\d{2,9})")


def overflow_in(message: str, fields: Mapping[str, Any]) -> ContextOverflowError | None:
    """Return the overflow that an error reports, with the two sizes if it gives them, or None for any other error."""
    if not _OVERFLOW.search(f"{fields.get('type')} {fields.get('code')} {message}"):
        return None
    sizes: list[Any] = [fields.get("n_prompt_tokens"), fields.get("n_ctx")]
    if not all(isinstance(size, int) for size in sizes):
        sizes = sorted(map(int, re.findall(r"\d{2,9}", message)), reverse=True)[:2]
        if (limit := _STATED_LIMIT.search(message)) and int(limit[1]) < sizes[0]:
            sizes = [sizes[0], int(limit[1])]
    return ContextOverflowError(*sizes) if len(sizes) == 2 else ContextOverflowError(None, None)
