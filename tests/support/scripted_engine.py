"""A server that speaks llama-server's protocol and writes whatever a test tells it to. It ignores grammars."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from tests.support.stand_ins import KIMI_TOKENS


@dataclass
class Pause:
    seconds: float


class Spelled(str):
    """Text that comes as ordinary tokens, even where it spells a special one."""


class Die:
    """Drop the connection."""


@dataclass
class Refuse:
    status: int
    error: dict


def prompt_segments(body):
    prompt = body["prompt"]
    segments = prompt["prompt_string"] if isinstance(prompt, dict) else prompt
    assert isinstance(segments, str) or "multimodal_data" not in prompt
    return [segments] if isinstance(segments, str) else segments


class ScriptedEngine:
    """A script is text, or a list of text, raw bytes for the wire, and the steps above."""

    def __init__(self, template, special=KIMI_TOKENS, context=1 << 20, name="kimi-k2-thinking"):
        self.props = {"chat_template": template, "model_alias": name, "default_generation_settings": {"n_ctx": context}}
        self.special = list(special)
        self.scripts = []
        self.script_for = lambda prompt: self.scripts.pop(0)
        self.requests = []
        self.headers = []
        self.running = 0
        self.hung_up = 0
        self.loading = False
        self.has_another_client = False
        self.keeps_requests = True

    def play(self, *scripts):
        self.scripts, self.requests, self.headers = list(scripts), [], []

    @property
    def prompts(self):
        return ["".join(prompt_segments(body)) for body in self.requests]

    def pieces(self, text):
        if isinstance(text, Spelled):
            return re.findall(".{1,4}", text, re.DOTALL)
        parts = re.split(f"({'|'.join(map(re.escape, self.special))})", text)
        return [piece for part in parts for piece in ([part] if part in self.special else self.pieces(Spelled(part)))]

    def token(self, piece):
        return 1000 + self.special.index(piece) if piece in self.special else 1

    def routes(self):
        return [
            web.get("/props", self._props),
            web.post("/tokenize", self._tokenize),
            web.post("/completion", self._complete),
            web.get("/slots", self._slots),
        ]

    @asynccontextmanager
    async def listening(self, port=0):
        app = web.Application(client_max_size=1 << 30)
        app.add_routes(self.routes())
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _props(self, _):
        if self.loading:
            return web.json_response({"error": {"code": 503, "message": "Loading model"}}, status=503)
        return web.json_response(self.props)

    async def _slots(self, _):
        return web.json_response([{"is_processing": bool(self.running or self.has_another_client)}])

    async def _tokenize(self, request):
        return self.tokenized(await request.json())

    def tokenized(self, body):
        parts = body["content"] if isinstance(body["content"], list) else [body["content"]]
        parts = parts if body.get("parse_special", True) else map(Spelled, parts)
        pieces = [piece for part in parts for piece in self.pieces(part)]
        tokens = [{"id": self.token(p), "piece": p} if body.get("with_pieces") else self.token(p) for p in pieces]
        # No ordinary token spells a whole tag, however short.
        return web.json_response({"tokens": tokens * 2 if tokens == [1] else tokens})

    async def _complete(self, request):
        body = await request.json()
        if self.keeps_requests:
            self.requests.append(body)
            self.headers.append(request.headers)
        prompt = self.prompt_of(body)
        script = self.script_for(prompt)
        if isinstance(script, Refuse):
            return web.json_response({"error": script.error}, status=script.status)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.running += 1
        try:
            await response.prepare(request)
            await self._play(
                request, response, body, len(prompt) // 4, script if isinstance(script, list) else [script]
            )
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up += 1
        finally:
            self.running -= 1
        return response

    async def _play(self, request, response, body, prompt_tokens, steps):
        async def send(event):
            await response.write(b"data: " + json.dumps(event).encode() + b"\n\n")

        count, limit = 0, self.limit_of(body)
        for step in steps:
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
            elif isinstance(step, bytes):
                await response.write(step)
            elif step is Die:
                request.transport.close()
                return
            else:
                for piece in self.pieces(step):
                    count += 1
                    await send(self.piece_event(body, piece, count, prompt_tokens))
                    if count == limit:
                        await send(self.last_event(count, prompt_tokens, limited=True))
                        return
        await send(self.last_event(count + 1, prompt_tokens, limited=False))

    def prompt_of(self, body):
        return "".join(prompt_segments(body))

    def limit_of(self, body):
        return body["n_predict"]

    def piece_event(self, body, piece, count, prompt_tokens):
        shown = piece if piece not in self.special or piece in body["preserved_tokens"] else ""
        counts = {"tokens_predicted": count, "tokens_evaluated": prompt_tokens}
        return {"content": shown, "tokens": [self.token(piece)], "stop": False, **counts}

    def last_event(self, count, prompt_tokens, limited):
        counts = {"tokens_predicted": count, "tokens_evaluated": prompt_tokens, "timings": {"cache_n": 3}}
        return {"content": "", "tokens": [], "stop": True, "stop_type": "limit" if limited else "eos", **counts}
