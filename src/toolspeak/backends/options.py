"""The operator's options for the models of one backend, with the files that they name already read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from toolspeak.errors import SetupError
from toolspeak.formats.description import Format
from toolspeak.models.templates import FoundTemplate
from toolspeak.turns.settings import TurnSettings


@dataclass(frozen=True)
class ModelConfig:
    name: str | None = None
    """The name that clients see, if it is not the server's own."""
    format: Format | None = None
    template: FoundTemplate | None = None
    template_place: str = ""
    """The file or repository that the template came from. More of the model's files may be there."""
    settings: TurnSettings = field(default_factory=TurnSettings)


class _Named(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """The model's id, followed by its aliases."""


_Listed = TypeVar("_Listed", bound=_Named)


@dataclass(frozen=True)
class BackendConfig:
    default: ModelConfig
    by_name: Mapping[str, ModelConfig]
    only: str | None = None
    """If the server has several models, just this one is served."""

    def select(self, listing: Sequence[_Listed], server: str) -> Sequence[_Listed]:
        """Return the listed models that are to be served."""
        if len(listing) < 2 or not self.only:
            return listing
        if selected := [model for model in listing if self.only in model.names]:
            return selected
        names = ", ".join(model.names[0] for model in listing[:50])
        raise SetupError(f"{server} has no model named {self.only!r}, only {names}")

    def of(self, model: _Named, is_alone: bool) -> ModelConfig:
        """Return a model's options. The default's name goes only to a model that is the only one."""
        for name in model.names:
            if name in self.by_name:
                return self.by_name[name]
        return self.default if is_alone else replace(self.default, name=None)
