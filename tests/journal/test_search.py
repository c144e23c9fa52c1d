"""Searching the journal, and telling runs apart, in each kind of store."""

import json
from urllib.parse import urlencode

import pytest

from tests.support.gateway import scripted_gateway
from tests.support.mishaps import Agent, CachingEngine
from tests.support.samples import assistant, kimi_call, kimi_section, user
from tests.support.scripted_engine import Pause, Refuse
from toolspeak.config import Team
from toolspeak.journal.sql import journal as sql_journal


@pytest.fixture
def gateway(journal):
    with scripted_gateway(CachingEngine(), journal=journal) as gateway:
        yield gateway


def found(gateway, text, headers=None, **more):
    return [turn["gist"] for turn in gateway.http("/turns?" + urlencode({"q": text, **more}), None, headers).json]


def test_a_step_is_found_by_its_call_its_result_and_its_texts(gateway, monkeypatch):
    monkeypatch.setattr(sql_journal, "_TURNS_AT_ONCE", 2)
    agent = Agent(gateway, "Ship the harbour site.")
    agent.shell("./redeploy.sh")
    agent.shell("cat log", output="DEPLOY failed\0 at 100%")
    agent.shell("ls", thought="Is the deployment there?")
    agent.shell('echo "ÄRGER"\nexit')
    agent.step("It is deployed.")
    matches = ["It is deployed.", "shell ls", "shell cat log", "shell ./redeploy.sh"]
    assert found(gateway, "deploy") == matches and found(gateway, "deploy", limit=3) == matches[:3]
    assert found(gateway, "deploy", before=agent.turns()[2]["id"]) == matches[2:]
    assert found(gateway, '"ärger"\nexit') == ['shell echo "ÄRGER" exit']
    assert found(gateway, "at 100%") == ["shell cat log"] and found(gateway, "harbour site") == matches[-1:]
    assert len(found(gateway, "shell")) == 4
    for text in ("%%", "d_ploy", "' OR 1=1 --", "It is Monday", "tool_calls_section", "call_id", "?1 $2"):
        assert found(gateway, text) == [], text
    assert gateway.http("/turns?q=" + "a" * 1001).status == 400


def test_a_result_stands_under_its_call_even_if_the_next_turn_is_running_or_was_refused(gateway):
    agent = Agent(gateway)
    agent.shell("ls", output="a.py")
    route = f"/turns/{agent.turns()[0]['id']}"
    assert gateway.http(route).json["results"] == []
    with agent.connected(Pause(60)):
        assert [result["text"] for result in gateway.http(route).json["results"]] == ["a.py"]
    agent.history[-1]["content"] = "b.py"
    assert agent.step(tool_choice={"type": "function", "function": {"name": "shell"}}, stop=["a"] * 100).status == 400
    agent.step(Refuse(500, {"message": "out of memory"}))
    agent.history[-1] = user("Summarize this.")
    agent.step("A summary.")
    assert [result["text"] for result in gateway.http(route).json["results"]] == ["b.py"]


def test_a_team_finds_and_exports_only_its_own(journal):
    teams = [Team("a", "key-a"), Team("b", "key-b")]
    a, b = ({"x-api-key": team.key} for team in teams)
    with scripted_gateway(CachingEngine(), journal=journal, keys=teams) as gateway:
        agent = Agent(gateway, headers=a)
        agent.shell("deploy", output="secret")
        agent.step("Done.")
        assert (found(gateway, "secret", a), found(gateway, "secret", b)) == (["shell deploy"], [])
        route = f"/inspector/export?run={agent.turns()[0]['conversation']}"
        assert [gateway.http(route, None, key).status for key in (a, b)] == [200, 404]


def runs_of(gateway):
    runs = {}
    for turn in reversed(gateway.http("/turns").json):
        runs.setdefault(turn["conversation"], []).append(turn["gist"])
    return sorted(runs.values())


@pytest.mark.parametrize("names", [("one", "two"), ("one", "one")])
def test_two_clients_that_begin_alike_stay_two_runs(gateway, names):
    first, second = agents = [Agent(gateway, "Say hi", name) for name in names]
    for agent in agents:
        agent.step("Hello!")
        agent.history.append(user("Go on."))
    first.step(Refuse(500, {"message": "out of memory"}))
    first.step("A")
    second.step("B")
    assert runs_of(gateway) == [["Hello!", "", "A"], ["Hello!", "B"]]


def test_a_twin_does_not_join_the_run_that_is_still_going_on(gateway):
    first, second = agents = [Agent(gateway, "Say hi") for _ in range(2)]
    for agent in agents:
        agent.step("Hello!")
        agent.history.append(user("Go on."))
    with first.connected(Pause(60)):
        second.step("B")
        assert len({turn["conversation"] for turn in second.turns()[:2]}) == 2


def test_a_lone_client_stays_in_its_run_when_it_asks_again_or_changes_its_system_prompt(gateway):
    agent = Agent(gateway, "Say hi")
    agent.step("Hello!")
    agent.history.append(user("Go on."))
    for answer in "AB":
        agent.step(answer)
        del agent.history[-1]
        agent.history[0]["content"] += " It is later now."
    assert runs_of(gateway) == [["Hello!", "A", "B"]]


def test_an_answer_that_another_run_has_too_does_not_outweigh_the_ids_of_calls(gateway):
    first, second = Agent(gateway, "One"), Agent(gateway, "Two")
    for agent in (first, second):
        agent.step(kimi_section(kimi_call("shell", json.dumps({"command": agent.history[1]["content"]}))))
        agent.step("Done.")
    first.history[0]["content"] += " It is later now."
    first.history[-1:] = [assistant(content="Done."), user("More.")]
    first.step("Again.")
    assert runs_of(gateway) == [["shell One", "Done.", "Again."], ["shell Two", "Done."]]
