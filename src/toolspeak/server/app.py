"""The routes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from toolspeak.apis.chat.reply import CHAT
from toolspeak.apis.common import model_list
from toolspeak.apis.common.wire import Api, Reply
from toolspeak.apis.messages.reply import MESSAGES
from toolspeak.apis.responses.reply import RESPONSES, ResponsesReply
from toolspeak.apis.responses.state import ResponseState
from toolspeak.backends.chat.model import UpstreamPipeline
from toolspeak.backends.engine.model import Pipeline
from toolspeak.concurrency import in_a_thread
from toolspeak.conversation import Request
from toolspeak.errors import (
    EngineUnavailableError,
    ForbiddenError,
    RequestError,
    SetupError,
    TooLargeError,
    ToolspeakError,
)
from toolspeak.journal.record import TurnRecord
from toolspeak.journal.sqlite.journal import SqliteJournal
from toolspeak.json_codec import decode_json
from toolspeak.runtime.log import log_text, log_turn
from toolspeak.runtime.metrics import Metrics
from toolspeak.runtime.recorder import Recorder
from toolspeak.runtime.registry import Catalog, ModelRoute
from toolspeak.server import proxy
from toolspeak.server.guards import Guards, open_to
from toolspeak.server.inspector.routes import PAGE_FILES, Inspection
from toolspeak.server.streaming import Keep, Responder, Timeouts, as_reportable, error_response, json_response
from toolspeak.text import well_formed
from toolspeak.turns.progress import RequestContext

log = logging.getLogger("toolspeak")

T = TypeVar("T")

MAX_BODY = 64 << 20
_SHORT_BODY = 1 << 14
_APIS = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": MESSAGES}
_COUNTING = {
    "/chat/completions/input_tokens": CHAT,
    "/responses/input_tokens": RESPONSES,
    "/messages/count_tokens": MESSAGES,
}
_SHUTTING_DOWN = partial(EngineUnavailableError, "the gateway is shutting down")
_OPEN_ROUTES = ("/health", "/v1/health", *PAGE_FILES)
_RUN_UNFINISHED_CALLS = ("QwenCode/",)
"""These clients close the JSON of a call that the token limit cut, and run it. So they get calls only whole."""


@dataclass(frozen=True)
class GatewaySettings:
    guards: Guards = Guards()
    timeouts: Timeouts = Timeouts()
    log_text: bool = False


class Gateway:
    def __init__(self, catalog: Catalog, journal: SqliteJournal, settings: GatewaySettings) -> None:
        self._catalog = catalog
        self._settings = settings
        self._recorder = Recorder(journal, self._report)
        self._responses = ResponseState(journal.responses)
        self._metrics = Metrics(lambda: len(self._running))
        self._running: set[Callable[[], object]] = set()
        """For each request that has the engine at work, the way to end it."""
        self._draining = False
        self._started = int(time.time())

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[str]:
        """Serve for the length of the block, which is given the base URL."""
        app = web.Application(middlewares=[self._guarded], client_max_size=MAX_BODY)
        api_routes = app.add_routes(self._api_routes())
        if origins := self._settings.guards.allowed_origins:
            open_to(origins, app, api_routes)
        app.router.add_get("/metrics", self._metrics.serve)
        app.add_routes(Inspection(self._recorder, self._catalog).routes())
        # Cancelling the handler of a client that has hung up is what stops the engine.
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port, backlog=1024).start()
            except OSError as error:
                raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from error
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        finally:
            await self._drain()
            await runner.cleanup()

    def _api_routes(self) -> Iterator[web.RouteDef]:
        for prefix in ("/v1", ""):
            yield from (web.post(prefix + path, partial(self._complete, api)) for path, api in _APIS.items())
            yield from (web.post(prefix + path, partial(self._count_tokens, api)) for path, api in _COUNTING.items())
            yield from self._responses.routes(prefix)
            yield web.get(f"{prefix}/models", self._models)
            yield web.get(prefix + "/models/{name:.+}", self._model)
            yield web.get(f"{prefix}/health", self._health)
        yield from (web.post(path, self._pass_on) for path in proxy.POSTED)
        yield from (web.get(path, self._pass_on) for path in proxy.READ)

    async def _drain(self) -> None:
        """Let running turns finish. Being cancelled again, as by a second signal, ends the wait."""
        self._draining = True
        if self._running:
            log.info("Waiting for %d running turns to finish; signal again to end them", len(self._running))
        with suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(self._settings.timeouts.drain):
                while self._running:
                    await asyncio.sleep(0.05)
        for end in self._running:
            end()

    @contextmanager
    def _at_work(self, end: Callable[[], object]) -> Iterator[None]:
        self._running.add(end)
        try:
            yield
        finally:
            self._running.remove(end)

    @property
    def _open_catalog(self) -> Catalog:
        if self._draining:
            raise _SHUTTING_DOWN()
        return self._catalog

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        api = MESSAGES if request.path.startswith(("/v1/messages", "/messages")) else CHAT
        try:
            self._settings.guards.check_browser(request)
            # A browser's preflight carries no key, and nothing else answers to its method.
            if request.path not in _OPEN_ROUTES and request.method != "OPTIONS":
                self._settings.guards.check_key(request)
            if (request.content_length or 0) > MAX_BODY:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return error_response(api, TooLargeError(f"the request is larger than the limit of {MAX_BODY >> 20} MiB"))
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
            return error_response(api, proxy.no_such_route(request))
        except web.HTTPForbidden as refused_preflight:
            return error_response(api, ForbiddenError(refused_preflight.text))
        except Exception as error:
            return error_response(api, as_reportable(error))

    async def _complete(self, api: Api, request: web.Request) -> web.StreamResponse:
        visit = RequestContext(api.name, _client_of(request), server=self._catalog.hosts[0].client.kind)
        body: dict[str, Any] = {}
        try:
            body = await _body_of(request)
            offer = await self._open_catalog.find(body.get("model"))
            visit.model, visit.server = offer.name, offer.host.client.kind
            asked, reply, keep = await self._read(api, request, body, offer.name)
        except ToolspeakError as error:
            readable = None if visit.model else await self._if_readable(api, request, body)
            await self._recorder.failed_early(visit, readable, error)
            raise
        responder = Responder(request, api, reply, self._settings.timeouts, visit)
        del body  # It may be large, and a turn is long.
        with self._at_work(lambda: responder.shut_down(_SHUTTING_DOWN())), offer.host.warming.paused():
            return await responder.send(self._pipeline(request, offer).run(asked, visit), keep)

    async def _if_readable(self, api: Api, request: web.Request, body: dict[str, Any]) -> Request | None:
        """No model can take it, but its history says which run that stops."""
        with suppress(ToolspeakError):
            return (await self._read(api, request, body, ""))[0]
        return None

    async def _read(
        self, api: Api, request: web.Request, body: dict[str, Any], model: str
    ) -> tuple[Request, Reply, Keep | None]:
        whole = await self._responses.resolved(body) if api is RESPONSES else body
        is_long = _is_long(request) or bool(body.get("previous_response_id"))
        asked, reply = await _in_a_thread_if(is_long, partial(api.read, whole, model))
        keep = partial(self._responses.keep, reply, whole["input"]) if isinstance(reply, ResponsesReply) else None
        return asked, reply, keep

    def _pipeline(self, request: web.Request, offer: ModelRoute) -> Pipeline | UpstreamPipeline:
        settings = offer.backend.settings
        if request.headers.get("User-Agent", "").startswith(_RUN_UNFINISHED_CALLS):
            settings = replace(settings, live_arguments=False)
        return offer.pipeline(settings, self._recorder)

    async def _body_and_model(self, request: web.Request) -> tuple[dict[str, Any], ModelRoute]:
        body = await _body_of(request)
        return body, await self._open_catalog.find(body.get("model"))

    def _report(self, record: TurnRecord) -> None:
        log_turn(record)
        self._metrics.count(record.summary)
        if self._settings.log_text:
            log_text(record)

    async def _count_tokens(self, api: Api, request: web.Request) -> web.Response:
        body, offer = await self._body_and_model(request)
        asked, *_ = await self._read(api, request, body, offer.name)
        kind = {} if api is MESSAGES else {"object": "response.input_tokens"}
        return json_response({**kind, "input_tokens": await self._pipeline(request, offer).count_tokens(asked)})

    async def _pass_on(self, request: web.Request) -> web.StreamResponse:
        warming: AbstractContextManager[None] = nullcontext()
        if request.method == "POST":
            body, offer = await self._body_and_model(request)
            warming = warming if request.path.endswith("tokenize") else offer.host.warming.paused()
            client, path, body = proxy.addressed(offer.backend.listed, request.path, body)
        elif "model" in request.query or len(self._catalog.hosts) > 1:
            offer = await self._open_catalog.find(request.query.get("model"))
            client, path, body = offer.backend.listed.transport, request.path, None
        else:
            client, path, body = self._open_catalog.hosts[0].client, request.path, None  # A router answers for itself.
        task = asyncio.current_task()
        assert task
        with self._at_work(task.cancel), warming:
            return await proxy.pass_on(request, client, path, body, self._settings.timeouts.stuck_client)

    async def _models(self, _: web.Request) -> web.Response:
        return json_response(model_list.listing(await self._open_catalog.available(), self._started))

    async def _model(self, request: web.Request) -> web.Response:
        offer = await self._open_catalog.find(request.match_info["name"])
        await offer.backend.loaded_if_harmless()
        return json_response(model_list.entry(offer, self._started))

    async def _health(self, _: web.Request) -> web.Response:
        await self._open_catalog.require_health()
        silent = int(max(host.client.activity.silent_seconds for host in self._catalog.hosts))
        return json_response({"status": "ok", **({"silent_seconds": silent} if silent else {})})


async def _body_of(request: web.Request) -> dict[str, Any]:
    # Unlike `request.read`, this does not keep the bytes for as long as the turn runs.
    data = bytearray()
    async for chunk in request.content.iter_any():
        data += chunk
        if len(data) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, len(data))
    body = await _in_a_thread_if(_is_long(request), partial(decode_json, data))
    if not isinstance(body, dict):
        raise RequestError("invalid request: it must be a JSON object")
    return body


def _client_of(request: web.Request) -> str:
    """The first product of its User-Agent, without the version."""
    return well_formed(request.headers.get("User-Agent", "").partition("/")[0][:40])


def _is_long(request: web.Request) -> bool:
    return request.content.total_bytes >= _SHORT_BODY


async def _in_a_thread_if(is_long: bool, read: Callable[[], T]) -> T:
    """Going to a thread and back costs more than reading a short body."""
    return await in_a_thread(read) if is_long else read()
