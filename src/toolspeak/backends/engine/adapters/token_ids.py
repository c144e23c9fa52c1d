"""What vLLM and SGLang have in common: the prompt goes as token ids, which is the only way to keep its text inert."""

import asyncio
from abc import ABC, abstractmethod
from array import array
from base64 import b64encode
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from toolspeak.backends.engine.adapters.cards import Card, Cards
from toolspeak.backends.engine.protocol import EngineOutput, Generation, Piece, images_in, is_barred, tokens_read
from toolspeak.backends.transport import Transport
from toolspeak.conversation import Image, Sampling, TokenScore
from toolspeak.errors import ContextOverflowError, EngineError, EngineUnavailableError, RequestError

FIRST_TOKENS = 64
_REMEMBERED_TOKENS = 1 << 20


class TokenIdEngine(ABC):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._card = Card("")
        self._context: int | None = None
        self._special: dict[int, str] = {}
        self._recent: OrderedDict[str, Sequence[int]] = OrderedDict()
        self._recent_size = 0
        self._image_placeholder = ""

    @abstractmethod
    async def _tokenize(self, texts: list[str], add_special_tokens: bool = False) -> list[list[int]]: ...

    async def identity(self) -> Card:
        cards = (await self._transport.call("/v1/models", Cards)).data
        if not cards:
            raise EngineUnavailableError(f"the engine at {self._transport.url} has no model yet")
        return cards[0]

    async def special_tokens(self, candidates: Iterable[str]) -> set[str]:
        texts = sorted(set(candidates))
        self._special = {
            ids[0]: text for text, ids in zip(texts, await self._tokenize(texts), strict=True) if len(ids) == 1
        }
        return set(self._special.values())

    async def own_prompt(self, variables: Mapping[str, Any]) -> str | None:
        return None

    async def is_busy(self) -> bool:
        return False

    @abstractmethod
    def generate(self, generation: Generation) -> AsyncGenerator[EngineOutput, None]: ...

    @abstractmethod
    async def _why_it_takes_no_images(self) -> str: ...

    async def no_vision_reason(self, placeholder: str) -> str:
        self._image_placeholder = placeholder
        return await self._why_it_takes_no_images() if placeholder else "its template has no place for images"

    async def count_tokens(self, segments: Sequence[str | Image]) -> int:
        if images_in(segments):
            # Only the model's processor knows how many tokens a placeholder becomes.
            return await tokens_read(self.generate(Generation(segments, Sampling(), 1, None, ())))
        return len(await self._ids(segments))

    async def _ids(self, parts: Sequence[str | Image]) -> list[int]:
        """Tokenize the segments. From turn to turn only the last one changes, so the others are cached."""
        segments = [part if isinstance(part, str) else self._image_placeholder for part in parts]
        known = {text: self._recent[text] for text in segments if text in self._recent}
        new = [text for text in dict.fromkeys(segments) if text not in known]
        known |= {
            text: array("I", ids) for text, ids in zip(new, await self._tokenize(new) if new else (), strict=True)
        }
        for text, ids in known.items():
            self._recent_size += len(ids) - len(self._recent.pop(text, ()))
            self._recent[text] = ids
        while self._recent_size > _REMEMBERED_TOKENS:
            self._recent_size -= len(self._recent.popitem(last=False)[1])
        return list(chain.from_iterable(known[text] for text in segments))

    async def _prompt(self, generation: Generation) -> tuple[list[int], int]:
        """Return the prompt's ids and an output limit that fits beside them.

        These engines refuse a limit that does not.
        """
        ids = await self._ids(generation.segments)
        context = self._context
        if context and len(ids) + 1 >= context:
            raise ContextOverflowError(len(ids), context)
        return ids, min(generation.max_tokens, context - len(ids) - 1) if context else generation.max_tokens

    async def _bos_token(self, text_field: str) -> str:
        """Return the token that the tokenizer would put first.

        Nothing is added to ids, so the template has to write it.
        """
        (plain,), (marked,) = await asyncio.gather(
            self._tokenize(["a"]), self._tokenize(["a"], add_special_tokens=True)
        )
        return "" if marked[:1] == plain[:1] else await self._spelled(marked[:1], text_field)

    async def _spelled(self, ids: Iterable[int], text_field: str) -> str:
        """Return the text of these tokens, or an empty string if the engine does not give it."""
        body = {"model": self._card.id, "tokens": list(ids), "skip_special_tokens": False}
        with suppress(EngineError):
            return str((await self._transport.call("/detokenize", dict[str, Any], body)).get(text_field) or "")
        return ""

    def _pieces(self, text: str, ids: Sequence[int], generated: int, scores: Sequence[TokenScore]) -> Iterator[Piece]:
        """Split an event, which can hold several tokens, so that each special token is a piece of its own."""
        first = 0
        for place, token in enumerate(ids):
            if (special := self._special.get(token)) and special in text:
                before, _, text = text.partition(special)
                yield Piece(before, generated, "", tuple(scores[first:place]))
                yield Piece(special, generated, "control" if is_barred(special) else "special")
                first = place + 1
        yield Piece(text, generated, "", tuple(scores[first:]))


def sampling_fields(generation: Generation) -> dict[str, Any]:
    """Make the sampling fields. One that nobody chose is left to the engine, which reads the model's own defaults."""
    sampling = generation.sampling
    fields = {name: value for name, value in sampling.chosen.items() if name not in ("seed", "logit_bias")}
    if sampling.top_p is not None:
        fields["top_p"] = max(sampling.top_p, 1e-6)
    if sampling.top_k is not None:
        fields["top_k"] = sampling.top_k or -1
    if sampling.repetition_penalty == 0:
        fields["repetition_penalty"] = 1.0
    if sampling.logit_bias:
        if texts := [token for token, _ in sampling.logit_bias if isinstance(token, str)]:
            raise RequestError(f"on this engine the keys of logit_bias must be token ids, not {texts[0]!r}")
        fields["logit_bias"] = {str(token): bias for token, bias in sampling.logit_bias}
    return {
        **fields,
        "ignore_eos": generation.ignore_eos,
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }


def least_tokens(generation: Generation, max_tokens: int) -> int:
    least: int = generation.own_fields.get("min_tokens", 0)
    return min(max(least, int(not generation.first_token_may_end)), max_tokens)


def data_url(image: Image) -> str:
    """Encode an image as a data URL.

    The bare base64 of a JPEG begins with a slash, and SGLang would open it as a path.
    """
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"
