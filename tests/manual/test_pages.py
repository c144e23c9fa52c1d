"""The manual agrees with the code, and its examples work. Its commands are run in `test_commands.py`."""

import json
import os
import re
import subprocess
from typing import get_args

import pytest
from click.testing import CliRunner

from tests.support.gateway import scripted_gateway
from tests.support.manual import PAGES, ROOT, blocks, with_current_tables
from tests.support.mishaps import Agent, CachingEngine
from tests.support.samples import TOOLS
from tests.support.trained import converted_by_toolspeak
from toolspeak.cli import main
from toolspeak.config import Config
from toolspeak.config_file import read_config
from toolspeak.diagnosis.problems import group_of
from toolspeak.events import DiagnosticKind
from toolspeak.formats import FORMATS
from toolspeak.formats.files import from_toml
from toolspeak.runtime.setup import make_backends
from toolspeak.server.guards import guards_for

TOOL_LOOP, STREAMING, PARSING, RENDERING = blocks("docs/library.md", "python")
(TRAINING,) = blocks("docs/runs.md", "python")


def test_no_python_example_is_without_a_test():
    assert [page for page in PAGES if blocks(page, "python")] == ["docs/library.md", "docs/runs.md"]


def test_the_examples_of_parsing_and_rendering_run():
    exec(PARSING + RENDERING, {})


@pytest.mark.slow
def test_the_examples_of_the_client_run_on_the_starter_model():
    converted_by_toolspeak()
    exec(TOOL_LOOP, tool_loop := {})
    assert tool_loop["messages"][-1]["content"] == "It is 21 degrees in Lisbon."
    assert "21" in tool_loop["message"].content
    exec(STREAMING, streaming := {})
    assert streaming["message"].content


@pytest.mark.slow
def test_the_example_of_loading_an_export_runs(tmp_path):
    if not (python := os.environ.get("TOOLSPEAK_TEST_VENDORS")):
        pytest.skip("TOOLSPEAK_TEST_VENDORS names no environment with Hugging Face's libraries")
    converted_by_toolspeak()  # This skips the test if the example's tokenizer cannot be downloaded.
    with scripted_gateway(CachingEngine(), journal=tmp_path / "journal.db") as gateway:
        agent = Agent(gateway)
        agent.shell("ls", "tides.py")
        agent.step("Done.")
    (tmp_path / "runs.jsonl").write_bytes(CliRunner().invoke(main, ["export", f"{tmp_path}/journal.db"]).stdout_bytes)
    environment = {**os.environ, "HF_DATASETS_CACHE": str(tmp_path)}
    printed = subprocess.check_output([python, "-c", TRAINING], cwd=tmp_path, env=environment, text=True)
    assert '{"name": "shell", "arguments": {"command": "ls"}}' in printed and "tides.py" in printed


def test_the_readmes_output_becomes_the_call_that_it_shows(kimi):
    before, after = map(json.loads, blocks("README.md", "json"))
    kimi.engine.play(f"<think>{before['reasoning_content']}")
    message = kimi.post_chat(tools=TOOLS).json["choices"][0]["message"]
    calls = [{"function": call["function"]} for call in message["tool_calls"]]
    assert {"reasoning_content": message["reasoning_content"], "tool_calls": calls} == after


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`(?!tests/)([\w/]+\.py)`", PAGES["docs/architecture.md"])
    assert named and [name for name in named if not (ROOT / "src/toolspeak" / name).exists()] == []


def test_links_lead_to_files_and_headings_that_exist():
    def exists(page, file, anchor):
        target = ((ROOT / page).parent / file if file else ROOT / page).resolve()
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
        return anchor in (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)

    links = [(page, *link) for page, text in PAGES.items() for link in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text)]
    assert links and [link for link in links if not exists(*link)] == []


@pytest.mark.parametrize("page", ["docs/serving.md", "docs/problems.md"])
def test_the_generated_tables_are_current(page):
    assert "<!-- end -->" in PAGES[page]
    assert with_current_tables(PAGES[page]) == PAGES[page], "run: python -m tests.support.manual"


def test_every_format_and_every_diagnostic_is_documented():
    assert [name for name in FORMATS if f"`{name}`" not in PAGES["docs/formats/README.md"]] == []
    rows = re.findall(r"^\| (`.*`) \| (Retry|Repair|Note) \|", PAGES["docs/problems.md"], re.MULTILINE)
    groups = {"Retry": "retries", "Repair": "repairs", "Note": "notes"}
    documented = {kind.strip("`"): groups[group] for kinds, group in rows for kind in kinds.split(", ")}
    assert documented == {kind: group_of(kind) for kind in get_args(DiagnosticKind)}


def test_the_example_of_a_config_file_is_valid(tmp_path):
    (example,) = blocks("docs/serving.md", "toml")
    (tmp_path / "example.toml").write_text(example)
    options = read_config(tmp_path / "example.toml")
    assert options["models"]["qwen3.5-4b"] == {"thinking": "off", "template_kwargs": {"preserve_thinking": True}}


def test_the_config_file_of_the_deployment_is_valid(tmp_path):
    (example,) = blocks("docs/deployment.md", "toml")
    (tmp_path / "team.toml").write_text(example)
    config = Config(**read_config(tmp_path / "team.toml"))
    assert [team.name for team in guards_for(config).teams] == ["", "search", "prometheus"] and make_backends(config)


def test_the_example_of_a_format_file_is_valid():
    (example,) = blocks("docs/formats/learned.md", "toml")
    written = from_toml(example).write_turn(calls=[("a", '{"b": 1}')])
    assert written == "<calls>\n<call=a><key=b>1</key></call>\n</calls>"
