"""What engines, and the routers in front of them, list at `/v1/models`."""

from msgspec import Struct


class _Swapped(Struct, frozen=True):
    aliases: tuple[str, ...] | None = None


class _Meta(Struct, frozen=True):
    n_vocab: int | None = None
    n_ctx: int | None = None
    llamaswap: _Swapped | None = None


class _Architecture(Struct, frozen=True):
    input_modalities: tuple[str, ...] = ()


class Status(Struct, frozen=True):
    value: str = ""
    args: tuple[str, ...] = ()


class Card(Struct, frozen=True):
    id: str
    owned_by: str = ""
    root: str | None = None
    max_model_len: int | None = None
    aliases: tuple[str, ...] | None = None
    meta: _Meta | None = None
    status: Status | str | None = None
    architecture: _Architecture | None = None

    @property
    def other_names(self) -> tuple[str, ...]:
        swapped = self.meta and self.meta.llamaswap
        return self.aliases or (swapped and swapped.aliases) or ()


class Cards(Struct):
    data: list[Card]
