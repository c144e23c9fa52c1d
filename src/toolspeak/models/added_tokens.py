"""Finds the tokens that a tokenizer recognises anywhere in a text. A user's text must never become one of them."""

import json
from pathlib import Path
from typing import Any

from toolspeak.errors import SetupError
from toolspeak.models.weights import REPOSITORY, hub_errors

_FILES = ("tokenizer_config.json", "tokenizer.json")
"""From version 5 on, transformers writes the list only to the second file, which is large."""


def added_tokens_in(document: Any) -> tuple[str, ...]:
    """Read the added tokens from either file. Added words and runs of spaces are ordinary text, and are left out."""
    fields = document if isinstance(document, dict) else {}
    added = fields.get("added_tokens_decoder") or fields.get("added_tokens")
    entries = added.values() if isinstance(added, dict) else added if isinstance(added, list) else ()
    tokens = []
    for entry in entries:
        text, is_special = (entry.get("content"), entry.get("special")) if isinstance(entry, dict) else (entry, False)
        if isinstance(text, str) and text.strip() and (is_special or text.startswith(("<", "["))):
            tokens.append(text)
    return tuple(tokens)


def find_added_tokens(where: str) -> tuple[str, ...]:
    """Return the added tokens of the model in a folder or a Hugging Face repository."""
    for name in _FILES:
        try:
            if (path := _file(where, name)) and (tokens := added_tokens_in(json.loads(path.read_text("utf-8-sig")))):
                return tokens
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot read {name} of {where}: {error}") from error
    return ()


def _file(where: str, name: str) -> Path | None:
    if (folder := Path(where).expanduser()).is_dir():
        return folder / name if (folder / name).is_file() else None
    if where.endswith((".jinja", ".json", ".gguf", ".j2")) or not (repository := REPOSITORY.fullmatch(where)):
        raise SetupError(f"{where} is neither a folder here nor a Hugging Face repository")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with hub_errors(where):
        try:
            return Path(hf_hub_download(repository[1], name))
        except RemoteEntryNotFoundError:
            return None
