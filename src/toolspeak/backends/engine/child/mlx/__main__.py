"""The MLX process: python -m toolspeak.backends.engine.child.mlx FOLDER NAME PORT CONTEXT TRUST.

MLX's streams and random state belong to a thread, so the main thread loads the model and runs each job in turn. Another
thread serves HTTP, and so answers while a long prompt is being read.
"""

import asyncio
import hmac
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from toolspeak.backends.engine.child.mlx.model import CancelledError, MlxModel
from toolspeak.backends.engine.child.mlx.wire import OWNER, Job, TokenizerFacts, Update
from toolspeak.backends.engine.child.process import KEY_VARIABLE

Jobs = SimpleQueue[tuple[Job, Callable[[Update], None], Event]]


class _Routes:
    def __init__(self, model: MlxModel, card: dict[str, Any], jobs: Jobs) -> None:
        self._model, self._card, self._jobs = model, card, jobs

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded], client_max_size=1 << 30)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/tokenizer", self._tokenizer)
        app.router.add_post("/encode", self._encode)
        app.router.add_post("/generate", self._generate)
        return app

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, f"Bearer {os.environ[KEY_VARIABLE]}".encode()):
            raise web.HTTPUnauthorized
        return await handler(request)

    async def _models(self, _: web.Request) -> web.Response:
        return _json({"data": [self._card]})

    async def _tokenizer(self, _: web.Request) -> web.Response:
        tokenizer = self._model.tokenizer
        added = tuple(token.content for token in tokenizer.added_tokens_decoder.values() if token.content.strip())
        return _json(TokenizerFacts(tokenizer.bos_token or "", tokenizer.eos_token or "", added))

    async def _encode(self, request: web.Request) -> web.Response:
        texts, adds = msgspec.json.decode(await request.read(), type=tuple[list[str], bool])
        return _json([self._model.tokenizer.encode(text, add_special_tokens=adds) for text in texts])

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        job, loop = msgspec.json.decode(await request.read(), type=Job), asyncio.get_running_loop()
        updates, has_left = asyncio.Queue[Update](), Event()

        def send(update: Update) -> None:
            if has_left.is_set():
                raise CancelledError
            loop.call_soon_threadsafe(updates.put_nowait, update)

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            self._jobs.put((job, send, has_left))
            await response.prepare(request)
            while True:
                update = await updates.get()
                await response.write(b"data: " + msgspec.json.encode(update) + b"\n\n")
                if update.stop or update.error:
                    return response
        except ConnectionError:
            return response
        finally:
            has_left.set()


def _json(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")


def main(folder: str, name: str, port: str, context: str, trust: str) -> None:
    try:
        model = MlxModel(Path(folder), int(context), bool(trust))
    except (
        Exception
    ) as error:  # mlx-lm and transformers raise errors of many kinds, and the gateway shows our last words.
        hint = " If you trust its makers, pass --trust-remote-code." if "trust_remote_code" in str(error) else ""
        sys.exit(f"mlx-lm cannot load {folder}: {error}{hint}")
    jobs = Jobs()
    card = {"id": name, "owned_by": OWNER, "root": folder, "max_model_len": model.context}
    options = {"host": "127.0.0.1", "port": int(port), "handle_signals": False, "handler_cancellation": True}
    server = Thread(target=web.run_app, args=[_Routes(model, card, jobs).application()], kwargs=options, daemon=True)
    server.start()
    while True:
        job, send, has_left = jobs.get()
        try:
            if not has_left.is_set():
                model.run(job, send)
        except Exception as error:
            traceback.print_exc()
            with suppress(CancelledError):
                send(Update(error=str(error) or repr(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
