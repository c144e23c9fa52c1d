"""What is wrong with an upstream's answer, and with the upstream."""

import json

import pytest

from tests.support.gateway import summary
from tests.support.real_engines import wait_until
from tests.support.samples import TOOLS, kimi_call, tool, user
from tests.support.scripted_engine import Die, Pause
from tests.support.scripted_provider import KEY, Error, Finish, ScriptedProvider, gateway_over, native, text

TIDES = [("tides", {"harbor": "Ellery"})]
FAULTS = {
    "invalid": (native(arguments='{"days": 1}'), '"harbor" is a required property'),
    "undeclared": (native("read_file"), "'read_file' is not a tool that may be called"),
    "broken": (native(arguments='{"harbor": "Ell'), "broken call"),
    "broken and leaked": (text(kimi_call(arguments="{x")), "broken call"),
    "unread by the upstream": ([b'data: {"error": {"message": "error parsing tool call: raw"}}\n\n'], "could not read"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_call_is_asked_for_again_with_its_fault_and_no_text_comes_twice(gateway, stream, fault):
    script, stated = FAULTS[fault]
    words = [*text("Hm.", "reasoning_content"), *text("Let me look.")]
    gateway.engine.play([*words, *script], [*words, *native()])
    reply = gateway.chat(stream, tools=TOOLS)
    assert summary(reply) == ("Hm.", "Let me look.", TIDES, "tool_calls")
    _, attempt, told = gateway.engine.requests[1]["messages"]
    assert stated in told["content"] and attempt["reasoning_content"] == "Hm."
    if fault != "unread by the upstream":
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (100, 20)


@pytest.mark.parametrize("first", [[], text("Hm.", "reasoning_content"), text(" \n")])
def test_a_turn_with_no_answer_is_asked_for_again_and_then_an_error(gateway, stream, first):
    gateway.engine.play(first, "At six.")
    assert summary(gateway.chat(stream))[1] == "At six."
    gateway.engine.play(first, first, first)
    assert "no answer and no call (attempts: 3)" in gateway.post_chat(stream=stream).text


def test_a_required_call_and_an_answers_format_are_held_to(gateway, stream):
    gateway.engine.play("At six.", native())
    assert summary(gateway.chat(stream, tools=TOOLS, tool_choice="required"))[2] == TIDES
    gateway.engine.play("Sure: {}", '{"a": 1}')
    assert summary(gateway.chat(stream, response_format={"type": "json_object"}))[1] == '{"a": 1}'


def test_an_answer_that_takes_a_calls_place_is_delivered_after_what_was_sent(gateway):
    gateway.engine.play([*text("Looking."), *native("nope")], "I cannot.")
    assert summary(gateway.chat(True, tools=TOOLS))[1] == "Looking.\n\nI cannot."


def test_after_the_last_retry_a_loose_call_is_delivered_and_a_strict_one_is_an_error(gateway):
    for strict, status in ((False, 200), (True, 502)):
        gateway.engine.play(*[native(arguments="{}")] * 3)
        tools = [tool("tides", {"harbor": {"type": "string"}}, strict=strict)]
        assert gateway.post_chat(tools=tools, max_tokens=50).status == status
        assert [request["max_tokens"] for request in gateway.engine.requests] == [50, 40, 30]
        assert gateway.http("/turns?limit=1").json[0]["tally"]["retries"] == 2


def piece(**fields):
    return {"tool_calls": [fields]}


WHOLE = {"name": "tides", "arguments": '{"harbor": "Ellery"}'}


@pytest.mark.parametrize(
    ("script", "count"),
    [
        ([piece(function=WHOLE), piece(function=WHOLE)], 2),
        ([*native(call_id="a"), *native(call_id="b")], 2),
        ([delta for pair in zip(native(), native(index=1, call_id="b"), strict=True) for delta in pair], 2),
        (
            [
                piece(index=0, id="a", function={"name": "tides", "arguments": part})
                for part in ('{"harbor": ', '"Ellery"}')
            ],
            1,
        ),
        ([piece(index=0, function={"name": "tides", "arguments": {"harbor": "Ellery"}})], 1),
        (native("functions.tides:0", json.dumps(WHOLE["arguments"])), 1),
        (native("tides<|channel|>commentary", '{"harbor": "Ellery",}'), 1),
    ],
    ids=["no index", "one index", "interleaved", "repeated name", "object", "encoded twice", "header in the name"],
)
def test_the_ways_in_which_providers_send_calls(gateway, script, count):
    gateway.engine.play(script)
    assert summary(gateway.chat(tools=TOOLS))[2] == TIDES * count


@pytest.mark.parametrize("cut", [native(arguments='{"harbor": "Ell'), native(arguments=""), text(kimi_call()[:-22])])
def test_a_call_that_the_limit_cut_does_not_go_out(gateway, stream, cut):
    gateway.engine.play([*cut, Finish("length")])
    answer = gateway.post_chat(tools=TOOLS, stream=stream).text
    assert '"finish_reason":"length"' in answer and "tides" not in answer


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ([Die], "lost the connection to the upstream"),
        ([Finish("")], "ended its stream before the turn was over"),
        ([Pause(60)], "sent nothing for 0.3 s"),
        ([b": PROCESSING\n\n", Pause(0.05)] * 600, "sent nothing for 0.3 s"),
        ([b"<html>Bad gateway</html>\n"], "not a server-sent event"),
        ([b"data: {\n\n"], "unreadable"),
        ([{"tool_calls": "many"}], "unreadable"),
        ([b'data: {"error": {"code": 502, "message": "no capacity"}}\n\n'], "no capacity"),
        ([Finish("insufficient_system_resource")], "gave up the turn"),
    ],
)
def test_a_provider_that_dies_stalls_or_sends_garbage_gives_an_error_and_no_call(ending, said, stream):
    with gateway_over(ScriptedProvider(), upstream_timeout=0.3) as gateway:
        gateway.engine.play([*text("Looking."), *native(), *ending])
        answer = gateway.post_chat(tools=TOOLS, stream=stream)
        (turn,) = gateway.http("/turns").json
    assert said in answer.text and "Ellery" not in answer.text and (stream or answer.status >= 500)
    assert said in turn["ending"] and "upstream" in turn["problems"][0]["cure"]


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (Error(429, "slow down", {"Retry-After": "7"}), 429, "slow down"),
        (Error(401, f"Incorrect key: {KEY}"), 401, "--upstream-key"),
        (Error(402, f"No balance for {KEY}"), 402, "No balance"),
        (
            Error(400, "Your request exceeded model token limit: 262144 (requested: 300000)"),
            400,
            "300000 tokens > 262144",
        ),
        (
            Error(
                400, "This model's maximum context length is 128000 tokens. You requested 140000 (130000 in messages)"
            ),
            400,
            "prompt is too long: 140000 tokens > 128000 maximum",
        ),
        (Error(400, "bad temperature"), 400, "bad temperature"),
        (Error(307, "", {"Location": "/v1/chat/completions"}), 502, "not followed"),
    ],
)
def test_errors_keep_their_meaning_and_never_hold_the_key(gateway, route, error, status, said, caplog):
    gateway.engine.play(error)
    history = {"input" if "responses" in route else "messages": [user()]}
    answer = gateway.http(route, {**history, "max_tokens": 9, "stream": True}, {"Authorization": "Bearer the-clients"})
    assert (answer.status, answer.headers.get("Retry-After")) == (status, error.headers.get("Retry-After"))
    assert said in answer.text and KEY not in answer.text + caplog.text + gateway.http("/turns").text
    assert len(gateway.engine.requests) == 1 and gateway.engine.headers[-1]["Authorization"] == f"Bearer {KEY}"
    assert "the-clients" not in json.dumps(gateway.engine.headers)


def test_a_client_that_leaves_ends_the_paid_for_turn(gateway):
    gateway.engine.play([*text("One two"), Pause(60)])
    gateway.openai.chat.completions.create(model="any", messages=[user()], stream=True).close()
    wait_until(lambda: gateway.engine.hung_up and gateway.http("/turns").json[0]["outcome"] == "hung_up")
