"""Makes the backends that a `Config` asks for. This reads files and may download a model, so it blocks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from toolspeak.backends.chat.adapters.http import upstream_transport
from toolspeak.backends.chat.backend import ChatBackend
from toolspeak.backends.engine.adapters.http import engine_transport
from toolspeak.backends.engine.backend import EngineBackend
from toolspeak.backends.engine.child.commands import llama_child, mlx_child
from toolspeak.backends.options import BackendConfig, ModelConfig
from toolspeak.backends.protocol import Backend
from toolspeak.config import OPTIONS, BackendKind, Config, flag_of, key_of
from toolspeak.errors import SetupError
from toolspeak.formats import format_named
from toolspeak.learning.choice import choose_format
from toolspeak.models.info import ModelInfo
from toolspeak.models.templates import find_template
from toolspeak.thinking_hints import read_thinking
from toolspeak.turns.settings import TurnSettings

log = logging.getLogger("toolspeak")

_IN_WORDS: dict[BackendKind, str] = {
    "model": "an engine that toolspeak starts",
    "mlx": "a model on MLX",
    "engine": "an engine that is already running",
    "upstream": "an upstream",
}


def make_backends(config: Config) -> list[Backend]:
    # A key goes to one provider and to no other.
    upstreams = {config.upstream, *(options.get("upstream") for options in config.models.values())} - {None}
    shared_key = config.upstream_key if len(upstreams) == 1 else None
    if config.upstream_key and len(upstreams) > 1 and not config.upstream:
        raise SetupError("--upstream-key cannot serve several upstreams; give each its key in its own table")
    for_all = replace(config, model=None, mlx=None, engine=(), model_name=None, upstream=None, upstream_key=shared_key)
    tables = {name: replace(for_all, **options) for name, options in config.models.items()}
    apart = {name: own for name, own in tables.items() if own.has_a_backend}
    sharing = {name: own for name, own in tables.items() if name not in apart}
    if sharing and not config.has_a_backend:
        raise SetupError(
            f"models.{next(iter(sharing))} has no `engine`, `upstream` or `model`; set one there or above all tables"
        )
    has_a_main_backend = config.has_a_backend or not apart
    _warn_of_options_without_effect(config, apart, has_a_main_backend)
    backends = _backends_of(config, sharing, None) if has_a_main_backend else []
    for name, own in apart.items():
        backends += _backends_of(replace(own, model_name=own.model_name or name), {}, name)
    return backends


def warn_of_unknown_models(config: Config, models: Sequence[ModelInfo]) -> None:
    """Warn of options for a model that no backend has."""
    names = {name for model in models for name in (model.name, model.id, *model.aliases)}
    for name, options in config.models.items():
        if name not in names and options.get("model_name") not in names:
            known = ", ".join(sorted(names)[:50])
            log.warning("The settings for %s are unused so far: the models are %s.", name, known)
    if config.model_name and config.model_name not in names:
        log.warning("--model-name is unused, because it can name only one model and the engine has several.")


def _warn_of_options_without_effect(config: Config, apart: Mapping[str, Config], has_a_main_backend: bool) -> None:
    def warn(option: str, name: str, kinds: Sequence[BackendKind]) -> None:
        if not any(kind in OPTIONS[name].backends for kind in kinds):
            log.warning(
                "%s has no effect on %s.", option, " or ".join(map(_IN_WORDS.__getitem__, dict.fromkeys(kinds)))
            )

    in_use = [own.backend_kind for own in ([config, *apart.values()] if has_a_main_backend else apart.values())]
    for name in config.chosen():
        warn(flag_of(name) if OPTIONS[name].is_a_flag else "An argument for llama-server", name, in_use)
    for model, options in config.models.items():
        for name in filter(options.get, options):
            warn(f"models.{model}.{key_of(name)}", name, [apart.get(model, config).backend_kind])


def _backends_of(config: Config, sharing: Mapping[str, Config], only: str | None) -> list[Backend]:
    """`sharing` holds the options of single models of these backends. `only` names the one model to serve."""
    kind, places = config.backend_kind, config.places(only)
    default = _model_config(config, kind)
    by_name = {name: _model_config(own, kind) for name, own in sharing.items()}
    if config.mlx and (config.model or config.engines or config.upstream):
        raise SetupError("--mlx cannot go with MODEL, --engine or --upstream; give each a table in --config")
    if config.upstream:
        if config.model or config.engines:
            raise SetupError("--upstream cannot go with --engine or MODEL; give each a table in --config")
        transport = upstream_transport(config.upstream, config.upstream_key, config.upstream_timeout, places)
        return [ChatBackend(transport, BackendConfig(default, by_name, only or config.model_name), config.ctx_size)]
    if config.engines:
        models = BackendConfig(default, by_name, only)
        return [EngineBackend(engine_transport(url, config.engine_key, places), models) for url in config.engines]
    if config.mlx:
        child = mlx_child(str(config.mlx), config.ctx_size, config.trust_remote_code)
    else:
        child = llama_child(str(config.model) if config.model else None, config.ctx_size, config.engine_arguments)
    return [EngineBackend(engine_transport(child.url, child.key, {}), BackendConfig(default, by_name), child)]


def _model_config(config: Config, kind: BackendKind) -> ModelConfig:
    format = format_named(str(config.format)) if config.format else None
    place = str(config.template or "")
    template = find_template(place) if place else None
    if kind == "upstream" and template and not format:
        # An upstream renders the prompt itself, so the format is all that a template can tell.
        format = choose_format(template.source).format
    settings = TurnSettings(
        config.max_tokens,
        config.temperature,
        config.retries,
        read_thinking({}, [config.thinking], budgets=[config.reasoning_budget]),
        config.template_kwargs or {},
        config.live_arguments,
        config.no_loop_guard,
        config.warm_cache,
        config.break_loops,
    )
    return ModelConfig(config.model_name, format, template, place, settings)
