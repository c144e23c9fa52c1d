"""A request's settings as Chat fields: the client's own where it spoke Chat, and translated where it did not."""

from dataclasses import dataclass

from toolspeak.backends.chat.protocol import Json
from toolspeak.backends.chat.providers import Provider
from toolspeak.conversation import Request, Thinking
from toolspeak.errors import RequestError
from toolspeak.turns.settings import TurnSettings

LIMITS = ("max_tokens", "max_completion_tokens", "n_predict")
_OURS = ("model", "stream", "stream_options", "tool_choice", "parallel_tool_calls", "stop", "n", *LIMITS)
_OF_THINKING = ("thinking", "enable_thinking", "reasoning", "reasoning_effort")


@dataclass(frozen=True)
class RequestFields:
    needed: Json
    optional: Json
    """Those that toolspeak added or translated. If the upstream refuses one, the turn can do without."""


def fields_of(request: Request, settings: TurnSettings, provider: Provider) -> RequestFields:
    if request.reporting.logprobs is not None:
        raise RequestError("logprobs are not passed on from an upstream, whose text toolspeak may have to take apart")
    needed, optional = _as_spelled(request, provider) if request.chat_fields else _translated(request)
    if limit := request.max_tokens or settings.max_tokens:
        needed[next((name for name in LIMITS if request.chat_fields.get(name)), "max_tokens")] = limit
    if request.stop:
        needed["stop"] = list(request.stop)
    if settings.temperature is not None:
        needed["temperature"] = settings.temperature
    if variables := {**settings.template_variables, **request.template_variables}:
        optional["chat_template_kwargs"] = variables
    thinking = settings.thinking if request.thinking == Thinking() else request.thinking
    # Nobody knows better than a Chat client how an unknown provider is told to think.
    if provider != "other" or needed.keys().isdisjoint(_OF_THINKING):
        optional |= _thinking(thinking, provider, variables)
    optional |= {"stream_options": {"include_usage": True}, **_tool_choice(request)}
    return RequestFields(needed, {name: value for name, value in optional.items() if name not in needed})


def _as_spelled(request: Request, provider: Provider) -> tuple[Json, Json]:
    given = {name: value for name, value in request.chat_fields.items() if name not in _OURS and value is not None}
    if provider not in ("other", "engine"):
        # Of the ways to ask for thinking, only the provider's own object stays as it is.
        own = {"openrouter": "reasoning", "ollama": ""}.get(provider, "thinking")
        given = {n: v for n, v in given.items() if n not in _OF_THINKING or (n == own and isinstance(v, dict))}
    given.pop("chat_template_kwargs", None)
    return given, {}


def _translated(request: Request) -> tuple[Json, Json]:
    needed: Json = {"grammar": request.answer_grammar} if request.answer_grammar else {}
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


def _thinking(thinking: Thinking, provider: Provider, variables: Json) -> Json:
    is_on, effort = thinking.enabled is not False, thinking.effort if thinking.enabled is not False else None
    usual_effort = "high" if effort == "max" else effort
    switch = {"thinking": {"type": "enabled" if is_on else "disabled"}}
    if thinking == Thinking():
        return {}
    match provider:
        case "moonshot":
            return switch  # It refuses an effort beside this.
        case "deepseek":
            return switch | ({"reasoning_effort": "high" if effort == "medium" else effort} if effort else {})
        case "openrouter":
            amount = {"max_tokens": thinking.budget} if thinking.budget else {"effort": usual_effort} if effort else {}
            return {"reasoning": amount if is_on and amount else {"enabled": is_on}}
        case "ollama":
            return {"think": usual_effort or is_on}
        case "engine":
            said = {
                "enable_thinking": is_on,
                "thinking": is_on,
                **({"reasoning_effort": usual_effort} if effort else {}),
            }
            return {"chat_template_kwargs": said | variables}
    return {"reasoning_effort": usual_effort or "none"} if effort or not is_on else {}


def _tool_choice(request: Request) -> Json:
    choice, fields = request.tool_choice, Json()
    if choice.mode == "required" and len(choice.names) == 1:
        fields["tool_choice"] = {"type": "function", "function": {"name": choice.names[0]}}
    elif choice.mode != "auto":
        fields["tool_choice"] = choice.mode
    if not choice.parallel:
        fields["parallel_tool_calls"] = False
    return fields if request.tools else {}
