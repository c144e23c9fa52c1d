"""SGLang, through `/generate`: its `/v1/completions` cannot be told to leave out the spaces around special tokens."""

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
    EngineDefaults,
    EngineOutput,
    Generation,
    ModelFacts,
    PromptRead,
    SampledIds,
    images_in,
)
from toolspeak.backends.transport import DONE
from toolspeak.conversation import IMPOSSIBLE, Sampling, TokenScore
from toolspeak.errors import ContextOverflowError, EngineError

_RESERVE_DRAFTS = ("EAGLE", "EAGLE3", "FROZEN_KV_MTP")


class _Tokens(Struct):
    tokens: list[list[int]]


_Logprob = tuple[float | None, int, str | None]


class _Meta(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    finish_reason: dict[str, Any] | None = None
    output_token_logprobs: list[_Logprob] = []
    output_top_logprobs: list[list[_Logprob] | None] = []

    def latest_scores(self, count: int) -> list[TokenScore]:
        chosen = self.output_token_logprobs[-count:]
        others = self.output_top_logprobs[-count:] or [None] * len(chosen)
        return [_score(token, alternatives or []) for token, alternatives in zip(chosen, others, strict=False)]


def _score(token: _Logprob, alternatives: list[_Logprob]) -> TokenScore:
    logprob, _, text = token
    others = tuple(_score(other, []) for other in alternatives)
    return TokenScore(text or "", IMPOSSIBLE if logprob is None else logprob, None, others)


class _Event(Struct):
    text: str | None = None
    output_ids: list[int] = []
    meta_info: _Meta = msgspec.field(default_factory=_Meta)
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class Sglang(TokenIdEngine):
    kind = "SGLang"
    _sends_deltas = False
    _supports_images = False

    async def facts(self) -> ModelFacts:
        card = self._card = await self.identity()
        model = await self._transport.optional("/model_info", dict[str, Any]) or {}
        server = await self._transport.optional("/server_info", dict[str, Any]) or {}
        self._context = _usable_context(card.max_model_len, server)
        self._sends_deltas = server.get("incremental_streaming_output") is True
        self._supports_images = model.get("has_image_understanding") is True
        repository = str(model.get("tokenizer_path") or model.get("model_path") or card.id)
        bos, started_with = await self._bos_token("text"), str(server.get("chat_template") or "")
        return ModelFacts(
            card.id,
            None,
            self._context,
            "structural_tag",
            bos,
            repository=repository,
            template_file=started_with,
            defaults=_defaults(server),
            request_fields=request_fields.SGLANG,
            first_tokens=await self._spelled(range(FIRST_TOKENS), "text"),
        )

    async def no_vision_reason(self, placeholder: str) -> str:
        # SGLang has Kimi K3's template write this token in place of the template's own, and counts the images by it.
        return await super().no_vision_reason(placeholder.replace("<|kimi_image_placeholder|>", "<|media_pad|>"))

    async def _why_it_takes_no_images(self) -> str:
        return "" if self._supports_images else "the engine says that this model does not understand images"

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineOutput, None]:
        ids, max_tokens = await self._prompt(generation)
        # The limit must fit beside the images' tokens and any reserve, and only a refusal may reveal how large those
        # are.
        for may_shorten in (True, False):
            try:
                async with aclosing(self._outputs(generation, ids, max_tokens)) as outputs:
                    async for output in outputs:
                        yield output
                return
            except ContextOverflowError as overflow:
                max_tokens -= (overflow.tokens or 0) - (overflow.limit or 0) + 1
                if not (may_shorten and overflow.tokens and max_tokens > 0):
                    raise

    async def _outputs(
        self, generation: Generation, ids: list[int], max_tokens: int
    ) -> AsyncGenerator[EngineOutput, None]:
        transport, seen, generated, has_begun = self._transport, 0, 0, False
        async with aclosing(transport.events("/generate", self._body(generation, ids, max_tokens))) as events:
            async for data in events:
                if data == DONE:
                    continue
                event = transport.decode(data, _EVENT)
                meta, text = event.meta_info, event.text or ""
                if event.error is not None:
                    raise transport.failure(500, data)
                if meta.finish_reason and meta.finish_reason.get("type") not in ("stop", "length"):
                    raise transport.failure(500, msgspec.json.encode(meta.finish_reason))
                if not self._sends_deltas:
                    if len(text) < seen:
                        raise EngineError(f"the engine at {transport.url} changed text that it had already sent")
                    text, seen = text[seen:], len(text)
                if not has_begun:
                    has_begun = True
                    yield PromptRead(
                        meta.prompt_tokens or len(ids), meta.cached_tokens, ids=ids if generation.wants_ids else None
                    )
                new_tokens, generated = meta.completion_tokens - generated, meta.completion_tokens
                new_ids, scores = (
                    (event.output_ids[-new_tokens:], meta.latest_scores(new_tokens)) if new_tokens > 0 else ([], [])
                )
                if generation.wants_ids:
                    yield SampledIds(new_ids)
                for piece in self._pieces(text, new_ids, generated, scores):
                    yield piece
                if reason := meta.finish_reason:
                    yield Ended("eos" if reason["type"] == "stop" else "length", generated, meta.cached_tokens)
                    return
        raise transport.ended_early()

    def _body(self, generation: Generation, ids: list[int], max_tokens: int) -> dict[str, Any]:
        own = dict(generation.own_fields)
        own.pop("min_tokens", None)
        parameters = {
            **sampling_fields(generation),
            "stop_token_ids": own.pop("stop_token_ids", None),
            "max_new_tokens": max_tokens,
            "min_new_tokens": least_tokens(generation, max_tokens),
        }
        if generation.sampling.seed is not None:
            parameters["sampling_seed"] = generation.sampling.seed
        if generation.grammar:
            parameters["structural_tag"] = generation.grammar
        if generation.logprobs is not None:
            own |= {"return_logprob": True, "top_logprobs_num": generation.logprobs, "return_text_in_logprobs": True}
        if images := images_in(generation.segments):
            own["image_data"] = list(map(data_url, images))
        return {**own, "input_ids": ids, "stream": True, "sampling_params": parameters}

    async def _tokenize(self, texts: list[str], add_special_tokens: bool = False) -> list[list[int]]:
        body = {"model": self._card.id, "prompt": texts, "add_special_tokens": add_special_tokens}
        tokens = (await self._transport.call("/tokenize", _Tokens, body)).tokens
        if len(tokens) != len(texts):
            raise EngineError(f"the engine at {self._transport.url} tokenized {len(tokens)} of {len(texts)} texts")
        return tokens


def _usable_context(length: int | None, server: dict[str, Any]) -> int | None:
    """Return the context that a request can really use. Speculation reserves room, and the memory may hold less."""

    def number(name: str) -> int:
        return value if isinstance(value := server.get(name), int) else 0

    if length and server.get("speculative_algorithm") in _RESERVE_DRAFTS:
        tree = number("speculative_eagle_topk") * number("speculative_num_steps")
        length -= max(tree, number("speculative_num_draft_tokens"))
    return min(filter(None, (length, number("max_req_input_len"))), default=None)


def _defaults(server: dict[str, Any]) -> EngineDefaults:
    """Read the engine's defaults. Each of these options is JSON, which some versions report as a string."""

    def option(name: str) -> dict[str, Any]:
        value = server.get(name) or {}
        return msgspec.json.decode(value, type=dict) if isinstance(value, str) else msgspec.convert(value, dict)

    try:
        preferred = option("preferred_sampling_params")
        sampling = msgspec.convert({**preferred, "logit_bias": None}, Sampling)
        limit = msgspec.convert(preferred.get("max_new_tokens"), int | None)
        return EngineDefaults(sampling, limit, template_variables=option("default_chat_template_kwargs"))
    except msgspec.DecodeError as error:
        raise EngineError(f"the engine's default settings are unreadable: {error}") from None
