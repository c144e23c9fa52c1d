"""The APIs that are served, and the list of models that they share."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from toolspeak.apis.chat.reply import CHAT
from toolspeak.apis.common.wire import Api
from toolspeak.apis.messages.reply import MESSAGES
from toolspeak.apis.responses.state import RESPONSES
from toolspeak.models.info import ModelInfo

APIS = (CHAT, RESPONSES, MESSAGES)


def api_at(path: str) -> Api:
    """Return the API in whose terms an error at this path is reported. Chat serves for paths that belong to none."""
    return next((api for api in APIS if path.removeprefix("/v1").startswith(api.path)), CHAT)


def model_list(models: Sequence[ModelInfo], created: int) -> dict[str, Any]:
    """Make the answer to `/v1/models`."""
    return {
        "object": "list",
        "data": [model_entry(model, created) for model in models],
        "has_more": False,
        "first_id": models[0].name if models else None,
        "last_id": models[-1].name if models else None,
    }


def model_entry(model: ModelInfo, created: int) -> dict[str, Any]:
    """Describe a model in the terms of both OpenAI and Anthropic, and add what `toolspeak config` needs."""
    inputs = ["text", "image"] if model.supports_images else ["text"]
    return {
        "id": model.name,
        "type": "model",
        "lifecycle": "active",
        "display_name": model.name,
        "created_at": datetime.fromtimestamp(created, UTC),
        "max_output_tokens": model.output_limit,
        "max_tokens": model.output_limit,
        "max_input_tokens": model.context,
        "architecture": {"input_modalities": inputs, "output_modalities": ["text"]},
        "temperature": model.temperature,
        "object": "model",
        "created": created,
        "owned_by": "toolspeak",
        "context_length": model.context,
        "format": model.format,
    }
