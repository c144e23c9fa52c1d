"""A Chat API that says whatever a test tells it to, and providers as strict as their documented contracts."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.gateway import gateway_for, in_background
from tests.support.scripted_engine import Die, Pause

KEY = "sk-the-upstreams-secret"


@dataclass
class Error:
    status: int
    message: str | dict | list
    """Anything but text is the whole body."""
    headers: dict = field(default_factory=dict)


@dataclass
class Finish:
    reason: str


def text(value, name="content", size=4):
    return [{name: value[start : start + size]} for start in range(0, len(value), size)]


def native(name="tides", arguments='{"harbor": "Ellery"}', index=0, call_id="theirs", **more):
    first = {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": ""}, **more}
    rest = [{"index": index, "function": piece} for piece in text(arguments, "arguments")]
    return [{"tool_calls": [piece]} for piece in (first, *rest)]


class ScriptedProvider:
    """A script is an error, or a list of deltas, raw bytes for the wire, pauses, `Die` and a `Finish`."""

    def __init__(self, *cards, base="/v1"):
        self.cards = list(cards) or [{"id": "model"}]
        self.base, self.requests, self.headers, self.hung_up = base, [], [], 0
        self.scripts = []
        self.listing_status = 200
        self.script_for = lambda body: self.scripts.pop(0)

    def play(self, *scripts):
        self.scripts, self.requests = list(scripts), []

    def fault_in(self, body):
        return None

    @asynccontextmanager
    async def listening(self):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_get(f"{self.base}/models", self._models)
        app.router.add_post(f"{self.base}/chat/completions", self._complete)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{self.base}"
        finally:
            await runner.cleanup()

    async def _models(self, _):
        if self.listing_status != 200:
            return web.json_response({"error": {"message": "not now"}}, status=self.listing_status)
        return web.json_response({"data": self.cards}) if self.cards else web.Response(status=404)

    async def _complete(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(dict(request.headers))
        script = Error(400, fault) if (fault := self.fault_in(body)) else self.script_for(body)
        if isinstance(script, Error):
            error = {"error": {"message": script.message}} if isinstance(script.message, str) else script.message
            return web.json_response(error, status=script.status, headers=script.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            await response.prepare(request)
            await self._play(request, response, text(script) if isinstance(script, str) else script)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up += 1
        return response

    async def _play(self, request, response, steps):
        async def send(**chunk):
            await response.write(b"data: %b\n\n" % json.dumps(chunk).encode())

        reason = "stop"
        for step in steps:
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
            elif isinstance(step, bytes):
                await response.write(step)
            elif isinstance(step, Finish):
                reason = step.reason
            elif step is Die:
                request.transport.close()
                return
            else:
                await send(choices=[{"index": 0, "delta": step, "finish_reason": None}])
        if reason:
            await send(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 60}}
            await send(choices=[], usage=usage)
            await response.write(b"data: [DONE]\n\n")


class StrictProvider(ScriptedProvider):
    """It thinks and calls a tool at each step, though every fifth has no thought, and wants each of its own back."""

    def __init__(self, card):
        super().__init__(card)
        self.said, self.refusals = [], []
        self.script_for = self._step

    def _step(self, body):
        number = len(self.said)
        thought = "" if number % 5 == 4 else f"Thought {number}.\n"
        deltas, fields = self.thinking(thought, number)
        call_id, arguments = self.call_id(number), f'{{"harbor":  "H{number}", "days": 1}}'
        function = {"name": "tides", "arguments": arguments}
        self.said.append({**fields, "tool_calls": [{"id": call_id, "type": "function", "function": function}]})
        return [*deltas, *native("tides", arguments, call_id=call_id), Finish("tool_calls")]

    def thinking(self, thought, number):
        return text(thought, "reasoning_content") or [{"reasoning_content": ""}], {"reasoning_content": thought}

    def call_id(self, number):
        return f"call_00_x{number}"

    def fault_in(self, body):
        messages = body["messages"]
        turns = [(index, message) for index, message in enumerate(messages) if message["role"] == "assistant"]
        for index, message in turns:
            answered = [later.get("tool_call_id") for later in messages[index + 1 :]][: len(message["tool_calls"])]
            unanswered = answered != [call["id"] for call in message["tool_calls"]]
            if fault := "a call has no result" if unanswered else self.fault_in_turn(index, message):
                self.refusals.append(fault)
                return fault
        return None


class DeepSeek(StrictProvider):
    def __init__(self, owner="deepseek"):
        super().__init__({"id": "deepseek-reasoner", "owned_by": owner})

    def fault_in_turn(self, index, message):
        return "reasoning_content" not in message and "The `reasoning_content` in thinking mode must be passed back."


class Moonshot(StrictProvider):
    def __init__(self, owner="moonshot"):
        super().__init__({"id": "kimi-k2.6", "owned_by": owner})

    def call_id(self, number):
        return f"functions.tides:{number}"

    def fault_in(self, body):
        if not isinstance(body.get("thinking", {}), dict) or {"thinking", "reasoning_effort"} <= body.keys():
            self.refusals.append("thinking")
            return "invalid thinking"
        return super().fault_in(body)

    def fault_in_turn(self, index, message):
        if not all(re.fullmatch(r"functions\.\w+:\d+", call["id"]) for call in message["tool_calls"]):
            return "invalid tool call id"
        missing = (
            f"thinking is enabled but reasoning_content is missing in assistant tool call message at index {index}"
        )
        return not message.get("reasoning_content") and missing


class OpenRouter(StrictProvider):
    def __init__(self):
        super().__init__({"id": "anthropic/claude", "canonical_slug": "anthropic/claude"})

    def thinking(self, thought, number):
        if not thought:
            return [{"reasoning": None, "reasoning_details": []}], {"reasoning_details": []}
        kind = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        sealed = {"type": "reasoning.encrypted", "data": f"sealed{number}", "id": f"rs_{number}", "index": 1}
        deltas = [{"reasoning": piece["text"], "reasoning_details": [kind | piece]} for piece in text(thought, "text")]
        deltas += [{"reasoning": None, "reasoning_details": [kind | {"signature": f"signed{number}"}, sealed]}]
        details = [kind | {"text": thought, "signature": f"signed{number}"}, sealed]
        return deltas, {"reasoning": thought, "reasoning_details": details}

    def fault_in_turn(self, index, message):
        known = [said["reasoning_details"] for said in self.said]
        return message.get("reasoning_details") not in known and "Invalid `signature` in `thinking` block"


@contextmanager
def gateway_over(provider, **options):
    with (
        in_background(provider.listening()) as url,
        gateway_for((), provider, upstream=url, upstream_key=KEY, **options) as gateway,
    ):
        yield gateway
