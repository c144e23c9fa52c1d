"""llama.cpp's server and its fork ik_llama.cpp, through their native `/completion` route."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct, structs

from toolspeak.backends.engine.adapters import request_fields
from toolspeak.backends.engine.adapters.cards import Cards
from toolspeak.backends.engine.adapters.llama.fields import completion_fields
from toolspeak.backends.engine.adapters.llama.images import Media, prompt_with_images
from toolspeak.backends.engine.adapters.llama.settings import Props, defaults_of
from toolspeak.backends.engine.adapters.llama.shared_context import SharedContext
from toolspeak.backends.engine.protocol import (
    Ended,
    EngineOutput,
    Generation,
    ModelFacts,
    Piece,
    PromptRead,
    SampledIds,
    images_in,
    is_barred,
    texts_in,
    tokens_read,
)
from toolspeak.backends.transport import DONE, Transport
from toolspeak.conversation import IMPOSSIBLE, Image, PromptProgress, Sampling, TokenScore
from toolspeak.errors import ContextOverflowError, EngineError, RequestError

_TOKEN_SHAPED = re.compile(r"<[^\s<>]{1,64}>|\[/?[A-Za-z_]{3,32}\]")
_SCANNED_AT_EACH_END = 2048


class _Tokens(Struct):
    tokens: list[Any]


class _Slot(Struct):
    is_processing: bool = False
    state: int = 0
    """ik_llama.cpp reports a busy slot in this field."""


class _Scored(Struct):
    token: str = ""
    logprob: float | None = None
    bytes: tuple[int, ...] | None = None
    top_logprobs: "list[_Scored]" = []

    def score(self, alternatives: int) -> TokenScore:
        others = tuple(other.score(0) for other in self.top_logprobs[:alternatives])
        return TokenScore(
            self.token, IMPOSSIBLE if self.logprob is None else max(self.logprob, IMPOSSIBLE), self.bytes, others
        )


class _Event(Struct, gc=False):
    content: str | None = None
    tokens: list[int] | None = None
    stop: bool = False
    stop_type: str | None = None
    stopped_eos: bool = False
    stopped_word: bool = False
    stopped_limit: bool = False
    truncated: bool = False
    tokens_predicted: int | None = None
    tokens_evaluated: int | None = None
    prompt_progress: PromptProgress | None = None
    timings: dict[str, Any] | None = None
    completion_probabilities: list[_Scored] | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class LlamaServer:
    def __init__(self, transport: Transport, is_ik: bool = False, arguments: Sequence[str] = ()) -> None:
        self.kind = "ik_llama.cpp" if is_ik else "llama-server"
        self._is_ik = is_ik
        self._arguments = arguments
        self._context: int | None = None
        self._shared = SharedContext(0)
        self._transport = transport
        self._ids: dict[str, int] = {}
        self._control: set[str] = set()
        self._bos_token = ""
        self._adds_bos = False
        self._supports_images = False

    async def identity(self) -> Props:
        return structs.replace(await self._transport.call("/props", Props), is_sleeping=False)

    async def facts(self) -> ModelFacts:
        props = await self.identity()
        self._bos_token, self._context = props.bos_token or "", props.context
        self._shared = SharedContext(props.context or 1)
        self._supports_images = (props.modalities or {}).get("vision") is True
        return ModelFacts(
            props.name,
            props.chat_template or None,
            props.context,
            "gbnf",
            self._bos_token,
            props.eos_token or "",
            tool_template=props.chat_template_tool_use,
            weights_file=props.model_path or "",
            defaults=defaults_of(props, self._arguments),
            request_fields=request_fields.LLAMA,
        )

    async def own_prompt(self, variables: Mapping[str, Any]) -> str | None:
        body = {"messages": [{"role": "user", "content": "a"}], "chat_template_kwargs": variables}
        with suppress(EngineError):
            return str((await self._transport.call("/apply-template", dict[str, Any], body)).get("prompt"))
        return None

    async def special_tokens(self, candidates: Iterable[str]) -> set[str]:
        self._ids, self._control = {}, set()
        few_at_a_time = asyncio.Semaphore(4)

        async def probe(text: str) -> None:
            async with few_at_a_time:
                if len(ids := await self._tokenize(text)) == 1:
                    self._ids[text] = ids[0]
                    if is_barred(text) if self._is_ik else await self._tokenize(text, parse_special=False) != ids:
                        self._control.add(text)

        await asyncio.gather(*map(probe, set(candidates)))
        if self._bos_token:
            plain, with_bos = await self._tokenize("a"), await self._tokenize("a", add_special=True)
            self._adds_bos = with_bos[:1] != plain[:1]
        # Without the scan, the tokens of the format and the template are still known.
        with suppress(EngineError):
            shaped = await self._token_shaped_in_vocabulary()
            if self._is_ik:
                await asyncio.gather(*map(probe, shaped - self._ids.keys()))
            elif shaped:
                self._ids |= await self._single_tokens_among(shaped)
        return set(self._ids)

    async def no_vision_reason(self, placeholder: str) -> str:
        return "" if self._supports_images else "the engine has no projector (--mmproj) for this model"

    async def count_tokens(self, segments: Sequence[str | Image]) -> int:
        if images_in(segments):
            return await self._count_with_images(segments)
        return len(await self._prompt_ids(segments))

    async def _prompt_ids(self, segments: Sequence[str | Image]) -> list[int]:
        parts = texts_in(self._without_second_bos(segments))
        return await self._tokenize(parts[0] if len(parts) == 1 else parts, add_special=True)

    async def _sampled_ids(self, event: _Event, count: int) -> list[int]:
        """Return the ids of the `count` tokens that an event stands for.

        While a character is incomplete, the engine holds back its tokens, and afterwards it names only the last one.
        The others are found again from the text, where there is only one way to cut it into that many.
        """
        named, text = event.tokens or [], event.content or ""
        if len(named) >= count or (event.stop and event.stop_type != "limit"):
            return named
        ids = (await self._tokenize(text))[-count:]
        spelled = await self._transport.call("/detokenize", dict[str, Any], {"tokens": ids})
        is_certain = count in (2, len(text.encode())) and len(ids) == count and ids[-1:] == named
        if is_certain and spelled.get("content") == text:
            return ids
        raise EngineError("return_token_ids cannot be exact: the engine did not name the tokens of a split character")

    async def _count_with_images(self, segments: Sequence[str | Image]) -> int:
        """Count the tokens of a prompt with images.

        No route does that on all builds. But a prompt that is too long is refused at once, with its true size, so the
        prompt is padded. ik_llama.cpp would cut such a prompt short instead, so there the real prompt is read.
        """
        padding = "" if self._is_ik else " a" * (self._context or 0)
        end = texts_in(segments[-1:])
        padded = await tokens_read(self._outputs(Generation([*segments, padding], Sampling(), 1, None, ()), False))
        return padded - await self.count_tokens(["".join([*end, padding])]) + await self.count_tokens(["".join(end)])

    async def is_busy(self) -> bool:
        with suppress(EngineError):
            slots = await self._transport.call("/slots", list[_Slot])
            return any(slot.is_processing or slot.state for slot in slots)
        return False

    def generate(self, generation: Generation) -> AsyncGenerator[EngineOutput, None]:
        return self._outputs(generation, must_fit=True)

    async def _fitted(self, generation: Generation) -> tuple[Generation, int]:
        """Lower a generation's limit so that it ends before the context does.

        Also return the prompt's size, if it was counted.

        An engine that shifts its context, as ik_llama.cpp does by default, would forget part of the prompt and go on.
        And a busy engine reports an overflow only once it has a free slot.
        """
        texts, context = texts_in(generation.segments), self._context
        # No token is shorter than a byte.
        upper_bound = sum(len(text.encode()) + 1 for text in texts) + generation.max_tokens
        if not (self._is_ik or self._shared.is_known or (context and upper_bound >= context)):
            return generation, 0
        # With a projector, llama-server never shifts its context, so the images need not be counted.
        prompt_tokens = await self.count_tokens(generation.segments if self._is_ik else texts)
        room = context - prompt_tokens - 1 if context else generation.max_tokens
        if room < 1:
            raise ContextOverflowError(prompt_tokens, context)
        return replace(generation, max_tokens=min(generation.max_tokens, room)), prompt_tokens

    async def _outputs(self, generation: Generation, must_fit: bool) -> AsyncGenerator[EngineOutput, None]:
        if self._is_ik and generation.logprobs is not None:
            raise RequestError("ik_llama.cpp does not stream logprobs in a form that toolspeak can read")
        if self._is_ik and generation.wants_ids:
            raise RequestError("return_token_ids cannot be exact, since ik_llama.cpp does not stream token ids")
        prompt_ids = await self._prompt_ids(generation.segments) if generation.wants_ids else None
        generation, counted = await self._fitted(generation) if must_fit else (generation, 0)
        room = self._shared.room_for(counted, generation.max_tokens, generation.alone)
        prompt_tokens = counted if self._is_ik else 0
        transport, ids = self._transport, self._ids
        # Any special token that is not listed vanishes from the output, and an end token that is listed shows up in it.
        others = set(ids) - set(generation.markers)
        body = {"prompt": await self._prompt(generation.segments), **completion_fields(generation, others, self._is_ik)}
        maybe_the_end, generated, has_begun = "", 0, False
        async with room, aclosing(transport.events("/completion", body)) as events:
            async for data in events:
                if data == DONE:
                    continue
                event = transport.decode(data, _EVENT)
                if event.error is not None:
                    raise transport.failure(500, data)
                if progress := event.prompt_progress:
                    has_begun, prompt_tokens = True, progress.total
                    yield PromptRead(progress.total, progress.cache, progress, prompt_ids)
                    continue
                text = event.content or ""
                before, generated = generated, event.tokens_predicted or generated + bool(text)
                ended = self._ended(event, generated, event.tokens_evaluated or prompt_tokens) if event.stop else None
                if not has_begun or (event.tokens_evaluated and not prompt_tokens):
                    has_begun, prompt_tokens = True, event.tokens_evaluated or prompt_tokens
                    yield PromptRead(prompt_tokens, ids=prompt_ids)
                if generation.wants_ids:
                    yield SampledIds(await self._sampled_ids(event, generated - before))
                is_cut = ended is not None and ended.stop == "length"
                if maybe_the_end and (text or is_cut):
                    yield Piece(maybe_the_end, generated, "special")
                    maybe_the_end = ""
                if text in others and not is_cut:
                    maybe_the_end, text = text, ""
                if text in ids and (self._is_ik or event.tokens == [ids[text]]):
                    yield Piece(text, generated, "control" if text in self._control else "special")
                elif (scored := event.completion_probabilities) and text:
                    yield Piece(text, generated, "", tuple(token.score(generation.logprobs or 0) for token in scored))
                else:
                    yield Piece(text, generated)
                if ended:
                    yield ended
                    return
        raise transport.ended_early()

    def _ended(self, event: _Event, generated: int, prompt_tokens: int) -> Ended:
        timings = {name: value for name, value in (event.timings or {}).items() if isinstance(value, int | float)}
        uncached = timings.get("prompt_n")
        cached = timings.get("cache_n", None if uncached is None else prompt_tokens - uncached)
        cached = None if cached is None else max(int(cached), 0)
        if event.stop_type == "limit" or event.stopped_limit or (self._is_ik and event.truncated):
            return Ended("length", generated, cached, timings)
        if event.stop_type in ("eos", "word") or event.stopped_eos or event.stopped_word:
            return Ended("eos", generated, cached, timings)
        raise EngineError(f"the engine at {self._transport.url} stopped without saying why")

    async def _prompt(self, segments: Sequence[str | Image]) -> str | dict[str, Any]:
        parts = self._without_second_bos(segments)
        if images_in(parts):
            marker = (await self._transport.call("/props", Media)).media_marker
            return await asyncio.to_thread(prompt_with_images, parts, marker, self._ids)
        # A bare list of strings would be a batch of prompts.
        return str(parts[0]) if len(parts) == 1 else {"prompt_string": parts}

    def _without_second_bos(self, segments: Sequence[str | Image]) -> list[str | Image]:
        first = segments[0]
        return [
            first.removeprefix(self._bos_token) if self._adds_bos and isinstance(first, str) else first,
            *segments[1:],
        ]

    async def _tokenize(self, content: str | list[str], **options: bool) -> list[Any]:
        return (await self._transport.call("/tokenize", _Tokens, {"content": content, **options})).tokens

    async def _token_shaped_in_vocabulary(self) -> set[str]:
        """Search the vocabulary for special tokens.

        No route lists them, but vocabularies keep them at their two ends.
        """
        listing = await self._transport.optional("/v1/models", Cards) or Cards([])
        # A router lists all its models.
        card = next((card for card in listing.data if card.id == self._transport.model or len(listing.data) == 1), None)
        if not (size := card and card.meta and card.meta.n_vocab):
            return set()
        ends = {*range(min(size, _SCANNED_AT_EACH_END)), *range(max(size - _SCANNED_AT_EACH_END, 0), size)}
        spelled = await self._transport.optional("/detokenize", dict[str, Any], {"tokens": sorted(ends)})
        return set(_TOKEN_SHAPED.findall(str((spelled or {}).get("content"))))

    async def _single_tokens_among(self, texts: set[str]) -> dict[str, int]:
        """Find which texts are single tokens. This takes one request, except on ik_llama.cpp."""
        pieces = await self._tokenize("\n".join(sorted(texts)), with_pieces=True)
        named = [token for token in pieces if isinstance(token, dict) and isinstance(token.get("piece"), str)]
        return {token["piece"]: token["id"] for token in named if token["piece"] in texts}
