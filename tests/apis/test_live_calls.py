"""`--live-arguments`, as each API shows it."""

import json
import random

import pytest

from tests.support.gateway import scripted_gateway, summary
from tests.support.images import APIS, ROUTES, body
from tests.support.parsing import random_pieces
from tests.support.samples import SECTION, SHELL, TIDES, TOOLS, kimi_call, kimi_section, user
from tests.support.scripted_engine import Die, Pause, ScriptedEngine
from tests.support.sdk_clients import STEPS, messages_tools, responses_tools
from tests.support.vendor import template
from toolspeak.apis.common.custom_tools import InputStream, custom_input

GOOD, LONG = '{"harbor": "Ellery"}', '{"command": "echo a long way to go"}'
STRICT = [TIDES, {"type": "function", "function": {**SHELL["function"], "strict": True}}]
every_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture(scope="module")
def live():
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), live_arguments=True) as gateway:
        yield gateway


def stream_of(gateway, api, *scripts, tools=STRICT, **fields):
    gateway.engine.play(*scripts)
    strict = [{"strict": tool["function"].get("strict", False)} for tool in tools]
    declared = {"chat": tools, "responses": responses_tools(tools), "messages": messages_tools(tools)}[api]
    declared = declared if api == "chat" else [tool | flag for tool, flag in zip(declared, strict, strict=True)]
    return gateway.http(ROUTES[api], body(api, [user()], tools=declared, stream=True, **fields)).events


def calls_in(api, events):
    """Each call's deltas, and whether a client would take it for finished."""
    deltas, closed = {}, set()
    for event in events:
        kind = event.get("type", "")
        for call in event["choices"][0]["delta"].get("tool_calls", ()) if event.get("choices") else ():
            deltas.setdefault(call["index"], []).append(call["function"]["arguments"])
        if kind == "response.function_call_arguments.delta":
            deltas.setdefault(event["output_index"], []).append(event["delta"])
        elif kind == "content_block_delta" and "partial_json" in event["delta"]:
            deltas.setdefault(event["index"], []).append(event["delta"]["partial_json"])
        elif kind.endswith(".done") or kind == "content_block_stop":
            closed.add(event.get("output_index", event.get("index")))
    return [
        (pieces, pieces[-1].endswith("}") if api == "chat" else index in closed) for index, pieces in deltas.items()
    ]


def joined(api, events):
    return [("".join(pieces), is_closed) for pieces, is_closed in calls_in(api, events)]


@every_api
def test_arguments_come_in_pieces(live, api):
    events = stream_of(live, api, "<think>Hm.</think>Wait." + kimi_section(kimi_call(), kimi_call("shell", LONG, 1)))
    assert joined(api, events) == [(GOOD, True), (LONG, True)] and len(calls_in(api, events)[1][0]) > 8


@every_api
def test_the_sdk_folds_them_and_the_model_gets_its_own_turn_back(live, api):
    written, history = "<think>Hm.</think>Wait." + kimi_section(kimi_call(), kimi_call("shell", LONG, 1)), [user()]
    live.engine.play(written, "Done.")
    assert [STEPS[api](live, history, TOOLS, True, "06:10") for _ in range(2)] == [2, 0]
    assert live.engine.prompts[1].startswith(live.engine.prompts[0] + written)


def test_they_go_out_before_the_call_is_over(live):
    live.engine.play([SECTION + kimi_call("shell", LONG).partition(" to go")[0], Pause(60)])
    arguments = ""
    with live.openai.chat.completions.create(model="any", messages=[user()], tools=TOOLS, stream=True) as chunks:
        while "long way" not in arguments:
            arguments += "".join(call.function.arguments for call in next(chunks).choices[0].delta.tool_calls or ())
    assert arguments == '{"command": "echo a long way'


@every_api
@pytest.mark.parametrize(
    ("second", "limit", "says"),
    [
        ([kimi_call("shell", '{"command": "rm -r a" "b"}', 1), kimi_call()], 999, "broken call"),
        ([kimi_call("shell", '{"command": ["rm"]}', 1), kimi_call()], 999, "do not fit"),
        ([kimi_call("shell", LONG, 1).partition(" to go")[0], Die], 999, "lost the connection"),
        ([kimi_call("shell", LONG, 1)], 25, None),
    ],
    ids=["broken", "invalid and strict", "engine lost", "cut"],
)
def test_a_faulty_call_is_never_closed_and_earlier_ones_stand(live, api, second, limit, says):
    events = stream_of(live, api, [f"<think>Hm.</think>{SECTION}{kimi_call()}", *second], max_tokens=limit + 3)
    first, (arguments, is_closed) = joined(api, events)
    assert first == (GOOD, True) and not is_closed and len(live.engine.requests) == 1
    with pytest.raises(ValueError):
        json.loads(arguments)
    assert says in json.dumps(events[-1]) if says else live.http("/turns").json[0]["outcome"] == "length"
    if api == "responses":
        assert [item["status"] for item in events[-1]["response"]["output"]] == ["completed", "completed", "incomplete"]


def test_a_call_that_stands_is_recalled_although_its_turn_failed(live):
    events = stream_of(live, "chat", ["<think>Look.</think>" + SECTION + kimi_call(), Die])
    made = next(call for event in events[1:] for call in event["choices"][0]["delta"].get("tool_calls", ()))
    replayed = {"role": "assistant", "tool_calls": [{**made, "function": {"name": "tides", "arguments": GOOD}}]}
    live.engine.play("Done.")
    live.chat(messages=[user(), replayed, {"role": "tool", "tool_call_id": made["id"]}], tools=TOOLS)
    assert "<think>Look.</think>" in live.engine.prompts[0]


@every_api
@pytest.mark.parametrize(("name", "arguments"), [("tides", '{"days": 1}'), ("unknown", GOOD)])
def test_an_invalid_or_undeclared_call_is_closed_and_delivered(live, api, name, arguments):
    assert joined(api, stream_of(live, api, kimi_section(kimi_call(name, arguments)))) == [(arguments, True)]


def test_a_call_that_has_not_begun_to_go_out_is_still_retried(live):
    events = stream_of(
        live, "chat", "Wait." + kimi_section(kimi_call(), kimi_call("shell", "ls", 1)), kimi_call("shell", LONG)
    )
    assert joined("chat", events) == [(GOOD, True), (LONG, True)]
    assert "".join(event["choices"][0]["delta"].get("content", "") for event in events) == "Wait."


def test_so_is_one_in_a_reply_that_is_not_streamed(live):
    live.engine.play(kimi_section(kimi_call(arguments="{}")), kimi_call())
    assert summary(live.chat(tools=TOOLS))[2] == [("tides", {"harbor": "Ellery"})]


def test_a_call_in_the_reasoning_is_held(live):
    assert calls_in("chat", stream_of(live, "chat", f"<think>{kimi_section()} No.</think>Done.")) == []
    assert calls_in("chat", stream_of(live, "chat", f"<think>{kimi_section()}")) == [([GOOD], True)]


def test_only_one_goes_out_if_only_one_is_allowed(live):
    events = stream_of(live, "chat", kimi_section(kimi_call(), kimi_call("shell", LONG)), parallel_tool_calls=False)
    assert joined("chat", events) == [(GOOD, True)]


def test_a_custom_tools_input_comes_as_plain_text_and_a_built_in_comes_whole(live):
    patch = '*** Add "é" 🚆\n' * 3
    calls = kimi_call("patch", json.dumps({"input": patch})), kimi_call("shell", '{"commands": ["ls"]}', 1)
    live.engine.play(kimi_section(*calls))
    tools = [{"type": "custom", "name": "patch"}, {"type": "shell"}]
    events = list(live.openai.responses.create(model="any", input="a", tools=tools, stream=True))
    deltas = [event.delta for event in events if event.type == "response.custom_tool_call_input.delta"]
    assert "".join(deltas) == patch and len(deltas) > 10
    assert [item.type for item in events[-1].response.output] == ["custom_tool_call", "shell_call"]


def test_the_input_is_the_same_however_it_is_cut():
    rng = random.Random(1)
    for _ in range(300):
        string = "".join(rng.choices(["a", "é", '\\"', "\\\\", "\\n", "\\ud83d", "\\ude86", "\\u00e9", "u"], k=8))
        arguments, stream = f'{{ "input" : "{string}", "more": "b"}}', InputStream()
        assert "".join(map(stream.feed, random_pieces(arguments, rng))) == custom_input(arguments)
