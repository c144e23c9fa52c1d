"""What a llama-server says of itself, and what it was told when it was started."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct, field

from toolspeak.backends.engine.protocol import EngineDefaults
from toolspeak.conversation import Sampling, Thinking

_FILE_SUFFIX = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
# Each row has our name for a sampler, the engine's name, its built-in default, and the options that set it.
_SAMPLERS = (
    ("temperature", "temperature", 0.8, ("--temp", "--temperature")),
    ("top_k", "top_k", 40, ("--top-k",)),
    ("top_p", "top_p", 0.95, ("--top-p",)),
    ("min_p", "min_p", 0.05, ("--min-p",)),
    ("repetition_penalty", "repeat_penalty", 1.0, ("--repeat-penalty",)),
    ("presence_penalty", "presence_penalty", 0.0, ("--presence-penalty",)),
    ("frequency_penalty", "frequency_penalty", 0.0, ("--frequency-penalty",)),
    ("seed", "seed", 2**32 - 1, ()),
)
_SWITCH = {
    "on": True,
    "true": True,
    "1": True,
    "enabled": True,
    "off": False,
    "false": False,
    "0": False,
    "disabled": False,
}


class Props(Struct):
    role: str | None = None
    error: Any = None
    n_ctx: int | None = None
    """Only ik_llama.cpp has this field at the top level."""
    chat_template: str | None = None
    chat_template_tool_use: str | None = None
    bos_token: str | None = None
    eos_token: str | None = None
    model_alias: str | None = None
    model_path: str | None = None
    is_sleeping: bool = False
    modalities: dict[str, Any] | None = None
    default_generation_settings: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        name = self.model_alias or self.model_path or "model"
        # This class splits at both kinds of slash, and the engine may be on either kind of system.
        return _FILE_SUFFIX.sub("", PureWindowsPath(name).name) if name.endswith(".gguf") else name

    @property
    def context(self) -> int | None:
        context = self.default_generation_settings.get("n_ctx")
        return context if context and isinstance(context, int) else self.n_ctx


def defaults_of(props: Props, arguments: Sequence[str]) -> EngineDefaults:
    """Work out the engine's defaults. Its arguments are known only if toolspeak or a router started it."""
    settings = props.default_generation_settings
    shown = settings["params"] if isinstance(settings.get("params"), dict) else settings
    told: dict[str, Any] = {}
    for name, own_name, built_in, options in _SAMPLERS:
        if isinstance(value := shown.get(own_name), int | float):
            # The engine stores 32-bit floats, so further digits are noise.
            value = float(f"{value:.6g}") if isinstance(value, float) else value
            if value != built_in or option_value(arguments, *options):
                told[name] = value
    limit = _number(option_value(arguments, "-n", "--predict", "--n-predict") or str(shown.get("n_predict")))
    budget = _number(option_value(arguments, "--reasoning-budget"))
    enabled = False if budget == 0 else _SWITCH.get(option_value(arguments, "-rea", "--reasoning"))
    variables = {}
    with suppress(ValueError, TypeError):
        variables = dict(json.loads(option_value(arguments, "--chat-template-kwargs")))
    return EngineDefaults(Sampling(**told), limit or None, Thinking(enabled, budget=budget or None), variables)


def context_in(arguments: Sequence[str]) -> int | None:
    return _number(option_value(arguments, "-c", "--ctx-size")) or None


def option_value(arguments: Sequence[str], *names: str) -> str:
    values = [value for name, value in pairwise(arguments) if name.replace("_", "-") in names]
    return values[-1] if values else ""


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() else None
