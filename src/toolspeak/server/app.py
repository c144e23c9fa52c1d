"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from toolspeak.apis.chat import CHAT
from toolspeak.apis.wire import Api, Reply, decode_json
from toolspeak.errors import NotFoundError, SetupError, TooLargeError
from toolspeak.server.backend import Backend
from toolspeak.server.guards import Guards
from toolspeak.server.responder import Patience, Responder, as_reportable, error_response, json_response
from toolspeak.turns.model import ServedModel
from toolspeak.turns.turn import Turn, TurnSettings

MAX_BODY = 64 << 20
_OPEN_ROUTES = ("/health",)


@dataclass(frozen=True)
class GatewaySettings:
    turn: TurnSettings = TurnSettings()
    guards: Guards = Guards()
    patience: Patience = Patience()


class Gateway:
    def __init__(self, backend: Backend, settings: GatewaySettings) -> None:
        self._backend = backend
        self._settings = settings
        self._started = int(time.time())

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[str]:
        """Serve for the length of the block, which is given the base URL."""
        app = web.Application(middlewares=[self._guarded], client_max_size=MAX_BODY)
        app.router.add_post("/v1/chat/completions", partial(self._complete, CHAT))
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{name:.+}", self._models)
        app.router.add_get("/health", self._health)
        # Cancelling the handler of a client that has hung up is what stops the engine.
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port, backlog=1024).start()
            except OSError as error:
                raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from error
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        api = CHAT
        try:
            self._settings.guards.check_browser(request)
            if request.path not in _OPEN_ROUTES:
                self._settings.guards.check_key(request)
            if (request.content_length or 0) > MAX_BODY:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return error_response(api, TooLargeError(f"the request is larger than the limit of {MAX_BODY >> 20} MiB"))
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
            return error_response(api, NotFoundError(f"there is no route {request.method} {request.path}"))
        except Exception as error:
            return error_response(api, as_reportable(error))

    async def _complete(self, api: Api, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        model = await self._backend.model()

        def prepare() -> tuple[Turn, Reply]:
            asked, reply = api.read(decode_json(body), model.name)
            return Turn(model, asked, self._settings.turn), reply

        turn, reply = await asyncio.to_thread(prepare)
        return await Responder(request, api, reply, self._settings.patience).send(turn.events())

    async def _models(self, request: web.Request) -> web.Response:
        entry = self._entry(await self._backend.model())
        return json_response(entry if "name" in request.match_info else {"object": "list", "data": [entry]})

    async def _health(self, _: web.Request) -> web.Response:
        await self._backend.model()
        return json_response({"status": "ok"})

    def _entry(self, model: ServedModel) -> dict[str, Any]:
        return {
            "id": model.name,
            "object": "model",
            "created": self._started,
            "owned_by": "toolspeak",
            "context_length": model.facts.context,
            "format": model.family.name,
        }
