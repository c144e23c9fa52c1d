"""Sends JSON requests to an engine or upstream and reads its event streams. Every failure becomes a toolspeak error."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from copy import copy
from time import monotonic
from typing import Any, TypeVar

import aiohttp
import msgspec

from toolspeak.backends.credentials import Secrets, server_address, without_credentials
from toolspeak.errors import (
    EngineDiedError,
    EngineError,
    ToolspeakError,
    UnreachableError,
    UpstreamStalledError,
)

T = TypeVar("T")

ErrorReader = Callable[["Transport", int, str, Mapping[str, Any]], ToolspeakError]
"""Makes an error from the transport, the HTTP status, the server's message and the other fields of its error."""

DONE = b"[DONE]"
"""The event with which OpenAI's APIs end a stream."""
PROGRESS = b"[PROGRESS]"
"""Stands for a comment in which an upstream counts the tokens of the prompt that it has read, as mlx-lm does."""
TRACING_HEADERS: ContextVar[Mapping[str, str]] = ContextVar("tracing headers")
"""The headers that tie the requests of the current task to its turn. Those that are empty are not sent."""
LONGEST_CHECK = 2
"""How many seconds to wait for a routine question. A server that takes longer is busy, and has not been restarted."""
_MAX_LINE = 256 << 20
_SHORT_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10)
# Reading a long prompt can take an hour on CPUs, and a busy engine queues requests without saying so.
_NO_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_ONE_EVENT = re.compile(rb"data: (\{.*)\n\n")
_COUNTING_COMMENT = re.compile(rb":.*\d/\d")
_RETRY_AFTER = re.compile(r"[\w ,.:]{1,40}", re.ASCII)


class NoSuchRouteError(EngineError):
    """The server does not have the route that was asked for."""


class UnreadableError(EngineError):
    """The server's answer is not the JSON that was expected."""


class Transport:
    def __init__(
        self,
        kind: str,
        url: str,
        key: str | None,
        read_error: ErrorReader,
        places: Mapping[str, str],
        idle_timeout: float | None = None,
    ) -> None:
        """`kind` is "engine" or "upstream". A stream that is silent for `idle_timeout` seconds is given up.

        `places` is what `Config.places` gives for this server.
        """
        address = server_address(kind, url, key)
        self.kind = kind
        # People paste the base URL that they give to OpenAI clients.
        self.base = str(address).rstrip("/").removesuffix("/v1")
        self.url = without_credentials(self.base)
        """The address to show in messages."""
        self.has_v1 = True
        """If this is false, `/v1` is left out of every path."""
        self.model: str | None = None
        """Behind a router, this is the model that every request names."""
        self.activity = Activity()
        self.secrets = Secrets(address, key)
        self._read_error = read_error
        self._places = places
        self._idle_timeout = idle_timeout
        self._timeout = _SHORT_TIMEOUT
        self._session = _LazySession(key, uses_proxies=kind == "upstream")

    @property
    def name(self) -> str:
        return f"the {self.kind} at {self.url}"

    @property
    def address(self) -> str:
        return self.url.partition("://")[2]

    def place_of(self, flag: str) -> str:
        """Return the words for where one of this server's options is set."""
        return self._places.get(flag, flag)

    def derived(self, base: str, model: str | None = None, may_load_a_model: bool = True) -> "Transport":
        """Return a transport to another place on the same server. It shares this one's session and activity."""
        other = copy(self)
        other.base, other.url, other.model = base, without_credentials(base), model
        other._timeout = _NO_TIMEOUT if may_load_a_model else self._timeout
        return other

    async def close(self) -> None:
        await self._session.close()

    async def call(self, path: str, shape: type[T], body: Any = None) -> T:
        """Send a GET, or a POST if there is a body, and decode the answer as `shape`."""
        async with self._response(path, body, self._timeout) as response:
            return self.decode(await response.read(), msgspec.json.Decoder(shape))

    async def optional(self, path: str, shape: type[T], body: Any = None) -> T | None:
        """Do what `call` does, but return None if the server lacks the route."""
        try:
            return await self.call(path, shape, body)
        except NoSuchRouteError:
            return None

    async def events(self, path: str, body: Any, is_json_lines: bool = False) -> AsyncGenerator[bytes, None]:
        """Yield the data of each server-sent event. The comments that providers send while they wait are left out."""
        read, waiting_since = self._lines if is_json_lines else self._events_in, monotonic()

        async def give_up_when_silent(timeout: float) -> None:
            # A timeout on each read would set a new timer for every token.
            while (left := timeout - max(monotonic() - waiting_since, 0)) > 0:
                await asyncio.sleep(left)
            response.content.set_exception(self._silent())

        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(self._idle_timeout):
                    response = await stack.enter_async_context(self._response(path, body, _NO_TIMEOUT))
            except TimeoutError:
                raise self._silent() from None
            if self._idle_timeout:
                stack.callback(asyncio.create_task(give_up_when_silent(self._idle_timeout)).cancel)
            unfinished = bytearray()
            while chunk := await response.content.readany() or _missing_line_end(unfinished):
                for data in read(chunk, unfinished):
                    waiting_since = math.inf  # The time that a slow client takes is not the server's fault.
                    yield data
                    waiting_since = monotonic()

    @asynccontextmanager
    async def exchange(
        self, path: str, body: Any, query: Mapping[str, str], timeout: aiohttp.ClientTimeout = _NO_TIMEOUT
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request, and give the block the server's response whatever its status is."""
        if self.model and body is None:
            query = {**query, "model": self.model}
        elif self.model:
            body = {**body, "model": self.model}
        method, data = ("GET", None) if body is None else ("POST", aiohttp.BytesPayload(msgspec.json.encode(body)))
        address = self.base + (path if self.has_v1 else path.removeprefix("/v1"))
        headers = {name: value for name, value in TRACING_HEADERS.get({}).items() if value}
        try:
            async with self._session.get().request(
                method, address, headers=headers, params=query, data=data, timeout=timeout, allow_redirects=False
            ) as response:
                self.activity.answered()
                yield response
        except (aiohttp.ClientConnectorError, TimeoutError) as error:
            reason = getattr(error, "strerror", None) or "it did not answer in time"
            if isinstance(error, aiohttp.ClientProxyConnectionError):
                reason = f"its proxy is not there ({reason}); see HTTP_PROXY, HTTPS_PROXY and NO_PROXY"
            raise UnreachableError(f"cannot reach {self.name}: {reason}") from None
        except aiohttp.ClientHttpProxyError as error:
            raise UnreachableError(f"cannot reach {self.name}: the proxy answered {error.status}") from None
        except aiohttp.ClientResponseError:
            raise EngineError(f"{self.name} sent something that is not HTTP") from None
        except aiohttp.ClientError:
            raise EngineDiedError(f"lost the connection to {self.name} before its reply was over") from None

    def decode(self, data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
        try:
            return decoder.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UnreadableError(
                f"{self.name} sent {self.secrets.hidden(data)[:200]!r}, which is unreadable: {error}"
            ) from None

    def ended_early(self) -> EngineError:
        return EngineDiedError(f"{self.name} ended its stream before the turn was over")

    def failure(self, status: int, body: bytes) -> ToolspeakError:
        """Turn the body of the server's error into one of toolspeak's."""
        body = self.secrets.hidden(body)
        try:
            error = msgspec.json.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            error = body.decode(errors="replace")
        if isinstance(error, list) and len(error) == 1:  # Google puts its error in a list.
            (error,) = error
        error = error.get("error", error) if isinstance(error, dict) else error
        fields = error if isinstance(error, dict) else {}
        return self._read_error(self, status, str(fields.get("message", error))[:500], fields)

    def _events_in(self, chunk: bytes, unfinished: bytearray) -> Iterable[bytes]:
        self.activity.worked()
        if not unfinished and (whole := _ONE_EVENT.fullmatch(chunk)):  # Most chunks are exactly one event.
            return whole.groups()
        return filter(None, map(self._data_in, self._lines(chunk, unfinished)))

    def _lines(self, chunk: bytes, unfinished: bytearray) -> Iterable[bytes]:
        """Return the lines that this chunk completes. The beginning of the next line waits in `unfinished`."""
        *lines, rest = chunk.split(b"\n")
        if lines and unfinished:
            lines[0] = bytes(unfinished) + lines[0]
            unfinished.clear()
        if rest:
            unfinished += rest
            if len(unfinished) > _MAX_LINE:
                raise EngineError(f"{self.name} sent a line of more than {_MAX_LINE >> 20} MiB")
        return filter(None, lines)

    def _data_in(self, line: bytes) -> bytes | None:
        if line.startswith(b"data:"):
            return line[5:].strip()
        if self.kind == "upstream" and _COUNTING_COMMENT.match(line):
            return PROGRESS
        if line.startswith(b"error:"):
            raise self.failure(500, line[6:])
        if line.strip() and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            raise EngineError(
                f"{self.name} sent a line that is not a server-sent event: {self.secrets.hidden(line)[:200]!r}"
            )
        return None

    def _silent(self) -> EngineError:
        option = self.place_of("--upstream-timeout")
        return UpstreamStalledError(
            f"{self.name} sent nothing for {self._idle_timeout:g} s, which is the limit set by {option}"
        )

    @asynccontextmanager
    async def _response(
        self, path: str, body: Any, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        with self.activity.awaiting_work():
            async with self.exchange(path, body, {}, timeout) as response:
                if response.status != 200:
                    raise await self._refusal(response)
                yield response

    async def _refusal(self, response: aiohttp.ClientResponse) -> ToolspeakError:
        if 300 <= response.status < 400:
            place = self.secrets.hidden(ascii(response.headers.get("Location", "")).encode())[:200].decode()
            return EngineError(
                f"{self.name} redirects to {place}, but redirects are not followed; pass that address as --{self.kind}"
            )
        error = self.failure(response.status, await response.content.read(1 << 16))
        if _RETRY_AFTER.fullmatch(wait := response.headers.get("Retry-After", "")):
            error.retry_after = wait
        return error


def _missing_line_end(unfinished: bytearray) -> bytes:
    """Some servers close a stream without ending its last line. A line that was plainly cut off is left unread."""
    return b"\n" if unfinished.rstrip().endswith((b"}", DONE)) else b""


class _LazySession:
    """Makes the HTTP session at the first request, because aiohttp needs a running event loop for that."""

    def __init__(self, key: str | None, uses_proxies: bool) -> None:
        self._key = key
        self._uses_proxies = uses_proxies
        self._session: aiohttp.ClientSession | None = None

    def get(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # Engines close idle connections without notice, and a generation cannot safely be sent twice.
                connector=aiohttp.TCPConnector(limit=0, force_close=True),
                headers={"Content-Type": "application/json"},
                trust_env=self._uses_proxies,
                middlewares=[self._with_key],
            )
        return self._session

    async def _with_key(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """The key is added last. As a header of the session it would also go to a proxy, and clash with `.netrc`."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return await send(request)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


class Activity:
    """Tracks when a server was last heard from, which tells a busy server from a frozen one."""

    def __init__(self) -> None:
        self.heard_at = monotonic()
        """When the server last sent anything at all."""
        self._worked_at = self.heard_at
        self._awaited = 0

    @property
    def silent_seconds(self) -> float:
        """For how long the server has had requests to work on and has sent no output for any of them."""
        return monotonic() - self._worked_at if self._awaited else 0

    @contextmanager
    def awaiting_work(self) -> Iterator[None]:
        self._worked_at = self._worked_at if self._awaited else monotonic()
        self._awaited += 1
        try:
            yield
        finally:
            self._awaited -= 1

    def answered(self) -> None:
        self.heard_at = monotonic()

    def worked(self) -> None:
        self.heard_at = self._worked_at = monotonic()
