"""What clients are told about a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelInfo:
    """For a model that a router has not loaded yet, little more than the name is known."""

    id: str
    """The name that the engine or upstream has for the model."""
    name: str
    """The name that clients see."""
    output_limit: int
    """The most tokens that a turn may have if its request sets no limit."""
    aliases: tuple[str, ...] = ()
    context: int | None = None
    supports_images: bool = False
    temperature: float | None = None
    """The temperature for a request that sets none."""
    format: str | None = None
    template: str | None = None
    """The model's chat template. It is empty until an engine has loaded the model, and None for an upstream's."""
