"""Describes the outside of toolspeak as plain data, so that it can be compared with that of a release.

`python -m tests.support.surface FOLDER`, run on a release, writes that release's snapshot, its format files and a
journal that it made. The tests only ask that nothing in those files has been lost.
"""

import inspect
import json
import shutil
import sqlite3
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import click
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

import toolspeak
from tests.support.dialects import model_writes
from tests.support.gateway import scripted_gateway
from tests.support.real_engines import wait_until
from tests.support.requests import K25_LIKE
from tests.support.samples import TOOLS, kimi_call, kimi_section, user
from tests.support.scripted_engine import Die, Pause, ScriptedEngine
from tests.support.scripted_provider import OpenRouter, gateway_over
from tests.support.sdk_clients import chat_step, responses_tools
from tests.support.vendor import template_folder
from toolspeak.cli import main
from toolspeak.formats import FORMATS
from toolspeak.formats.files import to_toml

LEARNED = "ByteDance-Seed-OSS"
_TWICE = (
    *("POST /chat/completions", "POST /responses", "POST /messages", "POST /messages/count_tokens"),
    *("POST /chat/completions/input_tokens", "POST /responses/input_tokens", "GET /responses/x", "DELETE /responses/x"),
    *("GET /models", "GET /models/a/b", "GET /health"),
    *("POST /completions", "POST /embeddings", "POST /rerank", "POST /reranking"),
)
ROUTES = (
    *(route.replace(" ", f" {prefix}") for route in _TWICE for prefix in ("", "/v1")),
    *("POST /completion", "POST /infill", "POST /embedding", "POST /tokenize", "POST /detokenize"),
    *("GET /props", "GET /lora-adapters", "GET /metrics", "GET /", "GET /inspector/main.js", "GET /inspector/news"),
    *("GET /turns", "GET /turns/x", "GET /turns/x/case", "GET /slots", "POST /props"),
)


def public_names():
    def parameters(function):
        described = inspect.signature(function).parameters.values()
        return {p.name: [place, p.kind.name, repr(p.default)] for place, p in enumerate(described)}

    def described(thing):
        if inspect.isfunction(thing):
            return parameters(thing)
        if not inspect.isclass(thing):
            return {member.__name__: True for member in thing.__args__}
        if issubclass(thing, Exception):
            return {"bases": {base.__name__: True for base in thing.__mro__}, "code": getattr(thing, "code", None)}
        members = {name: member for name, member in vars(thing).items() if not name.startswith("_")}
        return {
            "()": parameters(thing),
            **{name: parameters(member) if inspect.isfunction(member) else True for name, member in members.items()},
        }

    return {name: described(getattr(toolspeak, name)) for name in toolspeak.__all__}


def commands():
    def described(parameter):
        facts = parameter.to_info_dict()
        kept = {name: facts.get(name) for name in ("opts", "envvar", "multiple", "nargs", "required", "is_flag")}
        choices = dict.fromkeys(facts["type"].get("choices", ()), True)
        limits = {name: facts["type"].get(name) for name in ("min", "max")}
        default = facts["default"] if type(facts["default"]) in (int, float, str) else None
        return {**kept, **limits, "choices": choices, "default": default}

    def listed_in_help(name, command):
        text = CliRunner().invoke(main, [name, "--help"]).stdout
        return {flag: flag in text for p in command.params if isinstance(p, click.Option) for flag in p.opts}

    return {
        name: {"parameters": {p.name: described(p) for p in command.params}, "help": listed_in_help(name, command)}
        for name, command in main.commands.items()
    }


def shape(value):
    """Replace each JSON value by its type, and each list by the union of its items."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return {"[]": _union([shape(item) for item in value])}
    return {"number" if type(value) in (int, float) else type(value).__name__: True}


def _union(shapes):
    keys = {key for each in shapes for key in each}
    members = {key: [each[key] for each in shapes if key in each] for key in sorted(keys)}
    return {key: True if found[0] is True else _union(found) for key, found in members.items()}


def _run_some_turns(gateway):
    faulty = "Look.</think>" + kimi_section(kimi_call(arguments='{"days": 1}'))
    gateway.engine.play(faulty, kimi_call(), "Enough.</think>At six.", ["Hm", Die])
    history = [user()]
    while chat_step(gateway, history, TOOLS, True, "06:10"):
        pass
    gateway.post_chat()
    gateway.post_chat(n=2)


def _served(gateway):
    turns = gateway.http("/turns").json
    paths = [f"/turns/{turn['id']}{more}" for turn in turns for more in ("", "/case")]
    answers = {path: gateway.http(path) for path in paths}
    return {"/turns": turns, **{path: answer.json for path, answer in answers.items() if answer.status == 200}}


def http():
    with scripted_gateway(ScriptedEngine(K25_LIKE)) as gateway:
        _run_some_turns(gateway)
        served = _served(gateway)
        shapes = {path: shape(gateway.http(path).json) for path in ("/v1/models", "/health", "/inspector/news")}
        shapes["/turns"] = shape(served.pop("/turns"))
        shapes["/turns/ID"] = shape([turn for path, turn in served.items() if not path.endswith("/case")])
        shapes["/turns/ID/case"] = shape([turn for path, turn in served.items() if path.endswith("/case")])
        metrics = {
            family.name: {"type": family.type, "labels": {name: True for s in family.samples for name in s.labels}}
            for family in text_string_to_metric_families(gateway.http("/metrics").text)
        }
        routes, gateway.engine.script_for = {}, lambda _: "a"
        for route in ROUTES:
            method, path = route.split()
            answer = gateway.http(
                path,
                {"content": "a", "prompt": "a", "n_predict": 1, "preserved_tokens": []} if method == "POST" else None,
                method=method,
            )
            routes[route] = [answer.status, "there is no route" in answer.text]
    return {"json": shapes, "metrics": metrics, "routes": routes}


SECTIONS = {"names": public_names, "commands": commands, "http": http}


def _format_files():
    learned = CliRunner().invoke(main, ["learn", str(template_folder() / f"{LEARNED}.jinja")]).stdout
    example = {"file": learned[learned.index("version = 1") :], "output": model_writes(LEARNED, 0, {"harbor": "Å"})}
    return {"built_in": {name: to_toml(format) for name, format in FORMATS.items()}, "learned": example}


def _journal(path):
    """Write a journal with turns of both backends, a chain of stored responses, and a turn that was still running."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        live, provider, over_upstream = Path(folder, "journal"), OpenRouter(), [user()]
        with gateway_over(provider, journal=live) as gateway:
            chat_step(gateway, over_upstream, TOOLS, False, "06:10")
        with scripted_gateway(ScriptedEngine(K25_LIKE), journal=live) as gateway:
            _run_some_turns(gateway)
            gateway.engine.play("A stored thought.</think>" + kimi_section(), [Pause(1), "</think>Late."])
            stored = gateway.http("/v1/responses", {"input": "When?", "tools": responses_tools(TOOLS)}).json
            served = _served(gateway) | {
                f"/v1/responses/{stored['id']}": gateway.http(f"/responses/{stored['id']}").json
            }
            late = pool.submit(gateway.post_chat)
            wait_until(lambda: gateway.engine.running and gateway.http("/turns").json)
            with closing(sqlite3.connect(live)) as source, closing(sqlite3.connect(path)) as copy:
                source.backup(copy)
                copy.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM;")
            late.result()
        answer = {"type": "function_call_output", "call_id": stored["output"][-1]["call_id"], "output": "06:10"}
        chained = {"previous_response_id": stored["id"], "input": [answer], "tools": responses_tools(TOOLS)}
        with scripted_gateway(
            ScriptedEngine(K25_LIKE), journal=Path(shutil.copy(path, Path(folder, "copy")))
        ) as gateway:
            gateway.engine.play("Enough.</think>Done.")
            gateway.http("/v1/responses", chained)
    return {
        "served": served,
        "chained_request": chained,
        "chained_prompt": gateway.engine.prompts[0],
        "upstream_history": over_upstream,
        "upstream_said": provider.said,
    }


def write_snapshot(folder):
    folder.mkdir(parents=True)
    files = {
        "surface.json": {name: describe() for name, describe in SECTIONS.items()},
        "formats.json": _format_files(),
        "journal.json": _journal(folder / "journal.db"),
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")


if __name__ == "__main__":
    write_snapshot(Path(sys.argv[1]))
