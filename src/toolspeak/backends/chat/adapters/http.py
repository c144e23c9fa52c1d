"""HTTP to an upstream. Unlike an engine's, its errors keep their own meaning, since it judges the client's request."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from time import monotonic
from typing import Any

import aiohttp
from yarl import URL

from toolspeak.backends.chat.protocol import UnreadableCallError, UpstreamRefusedError
from toolspeak.backends.transport import PATIENT, EngineClient, overflow_in
from toolspeak.errors import (
    EngineError,
    EngineUnavailableError,
    ForbiddenError,
    NoCreditError,
    NotFoundError,
    RateLimitError,
    TooLargeError,
    ToolspeakError,
    UpstreamKeyError,
    UpstreamStalledError,
)

DEFAULT_PATIENCE = 600
_ERRORS: dict[int, type[ToolspeakError]] = {
    402: NoCreditError,
    403: ForbiddenError,
    404: NotFoundError,
    405: NotFoundError,
    413: TooLargeError,
    429: RateLimitError,
    503: EngineUnavailableError,
    529: EngineUnavailableError,
}
_UNREADABLE_CALL = re.compile(r"(?i)error parsing tool call|tool_use_failed|failed to parse (tool call|input at)")
_RETRY_AFTER = re.compile(r"[\w ,.:]{1,40}", re.ASCII)


class UpstreamClient(EngineClient):
    kind = "upstream"

    def __init__(self, url: str, key: str | None, patience: float = DEFAULT_PATIENCE) -> None:
        """`patience` is the longest silence, in seconds."""
        url = url.rstrip("/").removesuffix("/chat/completions")
        super().__init__(url, key)
        self.is_at_the_root = URL(self.url).path == "/"
        # Any other path, such as /api/paas/v4, is the API's base as it stands.
        self._has_v1 = self.is_at_the_root or url.endswith("/v1")
        self._patience = patience

    def _address(self, path: str) -> str:
        return self._base + (path if self._has_v1 else path.removeprefix("/v1"))

    async def stream(self, path: str, body: Any, is_json_lines: bool = False) -> AsyncGenerator[bytes, None]:
        """The data of each event. Providers send comments while they wait, which are no sign of progress."""
        read, waiting_since = self._lines if is_json_lines else self._events_in, monotonic()

        async def give_up_when_silent() -> None:
            # A timeout on each read would set a new timer for every token.
            while (left := self._patience - max(monotonic() - waiting_since, 0)) > 0:
                await asyncio.sleep(left)
            response.content.set_exception(self._silent())

        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(self._patience):
                    response = await stack.enter_async_context(self._response(path, body, PATIENT))
            except TimeoutError:
                raise self._silent() from None
            stack.callback(asyncio.create_task(give_up_when_silent()).cancel)
            unfinished = bytearray()
            while chunk := await response.content.readany() or b"\n" * bool(unfinished):
                for data in read(chunk, unfinished):
                    waiting_since = math.inf  # A slow client is not the upstream's fault.
                    yield data
                    waiting_since = monotonic()

    def _silent(self) -> EngineError:
        return UpstreamStalledError(f"{self.name} sent nothing for {self._patience:g} s, which is --upstream-timeout")

    async def _refusal(self, response: aiohttp.ClientResponse) -> ToolspeakError:
        if 300 <= response.status < 400:
            place = self._without_key(ascii(response.headers.get("Location", "")).encode())[:200].decode()
            return EngineError(f"{self.name} redirects to {place}, which is not followed; pass that as --upstream")
        error = await super()._refusal(response)
        if _RETRY_AFTER.fullmatch(wait := response.headers.get("Retry-After", "")):
            error.retry_after = wait
        return error

    def failure(self, status: int, body: bytes) -> ToolspeakError:
        message, fields = self.said_in(body)
        # OpenRouter has the provider's own words here, and puts the status of an error in a stream in its code.
        if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
            message += f": {str(metadata['raw'])[:500]}"
        if status == 200:
            status = code if isinstance(code := fields.get("code"), int) else 500
        if status != 429 and (overflow := overflow_in(message, fields)):
            return overflow
        if status == 401:
            return UpstreamKeyError(f"{self.name} refused the gateway's key; pass the right one with --upstream-key")
        said = f"{self.name} answered {status}: {message}"
        if _UNREADABLE_CALL.search(f"{fields.get('code')} {message}"):
            return UnreadableCallError(message)
        if status in (400, 422):
            return UpstreamRefusedError(said, f"{message} {fields.get('param') or ''}")
        return _ERRORS.get(status, EngineError)(said)
