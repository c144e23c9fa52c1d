"""Asks an engine which models it has, without loading or waking any.

Behind a router nearly any request for a model loads it. That may evict another model, and so end another client's
stream.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from msgspec import structs

from toolspeak.backends.engine.adapters.cards import Card, Cards, Status
from toolspeak.backends.engine.adapters.http import EngineKeyError, out_of_swap, through_swap
from toolspeak.backends.engine.adapters.llama.server import LlamaServer
from toolspeak.backends.engine.adapters.llama.settings import Props, context_in
from toolspeak.backends.engine.adapters.mlx import Mlx
from toolspeak.backends.engine.adapters.sglang import Sglang
from toolspeak.backends.engine.adapters.vllm import Vllm
from toolspeak.backends.engine.child.mlx.wire import OWNER
from toolspeak.backends.engine.protocol import Engine, FieldRefusedError
from toolspeak.backends.transport import Transport, UnreadableError
from toolspeak.errors import EngineUnavailableError, SetupError

TRY_UPSTREAM = "If it has a Chat API, as Ollama, LM Studio and hosted providers do, pass it with --upstream."


@dataclass(frozen=True)
class ModelEndpoint:
    """One model in an engine's listing, and the way to reach it."""

    name: str
    transport: Transport
    identity: object
    """A value that changes when the engine has another model under this name."""
    context: int | None = None
    is_awake: bool = True
    on_demand: bool = False
    """Whether a router loads the model when it is asked for."""
    is_llama: bool = True
    aliases: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    supports_images: bool = False
    """Whether a router says that the model takes images. This is all that is known before the model is loaded."""
    is_swapped: bool = False
    """Whether it is reached through llama-swap's `/upstream/`."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases


async def list_models(transport: Transport) -> list[ModelEndpoint]:
    if inside := out_of_swap(transport):
        swap, name = inside
        if (cards := await _cards(swap)) and cards[0].owned_by == "llama-swap":
            # llama-swap may serve a model that it leaves out of its list.
            card = next((card for card in cards if name in (card.id, *card.other_names)), Card(name))
            return [_swapped(card, swap, name)]
    try:
        props = await transport.optional("/props", Props)
    except FieldRefusedError:
        props = None  # llama-swap refuses this route unless it is told a model.
    except (EngineKeyError, UnreadableError) as error:
        raise type(error)(f"{error}. {TRY_UPSTREAM}") from None
    if props and props.error:  # LM Studio answers every route with 200.
        raise unknown_engine(transport)
    if props and props.role != "router":
        identity = structs.replace(props, is_sleeping=False)
        return [ModelEndpoint(props.name, transport, identity, props.context, is_awake=not props.is_sleeping)]
    if (cards := await _cards(transport)) is None:
        raise unknown_engine(transport)
    if not cards:
        raise EngineUnavailableError(f"the engine at {transport.url} has no model yet")
    if props:
        return [_on_demand(card, transport.derived(transport.base, card.id)) for card in cards]
    if cards[0].owned_by == "llama-swap":
        return [_swapped(card, transport, card.id) for card in cards]
    return [ModelEndpoint(cards[0].id, transport, cards[0], cards[0].max_model_len, is_llama=False)]


async def _cards(transport: Transport) -> list[Card] | None:
    try:
        listing = await transport.optional("/v1/models", Cards)
    except (EngineKeyError, UnreadableError) as error:
        raise type(error)(f"{error}. {TRY_UPSTREAM}") from None
    return listing.data if listing else None


def _swapped(card: Card, swap: Transport, name: str) -> ModelEndpoint:
    return replace(_on_demand(card, through_swap(swap, name)), is_swapped=True)


def _on_demand(card: Card, transport: Transport) -> ModelEndpoint:
    status = card.status if isinstance(card.status, Status) else Status(card.status or "")
    # The port is left out, because a router chooses a new one each time that it loads a model.
    identity = [argument for before, argument in pairwise(status.args) if before != "--port"]
    context = (card.meta and card.meta.n_ctx) or context_in(status.args)
    is_awake = status.value in ("loaded", "ready")
    supports_images = card.architecture is not None and "image" in card.architecture.input_modalities
    return ModelEndpoint(
        card.id,
        transport,
        identity,
        context,
        is_awake,
        True,
        aliases=card.other_names,
        arguments=status.args,
        supports_images=supports_images,
    )


_LOOKALIKES = ("koboldcpp", "tabbyAPI")
"""These servers have llama-server's `/props`, but not its `/completion`."""


async def detect_engine(transport: Transport, arguments: Sequence[str] = ()) -> Engine:
    card = next(iter((await transport.optional("/v1/models", Cards) or Cards([])).data), None)
    owner = card.owned_by if card else ""
    if owner in _LOOKALIKES:
        raise unknown_engine(transport, owner)
    if owner == OWNER:
        return Mlx(transport)
    if props := await transport.optional("/props", Props):
        return LlamaServer(transport, props.n_ctx is not None, arguments)
    if owner == "sglang" or (owner != "vllm" and await transport.optional("/model_info", dict[str, Any]) is not None):
        return Sglang(transport)
    if card and (owner == "vllm" or card.max_model_len):
        return Vllm(transport)
    raise unknown_engine(transport)


def unknown_engine(transport: Transport, name: str = "") -> SetupError:
    known = "llama-server, ik_llama.cpp, llama-swap, vLLM or SGLang"
    return SetupError(f"the server at {transport.url} is {f'{name}, ' if name else ''}not {known}. {TRY_UPSTREAM}")
