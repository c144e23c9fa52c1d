"""What a turn's record and the log say of each thing that can go wrong."""

import subprocess

import pytest

from tests.support.gateway import gateway_for, in_background, scripted_gateway
from tests.support.mishaps import MISHAPS, Agent, CachingEngine, played
from tests.support.processes import serving
from tests.support.real_engines import wait_until
from tests.support.samples import assistant, kimi_call, user
from tests.support.scripted_engine import Pause, Refuse
from toolspeak.apis.chat.request import read_chat
from toolspeak.diagnosis import problems
from toolspeak.diagnosis.labels import task_of
from toolspeak.diagnosis.prompt_difference import difference
from toolspeak.server.streaming import Timeouts

FAILURE = Refuse(500, {"message": "out of memory"})


def kinds(turn):
    return [problem["kind"] for problem in turn["problems"]]


@pytest.fixture
def agent():
    with scripted_gateway(CachingEngine()) as gateway:
        yield Agent(gateway)


@pytest.mark.parametrize("name", MISHAPS)
@pytest.mark.slow
def test_each_mishap_is_in_its_run_with_cause_and_cure_and_the_log_says_the_same(name, caplog):
    with played(MISHAPS[name]) as gateway:
        last, *_, first = gateway.http("/turns").json
    problem = last["problems"][0]
    assert (problem["kind"], first["problems"]) == (MISHAPS[name].kind, []) and MISHAPS[name].cause in problem["cause"]
    assert last["conversation"] == first["conversation"] and last["task"] == "Fix the failing test."
    assert (last["ending"] == problem["cause"]) == problem["is_failure"]
    assert problem["cure"] in caplog.text and (problem["cause"] in caplog.text) == (name != "refusal")


def test_retries_repairs_and_notes_are_counted_apart(agent):
    agent.step("</think>" + kimi_call(arguments='{"days": 1}'), kimi_call(arguments='{"harbor": "a",}'), unknown=1)
    turn = agent.turns()[0]
    assert turn["tally"]["retries"] == 1 and turn["tally"]["repairs"] >= 1 and turn["tally"]["notes"] >= 1
    assert turn["ending"] == "The model called tides." and turn["gist"] == "tides a"


def test_the_step_that_leaves_a_loop_is_sound_and_so_is_real_progress(agent):
    for command in ["pytest"] * 3 + ["cat log"]:
        agent.shell(command)
    for word in ("one", "two", "three", "four"):
        agent.shell("next page", output=word)
    assert not any(map(kinds, agent.turns()))


@pytest.mark.parametrize("output", ["{}0% done", "job {} of 9, after 3.5 s", "-{} files to go"])
def test_a_poll_whose_progress_moves_is_no_loop(agent, output):
    for number in (1, 2, 2, 4, 7, 8):
        agent.shell("status", output=output.format(number))
    assert not any(map(kinds, agent.turns()))


def test_an_engine_that_reports_no_cache_has_no_misses(agent):
    for _ in range(2):
        agent.step([agent.call("ls"), b'data: {"stop": true, "stop_type": "eos"}\n\n'])
    assert [(turn["knows_cache"], turn["problems"]) for turn in agent.turns()] == [(False, [])] * 2


def test_the_tries_of_one_request_are_one_run_and_the_next_like_it_is_another(agent):
    agent.step(FAILURE)
    agent.gateway.engine.loading = True
    agent.step()
    agent.gateway.engine.loading = False
    agent.step(FAILURE)
    agent.shell("ls")
    Agent(agent.gateway).shell("ls")
    again, *tries = (turn["conversation"] for turn in agent.turns())
    assert len(tries) == 4 and len(set(tries)) == 1 and again not in tries


def test_a_long_silence_is_told_while_it_lasts(agent, monkeypatch):
    monkeypatch.setattr(problems, "LONG_SILENCE", 1)
    with agent.connected(Pause(60)):
        wait_until(lambda: kinds(agent.turns()[0]) == ["engine-silent"])
    wait_until(lambda: kinds(agent.turns()[0]) == ["client-left", "engine-silent"])


def test_a_shutdown_is_not_blamed_on_the_client(tmp_path):
    engine, options = CachingEngine(), {"journal": tmp_path / "journal", "timeouts": Timeouts(drain=0.1)}
    with in_background(engine.listening()) as url:
        serve = gateway_for(url, engine, **options)
        with Agent(serve.__enter__()).connected("One", Pause(60)):
            serve.__exit__(None, None, None)
        with gateway_for(url, **options) as gateway:
            (turn,) = gateway.http("/turns").json
    assert (turn["outcome"], kinds(turn)) == ("shut_down", ["shut-down"])


@pytest.mark.slow
def test_a_turn_that_was_running_at_a_kill_is_in_its_run_with_the_next_try(tmp_path):
    engine, journal = CachingEngine(), tmp_path / "journal"
    with in_background(engine.listening()) as url:
        with serving("--engine", url, "--journal", journal, stderr=subprocess.DEVNULL) as (process, gateway):
            gateway.engine = engine
            with Agent(gateway).connected("One", Pause(60)):
                wait_until(lambda: gateway.http("/turns").json)
                process.kill()
        with gateway_for(url, engine, journal=journal) as gateway:
            Agent(gateway).shell("ls")
            again, killed = gateway.http("/turns").json
    assert (kinds(killed), killed["conversation"]) == (["killed"], again["conversation"])


def test_a_second_gateway_on_the_journal_does_not_lose_the_firsts_running_turn(tmp_path):
    engine, journal = CachingEngine(), tmp_path / "journal"
    with in_background(engine.listening()) as url, gateway_for(url, engine, journal=journal) as first:
        with Agent(first).connected("One", Pause(60)), gateway_for(url, journal=journal) as second:
            second.http("/turns")
        wait_until(lambda: [turn["outcome"] for turn in first.http("/turns").json] == ["hung_up"])


@pytest.mark.parametrize(
    "messages",
    [
        [user("<system-reminder>\nBe brief.\n</system-reminder>\n\nFix  the\ntest")],
        [user("# AGENTS.md"), user("Fix the test"), user("<environment_context>…</environment_context>")],
        [user("<task>\nFix the test\n</task>\n<environment_details>…</environment_details>")],
        [user("Fix the test"), assistant(content="Done."), user("Thanks")],
        [user("Fix the test"), assistant(content="Done."), user("Now fix all of the other tests too")],
        [user("hi"), assistant(content="Hello!"), user("Fix the test")],
        [user("Hello there, how are you?"), assistant(content="Well."), user("Fix the test")],
    ],
)
def test_a_run_is_named_by_the_users_own_words(messages):
    assert task_of(read_chat({"messages": messages})[0].history) == "Fix the test"


REST = " and so on, with the rest of a long prompt." * 100


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("It is Monday" + REST, ("same", "", "")),
        ("It is Monday" + REST + "Output.More", ("appends", "", "More")),
        ("It is Monday" + REST + "Outcome", ("keeps-prompt", "Output.", "Outcome")),
        ("It is Mayday" + REST, ("differs", "Monday", "Mayday")),
        ("It is not Monday" + REST, ("differs", "", "not ")),
        ("It Monday" + REST, ("differs", "is ", "")),
    ],
)
def test_a_difference_is_only_what_changed(prompt, expected):
    found = difference("It is Monday" + REST, "Output.", prompt)
    assert (found["kind"], found["removed"], found["added"]) == expected
