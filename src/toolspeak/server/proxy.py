"""The engine's own routes that only read or generate, which are passed on as they are."""

import asyncio
from typing import Any

from aiohttp import web

from toolspeak.backends.engine.adapters.discovery import Listed
from toolspeak.backends.transport import Transport
from toolspeak.errors import EngineError, NotFoundError

_WITH_OR_WITHOUT_V1 = ("/completions", "/embeddings", "/rerank", "/reranking")
POSTED = (
    *(prefix + path for path in _WITH_OR_WITHOUT_V1 for prefix in ("", "/v1")),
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


def addressed(listed: Listed, path: str, body: dict[str, Any]) -> tuple[Transport, str, Any]:
    """llama-server takes any name, and has routes of its own without `/v1`. Other engines do neither."""
    if listed.is_llama:
        return listed.transport, path, body
    return listed.transport, f"/v1{path}" if path in _WITH_OR_WITHOUT_V1 else path, {**body, "model": listed.name}


async def pass_on(request: web.Request, client: Transport, path: str, body: Any, patience: float) -> web.StreamResponse:
    """None of the client's headers go along. `patience` is for a client that has stopped reading."""
    query = {name: request.query[name] for name in ("autoload",) if name in request.query}
    response = None
    try:
        async with client.exchange(path, body, query) as answer:
            if answer.status == 401:
                raise client.failure(answer.status, b"")
            kind = answer.headers.get("Content-Type", "application/json")
            headers = {"Content-Type": kind, "X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
            response = web.StreamResponse(status=answer.status, headers=headers)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                async with asyncio.timeout(patience):
                    await response.write(chunk)
    except (EngineError, ConnectionError, TimeoutError):
        if response is None:
            raise
        # Only a broken connection tells the client that the body is not whole.
        if request.transport:
            request.transport.abort()
    return response
