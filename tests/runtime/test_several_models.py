"""Several engines, a real router, and llama-swap as its contract describes it."""

import logging
from contextlib import ExitStack

import pytest
from aiohttp import web
from click.testing import CliRunner

from tests.support.families import MODELS, turn
from tests.support.gateway import gateway_for, in_background, scripted_gateway, summary
from tests.support.real_engines import BUILDS, ENGINE_KEY, fetch, real_engine, wait_until
from tests.support.samples import ARGUMENTS, CALL, CALL_END, SECTION, SECTION_END, TOOLS, assistant, result, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.stand_ins import stand_in
from tests.support.vendor import template
from toolspeak.cli import main

KIMI, QWEN = "Kimi-K2-Thinking", "Qwen3.5-4B"
CALLED = [("tides", {"harbor": "Åmål"})]


def engine_of(family, name):
    engine = ScriptedEngine(template(family), special=MODELS[family].tokens, name=name)
    engine.script_for = lambda _: turn(family)
    return engine


def ask(gateway, model, history=None):
    return gateway.openai.chat.completions.create(model=model, messages=history or [user()], tools=TOOLS)


def followed(reply):
    call = reply.choices[0].message.tool_calls[0]
    return [user(), assistant(call.model_dump()), result(call.id)]


def test_each_engine_has_its_own_format_and_settings_and_history():
    engines = [engine_of(KIMI, "kimi"), engine_of(QWEN, "qwen"), engine_of(QWEN, "kimi")]
    with ExitStack() as stack, ExitStack() as last:
        urls = [
            holder.enter_context(in_background(e.listening()))
            for holder, e in zip((stack, stack, last), engines, strict=True)
        ]
        gateway = stack.enter_context(gateway_for(urls, max_tokens=500, models={"qwen": {"temperature": 0.25}}))
        names = ["kimi", "qwen", "kimi@" + urls[2].removeprefix("http://")]
        assert [(model.id, model.format) for model in gateway.openai.models.list()] == list(
            zip(names, ["kimi-k2", "qwen3-coder", "qwen3-coder"], strict=True)
        )
        first = ask(gateway, "kimi")
        for name, engine in zip(names, engines, strict=True):
            reply = ask(gateway, name, followed(first))
            assert (reply.model, summary(reply)[2]) == (name, CALLED)
            assert ("Thought 0." in engine.prompts[-1]) == (name == "kimi")
        assert [(e.requests[-1]["temperature"], e.requests[-1]["n_predict"]) for e in engines[:2]] == [
            (1, 500),
            (0.25, 500),
        ]

        for path, body in [
            ("/v1/chat/completions", {"model": "gpt"}),
            ("/v1/messages", {}),
            ("/tokenize", {"model": 5}),
        ]:
            answer = gateway.http(path, {"messages": [user()], **body})
            assert answer.status == 404 and answer.json["error"]["message"].endswith(", ".join(names))
        assert gateway.http("/v1/models/qwen").json["temperature"] == 0.25
        assert (
            'model = "qwen"'
            in CliRunner().invoke(main, ["config", "codex", "--url", gateway.url, "--model", "qwen"]).stdout
        )

        last.close()
        assert [gateway.post_chat(model=name).status for name in names] == [200, 200, 503]
        assert (gateway.http("/health").status, len(gateway.http("/models").json["data"])) == (200, 2)


def test_a_table_can_name_its_own_engine(caplog):
    caplog.set_level(logging.INFO)
    with in_background(engine_of(QWEN, "file-name").listening()) as url:
        tables = {"mine": {"engine": [url], "max_tokens": 7}, "typo": {"retries": 0}}
        with scripted_gateway(engine_of(KIMI, "kimi"), models=tables) as gateway:
            listed = [(model["id"], model["max_output_tokens"]) for model in gateway.http("/v1/models").json["data"]]
    assert listed == [("kimi", 32768), ("mine", 7)]
    assert "The settings for typo are unused" in caplog.text


class Swap(ScriptedEngine):
    """Any request under /upstream starts that model, in place of the other."""

    def __init__(self):
        self.engines = {"kimi": engine_of(KIMI, "model"), "team/qwen": engine_of(QWEN, "model")}
        self.started = []

    def routes(self):
        return [web.get("/v1/models", self._models), web.route("*", "/upstream/{rest:.+}", self._upstream)]

    async def _models(self, _):
        def card(name):
            status = {"value": "loaded" if self.started[-1:] == [name] else "unloaded"}
            return {
                "id": name,
                "owned_by": "llama-swap",
                "status": status,
                "meta": {"llamaswap": {"aliases": [name.upper()]}},
            }

        return web.json_response({"data": list(map(card, self.engines))})

    async def _upstream(self, request):
        name = next(name for name in self.engines if request.match_info["rest"].startswith(f"{name}/"))
        self.started += [name] * (self.started[-1:] != [name])
        handlers = {route.path: route.handler for route in self.engines[name].routes()}
        if handler := handlers.get(request.match_info["rest"].removeprefix(name)):
            return await handler(request)
        raise web.HTTPNotFound


def test_llama_swap_starts_a_model_only_for_a_turn_of_its_own():
    swap = Swap()
    with (
        in_background(swap.listening()) as url,
        gateway_for(url) as gateway,
        gateway_for(f"{url}/upstream/kimi") as single,
    ):

        def look():
            assert [side.http(path).status for side in (gateway, single) for path in ("/health", "/v1/models")] == [
                200
            ] * 4
            assert gateway.http("/v1/models/kimi").status == 200
            assert gateway.post_chat(model="kimi", n=2).status == 400

        look()
        assert swap.started == []
        for name in ("kimi", "TEAM/QWEN"):
            assert summary(ask(gateway, name))[2] == CALLED
        look()
        assert gateway.post_chat(model="kimi", grammar="root ::= missing").status == 400
        assert swap.started == ["kimi", "team/qwen"]
        assert summary(ask(single, "any"))[2] == CALLED
        swap.engines["kimi"] = engine_of(QWEN, "changed")
        assert summary(ask(gateway, "kimi"))[2] == CALLED


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if "llama-9222" not in BUILDS:
        pytest.skip("this needs build 9222 in TOOLSPEAK_TEST_ENGINES; .ci/run installs it")
    folder, arguments = tmp_path_factory.mktemp("models"), '{"harbor": "Åmål"}'
    calling = [
        "<think>",
        "Kimi's own.",
        "</think>",
        SECTION,
        CALL,
        "functions.tides:0",
        ARGUMENTS,
        arguments,
        CALL_END,
        SECTION_END,
    ]
    stand_in(folder / "kimi.gguf", template(KIMI), scripts=[calling])
    calling = ["<tool_call>", f'\n{{"name": "tides", "arguments": {arguments}}}\n', "</tool_call>"]
    special = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
    stand_in(folder / "qwen.gguf", template("Qwen-Qwen2.5-7B-Instruct"), special, [calling], prompt_ends="\n")
    return folder


def test_a_real_router_serves_two_families_in_turn(folder):
    arguments = ["--models-dir", folder, "--models-max", 1, "--top-p", 0.95]
    with real_engine("llama-9222", None, 4096, arguments) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:

        def loaded_after_a_look():
            assert gateway.http("/health").status == 200
            listed = gateway.http("/v1/models").json["data"]
            assert [(model["id"], model["context_length"]) for model in listed] == [("kimi", 4096), ("qwen", 4096)]
            return [card["id"] for card in fetch(f"{url}/models")["data"] if card["status"]["value"] != "unloaded"]

        assert loaded_after_a_look() == []
        history = None
        for name in ("kimi", "qwen", "kimi", "qwen"):
            reply = ask(gateway, name, history)
            history = history or followed(reply)
            assert (reply.model, summary(reply)[2], loaded_after_a_look()) == (name, CALLED, [name])
        turns = [gateway.http(f"/turns/{turn['id']}").json for turn in gateway.http("/turns").json[:2]]
        assert [(turn["format"], "Kimi's own." in turn["prompt"]) for turn in turns] == [
            ("hermes", False),
            ("kimi-k2", True),
        ]
        assert turns[0]["sampling"]["top_p"] == {"value": 0.95, "source": "engine"}
        assert gateway.http("/props").json["role"] == "router"
        assert gateway.http("/tokenize", {"model": "qwen", "content": "a"}).json == {"tokens": [97]}
        assert gateway.http("/models/unload", {"model": "qwen"}).status == 404


def test_a_sleeping_engine_is_woken_only_by_a_turn(folder):
    with real_engine("llama-9222", folder / "kimi.gguf", 4096, ["--sleep-idle-seconds", 1]) as url:
        wait_until(lambda: fetch(f"{url}/props")["is_sleeping"])
        with gateway_for(url, engine_key=ENGINE_KEY) as gateway:
            assert [gateway.http(path).status for path in ("/health", "/v1/models")] == [200, 200]
            assert fetch(f"{url}/props")["is_sleeping"]
            assert summary(ask(gateway, "any"))[2] == CALLED
