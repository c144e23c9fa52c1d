"""`/v1/models`, in the terms of both OpenAI and Anthropic, with what `toolspeak config` needs."""

from datetime import UTC, datetime
from typing import Any

from toolspeak.backends.engine.defaults import default_sampling, output_limit
from toolspeak.runtime.registry import ModelRoute


def listing(offers: list[ModelRoute], created: int) -> dict[str, Any]:
    entries = [entry(offer, created) for offer in offers]
    return {
        "object": "list",
        "data": entries,
        "has_more": False,
        "first_id": entries[0]["id"] if entries else None,
        "last_id": entries[-1]["id"] if entries else None,
    }


def entry(offer: ModelRoute, created: int) -> dict[str, Any]:
    """Of a model that a router has not yet loaded for us, little more is known than its name."""
    backend = offer.backend
    model = backend.known.model if backend.known else None
    context = model.facts.context if model else backend.listed.context
    supports_images = not model.no_vision_reason if model else backend.listed.supports_images
    return {
        "id": offer.name,
        "type": "model",
        "lifecycle": "active",
        "display_name": offer.name,
        "created_at": datetime.fromtimestamp(created, UTC),
        "max_output_tokens": output_limit(model, backend.settings),
        "max_tokens": output_limit(model, backend.settings),
        "max_input_tokens": context,
        "architecture": {"input_modalities": ["text", *["image"] * supports_images], "output_modalities": ["text"]},
        "temperature": default_sampling(model, backend.settings)["temperature"].value if model else None,
        "object": "model",
        "created": created,
        "owned_by": "toolspeak",
        "context_length": context,
        "format": model.format.name if model else None,
    }
