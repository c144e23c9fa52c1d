"""Asks an address which models it has, in ways that load and wake none.

Behind a router nearly any request for a model loads it, and the eviction that this causes may end another's stream.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from msgspec import structs

from toolspeak.backends.engine.adapters.cards import Card, Cards, Status
from toolspeak.backends.engine.adapters.llama.server import LlamaServer
from toolspeak.backends.engine.adapters.llama.settings import Props, context_in
from toolspeak.backends.engine.adapters.sglang import Sglang
from toolspeak.backends.engine.adapters.vllm import Vllm
from toolspeak.backends.engine.protocol import Engine, FieldRefusedError
from toolspeak.backends.transport import TRY_UPSTREAM, EngineClient, EngineKeyError, UnreadableError
from toolspeak.errors import EngineUnavailableError, SetupError


@dataclass(frozen=True)
class Listed:
    name: str
    client: EngineClient
    identity: object
    """Something that changes when the model does."""
    context: int | None = None
    is_awake: bool = True
    on_demand: bool = False
    """A router loads it when it is asked for."""
    is_llama: bool = True
    aliases: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    supports_images: bool = False
    """As far as a router says so of a model that it has not loaded."""


async def list_models(client: EngineClient) -> list[Listed]:
    if inside := client.out_of_swap():
        swap, name = inside
        if (cards := await _cards(swap)) and cards[0].owned_by == "llama-swap":
            # A model may be left out of the list.
            card = next((card for card in cards if name in (card.id, *card.other_names)), Card(name))
            return [_on_demand(card, client=swap.through_swap(name))]
    try:
        props = await client.optional("/props", Props)
    except FieldRefusedError:
        props = None  # llama-swap wants to be told of which model.
    except (EngineKeyError, UnreadableError) as error:
        raise type(error)(f"{error}. {TRY_UPSTREAM}") from None
    if props and props.error:  # LM Studio answers every route with 200.
        raise unknown_engine(client)
    if props and props.role != "router":
        identity = structs.replace(props, is_sleeping=False)
        return [Listed(props.name, client, identity, props.context, is_awake=not props.is_sleeping)]
    if (cards := await _cards(client)) is None:
        raise unknown_engine(client)
    if not cards:
        raise EngineUnavailableError(f"the engine at {client.url} has no model yet")
    if props:
        return [_on_demand(card, client.through_router(card.id)) for card in cards]
    if cards[0].owned_by == "llama-swap":
        return [_on_demand(card, client.through_swap(card.id)) for card in cards]
    return [Listed(cards[0].id, client, cards[0], cards[0].max_model_len, is_llama=False)]


async def _cards(client: EngineClient) -> list[Card] | None:
    try:
        listing = await client.optional("/v1/models", Cards)
    except (EngineKeyError, UnreadableError) as error:
        raise type(error)(f"{error}. {TRY_UPSTREAM}") from None
    return listing.data if listing else None


def _on_demand(card: Card, client: EngineClient) -> Listed:
    status = card.status if isinstance(card.status, Status) else Status(card.status or "")
    # A router chooses a port each time that it loads a model.
    identity = [argument for before, argument in pairwise(status.args) if before != "--port"]
    context = (card.meta and card.meta.n_ctx) or context_in(status.args)
    is_awake = status.value in ("loaded", "ready")
    supports_images = card.architecture is not None and "image" in card.architecture.input_modalities
    return Listed(
        card.id,
        client,
        identity,
        context,
        is_awake,
        True,
        aliases=card.other_names,
        arguments=status.args,
        supports_images=supports_images,
    )


_LOOKALIKES = ("koboldcpp", "tabbyAPI")
"""They have llama-server's `/props`, but not its `/completion`."""


async def detect_engine(client: EngineClient, arguments: Sequence[str] = ()) -> Engine:
    card = next(iter((await client.optional("/v1/models", Cards) or Cards([])).data), None)
    owner = card.owned_by if card else ""
    if owner in _LOOKALIKES:
        raise unknown_engine(client, owner)
    if props := await client.optional("/props", Props):
        return LlamaServer(client, props.n_ctx is not None, arguments)
    if owner == "sglang" or (owner != "vllm" and await client.optional("/model_info", dict[str, Any]) is not None):
        return Sglang(client)
    if card and (owner == "vllm" or card.max_model_len):
        return Vllm(client)
    raise unknown_engine(client)


def unknown_engine(client: EngineClient, name: str = "") -> SetupError:
    known = "llama-server, ik_llama.cpp, llama-swap, vLLM or SGLang"
    return SetupError(f"the server at {client.url} is {f'{name}, ' if name else ''}not {known}. {TRY_UPSTREAM}")
