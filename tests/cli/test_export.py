import json
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import images
from tests.support.families import Model
from tests.support.gateway import scripted_gateway
from tests.support.mishaps import Agent, CachingEngine
from tests.support.samples import TOOLS, assistant, tool, user
from tests.support.scripted_engine import Die, ScriptedEngine
from tests.support.scripted_provider import Finish, ScriptedProvider, gateway_over, native
from tests.support.vendor import template
from toolspeak.cli import main
from toolspeak.formats import FORMATS

RELEASED = Path(__file__).parents[1] / "support" / "released"


def export(*arguments):
    run = CliRunner().invoke(main, ["export", *map(str, arguments)])
    assert run.exit_code == 0, run.output
    return [json.loads(line) for line in run.stdout.split("\n")[:-1]], run.stderr


def said(run):
    return [(message["role"], message["content"]) for message in run["messages"][1:]]


def test_a_run_has_its_tools_reasoning_results_and_the_models_own_ids(journal):
    with scripted_gateway(CachingEngine(), journal=journal) as gateway:
        agent = Agent(gateway)
        agent.shell("ls", "a.py", "Look first.")
        agent.step("<think>Easy.</think>Fixed.")
        agent.history.append(user("Thanks."))
        agent.step("Gladly.")
        (run,), warnings = export(journal)
    call = {
        "id": "functions.shell:0",
        "type": "function",
        "function": {"name": "shell", "arguments": {"command": "ls"}},
    }
    assert run == {
        "messages": [
            *agent.history[:2],
            {"role": "assistant", "content": "", "reasoning_content": "Look first.", "tool_calls": [call]},
            {"role": "tool", "content": "a.py", "tool_call_id": "functions.shell:0", "name": "shell"},
            {"role": "assistant", "content": "Fixed.", "reasoning_content": "Easy."},
            user("Thanks."),
            {"role": "assistant", "content": "Gladly."},
        ],
        "tools": TOOLS,
    }
    assert warnings == "Exported 1 of the journal's 1 run.\n"


def test_failed_steps_and_abandoned_ones_are_left_out_with_a_warning(tmp_path):
    engine = CachingEngine()
    engine.props["modalities"] = {"vision": True}
    with scripted_gateway(engine, journal=tmp_path / "j") as gateway:
        agent = Agent(gateway)
        agent.shell("ls", "a.py")
        agent.step(["Half", Die])
        agent.step("Abandoned.")
        agent.history[-1] = user([{"type": "text", "text": "See:"}, images.part("chat", images.picture())])
        agent.history.append(assistant(content="It is"))
        agent.step(" red.")
    (run,), warnings = export(tmp_path / "j")
    assert said(run)[2:] == [("tool", "a.py"), ("user", "See:\n[An image was here.]"), ("assistant", "It is red.")]
    assert "leaves out 2 steps" in warnings and "stands in for 1 image" in warnings


def test_a_run_that_ends_in_a_failure_has_the_request_that_failed(tmp_path):
    with scripted_gateway(CachingEngine(), journal=tmp_path / "j") as gateway:
        agent = Agent(gateway)
        agent.shell("ls", "a.py")
        agent.step(["Half", Die])
    (run,), warnings = export(tmp_path / "j")
    assert said(run)[-1] == ("tool", "a.py") and "Its last step did not finish. The engine broke off" in warnings


def test_runs_of_the_other_apis_and_of_an_upstream_have_the_same_form(tmp_path):
    provider = ScriptedProvider()
    with gateway_over(provider, journal=tmp_path / "j") as gateway:
        provider.play(*[[{"reasoning_content": "Hm."}, *native(), Finish("tool_calls")], "At six."] * 2)
        tides = TOOLS[0]["function"]
        first = gateway.http("/v1/responses", {"input": "When?", "tools": [{"type": "function", **tides}]}).json
        output = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"], "output": "06:10"}
        gateway.http("/v1/responses", {"previous_response_id": first["id"], "input": [output]})
        body = {"max_tokens": 99, "tools": [{"name": "tides", "input_schema": tides["parameters"]}]}
        blocks = gateway.http("/v1/messages", {**body, "messages": [user("When?")]}).json["content"]
        result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": "06:10"}
        history = [user("When?"), {"role": "assistant", "content": blocks}, user([result])]
        gateway.http("/v1/messages", {**body, "messages": history})
    responses, messages = (run["messages"] for run in export(tmp_path / "j")[0])
    assert responses == messages and [message["content"] for message in messages] == ["When?", "", "06:10", "At six."]
    assert (messages[1]["reasoning_content"], messages[2]["tool_call_id"]) == ("Hm.", "theirs")


def test_runs_are_selected_by_model_date_problems_and_id(tmp_path):
    journal, today, day = tmp_path / "j", date.today(), timedelta(days=1)
    for name, script in (("one", "Fine."), ("two", ["Half", Die])):
        with scripted_gateway(CachingEngine(name=name), journal=journal) as gateway:
            Agent(gateway, name).step(script)
            turn_id = gateway.http("/turns").json[0]["id"]
    for options, tasks in [
        ([], ["one", "two"]),
        (["--model", "two"], ["two"]),
        (["--without-problems"], ["one"]),
        (["--run", turn_id], ["two"]),
        (["--since", today - day, "--until", date.today()], ["one", "two"]),
        (["--since", today + 2 * day], []),
        (["--until", f"{today - day}T23:59"], []),
    ]:
        assert [said(run)[0][1] for run in export(journal, *options)[0]] == tasks, options
    assert "Its models are one, two." in export(journal, "--model", "three")[1]


@pytest.mark.parametrize("commit", ["8fe7360", "3b61750"])
def test_an_old_journal_is_left_unchanged_and_gives_what_it_holds(tmp_path, commit):
    journal = Path(shutil.copy(RELEASED / commit / "journal.db", tmp_path))
    before = journal.read_bytes()
    runs, warnings = export(journal)
    assert (journal.read_bytes(), os.listdir(tmp_path)) == (before, ["journal.db"])
    messages = [message for run in runs for message in run["messages"]]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    assert calls and all(isinstance(call["function"]["arguments"], dict) for call in calls)
    assert any(run["tools"] for run in runs)
    assert "results are missing for" in warnings and "an earlier release kept them only" in warnings
    with scripted_gateway(CachingEngine(), journal=journal) as gateway:
        thought = next(message["reasoning_content"] for message in messages if "reasoning_content" in message)
        assert gateway.http(f"/turns?q={thought.split()[0].upper()}").json and not gateway.http("/turns?q=zzz").json


@pytest.mark.parametrize(
    ("content", "arguments", "error"),
    [
        (None, [], "No such file"),
        (b"", [], "is empty"),
        (b"a,b\n" * 100, [], "not a database"),
        (b"", ["--since", "yesterday"], "not a date such as 2026-12-30"),
    ],
)
def test_what_is_no_journal_is_refused_and_left_as_it_is(tmp_path, content, arguments, error):
    if content is not None:
        (tmp_path / "j").write_bytes(content)
    run = CliRunner().invoke(main, ["export", str(tmp_path / "j"), *arguments])
    assert run.exit_code and error in run.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ([] if content is None else [content])


@pytest.mark.slow
def test_a_database_without_a_journal_is_refused(postgres):
    run = CliRunner().invoke(main, ["export", postgres.new_database()])
    assert run.exit_code == 1 and "no gateway has kept a journal" in run.stderr


@pytest.mark.parametrize("uses_tools", [True, False])
def test_the_journal_grows_linearly_with_a_run(tmp_path, uses_tools):
    sizes, rng = [], random.Random(0)
    with scripted_gateway(CachingEngine(), journal=tmp_path / "j") as gateway:
        agent = Agent(gateway)
        for number in range(1, 41):
            text = rng.randbytes(2000).hex()
            if uses_tools:
                agent.shell(f"cat {number}", text)
            else:
                agent.step(f"Answer {number}.")
                agent.history.append(user(text))
            if number % 20 == 0:
                with closing(sqlite3.connect(tmp_path / "j")) as database:
                    sizes.append(database.execute("PRAGMA page_count").fetchone()[0])
    assert sizes[1] < 2 * sizes[0]


def test_a_full_journal_drops_results_before_it_drops_reasoning_and_says_so(tmp_path):
    rng = random.Random(0)
    with scripted_gateway(CachingEngine(), journal=tmp_path / "j", journal_size=1) as gateway:
        for number in range(12):
            agent = Agent(gateway, f"Task {number}")
            agent.shell("ls", rng.randbytes(25_000).hex(), f"Thought {number}.")
            agent.step("Done.")
    runs, warnings = export(tmp_path / "j")
    assert len(runs) == 12 and runs[0]["messages"][1]["reasoning_content"] == "Thought 0."
    assert "line 1, " in warnings and "raise --journal-size" in warnings and "line 12, " not in warnings


_APPLY = """
import json, sys
import datasets
from transformers.utils.chat_template_utils import render_jinja_template
rows = datasets.load_dataset("json", data_files=sys.argv[1], split="train", cache_dir=sys.argv[2])
print(json.dumps([
    render_jinja_template([row["messages"]], row["tools"], chat_template=sys.argv[3], bos_token="", eos_token="")[0][0]
    for row in rows
]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"),
    [
        # The copy of K2 Thinking's template that llama.cpp has changes a list, which transformers forbids.
        ("moonshotai-Kimi-K2", "kimi-k2"),
        ("Qwen3-Coder", "qwen3-coder"),
        ("GLM-4.6", "glm"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "mistral"),
    ],
)
def test_datasets_loads_an_export_and_the_models_template_renders_it(tmp_path, name, family):
    if not (python := os.environ.get("TOOLSPEAK_TEST_VENDORS")):
        pytest.skip("TOOLSPEAK_TEST_VENDORS names no environment with Hugging Face's libraries")
    # One key has two types, which a table of columns cannot hold without help.
    tools = [*TOOLS, tool("wait", {"command": {"type": "integer"}}, [])]
    calls = [("shell", '{"command": "ls"}'), ("wait", '{"command": 5}'), ("tides", '{"harbor": "Å"}')]
    with scripted_gateway(ScriptedEngine(template(name), Model(family, "").tokens), journal=tmp_path / "j") as gateway:
        for own in (calls[:1], calls):
            agent = Agent(gateway)
            for call in own:
                assert agent.step(FORMATS[family].write_turn(calls=[call]), tools=tools, output="Result").status == 200
            agent.step("Done.", tools=tools)
    (tmp_path / "runs.jsonl").write_bytes(CliRunner().invoke(main, ["export", str(tmp_path / "j")]).stdout_bytes)
    command = [python, "-c", _APPLY, tmp_path / "runs.jsonl", tmp_path / "cache", template(name)]
    applied = subprocess.run(command, env={**os.environ, "HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert applied.returncode == 0, applied.stderr
    for text, own in zip(json.loads(applied.stdout), (calls[:1], calls), strict=True):
        steps = text.partition("Fix the failing test.")[2]
        assert all(name in steps for name, _ in own) and steps.count("Result") == len(own) and "Done." in steps
        assert "None" not in steps and "null" not in steps
