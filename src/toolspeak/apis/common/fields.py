"""The fields that all three APIs take: sampling, thinking, limits, and the engines' extensions."""

from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from toolspeak.conversation import ANY_OBJECT, AnswerFormat, Request, Sampling, read_answer_format
from toolspeak.errors import RequestError
from toolspeak.thinking_hints import read_thinking

Probability = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-100, le=100)]
Factor = Annotated[float, Meta(ge=0, le=100)]
Count = Annotated[int, Meta(ge=-2, le=2**31 - 1)]
Limit = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Alternatives = Annotated[int, Meta(ge=0, le=100)]
_Bias = Annotated[float, Meta(ge=-1e9, le=1e9)] | bool

_BAN = -1000.0
"""The bias that bans a token. It is finite, because llama-server aborts if a grammar allows only banned tokens."""
_RANDOM_SEED = 2**32 - 1
_LEAST_REPETITION_PENALTY = 0.01
"""Logits are divided by the penalty, and llama-server aborts when one overflows."""


_LABELS = {
    *("model", "user", "metadata", "client_metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "cache_control", "store"),
}
"""These fields say who is asking or what may be stored, and have no effect on the turn."""
_AS_IT_IS: dict[str, tuple[Any, ...]] = {
    "reasoning_format": ("auto", "deepseek"),
    "parse_tool_calls": (True,),
    "include_reasoning": (True,),
    "separate_reasoning": (True,),
    "add_generation_prompt": (True,),
    "continue_final_message": (True,),
    "truncation": ("disabled",),
}
"""These values ask for what toolspeak does anyway, so they need no diagnostic."""
_OTHER_CONSTRAINTS = ("regex", "choice", "structural_tag", "guided_regex", "guided_choice")


class CommonBody(Struct, kw_only=True):
    stream: bool | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    n_predict: Count | None = None
    stop: str | list[str] | None = None
    ignore_eos: bool | None = None
    n: int | None = None
    n_cmpl: int | None = None

    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Probability | None = None
    top_k: Count | None = None
    min_p: Probability | None = None
    repetition_penalty: Factor | None = None
    repeat_penalty: Factor | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    seed: int | None = None
    logit_bias: dict[str, _Bias] | list[tuple[int | str, _Bias]] | None = None

    thinking: Any = None
    enable_thinking: Any = None
    reasoning_effort: Any = None
    reasoning: Any = None
    reasoning_budget: Any = None
    reasoning_budget_tokens: Any = None
    thinking_budget: Any = None
    thinking_budget_tokens: Any = None
    thinking_token_budget: Any = None
    chat_template_kwargs: dict[str, Any] | None = None

    response_format: dict[str, Any] | None = None
    json_schema: dict[str, Any] | None = None
    grammar: str | None = None
    ebnf: str | None = None
    structured_outputs: dict[str, Any] | None = None

    return_progress: bool | None = None
    timings_per_token: bool | None = None


def with_common_fields(request: Request, body: CommonBody, decoded: dict[str, Any], effort: Any = None) -> Request:
    """Complete a request with the fields that all APIs share.

    `effort` is a thinking hint from a field of the API's own.
    """
    for name in ("n", "n_cmpl"):
        if (count := getattr(body, name)) not in (None, 1):
            raise RequestError(f"{name} is {count}, but toolspeak returns one choice; send one request for each")
    constraints = body.structured_outputs or {}
    if refused := [name for name in _OTHER_CONSTRAINTS if decoded.get(name) or constraints.get(name)]:
        raise RequestError(f"{refused[0]} is not supported; to constrain the answer, send response_format or a grammar")
    variables = body.chat_template_kwargs or {}
    if isinstance(body.thinking, dict) and body.thinking.get("keep") == "all":
        variables = {"preserve_thinking": True, **variables}
    budgets = [body.reasoning_budget, body.reasoning_budget_tokens, body.thinking_budget_tokens]
    budgets += [body.thinking_budget, body.thinking_token_budget]
    return structs.replace(
        request,
        thinking=read_thinking(
            variables, [body.thinking, body.enable_thinking], [effort, body.reasoning_effort, body.reasoning], budgets
        ),
        sampling=_sampling(body),
        max_tokens=0
        if request.max_tokens == 0
        else _limit(body.n_predict, request.max_tokens, body.max_completion_tokens, body.max_tokens),
        stop=(*request.stop, *filter(None, [body.stop] if isinstance(body.stop, str) else body.stop or ())),
        answer_format=request.answer_format or _answer_format(body, constraints),
        answer_grammar=body.grammar or body.ebnf or str(constraints.get("grammar") or ""),
        ignore_eos=bool(body.ignore_eos),
        reporting=structs.replace(
            request.reporting,
            prompt_progress=bool(body.return_progress),
            timings_per_token=bool(body.timings_per_token),
            stream=bool(body.stream),
        ),
        template_variables=variables,
        other_fields={
            name: value
            for name, value in decoded.items()
            if name not in body.__struct_fields__ and name not in _LABELS and not _asks_nothing(name, value)
        },
    )


def _asks_nothing(name: str, value: Any) -> bool:
    return value is None or value in _AS_IT_IS.get(name, ())


def _limit(*limits: int | None) -> int | None:
    limit = next((limit for limit in limits if limit is not None), -1)
    if limit == 0:
        raise RequestError("max_tokens must be at least 1")
    # Roo Code sends -1 for no limit, and llama-server also knows -2, for a full context.
    return limit if limit > 0 else None


def _sampling(body: CommonBody) -> Sampling:
    seed = _RANDOM_SEED if body.seed is None else body.seed % 2**32
    penalty = body.repetition_penalty if body.repeat_penalty is None else body.repeat_penalty
    if penalty and penalty < _LEAST_REPETITION_PENALTY:
        raise RequestError(f"the repetition penalty must be at least {_LEAST_REPETITION_PENALTY}, or 0 for none")
    return Sampling(
        temperature=body.temperature,
        top_p=body.top_p,
        top_k=None if body.top_k is None else max(body.top_k, 0),
        min_p=body.min_p,
        repetition_penalty=penalty,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
        seed=None if seed == _RANDOM_SEED else seed,
        logit_bias=_logit_bias(body.logit_bias) if body.logit_bias else None,
    )


def _logit_bias(given: dict[str, _Bias] | list[tuple[int | str, _Bias]]) -> tuple[tuple[int | str, float], ...]:
    if isinstance(given, dict):
        given = [
            (int(key) if key.isascii() and key.isdigit() and len(key) < 20 else key, bias)
            for key, bias in given.items()
        ]
    for token, bias in given:
        if bias is True or (isinstance(token, int) and not 0 <= token < 2**31):
            raise RequestError(
                f"logit_bias takes token ids or text, each with a number or false, not {token!r}: {bias}"
            )
    return tuple((token, _BAN if bias is False else bias) for token, bias in given)


def _answer_format(body: CommonBody, constraints: dict[str, Any]) -> AnswerFormat | None:
    wanted = read_answer_format(body.response_format)
    schema = constraints.get("json") if body.json_schema is None else body.json_schema
    if schema is None or (wanted and wanted.schema != ANY_OBJECT):
        return wanted or (AnswerFormat(ANY_OBJECT) if constraints.get("json_object") else None)
    if not isinstance(schema, dict):
        raise RequestError("structured_outputs.json must be a schema object")
    return AnswerFormat(schema or ANY_OBJECT)
