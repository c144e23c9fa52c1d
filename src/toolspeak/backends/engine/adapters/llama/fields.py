"""Makes the fields, other than the prompt, of a request to llama-server's `/completion`."""

from typing import Any

from toolspeak.backends.engine.protocol import Generation

_COLDEST, _HOTTEST = 1e-5, 1e4
"""Logits are divided by the temperature, and the engine aborts when one overflows or is no number."""
_LEAST_XTC_THRESHOLD = 1e-20
"""With a threshold of 0, XTC may keep only a token that the grammar has ruled out, and the engine then aborts."""


def completion_fields(generation: Generation, other_tokens: set[str], is_ik: bool) -> dict[str, Any]:
    sampling = generation.sampling
    temperature = 1.0 if sampling.temperature is None else sampling.temperature
    fields: dict[str, Any] = {
        "stream": True,
        "n_predict": generation.max_tokens,
        "cache_prompt": generation.may_use_cache,
        "return_progress": True,
        "preserved_tokens": [*generation.markers, *sorted(other_tokens)],
        # The engine's own defaults are not neutral, so every sampler is sent.
        "temperature": min(temperature, _HOTTEST) if temperature >= _COLDEST else 0.0,
        "top_k": sampling.top_k or 0,
        "top_p": 1.0 if sampling.top_p is None else sampling.top_p,
        "min_p": sampling.min_p or 0.0,
        "repeat_penalty": sampling.repetition_penalty or 1.0,
        "presence_penalty": sampling.presence_penalty or 0.0,
        "frequency_penalty": sampling.frequency_penalty or 0.0,
        # ik_llama.cpp keeps these settings in the slot for the next request, unless that request sends its own.
        **({"logit_bias": [], "ignore_eos": False} if is_ik else {}),
        **generation.own_fields,
    }
    if "xtc_threshold" in fields:
        fields["xtc_threshold"] = max(fields["xtc_threshold"], _LEAST_XTC_THRESHOLD)
    if fields.get("dynatemp_range", 0) > 0:
        fields |= _dynamic_temperature(fields["temperature"], fields["dynatemp_range"])
    if sampling.seed is not None:
        fields["seed"] = sampling.seed
    if sampling.logit_bias:
        fields["logit_bias"] = sampling.logit_bias
    if generation.logprobs is not None:
        fields["n_probs"] = max(generation.logprobs, 1)
    if generation.grammar:
        fields["grammar"] = generation.grammar
    if generation.ignore_eos or not generation.first_token_may_end:
        fields["ignore_eos"] = True
    return fields


def _dynamic_temperature(middle: float, spread: float) -> dict[str, float]:
    """Bound a dynamic temperature.

    The engine picks one within `spread` of `middle`, so that whole span must be safe.
    """
    highest = min(middle + spread, _HOTTEST)
    # The engine subtracts in single precision, so the lowest value must not vanish beside the highest.
    lowest = max(middle - spread, highest * 1e-5, _COLDEST)
    if lowest >= highest:
        return {"dynatemp_range": 0.0}
    return {"temperature": (highest + lowest) / 2, "dynatemp_range": (highest - lowest) / 2}
