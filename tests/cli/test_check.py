"""`toolspeak check` on toolspeak, and on toolspeak behind a proxy that breaks one thing."""

import json
import re
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from click.testing import CliRunner

from tests.support.gateway import in_background, scripted_gateway
from tests.support.real_engines import free_port
from tests.support.samples import kimi_call, kimi_section
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template
from toolspeak.cli import main

BOOKING = {
    "travel_class": "BIZ",
    "seats": 9,
    "reference": "AB-0077",
    "route": {"origin": "Oslo", "destination": "Rome"},
}


@pytest.fixture
def able_model(kimi, monkeypatch):
    def script_for(prompt):
        grammar = kimi.engine.requests[-1]["grammar"]
        if "open_box" in prompt:
            name, arguments = "open_box", {"key": re.findall(r"key (k\d+)", prompt)[-1]}
        elif "book_trip" in prompt:
            name, arguments = "book_trip", BOOKING
        elif "get_weather" in prompt:
            name, arguments = "get_weather" if "get_weather" in grammar else "get_time", {"city": "Lisbon"}
        else:
            return "<think>Hm.</think>391"
        return "<think>Hm.</think>" + kimi_section(kimi_call(name, json.dumps(arguments)))

    monkeypatch.setattr(kimi.engine, "script_for", script_for)
    return kimi


@asynccontextmanager
async def proxy(url, damage):
    async def complete(request):
        asked = await request.json()
        async with aiohttp.ClientSession() as session, session.post(url + request.path, json=asked) as upstream:
            damaged = damage(asked, await upstream.text())
        return damaged if isinstance(damaged, web.Response) else web.Response(text=damaged)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


def check(*arguments):
    return CliRunner().invoke(main, ["check", *arguments])


def saying(**message):
    return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})


def test_toolspeak_passes(able_model):
    done = check(able_model.url, "--steps", "12")
    assert (done.exit_code, done.stdout.count(" pass ")) == (0, 9)
    assert "12 calls" in done.stdout and "step 12 of 12" in done.stderr


def whole_and(word, replacement):
    return lambda asked, text: replacement if word in json.dumps(asked) and not asked["stream"] else text


@pytest.mark.parametrize(
    ("damage", "failing", "reason"),
    [
        (whole_and("Good morning", saying(content="Hello!")), ["forced call"], "demanded a call"),
        (lambda _, text: text.replace("get_time", "get_weather"), ["named call"], "'get_weather'"),
        (lambda _, text: text.replace("BIZ", "FIRST"), ["schema validity"], "/travel_class"),
        (
            lambda a, text: text.replace("Lisbon", "Lisb") if a["stream"] else text,
            ["streamed against whole"],
            "every streamed",
        ),
        (
            lambda a, text: (
                text.replace('"finish_reason":"tool_calls"', '"finish_reason":null') if a["stream"] else text
            ),
            ["streamed against whole", "chain of calls"],
            "no finish_reason",
        ),
        (whole_and("toolu_", web.Response(status=400, text="bad id")), ["foreign ids in history"], "HTTP 400: bad id"),
        (
            whole_and("holds the key k", saying(content="", reasoning_content=kimi_section())),
            ["chain of calls"],
            "step 3 of 5: a call was left",
        ),
        (
            lambda _, text: re.sub(r'"prompt_tokens":\d+', '"prompt_tokens":90', text),
            ["results reach the model"],
            "does not grow with the first",
        ),
        (whole_and("17 times", saying(content="<think>Hm.</think>391")), ["reasoning split off"], "think>"),
        (
            lambda _, text: text.replace('"content":"391"', '"content":"391<|im_end|>"'),
            ["leaked markers"],
            "<|im_end|>",
        ),
    ],
    ids=[
        "unforced",
        "misnamed",
        "invalid",
        "stream-differs",
        "no-finish",
        "foreign-ids",
        "stalls",
        "drops-results",
        "unsplit",
        "leaks",
    ],
)
@pytest.mark.slow
def test_a_broken_endpoint_fails_for_the_right_reason(able_model, damage, failing, reason):
    with in_background(proxy(able_model.url, damage)) as url:
        done = check(url, "--model", "any", "--json")
    faults = [result for result in json.loads(done.stdout)["checks"] if result["result"] != "pass"]
    assert (done.exit_code, [fault["name"] for fault in faults]) == (1, failing)
    assert all(fault["result"] == "fail" and reason in fault["detail"] for fault in faults)


@pytest.mark.parametrize(
    "choice",
    [whole_and("holds the key k", saying(content="I give up.")), lambda _, text: re.sub(r'\\"k\d+', r'\\"guess', text)],
    ids=["gives-up", "wrong-key"],
)
def test_what_the_model_chose_is_not_the_servers_fault(able_model, choice):
    with in_background(proxy(able_model.url, choice)) as url:
        done = check(url, "--model", "any", "--json")
    results = {result["name"]: result["result"] for result in json.loads(done.stdout)["checks"]}
    assert (done.exit_code, results["chain of calls"]) == (0, "model")


def test_an_endpoint_that_is_not_there_is_named():
    done = check(f"127.0.0.1:{free_port()}")
    assert done.exit_code == 1 and "cannot reach http://127.0.0.1" in done.stderr


def test_two_endpoints_are_printed_side_by_side(able_model):
    with in_background(proxy(able_model.url, lambda _, text: text.replace("BIZ", "FIRST"))) as url:
        table = check(able_model.url, "--compare", url, "--compare-model", "other")
        reversed_ = check(url, "--model", "any", "--compare", able_model.url, "--json")
    (row,) = [line for line in table.stdout.splitlines() if "schema validity" in line]
    assert (table.exit_code, [cell.strip() for cell in row.split("│")[2:4]]) == (0, ["pass", "server fault"])
    assert f"other at {url}" in table.stdout
    report = json.loads(reversed_.stdout)
    assert (reversed_.exit_code, report["ok"], report["compared"]["ok"]) == (1, False, True)


def test_a_terminal_gets_a_progress_bar(able_model):
    done = CliRunner(env={"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "120"}).invoke(
        main, ["check", able_model.url]
    )
    assert "━" in done.stderr and "step 5 of 5" in done.stderr and "Checking" not in done.stderr


def test_one_endpoints_key_does_not_go_to_the_other(able_model):
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), api_key="secret") as guarded:
        done = check(guarded.url, "--api-key", "secret", "--compare", guarded.url)
    assert done.exit_code == 1 and "pass its key with --compare-api-key" in done.stderr


@pytest.mark.parametrize("name", ["notes", "missing.jsonl", "./missing"])
def test_a_file_is_not_taken_for_a_host(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").touch()
    run = CliRunner().invoke(main, ["check", name])
    assert run.exit_code == 2 and "looks like a file" in run.stderr and "toolspeak parse --case" in run.stderr


def test_a_host_without_a_scheme_is_still_a_host():
    run = CliRunner().invoke(main, ["check", f"127.0.0.1:{free_port()}"])
    assert run.exit_code == 1 and "looks like a file" not in run.stderr
