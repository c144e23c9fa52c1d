"""Output that repeats itself within one turn is ended, and sound output that repeats is not, over both backends."""

import json

import pytest

from tests.support.gateway import scripted_gateway, summary
from tests.support.samples import TOOLS, assistant, history_call, kimi_call, kimi_section, result, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.scripted_provider import ScriptedProvider, gateway_over, native, text
from tests.support.vendor import template

PARAGRAPH = " ".join(f"Perhaps harbor number {word} is the one." for word in "abcdefghijklmnopqrstuvwxyz") + "\n\n"
SENTENCE = "I will start on the tides now. "
LOG_LINE = "WARNING: the gauge did not answer. Trying again.\n"


class Model:
    """Has the same output written by the scripted engine or by the scripted upstream."""

    def __init__(self, gateway, is_upstream):
        self.gateway, self.is_upstream = gateway, is_upstream

    def script(self, reasoning="", content="", harbors=(), hangs=False):
        arguments = [json.dumps({"harbor": harbor}) for harbor in harbors]
        if self.is_upstream:
            calls = [piece for n, each in enumerate(arguments) for piece in native("tides", each, n, f"c{n}")]
            steps = [*text(reasoning, "reasoning_content"), *text(content), *calls]
        else:
            calls = kimi_section(*(kimi_call("tides", each, n) for n, each in enumerate(arguments))) if harbors else ""
            closer = "</think>" if content or harbors else ""
            steps = [(f"<think>{reasoning}{closer}" if reasoning else "") + content + calls]
        return [*steps, Pause(60)] if hangs else steps

    def reply(self, stream, *scripts, **fields):
        self.gateway.engine.play(*scripts)
        return summary(self.gateway.chat(stream, tools=TOOLS, **fields))

    @property
    def problems(self):
        return [problem["kind"] for problem in self.gateway.http("/turns?limit=1").json[0]["problems"]]

    @property
    def last_request(self):
        server = self.gateway.engine
        return json.dumps(server.requests[-1]["messages"]) if self.is_upstream else server.prompts[-1]


@pytest.fixture(scope="module", params=["engine", "engine with live arguments", "upstream"])
def model(request):
    if request.param == "upstream":
        gateway = gateway_over(ScriptedProvider())
    else:
        gateway = scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), live_arguments="live" in request.param)
    with gateway as running:
        yield Model(running, request.param == "upstream")


def repeated(unit, length):
    return unit * (length // len(unit))


@pytest.mark.parametrize(
    ("unit", "ended_by"),
    [
        ("Wait, let me look again. ", 1000),
        ("我再检查一下潮汐。", 1000),
        ("Try this again:\n```\nrun tides\n```\nNo. That fails too. ", 1000),
        (PARAGRAPH, 4000),
        ("and so on ", 4000),
        ("!", 4000),
        ("\n", 4000),
        ("7,0,1\n", 9000),
    ],
    ids=["sentence", "chinese", "with code", "paragraph", "words", "one character", "line ends", "data"],
)
def test_reasoning_in_a_loop_is_ended_and_the_model_answers(model, unit, ended_by):
    looping = model.script("First a thought. " + repeated(unit, 12_000), hangs=True)
    reasoning, *rest = model.reply(True, looping, model.script(content="Answer."))
    assert rest == ["Answer.", [], "stop"] and len(reasoning) < ended_by and model.problems == ["loop"]
    assert "First a thought" not in model.last_request if model.is_upstream else model.last_request.endswith("</think>")


@pytest.mark.parametrize("unit", [SENTENCE, "!"], ids=["sentence", "one character"])
def test_an_answer_in_a_loop_is_ended_and_the_model_may_still_make_its_call(model, stream, unit):
    looping = model.script(content=repeated(unit, 12_000), hangs=True)
    _, content, calls, reason = model.reply(stream, looping, model.script(harbors="A"))
    assert (calls, reason, model.problems) == ([("tides", {"harbor": "A"})], "tool_calls", ["loop"])
    assert len(content) < 4000 and unit * 5 not in model.last_request


def test_an_answer_that_never_leaves_its_loop_does_not_pass_for_a_finished_one(model, stream):
    _, content, calls, reason = model.reply(stream, *[model.script(content=repeated(SENTENCE, 12_000), hangs=True)] * 3)
    assert (calls, reason, set(model.problems)) == ([], "length", {"loop"}) and 0 < len(content) < 4000


def test_what_follows_a_runaway_answer_is_not_lost(model):
    looping = model.script(content=repeated(SENTENCE, 12_000), hangs=True)
    assert model.reply(True, looping, model.script(content="High water is at six."))[1].endswith(
        "High water is at six."
    )


TRACEBACK = '  File "tides.py", line 3, in level\n    return level(hour)\n'
SOUND_REASONING = {
    "a table": repeated("| Ellery | high water | in the morning. |\n", 8000),
    "a drawn table": repeated("│ Ellery │ high water │\n", 8000),
    "rows": repeated("Port Ellery,high water,not known\n", 8000),
    "a traceback": repeated(TRACEBACK, 8000),
    "code": repeated("# Ask once more.\nlevel = read the gauge\n", 8000),
    "fenced text": "```\n" + repeated("print the tide. \n", 8000) + "```",
    "numbers": repeated("0, 0, 1, ", 8000),
    "a sequence": repeated("GATTACA", 8000),
    "a rule": "-" * 3000,
    "three times": PARAGRAPH * 3,
    "counting": "".join(f"Let me check step {n} again. " for n in range(80)),
    "a draft": kimi_section(kimi_call(arguments=json.dumps({"harbor": "Say it again. " * 500}))) + " But no.",
}


@pytest.mark.parametrize("name", SOUND_REASONING)
def test_reasoning_that_is_repetitive_by_nature_is_left_alone(model, name):
    assert model.reply(False, model.script(SOUND_REASONING[name], "Done."))[:2] == (SOUND_REASONING[name], "Done.")
    assert model.problems == []


def test_reasoning_may_quote_what_the_prompt_repeats_but_not_its_own_earlier_loop(model):
    thought = "The log says:\n" + LOG_LINE * 200 + "So the gauge is down."
    in_a_result = [user(), assistant(history_call("a")), result("a", LOG_LINE * 25)]
    assert model.reply(True, model.script(thought, "Done."), messages=in_a_result)[0] == thought and not model.problems
    said_before = [user(), assistant(content=LOG_LINE * 25), user("Go on.")]
    cut = model.reply(True, model.script(thought, "Done."), model.script(content="Done."), messages=said_before)[0]
    assert len(cut) < 1000


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ('Write "I will not skip the tide table" on 400 lines.', "I will not skip the tide table.\n" * 400),
        ("Make up a motto and repeat it a lot.", "The sea waits for nobody. " * 400),
        ("Write a chorus.", "The sea waits for nobody. " * 25),
        ("Print an empty board.", "0 0 0 0 0 0 0 0\n" * 1000),
    ],
    ids=["quoted", "asked for", "short", "data"],
)
def test_an_answer_that_repeats_with_good_reason_is_whole(model, question, answer):
    assert model.reply(True, model.script(content=answer), messages=[user(question)]) == ("", answer, [], "stop")
    assert model.problems == []


def test_a_call_that_writes_a_board_of_zeros_is_no_problem(model):
    board = "0" * 5000 + "It is empty. " * 400
    assert model.reply(True, model.script(harbors=[board]))[2] == [("tides", {"harbor": board})] and not model.problems


@pytest.mark.parametrize(
    ("written", "delivered"),
    [("A" * 60, "A"), ("B" + "A" * 16 + "C", "BA"), ("A" * 15, "A" * 15), ("AAAABC", "AAAABC"), ("AB" * 20, "AB" * 20)],
    ids=["60", "16", "15", "keys", "alternating"],
)
def test_a_turn_ends_at_its_sixteenth_identical_call(model, stream, written, delivered):
    script = model.script(harbors=written, hangs=written != delivered)
    assert model.reply(stream, script)[2:] == ([("tides", {"harbor": harbor}) for harbor in delivered], "tool_calls")
    assert model.problems == ([] if written == delivered else ["loop"])


def test_with_the_guard_off_a_loop_runs_on_and_is_reported():
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), no_loop_guard=True) as gateway:
        model = Model(gateway, is_upstream=False)
        reasoning, _, calls, _ = model.reply(False, model.script("Look again. " * 200, harbors="A" * 20))
        assert (reasoning.count("again"), len(calls), model.problems) == (200, 20, ["loop"])
