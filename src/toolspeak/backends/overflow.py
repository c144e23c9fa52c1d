"""Recognises, in the error of any engine or provider, that a prompt did not fit the model's context."""

import re
from collections.abc import Mapping
from typing import Any

from toolspeak.errors import ContextOverflowError

_WORDINGS = (
    # llama-server, vLLM, SGLang, Ollama and LM Studio.
    r"exceed\w*[ _](the )?(available |max )?context",
    r"maximum context length|longer than the model's context|longer than the maximum model length",
    r"exceeds (the )?maximum allowed (input )?length|exceeds the KV memory budget",
    r"greater than the context length|context length (of|is) only|but the configured context size",
    # OpenAI, Anthropic, Moonshot, z.ai, MiniMax and Alibaba.
    r"context[_ ](length|window)[_ ]exceed|prompt (is )?too long|exceeded model token limit|prompt exceeds max length",
    r"range of input length should be|input token length too long",
    # xAI, Gemini, Bedrock, Groq, Copilot and Hugging Face's TGI.
    r"maximum prompt length is|input token count.{0,40} exceeds the maximum|input is too long for",
    r"reduce the length of the messages|prompt token count of \d+ exceeds|tokens \+ `max_new_tokens` must be",
)
_OVERFLOW = re.compile("|".join(_WORDINGS), re.IGNORECASE)
_RATE_LIMIT = re.compile(r"(?i)rate.limit|per minute|throttl")
_STATED_LIMIT = re.compile(r"(?:context length is|context length of only|token limit:?|n_ctx:) (\d{2,9})")


def overflow_in(message: str, fields: Mapping[str, Any]) -> ContextOverflowError | None:
    """Return the overflow that an error reports, with the two sizes if it gives them, or None for any other error."""
    if not _OVERFLOW.search(f"{fields.get('type')} {fields.get('code')} {message}") or _RATE_LIMIT.search(message):
        return None
    sizes: list[Any] = [fields.get("n_prompt_tokens"), fields.get("n_ctx")]
    if not all(isinstance(size, int) for size in sizes):
        sizes = sorted(map(int, re.findall(r"\d{2,9}", message)), reverse=True)[:2]
        if (limit := _STATED_LIMIT.search(message)) and int(limit[1]) < sizes[0]:
            sizes = [sizes[0], int(limit[1])]
    return ContextOverflowError(*sizes) if len(sizes) == 2 else ContextOverflowError(None, None)
