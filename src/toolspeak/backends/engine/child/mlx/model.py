"""A loaded model, which runs one job at a time on mlx-lm's generator and keeps mlx-lm's prompt cache between them."""

import codecs
import copy
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import mlx.core as mx
import mlx_lm
from mlx_lm.generate import generate_step, wired_limit
from mlx_lm.models.cache import LRUPromptCache, make_prompt_cache

from toolspeak.backends.engine.child.mlx.sampler import Sampler
from toolspeak.backends.engine.child.mlx.vocabulary import bytes_of_tokens, grammar_tokenizer
from toolspeak.backends.engine.child.mlx.wire import Job, Update
from toolspeak.conversation import IMPOSSIBLE, PromptProgress, TokenScore
from toolspeak.events import Stop

_CACHED_PROMPTS = 6
_IS_ON_A_CPU = mx.default_device() == mx.cpu
_PREFILL_STEP = 64 if _IS_ON_A_CPU else 512
"""A job can be cancelled only between two steps."""
_USUAL_CONTEXT = 32_768


class CancelledError(Exception):
    """The job's client has left."""


class MlxModel:
    def __init__(self, folder: Path, context: int | None, trusts_its_code: bool) -> None:
        trust = {"trust_remote_code": trusts_its_code}
        self._model, self.tokenizer, config = mlx_lm.load(str(folder), trust, return_config=True, **trust)
        if _IS_ON_A_CPU:
            self._model.set_dtype(mx.float32)  # MLX's other types are many times slower there.
        stated = (config.get("text_config") or config).get("max_position_embeddings")
        self.context: int = context or stated or _USUAL_CONTEXT
        # MLX is lazy, so asking for the shape of the logits computes nothing.
        self.tokens = bytes_of_tokens(self.tokenizer, self._model(mx.array([[0]])).shape[-1])
        self._ends = sorted({*self.tokenizer.eos_token_ids, self.tokenizer.eos_token_id} - {None})
        self._grammar_tokenizer = grammar_tokenizer(self.tokens, self._ends)
        self._caches = LRUPromptCache(_CACHED_PROMPTS)

    def run(self, job: Job, send: Callable[[Update], None]) -> None:
        """`send` raises `CancelledError` to stop the job. What has been read until then stays in the cache."""
        sampler, began = Sampler(job, self._grammar_tokenizer, self._ends), time.monotonic()
        # The last token is always read, because its logits are needed.
        cache, unread = self._caches.fetch_nearest_cache(None, job.prompt[:-1])
        cache, total = cache or make_prompt_cache(self._model), len(job.prompt)
        cached = total - 1 - len(unread)
        in_cache = job.prompt[:cached]

        def report_progress(read: int, _: int) -> None:
            if cached + read < total:
                in_cache[:] = job.prompt[: cached + read]
                if len(in_cache) == total - 1 and in_cache:
                    # A hybrid model's cache cannot be cut back, and the next prompt may not hold all of this reply.
                    self._caches.insert_cache(None, list(in_cache), copy.deepcopy(cache))
                send(Update(PromptProgress(total, cached, cached + read, (time.monotonic() - began) * 1000)))

        steps = generate_step(
            mx.array(job.prompt[cached:]),
            self._model,
            max_tokens=job.max_tokens,
            sampler=sampler.choose,
            logits_processors=[sampler.adjust],
            prompt_cache=cache,
            prefill_step_size=_PREFILL_STEP,
            prompt_progress_callback=report_progress,
        )
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        with wired_limit(self._model), closing(steps), suppress(CancelledError):
            for count, (token, logprobs) in enumerate(steps, 1):
                # The generator has already fed each token that it yields to the model.
                in_cache += [*job.prompt[len(in_cache) :], token]
                stop: Stop | None = "eos" if token in self._ends else "length" if count == job.max_tokens else None
                score = None if job.logprobs is None else self._score(token, logprobs, job.logprobs)
                send(Update(None, token, "" if stop == "eos" else decode(self.tokens[token]), score, stop))
                if stop:
                    break
        if in_cache:
            self._caches.insert_cache(None, in_cache, cache)

    def _score(self, token: int, logprobs: mx.array, alternatives: int) -> TokenScore:
        likeliest = mx.argsort(-logprobs)[:alternatives].tolist() if alternatives else []
        others = tuple(self._score(other, logprobs, 0) for other in likeliest)
        data = self.tokens[token]
        return TokenScore(data.decode(errors="replace"), max(logprobs[token].item(), IMPOSSIBLE), tuple(data), others)
