"""Settles how a turn samples and thinks, from the request, the options, the engine and the model's vendor."""

from collections.abc import Iterable

from msgspec import structs

from toolspeak.backends.engine.profile import ModelProfile
from toolspeak.conversation import ChatMessage, Request, Sampling, Thinking
from toolspeak.journal.record import Setting
from toolspeak.models.vendor_sampling import vendor_sampling
from toolspeak.thinking_hints import EFFORT_VARIABLES, SWITCH_VARIABLES, read_thinking
from toolspeak.turns.settings import DEFAULT_MAX_TOKENS, TurnSettings

_QUESTION = Request((ChatMessage("user"),))
_NEUTRAL = Sampling(1.0, 1.0, 0, 0.0, 1.0, 0.0, 0.0)


def output_limit(model: ModelProfile | None, settings: TurnSettings) -> int:
    return settings.max_tokens or (model and model.facts.defaults.max_tokens) or DEFAULT_MAX_TOKENS


def advised_sampling(model: ModelProfile, thinking: bool) -> Sampling:
    return vendor_sampling(model.renderer.template.source, model.facts.name, thinking)


def choose_sampling(model: ModelProfile, settings: TurnSettings, asked: Sampling, thinking: bool) -> dict[str, Setting]:
    """Take each sampler's value from the first source that has one."""
    sources = {
        "option": Sampling(settings.temperature),
        "request": structs.replace(asked, logit_bias=None),
        "engine": model.facts.defaults.sampling,
        "generation_config.json": model.configured_sampling,
        "vendor": advised_sampling(model, thinking),
        "neutral": _NEUTRAL,
    }
    chosen: dict[str, Setting] = {}
    for source, sampling in sources.items():
        for name, value in sampling.chosen.items():
            chosen.setdefault(name, Setting(value, source))
    return {name: chosen[name] for name in Sampling.__struct_fields__ if name in chosen}


def default_sampling(model: ModelProfile, settings: TurnSettings) -> dict[str, Setting]:
    """Return the sampler settings for a request that sets none."""
    rendering = model.renderer.render(with_thinking_defaults(_QUESTION, model, settings))
    return choose_sampling(model, settings, Sampling(), rendering.may_reason)


def describe_defaults(model: ModelProfile, settings: TurnSettings) -> str:
    by_source: dict[str, list[str]] = {}
    for name, setting in default_sampling(model, settings).items():
        if setting.source != "neutral" or name == "temperature":
            by_source.setdefault(setting.source, []).append(f"{name} {setting.value}")
    without_options = with_thinking_defaults(_QUESTION, model, TurnSettings()).thinking
    thinking = with_thinking_defaults(_QUESTION, model, settings).thinking
    for words, engines_words in zip(_in_words(thinking), _in_words(without_options), strict=True):
        if words:
            by_source.setdefault("engine" if words == engines_words else "option", []).append(words)
    return "; ".join(f"{source}: {', '.join(values)}" for source, values in by_source.items())


def _in_words(thinking: Thinking) -> tuple[str, str]:
    switch = "off" if thinking.enabled is False else thinking.effort or ("on" if thinking.enabled else "")
    return switch and f"thinking {switch}", f"reasoning budget {thinking.budget}" if thinking.budget else ""


def with_thinking_defaults(request: Request, model: ModelProfile, settings: TurnSettings) -> Request:
    """Fill in what the request leaves open about thinking, first from the options and then from the engine."""
    controls, engine = model.renderer.traits.controls, model.facts.defaults
    switches, efforts = {*SWITCH_VARIABLES, *controls.on}, {*EFFORT_VARIABLES, controls.effort_variable}
    thinking, variables = request.thinking, request.template_variables
    for said, given in ((settings.thinking, settings.template_variables), (engine.thinking, engine.template_variables)):
        # The request outranks our options, and they outrank the engine. If a stronger source set `reasoning_effort`,
        # say, drop a weaker source's `enable_thinking` that would override it.
        has_switch = thinking.enabled is not None or not switches.isdisjoint(variables)
        has_effort = thinking.effort or thinking.enabled is False or not efforts.isdisjoint(variables)
        if has_switch:
            said = structs.replace(said, enabled=None)
        settled = (switches if has_switch or said.enabled is not None else set()) | (
            efforts if has_effort or said.effort else set()
        )
        given = {name: value for name, value in given.items() if name not in settled}
        in_variables = read_thinking(given)
        thinking = _first_said(
            [thinking, said, structs.replace(in_variables, enabled=None) if has_switch else in_variables]
        )
        variables = given | variables
    return structs.replace(request, thinking=thinking, template_variables=variables)


def _first_said(hints: Iterable[Thinking]) -> Thinking:
    columns = zip(*map(structs.astuple, hints), strict=True)
    return Thinking(*(next((value for value in column if value is not None), None) for column in columns))
