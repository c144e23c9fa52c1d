"""Passes requests on, unchanged, to those of the engine's own routes that only read or generate."""

import asyncio

from aiohttp import web

from toolspeak.backends.protocol import OPENAI_PATHS, ProxyTarget
from toolspeak.errors import EngineError, NotFoundError

POSTED = (
    *(prefix + path for path in OPENAI_PATHS for prefix in ("", "/v1")),
    *("/completion", "/infill", "/embedding", "/tokenize", "/detokenize"),
)
READ = ("/props", "/lora-adapters")

_KEPT_BACK = {
    "slots": "it shows other users' text or changes the engine",
    "stream": "it shows other users' text",
    "streams": "it shows other users' text",
    "props": "it changes the engine",
    "models": "it changes the engine",
    "lora-adapters": "it changes the engine; the request's `lora` field works",
    "tools": "it runs tools",
    "cors-proxy": "it fetches from other hosts",
    "apply-template": "its prompt is not the one that toolspeak sends, which `toolspeak render` shows",
    "audio": "toolspeak does not take audio",
}


def no_such_route(request: web.Request) -> NotFoundError:
    reason = _KEPT_BACK.get(request.path.removeprefix("/v1/").lstrip("/").partition("/")[0])
    more = f"; the engine's own is not passed on, because {reason}" if reason else ""
    return NotFoundError(f"there is no route {request.method} {request.path}{more}")


async def pass_on(request: web.Request, target: ProxyTarget, stuck_seconds: float) -> web.StreamResponse:
    """Relay a request without the client's headers. A client that stops reading is dropped after `stuck_seconds`."""
    query = {name: request.query[name] for name in ("autoload",) if name in request.query}
    response = None
    try:
        async with target.transport.exchange(target.path, target.body, query) as answer:
            if answer.status == 401:
                raise target.transport.failure(answer.status, b"")
            kind = answer.headers.get("Content-Type", "application/json")
            headers = {"Content-Type": kind, "X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
            if answer.status != 200:
                error = target.transport.secrets.hidden(await answer.read())
                return web.Response(status=answer.status, headers=headers, body=error)
            response = web.StreamResponse(status=answer.status, headers=headers)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                async with asyncio.timeout(stuck_seconds):
                    await response.write(chunk)
    except (EngineError, ConnectionError, TimeoutError):
        if response is None:
            raise
        # Only a broken connection tells the client that the body is not whole.
        if request.transport:
            request.transport.abort()
    return response
