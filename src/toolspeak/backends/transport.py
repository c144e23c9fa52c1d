"""JSON and event streams over HTTP, with every failure turned into an engine error."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import aiohttp
import msgspec
from yarl import URL

from toolspeak.backends.engine.protocol import (
    EngineDiedError,
    FieldRefusedError,
    GrammarRefusedError,
    SharedContextFullError,
)
from toolspeak.errors import (
    ContextOverflowError,
    EngineError,
    EngineUnavailableError,
    RequestError,
    SetupError,
    ToolspeakError,
)

T = TypeVar("T")

TRY_UPSTREAM = "If it has a Chat API, as Ollama, LM Studio and hosted providers do, pass it with --upstream."
_MAX_LINE = 256 << 20
_SHORTEST_SECRET = 6
_QUICK = aiohttp.ClientTimeout(total=120, sock_connect=10)
# Reading a long prompt can take an hour on CPUs, and a busy engine queues without a word.
PATIENT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_ONE_EVENT = re.compile(rb"data: (\{.*)\n\n")
_OVERFLOW = re.compile(
    r"exceed\w*[ _](the )?(available )?context|maximum context length|longer than the model's context"
    r"|longer than the maximum model length|exceeds the maximum allowed length|exceeds the KV memory budget"
    r"|context_length_exceeded|exceeded model token limit|prompt is too long|greater than the context length"
    r"|context length of only"
)
_STATED_LIMIT = re.compile(r"(?:context length is|context length of only|token limit:?|n_ctx:) (\d{2,9})")
_CROWDED = "Context size has been exceeded"
_BAD_IMAGE = re.compile(r"(?i)(load|loading|identify|decode) (\w+ )?image|at most \d+ image")


class NoSuchRouteError(EngineError):
    pass


class UnreadableError(EngineError):
    pass


class EngineKeyError(EngineError):
    pass


def overflow_in(message: str, fields: Mapping[str, Any]) -> ContextOverflowError | None:
    if not _OVERFLOW.search(f"{fields.get('type')} {fields.get('code')} {message}"):
        return None
    sizes: list[Any] = [fields.get("n_prompt_tokens"), fields.get("n_ctx")]
    if not all(isinstance(size, int) for size in sizes):
        sizes = sorted(map(int, re.findall(r"\d{2,9}", message)), reverse=True)[:2]
        if (limit := _STATED_LIMIT.search(message)) and int(limit[1]) < sizes[0]:
            sizes = [sizes[0], int(limit[1])]
    return ContextOverflowError(*sizes) if len(sizes) == 2 else ContextOverflowError(None, None)


class EngineClient:
    kind = "engine"

    def __init__(self, url: str, key: str | None) -> None:
        try:
            address = URL(url if "://" in url else f"http://{url}")
        except ValueError as error:
            raise SetupError(f"{url!r} is not an {self.kind}'s address: {error}") from None
        if address.scheme not in ("http", "https") or not address.host:
            raise SetupError(f"{url!r} is not an {self.kind}'s address; it should look like http://127.0.0.1:8080")
        # People paste the base URL that they give to OpenAI clients.
        self._base = str(address).rstrip("/").removesuffix("/v1")
        self.url = str(URL(self._base).with_user(None))
        """The address without credentials, for messages."""
        self.model: str | None = None
        """Behind a router, the model that every request names."""
        self.activity = Activity()
        self._key = (key or "").encode()
        self._timeout = _QUICK
        if key and not key.isprintable():
            raise SetupError(f"the {self.kind}'s key holds a line end or another character that cannot be sent")
        self._session = aiohttp.ClientSession(
            # Engines close idle connections without notice, and a generation cannot safely be sent twice.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            headers={"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})},
        )

    @property
    def name(self) -> str:
        return f"the {self.kind} at {self.url}"

    def through_router(self, model: str) -> "EngineClient":
        """Any request may have to wait for the model to load. Such clients share this one's session and activity."""
        client = copy(self)
        client.model, client._timeout = model, PATIENT
        return client

    def through_swap(self, model: str) -> "EngineClient":
        client, path = copy(self), f"/upstream/{quote(model)}"
        client._base, client.url, client._timeout = self._base + path, self.url + path, PATIENT
        return client

    def out_of_swap(self) -> "tuple[EngineClient, str] | None":
        """If this address looks like one of llama-swap's for a model: that of llama-swap itself, and the model."""
        base, _, model = self._base.partition("/upstream/")
        client = copy(self)
        client._base, client.url = base, self.url.partition("/upstream/")[0]
        return (client, unquote(model)) if model else None

    async def close(self) -> None:
        await self._session.close()

    async def call(self, path: str, shape: type[T], body: Any = None) -> T:
        """GET, or POST if there is a body."""
        async with self._response(path, body, self._timeout) as response:
            return self.decode(await response.read(), msgspec.json.Decoder(shape))

    async def optional(self, path: str, shape: type[T], body: Any = None) -> T | None:
        try:
            return await self.call(path, shape, body)
        except NoSuchRouteError:
            return None

    async def events(self, path: str, body: Any) -> AsyncGenerator[bytes, None]:
        """The data of each server-sent event."""
        async with self._response(path, body, PATIENT) as response:
            unfinished = bytearray()
            while chunk := await response.content.readany():
                for data in self._events_in(chunk, unfinished):
                    if data != b"[DONE]":
                        yield data

    def _events_in(self, chunk: bytes, unfinished: bytearray) -> Iterable[bytes]:
        self.activity.worked()
        if not unfinished and (whole := _ONE_EVENT.fullmatch(chunk)):  # As nearly all are.
            return whole.groups()
        return filter(None, map(self._data_in, self._lines(chunk, unfinished)))

    def _lines(self, chunk: bytes, unfinished: bytearray) -> Iterable[bytes]:
        """Those that this chunk completes. The beginning of the next waits in `unfinished`."""
        *lines, rest = chunk.split(b"\n")
        if lines and unfinished:
            lines[0] = bytes(unfinished) + lines[0]
            unfinished.clear()
        if rest:
            unfinished += rest
            if len(unfinished) > _MAX_LINE:
                raise EngineError(f"{self.name} sent an endless line")
        return filter(None, lines)

    def _data_in(self, line: bytes) -> bytes | None:
        if line.startswith(b"data:"):
            return line[5:].strip()
        if line.startswith(b"error:"):
            raise self.failure(500, line[6:])
        if line.strip() and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            raise EngineError(f"{self.name} sent something that is no event: {self._without_key(line)[:200]!r}")
        return None

    def _without_key(self, data: bytes) -> bytes:
        """Errors are logged and stored, and some servers quote the key in theirs. A short one is no secret."""
        return data.replace(self._key, b"[the key]") if len(self._key) >= _SHORTEST_SECRET else data

    def decode(self, data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
        try:
            return decoder.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UnreadableError(
                f"{self.name} sent {self._without_key(data)[:200]!r}, which is unreadable: {error}"
            ) from None

    def ended_early(self) -> EngineError:
        return EngineDiedError(f"{self.name} ended its stream before the turn was over")

    def _address(self, path: str) -> str:
        return self._base + path

    def said_in(self, body: bytes) -> tuple[str, dict[str, Any]]:
        """An error's message, and its other fields."""
        body = self._without_key(body)
        try:
            error = msgspec.json.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            error = body.decode(errors="replace")
        error = error.get("error", error) if isinstance(error, dict) else error
        fields = error if isinstance(error, dict) else {}
        return str(fields.get("message", error))[:500], fields

    def failure(self, status: int, body: bytes) -> ToolspeakError:
        message, fields = self.said_in(body)
        if overflow := overflow_in(message, fields):
            return overflow
        if _CROWDED in message:
            return SharedContextFullError(f"the slots of {self.name} share one context, and together they filled it")
        if _BAD_IMAGE.search(message):
            return RequestError(f"the engine cannot use an image of the request: {message}")
        if status in (401, 403):
            return EngineKeyError(f"{self.name} refused the key; pass the right one with --engine-key")
        codes = status, fields.get("code"), fields.get("status_code")
        if 429 in codes or 503 in codes:
            return EngineUnavailableError(f"{self.name} is not ready: {message}")
        if status in (404, 405, 501):
            return NoSuchRouteError(f"{self.name} answered {status}: {message}")
        refused = re.search("grammar|structural.tag|initialize samplers", message, re.IGNORECASE)
        kind = FieldRefusedError if 400 in codes or status == 422 else EngineError
        return (GrammarRefusedError if refused else kind)(f"{self.name} failed: {message}")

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
        return self.failure(response.status, await response.content.read(1 << 16))

    @asynccontextmanager
    async def exchange(
        self, path: str, body: Any, query: Mapping[str, str], timeout: aiohttp.ClientTimeout = PATIENT
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The engine's response, whatever its status."""
        if self.model and body is None:
            query = {**query, "model": self.model}
        elif self.model:
            body = {**body, "model": self.model}
        method, data = ("GET", None) if body is None else ("POST", aiohttp.BytesPayload(msgspec.json.encode(body)))
        try:
            async with self._session.request(
                method, self._address(path), params=query, data=data, timeout=timeout, allow_redirects=False
            ) as response:
                self.activity.answered()
                yield response
        except (aiohttp.ClientConnectorError, TimeoutError) as error:
            reason = getattr(error, "strerror", None) or "it did not answer in time"
            raise EngineUnavailableError(f"cannot reach {self.name}: {reason}") from None
        except aiohttp.ClientResponseError:
            raise EngineError(f"{self.name} sent something that is not HTTP") from None
        except aiohttp.ClientError:
            raise EngineDiedError(f"lost the connection to {self.name} before its reply was over") from None


class Activity:
    def __init__(self) -> None:
        self.heard_at = monotonic()
        """Anything at all."""
        self._worked_at = self.heard_at
        self._awaited = 0

    @property
    def silent_seconds(self) -> float:
        """For how long it has had work and sent nothing of any of it."""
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
