"""Turns a request's settings into Chat fields. A Chat client's own fields are kept, and any other's are translated."""

from dataclasses import dataclass

from toolspeak.backends.chat.protocol import Json
from toolspeak.backends.chat.providers import THINKING_FIELDS, ProviderProfile
from toolspeak.conversation import Request, Thinking
from toolspeak.errors import RequestError
from toolspeak.prompt.thinking import wants_old_reasoning
from toolspeak.turns.settings import TurnSettings

LIMITS = ("max_tokens", "max_completion_tokens", "n_predict")
_OURS = ("model", "stream", "stream_options", "tool_choice", "parallel_tool_calls", "stop", "n", *LIMITS)


@dataclass(frozen=True)
class RequestFields:
    needed: Json
    optional: Json
    """The fields that toolspeak added or translated. If the upstream refuses one, the turn can do without it."""


def output_limit(request: Request, settings: TurnSettings) -> int | None:
    """Return the limit of the whole turn, or None if it is left to the upstream."""
    return settings.max_tokens if request.max_tokens is None else request.max_tokens


def fields_of(request: Request, settings: TurnSettings, provider: ProviderProfile) -> RequestFields:
    if request.reporting.token_ids:
        raise RequestError("return_token_ids cannot be exact over an upstream, which makes the prompt; use --engine")
    needed, optional = _as_spelled(request, provider) if request.chat_fields else _translated(request)
    if (limit := output_limit(request, settings)) is not None:
        needed[next((name for name in LIMITS if request.chat_fields.get(name)), "max_tokens")] = limit
    if request.stop:
        needed["stop"] = list(request.stop)
    if settings.temperature is not None:
        needed["temperature"] = settings.temperature
    if variables := {**settings.template_variables, **request.template_variables}:
        optional["chat_template_kwargs"] = variables
    thinking = settings.thinking if request.thinking == Thinking() else request.thinking
    # For an unknown provider, a Chat client's own thinking fields are more likely to be right than our guess.
    if thinking != Thinking() and (provider.knows_thinking or needed.keys().isdisjoint(THINKING_FIELDS)):
        optional |= provider.spell_thinking(thinking, variables)
    if provider.keeps_reasoning_by_switch and wants_old_reasoning(variables) and thinking.enabled is not False:
        switch = needed if "thinking" in needed else optional
        switch["thinking"] = {"type": "enabled", **switch.get("thinking", {}), "keep": "all"}
    optional |= {"stream_options": {"include_usage": True}, **_tool_choice(request)}
    return RequestFields(needed, {name: value for name, value in optional.items() if name not in needed})


def _as_spelled(request: Request, provider: ProviderProfile) -> tuple[Json, Json]:
    given = {name: value for name, value in request.chat_fields.items() if name not in _OURS and value is not None}
    if (own := provider.own_thinking_object) is not None:
        given = {n: v for n, v in given.items() if n not in THINKING_FIELDS or (n == own and isinstance(v, dict))}
    given.pop("chat_template_kwargs", None)
    return given, {}


def _translated(request: Request) -> tuple[Json, Json]:
    needed: Json = {"grammar": request.answer_grammar} if request.answer_grammar else {}
    if (alternatives := request.reporting.logprobs) is not None:
        needed |= {"logprobs": True, "top_logprobs": alternatives}
    if wanted := request.answer_format:
        schema = {"json_schema": {"name": "answer", "schema": wanted.schema, "strict": wanted.strict}}
        is_any_object = wanted.schema == {"type": "object"}
        needed["response_format"] = {"type": "json_object"} if is_any_object else {"type": "json_schema", **schema}
    optional = {
        **request.other_fields,
        **request.sampling.chosen,
        **({"ignore_eos": True} if request.ignore_eos else {}),
    }
    if bias := request.sampling.logit_bias:
        optional["logit_bias"] = {str(token): value for token, value in bias}
    return needed, {name: value for name, value in optional.items() if name not in ("messages", "tools", *_OURS)}


def _tool_choice(request: Request) -> Json:
    choice, fields = request.tool_choice, Json()
    if choice.mode == "required" and len(choice.names) == 1:
        fields["tool_choice"] = {"type": "function", "function": {"name": choice.names[0]}}
    elif choice.mode != "auto":
        fields["tool_choice"] = choice.mode
    if not choice.parallel:
        fields["parallel_tool_calls"] = False
    return fields if request.tools else {}
