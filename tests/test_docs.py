import re
from pathlib import Path

import pytest

from tests.support.trained import converted_by_toolspeak
from toolspeak.cli import main
from toolspeak.config import Config
from toolspeak.config_file import read_config
from toolspeak.formats import FORMATS
from toolspeak.formats.files import from_toml
from toolspeak.runtime.setup import make_backends
from toolspeak.server.guards import guards_for

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}


EXAMPLES = re.findall(r"```python\n(.*?)```", PAGES[ROOT / "README.md"] + PAGES[ROOT / "docs/library.md"], re.DOTALL)


def test_the_examples_of_parsing_and_rendering_run():
    assert len(EXAMPLES) == 4
    exec("\n".join(EXAMPLES[2:]), {})


@pytest.mark.slow
def test_the_examples_of_the_client_run_on_the_starter_model():
    converted_by_toolspeak()
    exec(EXAMPLES[0], tool_loop := {})
    assert tool_loop["messages"][-1]["content"] == "It is 21 degrees in Lisbon."
    assert "21" in tool_loop["message"].content
    exec(EXAMPLES[1], streaming := {})
    assert streaming["message"].content


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`(?!tests/)([\w/]+\.py)`", PAGES[ROOT / "docs/architecture.md"])
    assert named and [name for name in named if not (ROOT / "src/toolspeak" / name).exists()] == []


def test_links_lead_somewhere():
    links = [(path, link) for path, text in PAGES.items() for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", text)]
    assert links and [link for path, link in links if not (path.parent / link).exists()] == []


def test_every_option_of_serve_and_every_format_is_documented():
    flags = [flag for option in main.commands["serve"].params for flag in option.opts if flag.startswith("--")]
    assert [flag for flag in flags if f"`{flag}" not in PAGES[ROOT / "docs/serving.md"]] == []
    assert [name for name in FORMATS if f"`{name}`" not in PAGES[ROOT / "docs/formats/README.md"]] == []


def test_the_example_of_a_config_file_is_valid(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", PAGES[ROOT / "docs/serving.md"], re.DOTALL)
    (tmp_path / "example.toml").write_text(example)
    options = read_config(tmp_path / "example.toml")
    assert options["models"]["qwen3.5-4b"] == {"thinking": "off", "template_kwargs": {"preserve_thinking": True}}


def test_the_config_file_of_the_deployment_is_valid(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", PAGES[ROOT / "docs/deployment.md"], re.DOTALL)
    (tmp_path / "team.toml").write_text(example)
    config = Config(**read_config(tmp_path / "team.toml"))
    assert [team.name for team in guards_for(config).teams] == ["", "search", "prometheus"] and make_backends(config)


def test_the_example_of_a_format_file_is_valid():
    (example,) = re.findall(r"```toml\n(.*?)```", PAGES[ROOT / "docs/formats/learned.md"], re.DOTALL)
    assert (
        from_toml(example).write_turn(calls=[("a", '{"b": 1}')]) == "<calls>\n<call=a><key=b>1</key></call>\n</calls>"
    )
