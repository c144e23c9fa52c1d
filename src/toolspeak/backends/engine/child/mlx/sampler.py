"""Chooses each token of one generation, with mlx-lm's samplers and under the grammar.

A mask over the whole vocabulary is slow where the grammar allows nearly everything, and is seldom needed. So, as in
llama.cpp, a token is sampled first and checked afterwards. If the grammar refuses it, the choice is made again among
those of the likeliest tokens that the grammar takes. Only if it takes none of them is the whole mask computed, and then
the grammar is narrow and the mask is quick.
"""

from collections.abc import Sequence
from functools import lru_cache

import llguidance
import mlx.core as mx
import numpy as np
from mlx_lm.sample_utils import make_logits_processors, make_sampler

from toolspeak.backends.engine.child.mlx.wire import Job
from toolspeak.grammar.lark import as_lark

_LIKELIEST = 128
_PENALTY_WINDOW = 64
"""This is llama-server's default, so that a penalty means the same on both."""
_COLDEST = 1e-5
_LIMITS = llguidance.LLParserLimits(
    max_items_in_row=10**6,
    step_max_items=10**9,
    max_grammar_size=10**7,
    initial_lexer_fuel=10**9,
    step_lexer_fuel=10**9,
)


@lru_cache(maxsize=8)
def matcher_for(tokenizer: llguidance.LLTokenizer, gbnf: str) -> llguidance.LLMatcher:
    """The result is shared, so it must be copied before it takes a token."""
    matcher = llguidance.LLMatcher(tokenizer, as_lark(gbnf), log_level=0, limits=_LIMITS)
    _require_sound(matcher)
    return matcher


def _require_sound(matcher: llguidance.LLMatcher) -> None:
    if matcher.is_error():
        raise ValueError(f"llguidance cannot follow the grammar: {matcher.get_error()[:300]}")


class Sampler:
    def __init__(self, job: Job, tokenizer: llguidance.LLTokenizer, ends: Sequence[int]) -> None:
        sampling, size = job.sampling, tokenizer.vocab_size
        self._job, self._ends = job, ends
        self._matcher = matcher_for(tokenizer, job.grammar).deep_copy() if job.grammar else None
        self._chosen: list[int] = []
        temperature = 1.0 if sampling.temperature is None else sampling.temperature
        self._sample = make_sampler(
            temperature if temperature >= _COLDEST else 0,
            top_p=1.0 if sampling.top_p is None else max(sampling.top_p, 1e-6),
            min_p=min(sampling.min_p or 0, 1.0),
            top_k=sampling.top_k if 0 < (sampling.top_k or 0) < size and sampling.top_k else 0,
        )
        self._processors = make_logits_processors(
            {int(token): bias for token, bias in sampling.logit_bias or () if 0 <= int(token) < size},
            *(sampling.repetition_penalty, _PENALTY_WINDOW),
            *(sampling.presence_penalty, _PENALTY_WINDOW),
            *(sampling.frequency_penalty, _PENALTY_WINDOW),
        )
        if sampling.seed is not None:
            mx.random.seed(sampling.seed % 2**64)

    def adjust(self, _: mx.array, logits: mx.array) -> mx.array:
        """Apply the bias and the penalties. The tokens that mlx-lm passes lack those that were cached."""
        recent = [*self._job.prompt[-_PENALTY_WINDOW:], *self._chosen[-_PENALTY_WINDOW:]]
        logits = logits.astype(mx.float32)
        for process in self._processors:
            logits = process(mx.array(recent), logits)
        if len(self._chosen) < self._job.least_tokens:
            logits = logits.at[:, mx.array(list(self._ends))].add(-mx.inf)
        return logits

    def choose(self, logprobs: mx.array) -> mx.array:
        token = int(self._sample(logprobs).item())
        # mlx-lm asks for one token more than it delivers, even after the end.
        has_ended = bool(self._chosen) and self._chosen[-1] in self._ends
        if self._matcher and not has_ended:
            if not self._allows(self._matcher, token):
                token = self._choose_again(self._matcher, np.array(logprobs[0]))
            if token not in self._ends:
                self._matcher.consume_token(token)
            _require_sound(self._matcher)
        self._chosen.append(token)
        return mx.array([token])

    def _allows(self, matcher: llguidance.LLMatcher, token: int) -> bool:
        return matcher.is_accepting() if token in self._ends else matcher.validate_tokens([token]) == 1

    def _choose_again(self, matcher: llguidance.LLMatcher, logprobs: np.ndarray) -> int:
        likeliest = np.argpartition(-logprobs, min(_LIKELIEST, len(logprobs) - 1))[:_LIKELIEST]
        allowed = [int(token) for token in likeliest if self._allows(matcher, int(token))]
        if not allowed:
            allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist()
            _require_sound(matcher)
        narrowed = np.full_like(logprobs, -np.inf)
        # An end that was barred still wins over what the grammar forbids.
        narrowed[allowed] = np.maximum(logprobs[allowed], -1e4)
        scores = mx.array(narrowed)[None]
        return int(self._sample(scores - mx.logsumexp(scores, keepdims=True)).item())
