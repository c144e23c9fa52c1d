"""One table of scenarios, played over an engine and over an upstream.

The client sees the same in both modes. A row that differs says how, and why that is intended.
"""

import re
from dataclasses import dataclass, field

import pytest

from tests.support.samples import SECTION, SECTION_END, TOOLS, kimi_call, kimi_section, tool, user
from tests.support.scripted_provider import Finish, ScriptedProvider, gateway_over, native, text

GOOD, BAD = ("tides", '{"harbor": "Ellery"}'), ("tides", '{"days": 1}')
STRICT = [tool("tides", {"harbor": {"type": "string"}}, strict=True)]
IMPOSSIBLE = {"harbor": {"type": "string", "minLength": 5, "maxLength": 2}}
HUGE = ("tides", '{"harbor": "Ellery", "days": ' + "9" * 5000 + "}")


@dataclass
class Writes:
    """What the model writes in one attempt."""

    content: str = ""
    calls: tuple = ()

    def for_an_engine(self, prompt):
        calls = [kimi_call(*call) for call in self.calls]
        is_resumed = prompt.endswith(SECTION)
        return "".join(calls) + SECTION_END if is_resumed else self.content + (kimi_section(*calls) if calls else "")

    def for_an_upstream(self, body):
        content = self.content
        for stop in body.get("stop", ()):
            content = content.partition(stop)[0]
        calls = [delta for n, call in enumerate(self.calls) for delta in native(*call, index=n, call_id=f"c{n}")]
        deltas, limit = [*text(content), *calls], body.get("max_tokens")
        return [*deltas[:limit], Finish("length")] if limit is not None and limit < len(deltas) else deltas


@dataclass
class Scenario:
    request: dict
    attempts: list
    """The last one repeats."""
    expected: dict
    over_an_upstream: dict = field(default_factory=dict)
    why_it_differs: str = ""


def delivered(*calls, content="", requests=1, notes=()):
    return {"content": content, "calls": list(calls), "requests": requests, "notes": set(notes)}


def failed(code, said, requests):
    return {"error": code, "said": said, "requests": requests}


SCENARIOS = {
    "valid": Scenario({"tools": TOOLS}, [Writes("Looking.", [GOOD])], delivered(GOOD, content="Looking.")),
    "invalid, then valid": Scenario(
        {"tools": TOOLS}, [Writes(calls=[BAD]), Writes(calls=[GOOD])], delivered(GOOD, requests=2, notes=["retry"])
    ),
    "invalid every time": Scenario(
        {"tools": TOOLS}, [Writes(calls=[BAD])], delivered(BAD, requests=3, notes=["retry", "invalid-call"])
    ),
    "strict": Scenario({"tools": STRICT}, [Writes(calls=[BAD])], failed("invalid_model_output", "(attempts: 3)", 3)),
    "stall, then an answer": Scenario(
        {}, [Writes(), Writes("At six.")], delivered(content="At six.", requests=2, notes=["stall"])
    ),
    "stall every time": Scenario(
        {},
        [Writes()],
        failed("invalid_model_output", "continued 3 times", 4),
        {"said": "(attempts: 3)", "requests": 3},
        "An engine continues from its cache, which costs little. Asking an upstream again uses up --retries.",
    ),
    "required, and made": Scenario(
        {"tools": TOOLS, "tool_choice": "required"}, [Writes(calls=[GOOD])], delivered(GOOD)
    ),
    "one call allowed": Scenario(
        {"tools": TOOLS, "parallel_tool_calls": False},
        [Writes(calls=[GOOD, BAD])],
        delivered(GOOD, notes=["extra-call", "repair"]),
        {"notes": {"extra-call"}},
        "An engine is stopped at the second call, so the parser notes that the closer of the calls is missing.",
    ),
    "required, and made at the second attempt": Scenario(
        {"tools": TOOLS, "tool_choice": "required"},
        [Writes(), Writes(calls=[GOOD])],
        delivered(GOOD, requests=2, notes=["stall"]),
    ),
    "required, and never made": Scenario(
        {"tools": TOOLS, "tool_choice": "required"},
        [Writes("At six.")],
        failed("invalid_model_output", "a call to a tool (tides, shell) was required (attempts: 3)", 3),
    ),
    "strict, and nothing fits": Scenario(
        {"tools": [tool("tides", IMPOSSIBLE, strict=True)]},
        [Writes(calls=[GOOD])],
        failed("invalid_request", "no arguments can fit the schema of the strict tool tides", 0),
    ),
    "strict, nothing fits, and that tool of two is called": Scenario(
        {"tools": [tool("tides", IMPOSSIBLE, strict=True), tool("other")]},
        [Writes(calls=[GOOD])],
        failed("invalid_request", "no arguments can fit the schema of the strict tool tides", 1),
    ),
    "strict, nothing fits, and the other tool is called": Scenario(
        {"tools": [tool("other", IMPOSSIBLE, strict=True), *TOOLS]}, [Writes(calls=[GOOD])], delivered(GOOD)
    ),
    "not strict, and nothing fits": Scenario(
        {"tools": [tool("tides", IMPOSSIBLE)]}, [Writes(calls=[GOOD])], delivered(GOOD, notes=["invalid-call"])
    ),
    "a strict answer that nothing fits": Scenario(
        {"response_format": {"type": "json_schema", "json_schema": {"schema": IMPOSSIBLE["harbor"], "strict": True}}},
        [Writes('"At"')],
        failed("invalid_request", "no value can fit its schema", 0),
    ),
    "runaway": Scenario(
        {"tools": TOOLS},
        [Writes(calls=[GOOD] * 60)],
        delivered(GOOD, notes=["loop"]),
    ),
    "the same call twice": Scenario({"tools": TOOLS}, [Writes(calls=[GOOD] * 2)], delivered(GOOD, GOOD)),
    "limit 1": Scenario({"max_tokens": 1}, [Writes("At six.")], delivered(content="At s")),
    "stop string": Scenario({"stop": ["END"]}, [Writes("At six. END More.")], delivered(content="At six. ")),
}


@pytest.fixture(scope="module")
def upstream():
    with gateway_over(ScriptedProvider()) as gateway:
        yield gateway


@pytest.fixture(params=["engine", "upstream"])
def backend(request):
    return request.param


@pytest.fixture
def play(backend, kimi, upstream):
    """Have the model write these attempts, and return the gateway."""
    gateway, script = (kimi, Writes.for_an_engine) if backend == "engine" else (upstream, Writes.for_an_upstream)

    def play(*attempts):
        server = gateway.engine
        server.play()
        server.script_for = lambda asked: script(attempts[min(len(server.requests), len(attempts)) - 1], asked)
        return gateway

    return play


def observed(gateway, stream, request):
    answer = gateway.post_chat(stream=stream, **request)
    parts = answer.events or [answer.json]
    if error := parts[-1].get("error"):
        return failed(error["code"], error["message"], len(gateway.engine.requests))
    said = [part["choices"][0].get("delta") or part["choices"][0].get("message") or {} for part in parts]
    calls = [call["function"] for part in said for call in part.get("tool_calls", ())]
    # The scripted engine ignores grammars, which only a turn over an engine can notice.
    notes = set(gateway.http("/turns?limit=1").json[0]["repairs"]) - {"grammar-ignored"}
    return delivered(
        *((call["name"], call["arguments"]) for call in calls),
        content="".join(part.get("content") or "" for part in said),
        requests=len(gateway.engine.requests),
        notes=notes,
    )


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario(play, backend, stream, name):
    scenario = SCENARIOS[name]
    assert bool(scenario.over_an_upstream) == bool(scenario.why_it_differs)
    expected = scenario.expected | (scenario.over_an_upstream if backend == "upstream" else {})
    outcome = observed(play(*scenario.attempts), stream, scenario.request)
    assert expected.pop("said", "") in outcome.pop("said", "")
    assert outcome == expected


def test_a_required_call_is_asked_for_after_an_answer_that_stays_as_it_was_sent(play):
    gateway = play(Writes("At six."), Writes(calls=[GOOD]))
    outcome = observed(gateway, True, {"tools": TOOLS, "tool_choice": "required"})
    assert outcome == delivered(GOOD, content="At six.", requests=2, notes=["retry"])


def test_a_limit_of_0_gets_no_answer_and_pays_for_one_token_at_most(play, stream):
    gateway = play(Writes("At six, and at seven."))
    request = {"model": "any", "max_tokens": 0, "messages": [user()]}
    if stream:
        with gateway.anthropic.messages.stream(**request) as events:
            message = events.get_final_message()
    else:
        message = gateway.anthropic.messages.create(**request)
    assert (message.content, message.stop_reason, message.usage.output_tokens) == ([], "max_tokens", 0)
    (sent,) = gateway.engine.requests
    assert sent.get("max_tokens", sent.get("n_predict")) == 1


def test_the_client_is_told_its_prompt_once_and_the_record_keeps_what_was_paid(play, backend, stream):
    once = play(Writes(calls=[GOOD])).chat(stream, tools=TOOLS).usage
    gateway = play(Writes(calls=[BAD]), Writes(calls=[BAD]), Writes(calls=[GOOD]))
    counted_before = prompt_tokens_in_the_metrics(gateway)
    thrice = gateway.chat(stream, tools=TOOLS).usage
    assert thrice.prompt_tokens == once.prompt_tokens and thrice.completion_tokens > 2 * once.completion_tokens
    # An engine goes on from its cache, so only an upstream is paid for the prompt again.
    paid = once.prompt_tokens * (3 if backend == "upstream" else 1)
    assert gateway.http("/turns?limit=1").json[0]["usage"]["prompt_tokens"] == paid
    assert prompt_tokens_in_the_metrics(gateway) - counted_before == paid


def prompt_tokens_in_the_metrics(gateway):
    return float(
        re.search(r'prompt_tokens_total{api="chat",model="[^"]+",team=""} (\S+)', gateway.http("/metrics").text)[1]
    )


def test_an_integer_of_5000_digits_beside_a_leaked_call_is_no_server_error(upstream):
    leaked = text(f'<tool_call>{{"name": "tides", "arguments": {HUGE[1]}}}</tool_call>')
    upstream.engine.script_for = lambda _: [*leaked, *native(*HUGE)]
    answer = upstream.post_chat(tools=TOOLS)
    assert [call["function"]["arguments"] for call in answer.json["choices"][0]["message"]["tool_calls"]] == [HUGE[1]]
