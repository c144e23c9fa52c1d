"""Every rule by which a turn is retried, cut or mended, with what it must catch and what it must leave alone.

The parser's repairs are in `tests/syntax/test_repair_rules.py`, and the loop guard is in `test_loop_guard.py`.
More rules for upstreams are in `tests/backends/chat`, in `test_sound_and_faulty_turns.py` and `test_refusals.py`.
"""

import json
from typing import NamedTuple

import pytest

from tests.support.gateway import scripted_gateway, summary
from tests.support.samples import (
    SECTION,
    SECTION_END,
    TOOLS,
    assistant,
    hermes_call,
    history_call,
    kimi_call,
    kimi_section,
    result,
    tool,
    user,
)
from tests.support.scripted_engine import ScriptedEngine
from tests.support.scripted_provider import Error, Finish, ScriptedProvider, gateway_over, native, text
from tests.support.vendor import template

GOOD = '{"harbor": "Ellery"}'
TIDES = ("tides", json.loads(GOOD))
# Over an engine an answer is held back, and so can be written again, only if the grammar cannot vouch for it.
BEYOND_A_GRAMMAR = {"name": "answer", "schema": {"properties": {"b": {"type": "array", "uniqueItems": True}}}}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": BEYOND_A_GRAMMAR}, "tools": []}


class Turn(NamedTuple):
    writes: object
    """The script of the first attempt."""
    request: dict = {}  # noqa: RUF012


class Rule(NamedTuple):
    kind: str
    """The diagnostic with which the rule reports itself."""
    catches: Turn
    leaves: Turn
    content: str = ""
    calls: tuple = ()


def section(arguments=GOOD, name="tides"):
    return kimi_section(kimi_call(name, arguments))


def history(*messages):
    return {"messages": [user(), *messages]}


def on_the_history(done):
    """The same history is repaired for both backends. `done` is the script of an answer."""
    called, text_call = assistant(history_call("a")), assistant(history_call("a", arguments=json.dumps(GOOD)))
    pairs = {
        "a result with no call": (history(result("b")), history(assistant(history_call("a.1")), result("a1"))),
        "a call with no result": (history(called, user()), history(called, user(), result("a", ""))),
        "an empty message": (history(assistant(content=" "), user()), history(assistant(content="0"), user())),
        "unreadable arguments": (
            history(assistant(history_call("a", arguments="{x")), result("a")),
            history(text_call, result("a")),
        ),
    }
    return {name: Rule("history", Turn(done, bad), Turn(done, sound), "Done.") for name, (bad, sound) in pairs.items()}


ONE_CALL, REQUIRED = {"parallel_tool_calls": False}, {"tool_choice": "required"}
UNDECLARED_KEY = '{"harbor": "Ellery", "moon": 1}'
OVER_AN_ENGINE = {
    "a stall": Rule("stall", Turn("<think>Hm.</think> "), Turn("<think>Hm.</think>0"), "0"),
    "an answer that a stop string emptied": Rule("stall", Turn(""), Turn("END of it", {"stop": ["END"]})),
    "a prefill that is left as it was": Rule(
        "stall", Turn("", history(assistant(content="It is"))), Turn(".", history(assistant(content="It is"))), "."
    ),
    "an invalid call": Rule(
        "retry", Turn(section("{}")), Turn(section(UNDECLARED_KEY)), calls=(("tides", json.loads(UNDECLARED_KEY)),)
    ),
    "an undeclared tool": Rule(
        "retry", Turn(section(name="other")), Turn(section(name="other"), {"tools": []}), section(name="other")
    ),
    "a broken call": Rule("retry", Turn(section("{x")), Turn(f"<think>{section('{x')} No.</think>Done."), "Done."),
    "a call in the reasoning": Rule(
        "call-in-reasoning", Turn(f"<think>{section()}"), Turn(f"<think>{section()}</think>No."), "No."
    ),
    "a required call": Rule("retry", Turn("Done.", REQUIRED), Turn("Done." + section(), REQUIRED), "Done.", (TIDES,)),
    "an answer that is not JSON": Rule(
        "retry", Turn("Done.", AS_JSON), Turn('{"a": "</think>"}', AS_JSON), '{"a": "</think>"}'
    ),
    "a second call": Rule(
        "extra-call",
        Turn(kimi_section(kimi_call(), kimi_call()), ONE_CALL),
        Turn(f"<think>{section()} Yes.</think>{section()}", ONE_CALL),
        calls=(TIDES,),
    ),
    "a cut call": Rule(
        "cut-call", Turn(section(), {"max_tokens": 9}), Turn(section(), {"max_tokens": 14}), calls=(TIDES,)
    ),
    "another role": Rule(
        "role-marker", Turn("Done.<|im_user|>user"), Turn("Use `<|im_user|>` there."), "Use `<|im_user|>` there."
    ),
    "a spent budget": Rule(
        "reasoning-budget",
        Turn("<think>" + "abcd" * 20, {"thinking_budget_tokens": 10}),
        Turn("<think>abcd</think>" + "abcd" * 20, {"thinking_budget_tokens": 10}),
        "abcd" * 20,
    ),
    **on_the_history("Done."),
}
SIBLINGS = {"tools": [tool("functions.tides"), *TOOLS]}
IN_A_STRING = json.dumps({"harbor": GOOD})
OVER_AN_UPSTREAM = {
    "a stall": Rule(
        "stall", Turn(text("Hm.", "reasoning_content")), Turn([*text("Hm.", "reasoning_content"), Finish("length")])
    ),
    "an invalid call": Rule(
        "retry",
        Turn(native(arguments="{}")),
        Turn(native(arguments=UNDECLARED_KEY)),
        calls=(("tides", json.loads(UNDECLARED_KEY)),),
    ),
    "a broken call": Rule(
        "retry", Turn(native(arguments='{"harbor": "E')), Turn([*native(arguments='{"harbor": "E'), Finish("length")])
    ),
    "a required call": Rule(
        "retry", Turn("Done.", REQUIRED), Turn([*text("Done."), *native()], REQUIRED), "Done.", (TIDES,)
    ),
    "an answer that is not JSON": Rule(
        "retry", Turn("Done.", AS_JSON), Turn('{"a": "</think>"}', AS_JSON), '{"a": "</think>"}'
    ),
    "a call left in the text": Rule(
        "rescued",
        Turn(hermes_call()),
        Turn(f"Qwen writes {hermes_call()} there."),
        f"Qwen writes {hermes_call()} there.",
    ),
    "a call left in the reasoning": Rule(
        "rescued",
        Turn(text(section(), "reasoning_content")),
        Turn([*text(section(), "reasoning_content"), *text("No.")]),
        "No.",
    ),
    "arguments encoded twice": Rule(
        "repair",
        Turn(native(arguments=json.dumps(GOOD))),
        Turn(native(arguments=IN_A_STRING)),
        calls=(("tides", {"harbor": GOOD}),),
    ),
    "a prefix on the name": Rule(
        "repair",
        Turn(native("functions.tides")),
        Turn(native("functions.tides", "{}"), SIBLINGS),
        calls=(("functions.tides", {}),),
    ),
    "a second call": Rule(
        "extra-call",
        Turn([*native(), *native(index=1, call_id="b")], ONE_CALL),
        Turn([*text(hermes_call()), *native()], ONE_CALL),
        calls=(TIDES,),
    ),
    "a refused field": Rule(
        "field-ignored",
        Turn(Error(400, "tool_choice is not supported"), REQUIRED),
        Turn(native(), REQUIRED),
        calls=(TIDES,),
    ),
    **on_the_history("Done."),
}


def play(gateway, turn, stream, then):
    """Return the reply, the kinds of its diagnostics, and how many requests it took."""
    server = gateway.engine
    server.play()
    server.script_for = lambda asked: turn.writes if len(server.requests) == 1 else then(asked, turn.request)
    reply = summary(gateway.chat(stream, **{"tools": TOOLS, **turn.request}))
    details = gateway.http("/turns/" + gateway.http("/turns?limit=1").json[0]["id"]).json
    return reply, {note["kind"] for note in details["diagnostics"]}, len(server.requests)


def check(gateway, rule, stream, then):
    (_, content, calls, _), kinds, requests = play(gateway, rule.leaves, stream, then)
    assert (content, tuple(calls), requests) == (rule.content, rule.calls, 1) and rule.kind not in kinds
    assert rule.kind in play(gateway, rule.catches, stream, then)[1]


@pytest.fixture(scope="module")
def engine():
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking"))) as gateway:
        yield gateway


@pytest.mark.parametrize("name", OVER_AN_ENGINE)
def test_over_an_engine(engine, name, stream):
    def then(prompt, request):
        return kimi_call() + SECTION_END if prompt.endswith(SECTION) else "{}" if request == AS_JSON else section()

    check(engine, OVER_AN_ENGINE[name], stream, then)


@pytest.mark.parametrize("name", OVER_AN_UPSTREAM)
def test_over_an_upstream(name, stream):
    with gateway_over(ScriptedProvider()) as gateway:
        check(gateway, OVER_AN_UPSTREAM[name], stream, lambda _, request: "{}" if request == AS_JSON else native())


def test_a_refusal_that_names_nothing_of_ours_is_passed_on_after_one_request():
    with gateway_over(ScriptedProvider()) as gateway:
        gateway.engine.play(Error(400, "temperature must be 1"))
        answer = gateway.post_chat(temperature=0.2)
    assert (answer.status, len(gateway.engine.requests)) == (400, 1) and "temperature must be 1" in answer.text
