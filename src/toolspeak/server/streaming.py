"""Sends one turn to a client, and keeps the client waiting for as long as the engine needs.

Headers are held back as long as clients allow, because only an error's status makes an agent compact or retry.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from toolspeak.apis.common.wire import Api, Reply, http_status
from toolspeak.conversation import Finished, ReplyEvent, Started, Usage
from toolspeak.errors import InternalError, ToolspeakError
from toolspeak.json_codec import encode
from toolspeak.turns.progress import RequestContext

log = logging.getLogger("toolspeak")

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@dataclass(frozen=True)
class Timeouts:
    """The gateway's waiting times, all in seconds."""

    keep_alive: float = 5
    stream_headers: float = 60
    whole_headers: float = 240
    stuck_client: float = 30
    """How long a client may leave a full connection unread before it is dropped, which frees its engine slot."""
    drain: float = 120


def json_response(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json", headers=_PRIVATE)


def error_response(api: Api, error: ToolspeakError) -> web.Response:
    response = json_response(api.error_body(error), http_status(error))
    if error.retry_after:
        response.headers["Retry-After"] = error.retry_after
    return response


class Responder:
    def __init__(
        self, request: web.Request, api: Api, reply: Reply, timeouts: Timeouts, context: RequestContext
    ) -> None:
        self._context = context
        self._request = request
        self._api = api
        self._reply = reply
        self._timeouts = timeouts
        self._response: web.StreamResponse | None = None
        self._quiet = True
        self._task = asyncio.current_task()
        self._interruption: ToolspeakError | None = None

    def shut_down(self, error: ToolspeakError) -> None:
        """End the reply now, with this error."""
        self._interruption, self._context.cut_off = error, "shut-down"
        if self._task:
            self._task.cancel()

    async def send(
        self, events: AsyncGenerator[ReplyEvent, None], save: Callable[[], None] | None
    ) -> web.StreamResponse:
        """Send the reply. `save` is called however it ends, before the client learns that it has ended."""
        keeping_alive = asyncio.create_task(self._keep_alive())
        reply, last = self._reply, b""
        try:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, Finished):
                        last = reply.event(event) if reply.stream else encode(reply.whole(event))
                    elif isinstance(event, Started) and self._response:
                        pass  # A keep-alive has begun the reply.
                    elif reply.stream and (data := reply.event(event)):
                        self._quiet = False
                        await (await self._begin() if self._response is None else self._response).write(data)
        except ConnectionError:
            raise asyncio.CancelledError from None
        except (Exception, asyncio.CancelledError) as raised:
            if not (error := as_reportable(raised) if isinstance(raised, Exception) else self._interruption):
                raise
            if self._response is None:
                return error_response(self._api, error)
            last = reply.error_event(error) if reply.stream else encode(self._api.error_body(error))
        finally:
            keeping_alive.cancel()
            if save:
                await asyncio.to_thread(save)
        if self._response is None:
            return web.Response(body=last, content_type="application/json")
        try:
            async with asyncio.timeout(self._timeouts.stuck_client):
                await self._response.write_eof(last)
        except (ConnectionError, TimeoutError):
            self._drop()
        return self._response

    def _drop(self) -> None:
        if transport := self._request.transport:
            transport.abort()

    async def _begin(self) -> web.StreamResponse:
        kind = "text/event-stream" if self._reply.stream else "application/json"
        # The last header asks reverse proxies not to buffer.
        headers = {"Content-Type": kind, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        self._response = web.StreamResponse(headers=headers)
        await self._response.prepare(self._request)
        return self._response

    async def _keep_alive(self) -> None:
        reply, timeouts, clock = self._reply, self._timeouts, asyncio.get_running_loop().time
        headers_due = clock() + (timeouts.stream_headers if reply.stream else timeouts.whole_headers)
        unsent, stuck_since = 0, clock()
        with suppress(ConnectionError):
            while transport := self._request.transport:
                self._quiet = True
                await asyncio.sleep(timeouts.keep_alive)
                unsent, unsent_before = transport.get_write_buffer_size(), unsent
                if not unsent or unsent < unsent_before:
                    stuck_since = clock()
                if clock() - stuck_since > timeouts.stuck_client:
                    self._context.cut_off = "client-stuck"
                    self._drop()
                elif unsent:
                    continue
                elif self._response is None and clock() >= headers_due:
                    await (await self._begin()).write(reply.event(Started(Usage())) if reply.stream else b" ")
                elif self._response is not None and self._quiet:
                    await self._response.write(reply.keep_alive() if reply.stream else b" ")


def as_reportable(error: Exception) -> ToolspeakError:
    if isinstance(error, ToolspeakError):
        return error
    log.error("a request failed because of a bug in toolspeak", exc_info=error)
    return InternalError(f"toolspeak failed with {type(error).__name__}; its log has the details")
