"""Ways for a run to go wrong. Each plays on a gateway of its own, and ends in a turn that has that kind of problem."""

import json
import socket
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.gateway import scripted_gateway
from tests.support.real_engines import wait_until
from tests.support.samples import TOOLS, assistant, kimi_call, kimi_section, result, tool_with, user
from tests.support.scripted_engine import Die, Pause, Refuse, ScriptedEngine
from tests.support.vendor import template
from toolspeak.server.streaming import Timeouts
from toolspeak.text import shared_length

CHAT = "/v1/chat/completions"
LONG_RULES = "Follow the rules of the harbour. " * 200


class CachingEngine(ScriptedEngine):
    """It reports as cached what a prompt shares with the last one that it read."""

    def __init__(self, **options):
        super().__init__(template("Kimi-K2-Thinking"), **options)
        self.cache, self.keeps_requests, self._reading = "", False, ""

    def prompt_of(self, body):
        self._reading = super().prompt_of(body)
        return self._reading

    def last_event(self, *arguments, **options):
        cached, self.cache = shared_length(self.cache, self._reading) // 4, self._reading
        return {**super().last_event(*arguments, **options), "timings": {"cache_n": cached}}


def progress_event(processed, total):
    progress = {"total": total, "cache": 0, "processed": processed, "time_ms": 1}
    return b"data: %b\n\n" % json.dumps({"content": "", "prompt_progress": progress}).encode()


class Agent:
    def __init__(self, gateway, task="Fix the failing test.", name="tidebot", headers=None):
        self.gateway, self.headers = gateway, {"User-Agent": f"{name}/1.0", **(headers or {})}
        self.history = [{"role": "system", "content": "It is Monday. " + LONG_RULES}, user(task)]

    def step(self, *scripts, output="ok", **fields):
        self.gateway.engine.scripts = list(scripts)
        answer = self.gateway.http(CHAT, {"messages": self.history, "tools": TOOLS, **fields}, self.headers)
        if answer.status == 200 and not fields.get("stream"):
            message = answer.json["choices"][0]["message"]
            calls = message.get("tool_calls", ())
            self.history += [assistant(*calls, content=message["content"]), *(result(c["id"], output) for c in calls)]
        return answer

    def shell(self, command, output="ok", thought="Next."):
        return self.step(f"<think>{thought}</think>" + self.call(command), output=output)

    def call(self, command):
        number = sum(message["role"] == "tool" for message in self.history)
        return kimi_section(kimi_call("shell", json.dumps({"command": command}), number))

    @contextmanager
    def connected(self, *script):
        """A streamed step whose reply is never read. Leaving the block hangs up."""
        engine, body = self.gateway.engine, json.dumps({"messages": self.history, "tools": TOOLS, "stream": True})
        engine.scripts = [list(script)]
        with socket.create_connection(("127.0.0.1", int(self.gateway.url.rpartition(":")[2]))) as client:
            headers = {"Host": "localhost", "Content-Length": len(body), **self.headers}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            client.sendall(f"POST {CHAT} HTTP/1.1\r\n{lines}\r\n{body}".encode())
            wait_until(lambda: not engine.scripts)
            yield

    def turns(self):
        return self.gateway.http("/turns", None, self.headers).json


def _client_leaves(agent):
    with agent.connected(progress_event(512, 1700), Pause(60)):
        wait_until(lambda: agent.turns()[0]["progress"])


def _client_is_stuck(agent):
    endless = b'data: {"content": "%b", "tokens_predicted": 1}\n\n' % (b"x" * 60_000)
    with agent.connected(*[endless] * 300, Pause(60)):
        wait_until(lambda: agent.turns()[0]["outcome"] != "running")


def _engine_is_down(agent):
    agent.gateway.engine.loading = True
    agent.step()


def _too_long(agent):
    agent.history[-1]["content"] = "tide " * 4000
    agent.step()


def _prompt_changes(agent):
    agent.history[0]["content"] = agent.history[0]["content"].replace("Monday", "Tuesday")
    agent.shell("ls")


def _cache_is_lost_after_a_failure(agent):
    agent.step(Refuse(500, {"message": "out of memory"}))
    agent.gateway.engine.cache = ""
    agent.shell("ls")


def _run_is_rewritten(agent):
    agent.shell("ls", output="tide " * 1000)
    agent.step("Done.")
    agent.history.append(user("Thanks. And now?"))
    agent.step("More.")


def _steps(*commands, output=lambda number: "ok"):
    return lambda agent: [agent.shell(command, output(number)) for number, command in enumerate(commands)]


def _step(*scripts, **fields):
    return lambda agent: agent.step(*scripts, **fields)


@dataclass
class Mishap:
    kind: str
    play: object
    cause: str
    """A part of it, with the real numbers."""
    options: dict | None = None


_THOUGHT = "<think>" + " ".join(map(str, range(5000)))
_INVALID = kimi_call(arguments='{"days": 1}')
MISHAPS = {
    "client's limit": Mishap(
        "client-limit", _step(kimi_section(), max_tokens=9), "9 tokens was reached while the model was writing a call"
    ),
    "gateway's limit": Mishap("gateway-limit", _step(_THOUGHT), "the gateway's limit of 50 tokens", {"max_tokens": 50}),
    "engine's limit": Mishap(
        "engine-limit",
        _step(["Hello", b'data: {"stop": true, "stop_type": "limit", "tokens_predicted": 7}\n\n']),
        "after 7 tokens, while the model was writing its answer",
    ),
    "full context": Mishap("context-full", _step(_THOUGHT), "The context of 4,096 tokens filled up"),
    "long prompt": Mishap("prompt-too-long", _too_long, "the context holds 4,096"),
    "refusal": Mishap("refused", _step(stop=["a"] * 100), "the limit is 64 stop strings"),
    "engine down": Mishap("engine-down", _engine_is_down, "Loading model"),
    "engine dies": Mishap("engine-died", _step(["One two", Die]), "and 2 tokens: lost the connection"),
    "engine fails": Mishap("engine-failed", _step(Refuse(500, {"message": "out of memory"})), "out of memory"),
    "client leaves": Mishap("client-left", _client_leaves, "reading the prompt, at 512 of 1,700 tokens"),
    "client is stuck": Mishap(
        "client-stuck",
        _client_is_stuck,
        "stopped reading",
        {"timeouts": Timeouts(keep_alive=0.05, stuck_client=0.3), "no_loop_guard": True},
    ),
    "failed retries": Mishap("retries-failed", _step(*[kimi_call(arguments="{x")] * 3), "in 3 attempts"),
    "undeclared tool": Mishap(
        "undeclared-tool", _step(*[kimi_call("read_file")] * 3), "After 3 attempts the model still called read_file"
    ),
    "invalid call": Mishap("invalid-output", _step(_INVALID), "After 1 attempt a call", {"retries": 0}),
    "live call": Mishap(
        "live-call-failed",
        _step(kimi_call("submit", '{"a": 1}'), stream=True, tools=[tool_with({"required": ["b"]}, strict=True)]),
        "begun to go out",
        {"live_arguments": True},
    ),
    "failed continuation": Mishap("stalled", _step(*[""] * 4), "in each of 4 attempts"),
    "loop": Mishap("loop", _steps(*["pytest"] * 4), "called shell 3 times alike, with the same result"),
    "alternating loop": Mishap("loop", _steps(*["make", "make clean"] * 3, "make"), "shell and then shell 3 times"),
    "loop with numbers": Mishap(
        "loop", _steps(*["pytest"] * 4, output=lambda n: f"1 failed in {n * 7.31} s"), "differ only in numbers"
    ),
    "changed prompt": Mishap("prompt-changed", _prompt_changes, "The prompt changed at character"),
    "lost cache": Mishap("cache-lost", _cache_is_lost_after_a_failure, "the engine had lost it"),
    "rewritten run": Mishap("run-rewritten", _run_is_rewritten, "tokens were read again"),
    "refused grammar": Mishap(
        "grammar-refused", _step(Refuse(400, {"message": "Failed to parse grammar"}), "Fine."), "could not load"
    ),
}


@contextmanager
def played(mishap):
    """The gateway, after a sound first step and then the mishap."""
    with scripted_gateway(CachingEngine(context=4096), **mishap.options or {}) as gateway:
        agent = Agent(gateway)
        agent.shell("git status")
        mishap.play(agent)
        wait_until(lambda: agent.turns()[0]["outcome"] != "running")
        yield gateway
