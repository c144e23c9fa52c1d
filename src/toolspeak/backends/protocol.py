"""What the runtime needs from a backend, which is one server or one child process with the models that it has."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from toolspeak.backends.transport import Transport
from toolspeak.conversation import Request
from toolspeak.errors import EngineUnavailableError, UnreachableError
from toolspeak.journal.record import Author, Problem, StoredTurn
from toolspeak.models.info import ModelInfo
from toolspeak.turns.loop import Ask, Output, Turn

log = logging.getLogger("toolspeak")

OPENAI_PATHS = ("/completions", "/embeddings", "/rerank", "/reranking")
"""The routes that are passed on and that clients may ask for with or without `/v1`."""
_REPORT_EVERY = 10


class Model(Protocol[Ask, Output]):
    """A model that is ready to take a turn."""

    @property
    def author(self) -> Author:
        """How the journal knows this model. Only turns that it wrote itself are restored for it."""

    def begin(self, request: Request, find_previous: Callable[[], StoredTurn | None]) -> Turn[Ask, Output]:
        """Prepare a turn, or raise what is wrong with the request. This may be slow.

        `find_previous` looks up the conversation's last turn, for a backend that can explain a cache miss with it.
        """

    def stream(self, ask: Ask) -> AsyncGenerator[Output, None]:
        """Send one attempt and yield the output. Closing the generator stops the backend's work."""

    async def count_tokens(self, request: Request) -> int: ...


@dataclass(frozen=True)
class Health:
    frozen_reason: str = ""
    """If the server accepts connections but answers nothing, a sentence that says so."""
    silent_seconds: float = 0
    """For how long the server has had work and has sent nothing of it."""


@dataclass(frozen=True)
class ProxyTarget:
    """Where a request goes that is passed on to the server as it is."""

    transport: Transport
    path: str
    body: dict[str, Any] | None


def openai_target(transport: Transport, model: ModelInfo, path: str, body: dict[str, Any] | None) -> ProxyTarget:
    """Address a server that has OpenAI's routes only under `/v1`, and knows the model only by its own id."""
    if body is None:
        return ProxyTarget(transport, path, None)
    return ProxyTarget(transport, f"/v1{path}" if path in OPENAI_PATHS else path, {**body, "model": model.id})


class Backend(Protocol):
    transport: Transport

    @property
    def known_models(self) -> Sequence[ModelInfo]:
        """The models as they were last listed."""

    @property
    def problems(self) -> Sequence[Problem]:
        """What was wrong with the server when it was last checked."""

    async def start(self, waits_for_server: bool) -> None:
        """Return when the backend can take turns. After an error this may be called again.

        A model that is loading is always waited for. An absent server is an error unless `waits_for_server` is set.
        """

    async def close(self) -> None: ...

    async def models(self) -> Sequence[ModelInfo]:
        """List the models, or raise if no turn could be taken now. This never loads or wakes a model."""

    def unlisted_model(self, name: str) -> ModelInfo | None:
        """Describe a model that is not listed, if the server may take its name all the same."""

    async def open(self, model: ModelInfo) -> Model[Any, Any]:
        """Make a model ready for a turn, which may load or wake it."""

    async def health(self) -> Health:
        """Check the server. This raises where `models` would."""

    def in_use(self) -> AbstractContextManager[None]:
        """Keep background work off the server for the length of the block."""

    def read_ahead(self, model: ModelInfo, segments: Sequence[str]) -> None:
        """Have the server read the beginning of a prompt while it is idle, if it can and `--warm-cache` is on."""

    def proxy_target(self, model: ModelInfo, path: str, body: dict[str, Any] | None) -> ProxyTarget: ...

    def describe(self) -> str:
        """Say in one line of the log what is being served."""


async def wait_until_up(
    check: Callable[[], Awaitable[object]],
    waits_for_server: bool,
    report_loading: Callable[[float], None] | None = None,
) -> None:
    """Repeat `check` for as long as it finds the server unavailable, with a line in the log now and then."""
    clock = asyncio.get_running_loop().time
    began = report_at = clock()
    while True:
        try:
            await check()
            return
        except EngineUnavailableError as reason:
            if isinstance(reason, UnreachableError) and not waits_for_server:
                raise
            if clock() >= report_at:
                report_at += _REPORT_EVERY
                if report_loading:
                    report_loading(clock() - began)
                else:
                    log.info("Waiting (%d s): %s", clock() - began, reason)
            await asyncio.sleep(0.1 if clock() - began < 10 else 1)
