"""`Client` and `AsyncClient`, over a scripted engine, a scripted upstream and a real engine."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.gateway import in_background
from tests.support.real_engines import wait_until
from tests.support.samples import TOOLS, kimi_call, kimi_section, result, tool, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.scripted_provider import ScriptedProvider, native
from tests.support.stand_ins import random_kimi
from tests.support.vendor import template
from toolspeak import AsyncClient, Client, ContentDelta, RequestError, SetupError, ToolspeakError

ENDLESS = ["Hello there", Pause(60)]


@pytest.fixture(scope="module")
def engine():
    engine = ScriptedEngine(template("Kimi-K2-Thinking"))
    with in_background(engine.listening()) as engine.url:
        yield engine


@pytest.fixture(scope="module")
def client(engine):
    with Client(engine=engine.url) as client:
        yield client


def test_a_turn_is_constrained_checked_and_retried_and_its_reasoning_is_recalled(client, engine):
    engine.play("<think>Mine.</think>" + kimi_section(kimi_call(arguments='{"days": 1}')), kimi_call(), "At six.")
    message = client.chat(messages=[user()], tools=TOOLS, temperature=0.25)
    (call,) = message.tool_calls
    assert (message.reasoning, call.arguments) == ("Mine.", '{"harbor": "Ellery"}')
    assert "retry" in [note.kind for note in message.diagnostics]
    assert "harbor" in engine.requests[0]["grammar"] and engine.requests[0]["temperature"] == 0.25
    without_reasoning = {**message.to_chat(), "reasoning_content": None}
    assert client.chat([user(), without_reasoning, result(call.id, "06:10")], tools=TOOLS).content == "At six."
    assert "Mine." in engine.prompts[-1]


def test_a_stream_has_only_public_events_and_they_add_up_to_its_message(engine):
    engine.play("<think>Hm.</think>Looking." + kimi_section(kimi_call()))
    with Client(engine=engine.url, live_arguments=True) as client:
        stream = client.stream([user()], tools=TOOLS, no_such_field=1)
        with pytest.raises(RequestError, match="read to its end"):
            _ = stream.message
        events = list(stream)
    kinds = list(dict.fromkeys(type(event).__name__ for event in events))
    assert kinds == ["ReasoningDelta", "ContentDelta", "CallEvent", "Diagnostic"]
    assert "".join(event.text for event in events if isinstance(event, ContentDelta)) == stream.message.content
    assert stream.message.tool_calls == [events[-2].call] and list(stream) == []


def test_an_upstream_is_rescued_and_asked_again():
    provider = ScriptedProvider()
    provider.play(native(arguments="{}"), kimi_section(kimi_call()))
    with in_background(provider.listening()) as url, Client(upstream=url, upstream_key="key") as client:
        message = client.chat([user()], tools=TOOLS)
    assert [note.kind for note in message.diagnostics] == ["retry", "rescued"] and len(message.tool_calls) == 1
    assert provider.headers[0]["Authorization"] == "Bearer key"


def test_a_model_is_started_and_ended_with_the_client(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with Client(model=random_kimi(tmp_path / "kimi.gguf").path, ctx_size=2048) as client:
        assert client.chat([user()], max_tokens=3).finish_reason == "length"
        assert set(psutil.Process().children(recursive=True)) - before
    assert not set(psutil.Process().children(recursive=True)) - before


def test_the_journal_and_a_config_file_serve_a_later_client(engine, tmp_path):
    (tmp_path / "options.toml").write_text(f'engine = "{engine.url}"\njournal = "turns.db"\ntemperature = 0.5')
    engine.play("<think>Mine.</think>" + kimi_section(kimi_call()), "At six.")
    with Client(config=tmp_path / "options.toml", temperature=0.125) as client:
        message = client.chat([user()], tools=TOOLS)
    with Client(engine=engine.url, journal=str(tmp_path / "turns.db")) as client:
        said = {**message.to_chat(), "reasoning_content": ""}
        client.chat([user(), said, result(message.tool_calls[0].id, "06:10")], tools=TOOLS)
    assert engine.requests[0]["temperature"] == 0.125 and "Mine." in engine.prompts[1]


@pytest.mark.parametrize("way", ["closed", "left", "dropped", "client closed"])
def test_the_engine_stops_with_the_stream(engine, way):
    engine.play(ENDLESS)
    with Client(engine=engine.url) as client:
        stream = client.stream([user()])
        assert next(stream).text and engine.running == 1
        if way == "closed":
            stream.close()
            assert list(stream) == []
        elif way == "left":
            with stream:
                pass
        elif way == "dropped":
            del stream
        else:
            client.close()
            with pytest.raises(RequestError, match="closed"):
                list(stream)
        wait_until(lambda: engine.running == 0, 5)


@pytest.mark.parametrize("way", ["closed", "dropped", "cancelled", "client closed"])
def test_the_engine_stops_with_an_asynchronous_stream(engine, way):
    async def run():
        async with AsyncClient(engine=engine.url) as client:
            stream = client.stream(messages=[user()])
            assert (await anext(stream)).text and engine.running == 1
            if way == "closed":
                await stream.aclose()
            elif way == "dropped":
                del stream
            elif way == "cancelled":
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(0.1):
                        _ = [event async for event in stream]
            else:
                await client.aclose()
                with pytest.raises(RequestError, match="closed"):
                    _ = [event async for event in stream]
            await asyncio.to_thread(wait_until, lambda: engine.running == 0, 5)

    engine.play(ENDLESS)
    asyncio.run(run())


def test_both_clients_work_in_a_running_loop_and_take_turns_side_by_side(client, engine):
    async def notebook():
        lazy = AsyncClient(engine=engine.url)
        messages = await asyncio.gather(*(lazy.chat([user()]) for _ in range(3)))
        await lazy.aclose()
        return [*messages, client.chat([user()])]

    engine.play(*["Hi."] * 8)
    with ThreadPoolExecutor() as pool:
        messages = [*pool.map(client.chat, [[user()]] * 4), *asyncio.run(notebook())]
    assert [message.content for message in messages] == ["Hi."] * 8


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [user()], "temperature": float("nan")}, "cannot be written as JSON"),
        ({"messages": [object()]}, "cannot be written as JSON"),
        ({"messages": [user()], "tool_choice": "required"}, "has no tools"),
    ],
)
def test_a_bad_request_raises_the_public_error(client, fields, said):
    with pytest.raises(RequestError, match=said):
        client.chat(**fields)


def test_a_faulty_turn_raises_and_the_client_goes_on(client, engine):
    engine.play(kimi_section(kimi_call(arguments="{}")), *[kimi_call(arguments="{}")] * 2, "Hi.")
    with pytest.raises(ToolspeakError, match="do not fit its schema") as raised:
        list(client.stream([user()], tools=[tool("tides", {"harbor": {"type": "string"}}, strict=True)]))
    assert raised.value.fault == "model" and client.chat([user()]).content == "Hi."


def test_a_server_that_is_not_there_raises_at_once_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ToolspeakError, match="cannot reach the engine"), Client(engine="127.0.0.1:1"):
        pass
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"temprature": 1}, "did you mean temperature"),
        ({"retries": -1}, "retries: -1 is not in the range"),
        ({"engine": "a", "model": "b"}, "cannot go with"),
        ({"format": "none-such"}, "is not one of"),
    ],
)
def test_a_bad_option_is_named(options, said):
    with pytest.raises(SetupError, match=said):
        Client(**options)


def test_an_option_of_the_server_is_warned_of(caplog):
    Client(engine="127.0.0.1:1", port=1, retries=1).close()
    assert caplog.messages == ["port has no effect on a Python client."]


def test_importing_toolspeak_loads_no_server_and_leaves_the_garbage_collector_alone():
    program = (
        "import gc, sys; before = list(gc.callbacks); import toolspeak; toolspeak.Client(engine='127.0.0.1:1');"
        "assert not {'aiohttp', 'jinja2'} & sys.modules.keys() and gc.callbacks == before;"
        f"toolspeak.build_grammar('hermes', tools={TOOLS}); assert gc.callbacks == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_a_type_checker_knows_the_keywords_and_the_results(tmp_path):
    (tmp_path / "program.py").write_text(
        "import toolspeak\n"
        "with toolspeak.Client(engine='url', retries=1) as client:\n"
        "    message: toolspeak.Message = client.chat(messages=[{'role': 'user'}], top_p=1)\n"
        "    events: list[toolspeak.Event] = list(client.stream(messages=[]))\n"
        "toolspeak.Client(retries='1')\n"
        "toolspeak.AsyncClient(enjin='url')\n"
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert [line.split(":")[1] for line in checked.stdout.splitlines() if ": error:" in line] == ["5", "6"]
