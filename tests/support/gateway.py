"""Runs servers on an event loop of their own, so that tests can use ordinary blocking clients."""

import asyncio
import json
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.samples import user
from toolspeak.config import Config
from toolspeak.server.launch import Server
from toolspeak.server.streaming import Timeouts


@cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@contextmanager
def in_background(manager):
    value = asyncio.run_coroutine_threadsafe(manager.__aenter__(), _loop()).result(120)
    try:
        yield value
    finally:
        asyncio.run_coroutine_threadsafe(manager.__aexit__(None, None, None), _loop()).result(120)


@dataclass
class Answer:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        return [json.loads(line[5:]) for line in self.text.split("\n") if line.startswith("data: {")]


@dataclass
class Gateway:
    url: str
    engine: object = None
    patience: float = 120

    @cached_property
    def openai(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key="key", max_retries=0, _strict_response_validation=True)

    @cached_property
    def anthropic(self):
        return anthropic.Anthropic(base_url=self.url, api_key="key", max_retries=0, _strict_response_validation=True)

    def http(self, path, body=None, headers=None, method=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            response = urllib.request.urlopen(request, timeout=self.patience)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Answer(response.status, dict(response.headers), response.read().decode())

    def post_chat(self, **fields):
        return self.http("/v1/chat/completions", {"messages": [user()], **fields})

    def chat(self, stream=False, messages=None, **fields):
        """One turn through the OpenAI SDK; a stream is folded by the SDK's own accumulator."""
        request = {"model": "any", "messages": messages or [user()], "extra_body": fields}
        if not stream:
            return self.openai.chat.completions.create(**request)
        state = ChatCompletionStreamState()
        for chunk in self.openai.chat.completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        ):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot


def summary(completion):
    """Reasoning, content, calls and finish reason."""
    message = completion.choices[0].message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    return getattr(message, "reasoning_content", ""), message.content or "", calls, completion.choices[0].finish_reason


@contextmanager
def gateway_for(engine_url, engine=None, timeouts=Timeouts(), **options):
    with in_background(Server(Config(**{"engine": engine_url or (), "port": 0, **options}), timeouts).running()) as url:
        yield Gateway(url, engine)


@contextmanager
def scripted_gateway(engine, **options):
    with in_background(engine.listening()) as engine_url, gateway_for(engine_url, engine, **options) as gateway:
        yield gateway
