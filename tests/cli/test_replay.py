"""From a turn to a saved case, and through `toolspeak parse --case`."""

import json

import pytest
from click.testing import CliRunner

from tests.support.mishaps import Agent
from tests.support.real_engines import wait_until
from tests.support.samples import CASES, TOOLS, kimi_call, kimi_section
from tests.support.scripted_engine import Pause
from toolspeak.cli import main


def newest_case(gateway):
    return gateway.http(f"/turns/{gateway.http('/turns?limit=1').json[0]['id']}/case").text


def replayed(data, *more):
    return CliRunner().invoke(main, ["parse", *(more or ["--case", "-"])], input=data)


def test_a_retried_turns_case_replays_its_faulty_attempt_too(kimi):
    Agent(kimi).step("<think>Hm.</think>" + kimi_call(arguments="{x"), kimi_call())
    run = replayed(newest_case(kimi))
    message = json.loads(run.stdout)
    assert (run.exit_code, message["tool_calls"][0]["name"]) == (0, "tides")
    (faulty,) = message["attempts"]
    assert faulty["reasoning"] == "Hm." and "{x" in faulty["content"] and not faulty["tool_calls"]


def test_a_continued_turns_case_has_the_stall(kimi):
    Agent(kimi).step("<think>Hm.", "Done.")
    assert [attempt["output"] for attempt in json.loads(newest_case(kimi))["attempts"]] == ["<think>Hm."]


def test_an_unfinished_turns_case_claims_no_stop(kimi):
    agent = Agent(kimi)
    with agent.connected("Half", Pause(60)):
        wait_until(lambda: agent.turns()[0]["usage"]["completion_tokens"])
        running = newest_case(kimi)
    wait_until(lambda: agent.turns()[0]["outcome"] == "hung_up")
    for text in (running, newest_case(kimi)):
        assert "length" not in text and json.loads(text)["stop"] is None
        assert json.loads(replayed(text).stdout)["finish_reason"] is None


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + "\r\n\r\n".join(map(json.dumps, CASES)), json.dumps(CASES[0], indent=2, ensure_ascii=False)],
    ids=["all, as Notepad saves them", "one, spread"],
)
def test_cases_are_read_as_they_expect(text):
    run = replayed(text)
    assert (run.exit_code, run.stderr) == (0, "") and run.stdout.count('\n  "finish_reason"') == text.count('"expect"')


@pytest.mark.parametrize(
    ("text", "more", "status", "said"),
    [
        (json.dumps(CASES[0] | {"expect": {"content": "other"}}), (), 1, "not read as it expects, in: content"),
        (json.dumps(CASES[0]) + '\n{"output": "a"}', (), 1, "line 2 is not a case: Object missing required field"),
        ("<think>", (), 1, "line 1 is not valid JSON"),
        ("", (), 1, "holds no case"),
        (json.dumps(CASES[0]), ("--format", "kimi-k2"), 2, "toolspeak parse --case FILE"),
        (json.dumps(CASES[0]), ("--case", "-", "--stop", "length"), 2, "--case takes no other option"),
    ],
    ids=["differs", "no format", "raw", "empty", "as raw output", "with options"],
)
def test_what_is_wrong_is_named(text, more, status, said):
    run = replayed(text, *more)
    assert run.exit_code == status and said in run.stderr


@pytest.mark.parametrize(
    ("count", "fields", "delivered"), [(17, {}, 1), (2, {"parallel_tool_calls": False}, 1), (3, {}, 3)]
)
def test_a_case_replays_as_many_calls_as_were_delivered(kimi, tmp_path, count, fields, delivered):
    kimi.engine.play(kimi_section(*(kimi_call(number=number) for number in range(count))))
    reply = kimi.chat(tools=TOOLS, **fields)
    (tmp_path / "case").write_text(kimi.http(f"/turns/{reply.id}/case").text)
    run = CliRunner().invoke(main, ["parse", "--case", str(tmp_path / "case")])
    assert len(json.loads(run.stdout)["tool_calls"]) == len(reply.choices[0].message.tool_calls) == delivered
    assert (run.exit_code, "as the gateway did" in run.stderr) == (0, delivered < count)
