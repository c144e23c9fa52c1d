"""llama.cpp's server, through its native `/completion` route."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from pathlib import PureWindowsPath
from typing import Any

import msgspec
from msgspec import Struct

from toolspeak.engines.http import EngineClient
from toolspeak.engines.protocol import Generation, ModelFacts, Progress
from toolspeak.errors import EngineError

_TOKEN_SHAPED = re.compile(r"<[^\s<>]{1,64}>|\[/?[A-Za-z_]{3,32}\]")
_FILE_SUFFIX = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
_SCANNED_AT_EACH_END = 2048


class _Context(Struct):
    n_ctx: int | None = None


class Props(_Context):
    chat_template: str | None = None
    bos_token: str | None = None
    eos_token: str | None = None
    model_alias: str | None = None
    model_path: str | None = None
    default_generation_settings: _Context = msgspec.field(default_factory=_Context)


class _Tokens(Struct):
    tokens: list[Any]


class _Prefill(Struct):
    total: int = 0
    cache: int = 0


class _Timings(Struct):
    cache_n: int | None = None


class _Event(Struct):
    content: str | None = None
    tokens: list[int] | None = None
    stop: bool = False
    stop_type: str | None = None
    truncated: bool = False
    tokens_predicted: int | None = None
    tokens_evaluated: int | None = None
    prompt_progress: _Prefill | None = None
    timings: _Timings | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class LlamaServer:
    kind = "llama-server"

    def __init__(self, client: EngineClient) -> None:
        self._client = client
        self._ids: dict[str, int] = {}
        self._control: set[str] = set()
        self._bos_token = ""
        self._adds_bos = False

    async def facts(self) -> ModelFacts:
        props = await self._client.call("/props", Props)
        self._bos_token = props.bos_token or ""
        # This class splits at both kinds of slash, and the engine may be on either kind of system.
        name = props.model_alias or props.model_path or "model"
        name = _FILE_SUFFIX.sub("", PureWindowsPath(name).name) if name.endswith(".gguf") else name
        context = props.default_generation_settings.n_ctx or props.n_ctx
        return ModelFacts(name, props.chat_template or None, context, self._bos_token, props.eos_token or "")

    async def special_tokens(self, candidates: Iterable[str]) -> set[str]:
        self._ids, self._control = {}, set()
        few_at_a_time = asyncio.Semaphore(4)

        async def probe(text: str) -> None:
            async with few_at_a_time:
                if len(ids := await self._tokenize(text)) == 1:
                    self._ids[text] = ids[0]
                    if await self._tokenize(text, parse_special=False) != ids:
                        self._control.add(text)

        await asyncio.gather(*map(probe, set(candidates)))
        if self._bos_token:
            plain, with_bos = await self._tokenize("a"), await self._tokenize("a", add_special=True)
            self._adds_bos = with_bos[:1] != plain[:1]
        self._ids |= await self._scan_vocabulary()
        return set(self._ids)

    async def count_tokens(self, segments: Sequence[str]) -> int:
        parts = self._without_second_bos(segments)
        return len(await self._tokenize(parts[0] if len(parts) == 1 else parts, add_special=True))

    async def generate(self, generation: Generation, progress: Progress) -> AsyncGenerator[str, None]:
        client, ids = self._client, self._ids
        # Any special token that is not listed vanishes from the output, and an end token that is listed shows up in it.
        others = set(self._ids) - set(generation.markers)
        maybe_the_end = ""
        async with aclosing(client.events("/completion", self._body(generation, others))) as events:
            async for data in events:
                event = client.decode(data, _EVENT)
                if event.error is not None:
                    raise client.failure(500, data)
                piece = event.content or ""
                progress.prompt_tokens = event.tokens_evaluated or progress.prompt_tokens
                if event.prompt_progress:
                    progress.prompt_tokens = event.prompt_progress.total
                    progress.cached_tokens = event.prompt_progress.cache
                else:
                    progress.generated_tokens = event.tokens_predicted or progress.generated_tokens + bool(piece)
                if event.stop:
                    self._conclude(event, progress)
                if maybe_the_end and (piece or progress.stop == "length"):
                    progress.special, progress.control = True, False
                    yield maybe_the_end
                    maybe_the_end = ""
                progress.special = piece in ids and event.tokens == [ids[piece]]
                progress.control = progress.special and piece in self._control
                if piece in others and progress.stop != "length":
                    maybe_the_end, piece = piece, ""
                yield piece
                if event.stop:
                    return
        raise EngineError(f"the engine at {client.url} ended its stream before the turn was over")

    def _conclude(self, event: _Event, progress: Progress) -> None:
        if event.stop_type not in ("eos", "word", "limit"):
            raise EngineError(f"the engine at {self._client.url} stopped without saying why")
        progress.stop = "length" if event.stop_type == "limit" else "eos"
        if event.timings and event.timings.cache_n is not None:
            progress.cached_tokens = max(event.timings.cache_n, 0)

    def _body(self, generation: Generation, other_tokens: set[str]) -> dict[str, Any]:
        sampling = generation.sampling
        parts = self._without_second_bos(generation.segments)
        body: dict[str, Any] = {
            # A bare list of strings would be a batch of prompts.
            "prompt": parts[0] if len(parts) == 1 else {"prompt_string": parts},
            "stream": True,
            "n_predict": generation.max_tokens,
            "cache_prompt": True,
            "return_progress": True,
            "preserved_tokens": [*generation.markers, *sorted(other_tokens)],
            # The engine's own defaults are not neutral, so every sampler is sent.
            "temperature": 1.0 if sampling.temperature is None else sampling.temperature,
            "top_k": sampling.top_k or 0,
            "top_p": 1.0 if sampling.top_p is None else sampling.top_p,
            "min_p": sampling.min_p or 0.0,
            "repeat_penalty": sampling.repetition_penalty or 1.0,
            "presence_penalty": sampling.presence_penalty or 0.0,
            "frequency_penalty": sampling.frequency_penalty or 0.0,
        }
        if sampling.seed is not None:
            body["seed"] = sampling.seed
        if sampling.logit_bias:
            # Never `false`, an outright ban: if the grammar then allows only banned tokens, the engine aborts.
            body["logit_bias"] = list(sampling.logit_bias.items())
        if generation.grammar:
            body["grammar"] = generation.grammar
        if not generation.may_end:
            body["ignore_eos"] = True
        return body

    def _without_second_bos(self, segments: Sequence[str]) -> list[str]:
        first = segments[0].removeprefix(self._bos_token) if self._adds_bos else segments[0]
        return [first, *segments[1:]]

    async def _tokenize(self, content: str | list[str], **options: bool) -> list[Any]:
        return (await self._client.call("/tokenize", _Tokens, {"content": content, **options})).tokens

    async def _scan_vocabulary(self) -> dict[str, int]:
        """No route lists the special tokens, but vocabularies keep them at their two ends."""
        match await self._client.optional("/v1/models", dict[str, Any]):
            case {"data": [{"meta": {"n_vocab": int(size)}}, *_]}:
                ends = {*range(min(size, _SCANNED_AT_EACH_END)), *range(max(size - _SCANNED_AT_EACH_END, 0), size)}
            case _:
                return {}
        spelled = await self._client.optional("/detokenize", dict[str, Any], {"tokens": sorted(ends)})
        shaped = set(_TOKEN_SHAPED.findall(str((spelled or {}).get("content"))))
        pieces = await self._tokenize("\n".join(sorted(shaped)), with_pieces=True) if shaped else []
        named = [token for token in pieces if isinstance(token, dict) and isinstance(token.get("piece"), str)]
        return {token["piece"]: token["id"] for token in named if token["piece"] in shaped}
