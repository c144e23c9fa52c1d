"""toolspeak's own MLX process, which `toolspeak.backends.engine.child.mlx` runs."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from toolspeak.backends.engine.adapters.token_ids import TokenIdEngine
from toolspeak.backends.engine.child.mlx.wire import Job, TokenizerFacts, Update
from toolspeak.backends.engine.protocol import Ended, EngineOutput, Generation, ModelFacts, PromptRead, SampledIds
from toolspeak.conversation import Sampling

_UPDATE = msgspec.json.Decoder(Update)


class Mlx(TokenIdEngine):
    kind = "MLX"

    async def _tokenize(self, texts: list[str], add_special_tokens: bool = False) -> list[list[int]]:
        return await self._transport.call("/encode", list[list[int]], (texts, add_special_tokens))

    async def facts(self) -> ModelFacts:
        card = self._card = await self.identity()
        self._context = card.max_model_len
        tokenizer = await self._transport.call("/tokenizer", TokenizerFacts)
        return ModelFacts(
            card.id,
            None,
            card.max_model_len,
            bos_token=tokenizer.bos_token,
            eos_token=tokenizer.eos_token,
            repository=card.root,
            added_tokens=tokenizer.added_tokens,
        )

    async def no_vision_reason(self, placeholder: str) -> str:
        return await self._why_it_takes_no_images()

    async def _why_it_takes_no_images(self) -> str:
        return "toolspeak runs only text on MLX"

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineOutput, None]:
        prompt, limit = await self._prompt(generation)
        least = limit if generation.ignore_eos else int(not generation.first_token_may_end)
        job = Job(
            prompt,
            limit,
            await self._with_biases_by_id(generation.sampling),
            generation.grammar,
            least,
            generation.logprobs,
        )
        generated = cached = 0
        async with aclosing(self._transport.events("/generate", job)) as events:
            async for data in events:
                update = self._transport.decode(data, _UPDATE)
                if progress := update.progress:
                    cached = progress.cache
                    yield PromptRead(progress.total, cached, progress, prompt if generation.wants_ids else None)
                elif update.token is None:
                    raise self._transport.failure(500, data)
                else:
                    generated += 1
                    if generation.wants_ids:
                        yield SampledIds([update.token])
                    scores = [update.score] if update.score and update.stop != "eos" else []
                    for piece in self._pieces(update.text, [update.token], generated, scores):
                        yield piece
                if update.stop:
                    yield Ended(update.stop, generated, cached)
                    return
        raise self._transport.ended_early()

    async def _with_biases_by_id(self, sampling: Sampling) -> Sampling:
        biases = []
        for key, bias in sampling.logit_bias or ():
            biases += [(token, bias) for token in ((await self._tokenize([key]))[0] if isinstance(key, str) else [key])]
        return msgspec.structs.replace(sampling, logit_bias=tuple(biases))
