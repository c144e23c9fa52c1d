"""Reads the sampling values in a model's own `generation_config.json`, if that is on this machine."""

import json
import logging
from pathlib import Path

import msgspec

from toolspeak.conversation import Sampling
from toolspeak.models.weights import REPOSITORY, models_among

log = logging.getLogger("toolspeak")

GENERATION_CONFIG = "generation_config.json"
_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")
_FILES_OF_A_MODEL = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


def configured_sampling(*places: str) -> Sampling:
    """Read the sampling values from the first of these places that has them.

    Each is a folder, a file or a repository.
    """
    for place in filter(None, places):
        try:
            if path := _config_of(place):
                fields = msgspec.convert(json.loads(path.read_bytes()), dict)
                return msgspec.convert({name: fields.get(name) for name in _FIELDS}, Sampling, strict=False)
        except (OSError, ValueError) as error:
            log.warning("The %s of %s is not used: %s", GENERATION_CONFIG, place, error)
    return Sampling()


def _config_of(place: str) -> Path | None:
    path = Path(place).expanduser()
    if path.is_dir():
        config = path / GENERATION_CONFIG
        return config if config.is_file() else None
    if path.is_file():
        # In a folder with several models or templates, the file could belong to any of them.
        names = [found.name for found in path.parent.glob("*.gguf")] if path.suffix == ".gguf" else []
        is_its_own = len(models_among(names)) == 1 or path.name in _FILES_OF_A_MODEL
        return _config_of(str(path.parent)) if is_its_own else None
    if path.suffix != ".gguf" and (repository := REPOSITORY.fullmatch(place)):
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(repository[1], GENERATION_CONFIG)
        return Path(cached) if isinstance(cached, str) else None
    return None
