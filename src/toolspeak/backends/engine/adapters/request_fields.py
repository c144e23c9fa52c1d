"""The engine-specific request fields that a client may set, with their types.

A field is listed only if it leaves the prompt, the grammar and the shape of the stream to toolspeak.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from toolspeak.errors import RequestError

_Whole = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
_TokenIds = list[Annotated[int, Meta(ge=0, lt=2**31)]]
# llama-server aborts when a logit overflows or is not a number, and it allocates a window's memory in advance.
_Moderate = Annotated[float, Meta(ge=-1000, le=1000)]
_Size = Annotated[float, Meta(ge=0, le=100)]
_Window = Annotated[int, Meta(ge=-1, le=1 << 20)]


class _Adapter(Struct):
    id: _Whole
    scale: _Moderate = 0


LLAMA: dict[str, Any] = {
    **dict.fromkeys(("top_n_sigma", "xtc_probability"), _Moderate),
    **dict.fromkeys(("typical_p", "xtc_threshold"), _Size),
    **dict.fromkeys(("dynatemp_range", "dynatemp_exponent", "dry_multiplier", "dry_base"), _Size),
    **dict.fromkeys(("mirostat_tau", "mirostat_eta", "adaptive_decay"), _Size),
    "adaptive_target": _Moderate,
    **dict.fromkeys(("repeat_last_n", "dry_allowed_length", "dry_penalty_last_n", "min_keep"), _Window),
    **dict.fromkeys(("id_slot", "n_keep", "n_discard", "n_cache_reuse", "n_indent", "t_max_predict_ms"), _Whole),
    **dict.fromkeys(("speculative.n_max", "speculative.n_min"), _Whole),
    "speculative.p_min": float,
    "mirostat": Annotated[int, Meta(ge=0, le=2)],
    "dry_sequence_breakers": list[str],
    "samplers": list[str] | str,
    "cache_prompt": bool,
    "backend_sampling": bool,
    "lora": list[_Adapter],
}
VLLM: dict[str, Any] = {
    "stop_token_ids": _TokenIds,
    "allowed_token_ids": _TokenIds,
    "bad_words": list[str],
    "min_tokens": _Whole,
    "priority": _Whole,
    "cache_salt": str,
    "session_id": str,
    "watermarking": bool,
    "repetition_detection": dict[str, int],
    "vllm_xargs": dict[str, Any],
}
SGLANG: dict[str, Any] = {
    "stop_token_ids": _TokenIds,
    "min_tokens": _Whole,
    **dict.fromkeys(("lora_path", "cache_salt", "extra_key", "routing_key"), str),
    **dict.fromkeys(("priority", "routed_dp_rank", "data_parallel_rank"), _Whole),
}


def own_fields(given: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that this engine knows, and refuse wrong types, which llama-server would silently ignore."""
    fields = {}
    for name in given.keys() & types.keys():
        try:
            fields[name] = msgspec.convert(given[name], types[name], strict=isinstance(given[name], str))
        except msgspec.ValidationError as error:
            raise RequestError(f"invalid request: {name}: {error}") from None
    return fields
