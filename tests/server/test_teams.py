"""A team's key reaches only its own turns, responses and models."""

import os
from contextlib import ExitStack

import pytest

from tests.support.gateway import gateway_for, in_background
from tests.support.processes import serving
from tests.support.samples import TOOLS, assistant, history_call, kimi_section, result, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.vendor import template
from toolspeak.config_file import read_config
from toolspeak.errors import SetupError

KEYS = """
api-key = ["admin", "second admin"]
keys.red = { key = "red" }
keys.blue = { key = "blue", models = ["small"] }
keys.scraper = { key = "scraper", models = [] }
"""


def options_in(folder, text):
    (folder / "keys.toml").write_text(text)
    return read_config(folder / "keys.toml")


@pytest.fixture
def gateway(tmp_path, journal):
    with ExitStack() as stack:
        small, large = (ScriptedEngine(template("Kimi-K2-Thinking"), name=name) for name in ("small", "large"))
        small.script_for = large.script_for = lambda _: "<think>A secret.</think>" + kimi_section()
        urls = [stack.enter_context(in_background(engine.listening())) for engine in (small, large)]
        small.others_address = urls[1].removeprefix("http://")
        yield stack.enter_context(gateway_for(urls, small, journal=journal, **options_in(tmp_path, KEYS)))


def ask(gateway, key, path, method=None, **body):
    return gateway.http(path, {"model": "small", **body} if body else None, {"x-api-key": key}, method)


def test_a_team_recalls_lists_and_inspects_only_its_own_turns(gateway):
    reply = ask(gateway, "red", "/v1/chat/completions", messages=[user()], tools=TOOLS).json
    call_id = reply["choices"][0]["message"]["tool_calls"][0]["id"]
    for key, sees in (("blue", False), ("scraper", False), ("red", True), ("admin", True), ("second admin", True)):
        assert [ask(gateway, key, f"/turns/{reply['id']}{rest}").status for rest in ("", "/case")] == [
            200 if sees else 404
        ] * 2
        assert [reply["id"][-24:] in ask(gateway, key, path).text for path in ("/turns", "/inspector/news")] == [
            sees
        ] * 2
    history = [user(), assistant(history_call(call_id)), result(call_id)]
    for key in ("blue", "red"):
        ask(gateway, key, "/v1/chat/completions", messages=history, tools=TOOLS)
        assert ("A secret." in gateway.engine.prompts[-1]) == (key == "red")
    assert [turn["team"] for turn in ask(gateway, "admin", "/turns").json] == ["red", "blue", "red"]
    assert ask(gateway, "green", "/turns").status == 401


def test_a_running_turn_is_its_teams_too(gateway):
    gateway.engine.script_for = lambda _: ["Hm", Pause(60)]
    red = gateway.openai.with_options(api_key="red")
    with red.chat.completions.create(model="small", messages=[user()], stream=True) as chunks:
        path = f"/turns/{next(chunks).id}"
        seen = [(ask(gateway, key, path).status, len(ask(gateway, key, "/turns").json)) for key in ("red", "blue")]
    assert seen == [(200, 1), (404, 0)]


def test_the_same_words_do_not_join_two_teams_conversations(gateway):
    gateway.engine.script_for = lambda _: "Hello!"
    for history in ([user("Hi")], [user("Hi"), assistant(content="Hello!"), user("More")]):
        for key in ("red", "blue"):
            ask(gateway, key, "/v1/chat/completions", messages=history)
    assert len({(turn["team"], turn["conversation"]) for turn in ask(gateway, "admin", "/turns").json}) == 2


def test_a_team_reads_chains_and_deletes_only_its_own_responses(gateway):
    stored = ask(gateway, "red", "/v1/responses", input="Hi").json

    def statuses(key):
        return [
            ask(gateway, key, f"/v1/responses/{stored['id']}").status,
            ask(gateway, key, "/v1/responses", input="More", previous_response_id=stored["id"]).status,
            ask(gateway, key, "/v1/responses", input=[{"id": stored["output"][0]["id"]}, user()]).status,
            ask(gateway, key, f"/v1/responses/{stored['id']}", "DELETE").status,
        ]

    assert ask(gateway, "admin", f"/v1/responses/{stored['id']}").status == 200
    assert (statuses("blue"), statuses("red")) == ([404, 400, 404, 404], [200] * 4)


def test_a_team_uses_only_its_models_and_a_key_with_none_scrapes_everyones_metrics(gateway):
    for model in ("large", f"large@{gateway.engine.others_address}"):
        for path in ("/v1/chat/completions", "/v1/messages/count_tokens", "/tokenize"):
            answers = [ask(gateway, key, path, model=model, messages=[user()], content="a") for key in ("red", "blue")]
            assert [answer.status for answer in answers] == [200, 404] and answers[1].text.count("large") == 1
    assert [model["id"] for model in ask(gateway, "blue", "/v1/models").json["data"]] == ["small"]
    assert ask(gateway, "scraper", "/v1/chat/completions", messages=[user()]).status == 404
    series = 'toolspeak_turns_total{api="chat",model="large",outcome="stop",team="red"} 1'
    assert [series in ask(gateway, key, "/metrics").text for key in ("scraper", "red", "blue")] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("keys = 1", "a table for each team"),
        ("[keys.a]", "keys.a.key"),
        ('keys.a = { key = "k", model = ["m"] }', "keys.a.model: there is no such option"),
        ('keys.a = { key = "k", models = "m" }', "a list of names"),
        ('api-key = "k"\nkeys.a = { key = "k" }', "a key of its own"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, text, cause):
    with pytest.raises(SetupError, match=cause):
        gateway_for("127.0.0.1:1", **options_in(tmp_path, text)).__enter__()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "variables", "statuses"),
    [(["--api-key", "a", "--api-key", "b"], {}, [200, 200, 401]), ([], {"TOOLSPEAK_API_KEY": "a b"}, [401, 401, 200])],
)
def test_the_flag_may_be_repeated_and_the_variable_holds_one_key(flags, variables, statuses):
    with (
        in_background(ScriptedEngine(template("Kimi-K2-Thinking")).listening()) as url,
        serving("--engine", url, *flags, env=os.environ | variables) as (_, gateway),
    ):
        assert [ask(gateway, key, "/turns").status for key in ("a", "b", "a b")] == statuses
