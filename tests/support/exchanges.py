"""Plays the exchanges in `exchanges.jsonl`. They were rebuilt from public reports, and are model-written.

Each has a request, what the model writes at each attempt, and what to expect in words. The last attempt repeats.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.support.dialects import tokens_of
from tests.support.gateway import Answer, scripted_gateway
from tests.support.scripted_engine import ScriptedEngine
from tests.support.scripted_provider import Error, Finish, ScriptedProvider, gateway_over, native, text
from tests.support.vendor import template

_LINES = Path(__file__).with_name("exchanges.jsonl").read_text("utf-8").splitlines()
EXCHANGES = {exchange["id"]: exchange for exchange in map(json.loads, _LINES)}


@dataclass
class Played:
    answer: Answer
    asked: list
    """The prompts that the engine was sent, or the bodies that the upstream was sent."""
    record: dict

    @property
    def reasoning(self):
        return self._text("reasoning_content")

    @property
    def content(self):
        return self._text("content")

    @property
    def calls(self):
        """Each call as a name and its arguments. Calls go out whole, even in a stream."""
        functions = [call["function"] for message in self._messages for call in message.get("tool_calls") or ()]
        return [(function["name"], json.loads(function["arguments"])) for function in functions]

    def _text(self, field):
        return "".join(message.get(field) or "" for message in self._messages)

    @property
    def _messages(self):
        assert self.answer.status == 200, self.answer.text
        if self.answer.events:
            return [choice["delta"] for event in self.answer.events for choice in event["choices"]]
        return [self.answer.json["choices"][0]["message"]]


def play(name, **changes):
    """`changes` replace fields of the request."""
    exchange = EXCHANGES[name]
    is_upstream = exchange.get("upstream")
    server = _upstream(exchange) if is_upstream else _engine(exchange)
    with gateway_over(server) if is_upstream else scripted_gateway(server) as gateway:
        answer = gateway.http(exchange["route"], exchange["body"] | changes)
        return Played(answer, server.requests if is_upstream else server.prompts, gateway.http("/turns").json[0])


def _written(exchange, attempt):
    writes = exchange["engine_writes"]
    return writes[min(attempt, len(writes)) - 1]


def _engine(exchange):
    name = exchange["template"].removesuffix(".jinja")
    source = template(name)
    if edit := exchange.get("template_edit"):
        assert edit[0] in source
        source = source.replace(*edit)
    engine = ScriptedEngine(source, special=tokens_of(name))
    engine.script_for = lambda _: _written(exchange, len(engine.requests))
    return engine


def _upstream(exchange):
    provider, refuses = ScriptedProvider(), exchange.get("refuses")

    def script_for(body):
        if refuses and eval(refuses["when"], {"body": body, "prompts": provider.requests}):
            in_the_stream = b"data: %b\n\n" % json.dumps({"error": refuses["error"]}).encode()
            is_in_the_stream = refuses["status"] == 200
            return (
                [in_the_stream, Finish("")]
                if is_in_the_stream
                else Error(refuses["status"], refuses["error"]["message"])
            )
        message = _written(exchange, len(provider.requests))
        deltas = [
            piece for field in ("reasoning_content", "content") for piece in text(message.get(field) or "", field)
        ]
        for index, call in enumerate(message.get("tool_calls", ())):
            deltas += native(**call["function"], index=index, call_id=call["id"])
        return [*deltas, Finish("tool_calls" if message.get("tool_calls") else "stop")]

    provider.script_for = script_for
    return provider
