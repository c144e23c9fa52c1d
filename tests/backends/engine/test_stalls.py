"""Turns that end too early, go round in circles, or take very long."""

import logging

import pytest

from tests.support.gateway import gateway_for, scripted_gateway, summary
from tests.support.gbnf import admits
from tests.support.real_engines import ENGINE_KEY, real_engine
from tests.support.requests import ROUTES, post
from tests.support.samples import TOOLS, assistant, history_call, kimi_section, result, user
from tests.support.scripted_engine import Pause, Refuse, ScriptedEngine
from tests.support.stand_ins import stand_in
from tests.support.vendor import template
from toolspeak.backends.engine.adapters.llama import server
from toolspeak.server.streaming import Timeouts


@pytest.mark.parametrize(
    ("first", "resumed_from", "reasoning"),
    [
        ("<think>Hm.", "<think>Hm.</think>", "Hm."),
        ("<think>Hm.</think>\n\n\n", "<think>Hm.</think>", "Hm."),
        ("<think>Hm.<|im_user|>invented", "<think>Hm.</think>", "Hm."),
        ("", "", ""),
    ],
)
def test_a_turn_with_no_answer_is_continued(kimi, stream, first, resumed_from, reasoning):
    kimi.engine.play(first, "Answer.")
    thought, content, _, finish_reason = summary(kimi.chat(stream, tools=TOOLS))
    assert (thought, content, finish_reason) == (reasoning, "Answer.", "stop")
    assert kimi.engine.prompts[1] == kimi.engine.prompts[0] + resumed_from
    grammar = kimi.engine.requests[1]["grammar"]
    assert [admits(grammar, text) for text in ("", " \n", "a", kimi_section())] == [False, False, True, True]


def test_continuing_is_bounded_and_ends_in_an_error_that_says_why(kimi):
    kimi.engine.play("<think>Hm.", *[""] * 9)
    answer = kimi.post_chat()
    assert (answer.status, len(kimi.engine.requests)) == (502, 4)
    assert "reasoning but no answer" in answer.json["error"]["message"]


@pytest.mark.parametrize("grammar_works", [True, False])
def test_a_real_engine_gets_past_a_stall(build, tmp_path, monkeypatch, grammar_works):
    # The model prefers to end its turn after reasoning, and would otherwise answer.
    scripts = [["<think>", "Hm.", "</think>"], ["<think>", "Hm.", "</think>", "Y", "es."]]
    model = stand_in(tmp_path / "stalls.gguf", template("Kimi-K2-Thinking"), scripts=scripts)
    if not grammar_works:
        fields = server.completion_fields
        monkeypatch.setattr(server, "completion_fields", lambda *arguments: {**fields(*arguments), "grammar": ""})
    with real_engine(build, model.path) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        reply = gateway.chat(logit_bias={str(model.ids["<|im_end|>"]): 15})
    assert summary(reply) == ("Hm.", "Yes.", [], "stop")


def loop_warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING and "loop" in r.getMessage()]


@pytest.mark.parametrize(("results", "looping"), [("aaa", True), ("baaaa", True), ("aab", False), ("aa", False)])
def test_identical_calls_with_identical_results_are_reported_and_left_alone(kimi, caplog, results, looping):
    history = [user()]
    for number, text in enumerate(results):
        history += [assistant(history_call(str(number))), result(str(number), text)]
    kimi.engine.play(kimi_section())
    assert summary(kimi.chat(messages=history, tools=TOOLS))[3] == "tool_calls"
    assert len(loop_warnings(caplog)) == looping


@pytest.mark.parametrize(
    ("answer", "looping"),
    [("Wait, let me check that again. " * 40 + "Fine.", True), (" ".join(map(str, range(900))), False)],
    ids=["repeats", "goes-on"],
)
def test_an_answer_that_repeats_is_reported_and_left_alone(kimi, caplog, answer, looping):
    kimi.engine.play(f"<think>Hm.</think>{answer}")
    assert summary(kimi.chat())[1] == answer
    assert len(loop_warnings(caplog)) == looping


@pytest.fixture(scope="module")
def impatient():
    engine = ScriptedEngine(template("Kimi-K2-Thinking"), context=2000)
    with scripted_gateway(engine, timeouts=Timeouts(keep_alive=0.02, stream_headers=0.2, whole_headers=0.2)) as gateway:
        yield gateway


SLOW = [Pause(0.6), "<think>Hm.</think>Text." + kimi_section(), Pause(0.4)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "while_reading", "while_held"),
    [
        (ROUTES[0], '"delta":{},"finish_reason":null', '"delta":{},"finish_reason":null'),
        (ROUTES[1], "event: response.in_progress", "event: response.in_progress"),
        (ROUTES[2], '"thinking_delta","thinking":""', '"text_delta","text":""'),
    ],
)
def test_each_protocol_has_its_keep_alive_during_prefill_and_while_a_call_is_held(
    impatient, route, while_reading, while_held
):
    impatient.engine.play(SLOW)
    tools = [{"name": "tides", "input_schema": {}}] if "messages" in route else TOOLS
    before, _, after = post(impatient, route, tools=tools, stream=True).text.partition("Hm.")
    assert before.count(while_reading) > 1 and while_held in after


def test_the_sdks_read_replies_that_were_kept_alive(impatient):
    impatient.engine.play(*[[Pause(0.4), "<think>Hm.</think>Text."]] * 4)
    assert post(impatient, ROUTES[0]).text.startswith("  ")
    assert summary(impatient.chat()) == ("Hm.", "Text.", [], "stop")
    with impatient.openai.responses.stream(model="any", input="a") as events:
        assert events.get_final_response().output_text == "Text."
    with impatient.anthropic.messages.stream(model="any", messages=[user()], max_tokens=99) as events:
        assert [block.type for block in events.get_final_message().content] == ["thinking", "text"]


@pytest.mark.parametrize("route", ROUTES)
def test_overflow_is_settled_before_the_engine_is_asked_to_generate(impatient, route, stream):
    impatient.engine.play()
    answer = impatient.http(
        route, {"input" if "responses" in route else "messages": [user("x" * 9000)], "stream": stream}
    )
    error = answer.json["error"]
    assert (answer.status, answer.json["type"], error["type"]) == (400, "error", "invalid_request_error")
    assert error["code"] == "context_length_exceeded" and error["message"].endswith(
        "> 2000 maximum (context length exceeded)"
    )


@pytest.mark.parametrize("route", ROUTES)
def test_the_engines_own_overflow_error_keeps_its_status(kimi, route):
    error = {"type": "exceed_context_size_error", "message": "too long", "n_prompt_tokens": 600, "n_ctx": 512}
    kimi.engine.play(Refuse(400, error))
    answer = post(kimi, route, stream=True)
    assert answer.status == 400 and answer.json["error"]["message"].startswith("prompt is too long: 600 tokens > 512")
