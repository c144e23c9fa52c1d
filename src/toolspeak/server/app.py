"""The gateway's HTTP routes, in front of a `Runtime`."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from toolspeak.apis.catalog import APIS, api_at, model_entry, model_list
from toolspeak.apis.common.wire import Api, ParsedRequest, StoreRoute
from toolspeak.backends.protocol import ProxyTarget
from toolspeak.concurrency import in_a_thread
from toolspeak.conversation import Request
from toolspeak.errors import ForbiddenError, RequestError, SetupError, TooLargeError, ToolspeakError
from toolspeak.journal.protocol import ResponseStore
from toolspeak.json_codec import MAX_BODY, decode_json
from toolspeak.runtime.placement import any_that_is_up
from toolspeak.runtime.runtime import Runtime, shutting_down
from toolspeak.server import proxy
from toolspeak.server.guards import TEAM, Guards, open_to
from toolspeak.server.inspector.routes import PAGE_FILES, Inspection
from toolspeak.server.streaming import Responder, Timeouts, as_reportable, error_response, json_response
from toolspeak.text import well_formed
from toolspeak.turns.progress import RequestContext

T = TypeVar("T")

_SHORT_BODY = 1 << 14
_REQUEST_ID = re.compile("[!-~]{1,200}")
_TRACEPARENT = re.compile("[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_OPEN_ROUTES = ("/health", "/v1/health", *PAGE_FILES)
_RUN_UNFINISHED_CALLS = ("QwenCode/",)
"""These clients close the JSON of a call that the token limit cut, and run it. So they get calls only whole."""


class Gateway:
    def __init__(self, runtime: Runtime, guards: Guards, timeouts: Timeouts, agent: str = "") -> None:
        """`agent` is the name to record for every client, in place of the one in its User-Agent."""
        self._agent = agent
        self._runtime = runtime
        self._guards = guards
        self._timeouts = timeouts
        self._started = int(time.time())

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[str]:
        """Serve for the length of the block, which is given the base URL."""
        app = web.Application(middlewares=[self._guarded], client_max_size=MAX_BODY)
        api_routes = app.add_routes(self._api_routes())
        if origins := self._guards.allowed_origins:
            open_to(origins, app, api_routes)
        app.router.add_get("/metrics", self._metrics)
        app.add_routes(Inspection(self._runtime).routes())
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
            await self._runtime.drain(self._timeouts.drain)
            await runner.cleanup()

    def _api_routes(self) -> Iterator[web.RouteDef]:
        for prefix in ("/v1", ""):
            for api in APIS:
                yield web.post(prefix + api.path, partial(self._complete, api))
                yield web.post(prefix + api.count_path, partial(self._count_tokens, api))
                for route in api.store_routes:
                    yield web.route(route.method, prefix + route.path, partial(self._use_the_store, route))
            yield web.get(f"{prefix}/models", self._models)
            yield web.get(prefix + "/models/{name:.+}", self._model)
            yield web.get(f"{prefix}/health", self._health)
        yield from (web.post(path, self._proxy) for path in proxy.POSTED)
        yield from (web.get(path, self._proxy) for path in proxy.READ)

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        api = api_at(request.path)
        try:
            self._guards.check_browser(request)
            # A browser's preflight carries no key, and nothing else answers to its method.
            if request.path not in _OPEN_ROUTES and request.method != "OPTIONS":
                request[TEAM] = self._guards.team_of(request)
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
        runtime = self._runtime
        context = RequestContext(
            api.name, self._agent or _client_of(request), server=runtime.backends[0].transport.kind
        )
        context.team = request[TEAM].name
        context.request_id = _header_if_like(_REQUEST_ID, request, "X-Request-Id")
        context.traceparent = _header_if_like(_TRACEPARENT, request, "traceparent")
        body: dict[str, Any] = {}
        try:
            body = await _body_of(request)
            route = await runtime.route(body.get("model"), context, request[TEAM])
            parsed = await self._read(api, request, body, route.name)
        except ToolspeakError as error:
            readable = None if context.model else await self._if_readable(api, request, body)
            await runtime.recorder.failed_early(context, readable, error)
            raise
        del body  # The body may be large, and the turn may take long.
        asked = parsed.request
        if request.headers.get("User-Agent", "").startswith(_RUN_UNFINISHED_CALLS):
            asked = replace(asked, reporting=replace(asked.reporting, whole_calls=True))
        responder = Responder(request, api, parsed.reply, self._timeouts, context)
        with runtime.at_work(lambda: responder.shut_down(shutting_down())):
            return await responder.send(runtime.run(asked, route, context), parsed.save)

    async def _if_readable(self, api: Api, request: web.Request, body: dict[str, Any]) -> Request | None:
        """Read a request that no model can take, because its history tells which conversation has failed."""
        with suppress(ToolspeakError):
            return (await self._read(api, request, body, "")).request
        return None

    async def _read(self, api: Api, request: web.Request, body: dict[str, Any], model: str) -> ParsedRequest:
        read = partial(api.read, body, model, self._responses_for(request))
        return await _in_a_thread_if(_is_long(request) or api.reads_store(body), read)

    def _responses_for(self, request: web.Request) -> ResponseStore:
        return self._runtime.journal.of_team(request[TEAM].name).responses

    async def _count_tokens(self, api: Api, request: web.Request) -> web.Response:
        body = await _body_of(request)
        route = await self._runtime.registry(request[TEAM]).find(body.get("model"))
        parsed = await self._read(api, request, body, route.name)
        return json_response(
            {
                **api.count_fields,
                "input_tokens": await self._runtime.count_tokens(parsed.request, route, request[TEAM].name),
            }
        )

    async def _use_the_store(self, route: StoreRoute, request: web.Request) -> web.Response:
        store = self._responses_for(request)
        return json_response(await asyncio.to_thread(route.handle, store, request.match_info["id"], request.query))

    async def _proxy(self, request: web.Request) -> web.StreamResponse:
        registry = self._runtime.registry(request[TEAM])
        body = await _body_of(request) if request.method == "POST" else None
        in_use: AbstractContextManager[None] = nullcontext()
        if (
            body is None
            and "model" not in request.query
            and len(registry.backends) == 1
            and request[TEAM].models is None
        ):
            target = ProxyTarget(registry.backends[0].transport, request.path, None)  # A router answers for itself.
        else:
            route = await registry.find((request.query if body is None else body).get("model"))
            route = await any_that_is_up(route)
            target = route.backend.proxy_target(route.model, request.path, body)
            if body is not None and not request.path.endswith("tokenize"):
                in_use = route.backend.in_use()
        task = asyncio.current_task()
        assert task
        with self._runtime.at_work(task.cancel), in_use:
            return await proxy.pass_on(request, target, self._timeouts.stuck_client)

    async def _models(self, request: web.Request) -> web.Response:
        routes = await self._runtime.registry(request[TEAM]).available()
        return json_response(model_list([route.model for route in routes], self._started))

    async def _model(self, request: web.Request) -> web.Response:
        route = await self._runtime.registry(request[TEAM]).find(request.match_info["name"])
        return json_response(model_entry(route.model, self._started))

    async def _health(self, _: web.Request) -> web.Response:
        silent = int((await self._runtime.registry().health()).silent_seconds)
        return json_response({"status": "ok", **({"silent_seconds": silent} if silent else {})})

    async def _metrics(self, request: web.Request) -> web.Response:
        # A key with no models can have no turns to read, so it is the one to give to a scraper.
        team = request[TEAM].name if request[TEAM].models != [] else ""
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=self._runtime.metrics.exposition(team), headers=headers)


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
    """Return the client's name, which is the first product in its User-Agent, without the version."""
    return well_formed(request.headers.get("User-Agent", "").partition("/")[0][:40])


def _header_if_like(pattern: re.Pattern[str], request: web.Request, name: str) -> str:
    """Return a header that is passed on and logged, or nothing if it is malformed."""
    return value if pattern.fullmatch(value := request.headers.get(name, "")) else ""


def _is_long(request: web.Request) -> bool:
    return request.content.total_bytes >= _SHORT_BODY


async def _in_a_thread_if(is_long: bool, read: Callable[[], T]) -> T:
    """Read in a thread only if the work is long, because going to a thread and back costs more than a short read."""
    return await in_a_thread(read) if is_long else read()
