"""Finds a chat template in a file or a Hugging Face repository."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolspeak.errors import SetupError
from toolspeak.models.added_tokens import added_tokens_in
from toolspeak.models.generation_config import GENERATION_CONFIG
from toolspeak.models.weights import REPOSITORY, hub_errors

_TOOL_USE_FILE = "additional_chat_templates/tool_use.jinja"
_TEMPLATE_FILES = (_TOOL_USE_FILE, "chat_template.jinja", "chat_template.json", "tokenizer_config.json")


@dataclass(frozen=True)
class FoundTemplate:
    source: str
    bos_token: str = ""
    eos_token: str = ""
    special_tokens: tuple[str, ...] = ()
    plain_source: str = ""
    """If `source` is only for conversations with tools, this is the template for all others."""


def find_template(where: str) -> FoundTemplate:
    path = Path(where).expanduser()
    try:
        if path.is_dir():
            return _from_files([path / name for name in _TEMPLATE_FILES if (path / name).is_file()], where)
        if path.exists():
            return _from_gguf(path) if path.suffix == ".gguf" else _from_files([path], where)
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read a chat template from {where}: {error}") from error
    if where.endswith((".jinja", ".json", ".gguf", ".j2")) or not (repository := REPOSITORY.fullmatch(where)):
        raise SetupError(f"there is no template file {where}, and that is not a Hugging Face repository either")
    with hub_errors(where):
        return _from_files(_download(repository[1]), where)


def _from_files(paths: list[Path], where: str) -> FoundTemplate:
    config: dict[str, Any] = {}
    named: dict[Any, Any] = {}
    for path in reversed(paths):
        text = path.read_text("utf-8-sig")
        fields = json.loads(text) if path.suffix == ".json" else {}
        config |= fields if isinstance(fields, dict) else {}
        if path.suffix != ".json":
            named["tool_use" if path.match(_TOOL_USE_FILE) else "default"] = text
        else:
            named |= named_templates(config.pop("chat_template", None))
    source = named.get("tool_use") or named.get("default")
    if not source or not isinstance(source, str):
        raise SetupError(f"{where} has no chat template")
    bos, eos = _token(config.get("bos_token")), _token(config.get("eos_token"))
    plain_source = named.get("default", "") if "tool_use" in named else ""
    return FoundTemplate(source, bos, eos, added_tokens_in(config), plain_source)


def named_templates(field: Any) -> dict[str, str]:
    """A tokenizer's `chat_template` is one template, or several by name in a list or an object."""
    if isinstance(field, list):
        field = {entry.get("name"): entry.get("template") for entry in field if isinstance(entry, dict)}
    named = field if isinstance(field, dict) else {"default": field}
    return {name: source for name, source in named.items() if source and isinstance(source, str)}


def _token(entry: Any) -> str:
    return str((entry.get("content") if isinstance(entry, dict) else entry) or "")


def _download(repository: str) -> list[Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    paths, missing = [], None
    for name in _TEMPLATE_FILES:
        try:
            paths.append(Path(hf_hub_download(repository, name)))
        except EntryNotFoundError as error:
            missing = error
    if missing and not paths:
        raise missing
    with suppress(EntryNotFoundError):
        hf_hub_download(repository, GENERATION_CONFIG)  # This only puts the file in the cache, where it is read later.
    return paths


def _from_gguf(path: Path) -> FoundTemplate:
    from gguf import GGUFReader

    fields = GGUFReader(path).fields
    template = fields.get("tokenizer.chat_template.tool_use") or fields.get("tokenizer.chat_template")
    if not template:
        raise SetupError(f"{path} has no chat template")
    tokens = fields["tokenizer.ggml.tokens"]
    ids = (fields.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "eos"))
    bos, eos = (tokens.contents(field.contents()) if field else "" for field in ids)
    plain = fields.get("tokenizer.chat_template") if "tokenizer.chat_template.tool_use" in fields else None
    return FoundTemplate(template.contents(), bos, eos, plain_source=plain.contents() if plain else "")
