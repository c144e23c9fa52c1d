"""The operator's options, checked and with their files fetched. This blocks, so it comes before the event loop."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from toolspeak.backends.chat.adapters.http import DEFAULT_PATIENCE
from toolspeak.backends.engine.backend import Servings
from toolspeak.backends.engine.child.process import chooses_projector, require_engine
from toolspeak.backends.engine.loader import Serving
from toolspeak.backends.engine.profile import ModelOptions
from toolspeak.errors import SetupError
from toolspeak.formats import format_named
from toolspeak.journal.sqlite.journal import DEFAULT_MEGABYTES
from toolspeak.learning.choice import choose_format
from toolspeak.models.templates import find_template
from toolspeak.models.weights import Weights, find_weights
from toolspeak.server.guards import OF_ANY_SITE, Guards, is_loopback, read_origin
from toolspeak.server.streaming import Timeouts
from toolspeak.thinking_hints import read_thinking
from toolspeak.turns.settings import TurnSettings

log = logging.getLogger("toolspeak")


@dataclass(frozen=True)
class Launch:
    model: str | None = None
    engine_arguments: Sequence[str] = ()
    engine: str | Sequence[str] = ()
    upstream: str | None = None
    upstream_key: str | None = None
    upstream_timeout: float = DEFAULT_PATIENCE
    host: str = "127.0.0.1"
    port: int = 0
    format: str | None = None
    template: str | None = None
    model_name: str | None = None
    ctx_size: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    thinking: str | None = None
    reasoning_budget: int | None = None
    template_kwargs: Mapping[str, Any] | None = None
    retries: int = TurnSettings.retries
    live_arguments: bool = False
    no_loop_guard: bool = False
    warm_cache: bool = False
    api_key: str | None = None
    engine_key: str | None = None
    allow_host: Sequence[str] = ()
    allow_origin: Sequence[str] = ()
    allow_no_key: bool = False
    journal: Path | None = None
    journal_size: int = DEFAULT_MEGABYTES
    log_text: bool = False
    timeouts: Timeouts = Timeouts()
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By name, the options in which one model differs."""

    @property
    def has_a_source(self) -> bool:
        return bool(self.model or self.engines or self.upstream)

    @property
    def engines(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.engine] if isinstance(self.engine, str) else self.engine)))


@dataclass(frozen=True)
class Source:
    """An engine or upstream to stand in front of, or else an engine to start."""

    url: str | None
    launch: Launch
    servings: Servings
    weights: Weights | None = None


@dataclass(frozen=True)
class Prepared:
    launch: Launch
    guards: Guards
    sources: list[Source]


def prepare(launch: Launch) -> Prepared:
    guards = _guards(launch)
    # A key goes to one provider and no other.
    upstreams = {launch.upstream, *(options.get("upstream") for options in launch.models.values())} - {None}
    shared_key = launch.upstream_key if len(upstreams) == 1 else None
    if launch.upstream_key and len(upstreams) > 1 and not launch.upstream:
        raise SetupError("--upstream-key cannot serve several upstreams; give each its key in its own table")
    for_all = replace(launch, model=None, engine=(), model_name=None, upstream=None, upstream_key=shared_key)
    each = {name: replace(for_all, **options) for name, options in launch.models.items()}
    placed = {name: own for name, own in each.items() if own.has_a_source}
    by_name = {name: _serving(own) for name, own in each.items() if name not in placed}
    if by_name and not launch.has_a_source:
        raise SetupError(
            f"models.{next(iter(by_name))} has no `engine`, `upstream` or `model`, and there is none for all models"
        )
    if launch.model_name and len(launch.engines) > 1:
        raise SetupError("--model-name cannot name the models of several engines; give each a table in --config")
    sources = _sources(launch, by_name, None) if launch.has_a_source or not placed else []
    for name, own in placed.items():
        sources += _sources(replace(own, model_name=own.model_name or name), {}, name)
    return Prepared(launch, guards, sources)


def _guards(launch: Launch) -> Guards:
    origins = [read_origin(origin) for origin in launch.allow_origin]
    exposures = [f"anyone who can reach {launch.host} could use the model and read its turns"] * (
        not is_loopback(launch.host)
    )
    exposures += [
        f"with the origin {origin}, any web page could use the model" for origin in origins if origin in OF_ANY_SITE
    ]
    if exposures and not (launch.api_key or launch.allow_no_key):
        raise SetupError(f"{exposures[0]}. Set --api-key, or pass --allow-no-key if that is what you want.")
    return Guards(launch.api_key or None, launch.allow_host, launch.host, origins)


def _sources(launch: Launch, by_name: Mapping[str, Serving], only: str | None) -> list[Source]:
    serving = _serving(launch)
    if launch.upstream:
        if launch.model or launch.engines:
            raise SetupError("--upstream cannot go with --engine or MODEL; give each a table in --config")
        by_name = {name: _with_its_templates_format(own) for name, own in by_name.items()}
        servings = Servings(_with_its_templates_format(serving), by_name, only or launch.model_name)
        return [Source(launch.upstream, launch, servings)]
    if launch.engines:
        return [Source(url, launch, Servings(serving, by_name, only)) for url in launch.engines]
    require_engine(launch.engine_arguments)
    weights = find_weights(launch.model, log.info, not chooses_projector(launch.engine_arguments))
    options = replace(serving.options, file=weights.model)
    return [Source(None, launch, Servings(replace(serving, options=options), by_name), weights)]


def _with_its_templates_format(serving: Serving) -> Serving:
    """An upstream renders the prompt itself, so that is all that a template can tell."""
    options = serving.options
    if options.format or not options.template:
        return serving
    return replace(serving, options=replace(options, format=choose_format(options.template.source).format))


def _serving(launch: Launch) -> Serving:
    format = format_named(launch.format) if launch.format else None
    template = find_template(launch.template) if launch.template else None
    thinking = read_thinking({}, [launch.thinking], budgets=[launch.reasoning_budget])
    return Serving(
        ModelOptions(format, template, launch.template or "", launch.model_name),
        TurnSettings(
            launch.max_tokens,
            launch.temperature,
            launch.retries,
            thinking,
            launch.template_kwargs or {},
            launch.live_arguments,
            launch.no_loop_guard,
            launch.warm_cache,
        ),
    )
