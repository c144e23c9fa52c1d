"""vLLM, through `/v1/completions`, or through its route for token ids where the prompt has images."""

import asyncio
import re
from base64 import b64decode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec import Struct

from toolspeak.backends.engine.adapters import request_fields
from toolspeak.backends.engine.adapters.token_ids import (
    FIRST_TOKENS,
    TokenIdEngine,
    data_url,
    least_tokens,
    sampling_fields,
)
from toolspeak.backends.engine.protocol import (
    Ended,
    EngineOutput,
    Generation,
    ModelFacts,
    PromptRead,
    SampledIds,
    images_in,
)
from toolspeak.backends.transport import DONE
from toolspeak.conversation import IMPOSSIBLE, Image, TokenScore
from toolspeak.errors import EngineError
from toolspeak.events import Stop
from toolspeak.models.added_tokens import added_tokens_in
from toolspeak.models.templates import named_templates

_STOPS: dict[str, Stop] = {"stop": "eos", "length": "length", "repetition": "length"}
_WITH_IMAGES = "/inference/v1/generate"
_NOT_SAMPLING = ("model", "prompt", "stream", "stream_options", "return_token_ids", "priority", "cache_salt")
_TEXT_ONLY = re.compile(rb"(?i)not a multi.?modal|at most 0 image")
_BLACK_SQUARE = Image(
    "image/png",
    b64decode("iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"),
)


class _Tokens(Struct):
    tokens: list[int]


class _Scored(Struct):
    token: str
    logprob: float
    top_logprobs: "list[_Scored]" = []

    def score(self, alternatives: int) -> TokenScore:
        return TokenScore(
            self.token, self.logprob, None, tuple(other.score(0) for other in self.top_logprobs[:alternatives])
        )


class _Logprobs(Struct):
    content: list[_Scored] | None = None
    """The route for token ids sends this field in place of the others."""
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] = []

    def scores(self, alternatives: int) -> list[TokenScore]:
        """Return the tokens' scores.

        vLLM lists the chosen token among the alternatives even if it is not one of the likeliest.
        """
        scores = [token.score(alternatives) for token in self.content or ()]
        for token, logprob, others in zip(self.tokens, self.token_logprobs, self.top_logprobs, strict=False):
            likeliest = sorted((others or {}).items(), key=lambda other: -other[1])[:alternatives]
            ranked = tuple(TokenScore(*other) for other in likeliest)
            scores.append(TokenScore(token, IMPOSSIBLE if logprob is None else logprob, None, ranked))
        return scores


class _Choice(Struct):
    logprobs: _Logprobs | None = None
    text: str = ""
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _Cached(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    completion_tokens: int | None = None
    prompt_tokens_details: _Cached | None = None


class _Event(Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None
    """The prompt's ids, with the images' placeholders expanded."""
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class Vllm(TokenIdEngine):
    kind = "vLLM"

    async def facts(self) -> ModelFacts:
        card = self._card = await self.identity()
        self._context = card.max_model_len
        # The route exists only with --enable-tokenizer-info-endpoint.
        info = await self._transport.optional("/tokenizer_info", dict[str, Any]) or {}
        bos, eos = (value if isinstance(value := info.get(key), str) else "" for key in ("bos_token", "eos_token"))
        bos = bos or await self._bos_token("prompt")
        # A template that vLLM was started with takes the place of the tokenizer's own here.
        named = named_templates(info.get("chat_template"))
        return ModelFacts(
            card.id,
            named.get("default"),
            card.max_model_len,
            "structural_tag",
            bos,
            eos,
            repository=card.root or card.id,
            tool_template=named.get("tool_use"),
            added_tokens=added_tokens_in(info),
            request_fields=request_fields.VLLM,
            first_tokens=await self._spelled(range(FIRST_TOKENS), "prompt"),
        )

    async def _why_it_takes_no_images(self) -> str:
        """Find out why the engine takes no images, if it takes none.

        vLLM does not say, so two harmless requests are tried.
        """
        content = [{"type": "image_url", "image_url": {"url": data_url(_BLACK_SQUARE)}}]
        question = {"model": self._card.id, "messages": [{"role": "user", "content": content}]}
        async with self._transport.exchange("/tokenize", question, {}) as answer:
            if answer.status != 200 and _TEXT_ONLY.search(await answer.read()):
                return "the engine says that this model takes no images"
        async with self._transport.exchange(_WITH_IMAGES, {}, {}) as answer:
            return (
                "vLLM takes images in a raw prompt only with --enable-scale-out" if answer.status in (403, 404) else ""
            )

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineOutput, None]:
        transport, (ids, max_tokens) = self._transport, await self._prompt(generation)
        stop, generated, cached, has_begun = None, 0, None, False
        route, body = "/v1/completions", self._body(generation, ids, max_tokens)
        if images := images_in(generation.segments):
            route, body = _WITH_IMAGES, _with_images(body, images)
        async with aclosing(transport.events(route, body)) as events:
            async for data in events:
                if data == DONE:
                    continue
                event = transport.decode(data, _EVENT)
                if event.error is not None:
                    raise transport.failure(500, data)
                for choice in event.choices:
                    if choice.finish_reason and not (stop := _STOPS.get(choice.finish_reason)):
                        raise EngineError(f"the engine at {transport.url} broke off with {choice.finish_reason!r}")
                    if not has_begun:
                        has_begun = True
                        yield PromptRead(len(event.prompt_token_ids or ids), ids=ids if generation.wants_ids else None)
                    if generation.wants_ids:
                        yield SampledIds(choice.token_ids or ())
                    generated += len(choice.token_ids or ()) or bool(choice.text)
                    scores = choice.logprobs.scores(generation.logprobs or 0) if choice.logprobs else ()
                    for piece in self._pieces(choice.text, choice.token_ids or (), generated, scores):
                        yield piece
                if usage := event.usage:
                    generated = usage.completion_tokens or generated
                    cached = (usage.prompt_tokens_details or _Cached()).cached_tokens
        if not stop:
            raise transport.ended_early()
        yield Ended(stop, generated, cached)

    def _body(self, generation: Generation, ids: list[int], max_tokens: int) -> dict[str, Any]:
        body = {
            **sampling_fields(generation),
            **generation.own_fields,
            "model": self._card.id,
            "prompt": ids,
            "max_tokens": max_tokens,
            "min_tokens": least_tokens(generation, max_tokens),
            "logprobs": generation.logprobs,
            "seed": generation.sampling.seed,
            "add_special_tokens": False,
            "return_token_ids": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        return {**body, "structured_outputs": {"structural_tag": generation.grammar}} if generation.grammar else body

    async def _tokenize(self, texts: list[str], add_special_tokens: bool = False) -> list[list[int]]:
        few_at_a_time = asyncio.Semaphore(8)

        async def tokenize(text: str) -> list[int]:
            body = {"model": self._card.id, "prompt": text, "add_special_tokens": add_special_tokens}
            async with few_at_a_time:
                return (await self._transport.call("/tokenize", _Tokens, body)).tokens

        return await asyncio.gather(*map(tokenize, texts))


def _with_images(completion: dict[str, Any], images: list[Image]) -> dict[str, Any]:
    """Convert a completion request to the form of the route that takes token ids and images."""
    has_no_place = ("add_special_tokens", "session_id")
    sampling = {name: value for name, value in completion.items() if name not in has_no_place and value is not None}
    outside = {name: sampling.pop(name) for name in _NOT_SAMPLING if name in sampling}
    if "vllm_xargs" in sampling:
        sampling["extra_args"] = sampling.pop("vllm_xargs")
    return {
        "token_ids": outside.pop("prompt"),
        **outside,
        "content_parts": [{"type": "image_url", "url": data_url(image)} for image in images],
        "sampling_params": sampling,
        "output_mode": "text",
        # The grammar has the reasoning in it, so it starts at once even behind a reasoning parser.
        "reasoning_ended": True,
    }
