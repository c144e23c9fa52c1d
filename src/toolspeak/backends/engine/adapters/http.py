"""Makes the transport to an engine, and reads the engine's errors.

toolspeak writes an engine's requests itself, so most of the engine's refusals are not the client's fault.
"""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from toolspeak.backends.engine.protocol import FieldRefusedError, GrammarRefusedError, SharedContextFullError
from toolspeak.backends.overflow import overflow_in
from toolspeak.backends.transport import NoSuchRouteError, Transport
from toolspeak.errors import EngineError, EngineUnavailableError, RequestError, ToolspeakError

_SHARED_CONTEXT_FULL = "Context size has been exceeded"
_BAD_IMAGE = re.compile(r"(?i)(load|loading|identify|decode) (\w+ )?image|at most \d+ image")
_BAD_GRAMMAR = re.compile("(?i)grammar|structural.tag|initialize samplers")
_SWAP_PATH = "/upstream/"


class EngineKeyError(EngineError):
    """The engine refused the gateway's key."""


def engine_transport(url: str, key: str | None, places: Mapping[str, str]) -> Transport:
    return Transport("engine", url, key, _read_error, places)


def through_swap(swap: Transport, model: str) -> Transport:
    """Return the transport to one model behind llama-swap."""
    return swap.derived(swap.base + _SWAP_PATH + quote(model))


def out_of_swap(transport: Transport) -> tuple[Transport, str] | None:
    """If the address looks like that of a model behind llama-swap, return llama-swap's own transport and the model."""
    base, _, model = transport.base.partition(_SWAP_PATH)
    return (transport.derived(base, may_load_a_model=False), unquote(model)) if model else None


def _read_error(transport: Transport, status: int, message: str, fields: Mapping[str, Any]) -> ToolspeakError:
    engine = transport.name
    if overflow := overflow_in(message, fields):
        return overflow
    if _SHARED_CONTEXT_FULL in message:
        return SharedContextFullError(f"the slots of {engine} share one context, and together they filled it")
    if _BAD_IMAGE.search(message):
        return RequestError(f"the engine cannot use an image of the request: {message}")
    if status in (401, 403):
        return EngineKeyError(f"{engine} refused the key; set the right one with {transport.place_of('--engine-key')}")
    codes = status, fields.get("code"), fields.get("status_code")
    if 429 in codes or 503 in codes:
        return EngineUnavailableError(f"{engine} is not ready: {message}")
    if status in (404, 405, 501):
        return NoSuchRouteError(f"{engine} answered {status}: {message}")
    if _BAD_GRAMMAR.search(message):
        return GrammarRefusedError(f"{engine} failed: {message}")
    kind = FieldRefusedError if 400 in codes or status == 422 else EngineError
    return kind(f"{engine} failed: {message}")
