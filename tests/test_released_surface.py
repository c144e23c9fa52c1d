"""Nothing that commit 3b61750 offered has been lost. New names, options and fields may be added."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import toolspeak
from tests.support import surface
from tests.support.samples import TOOLS
from toolspeak.cli import main
from toolspeak.formats import FORMATS, name_of
from toolspeak.formats.files import from_toml, to_toml

RELEASED = Path(__file__).parent / "support" / "released" / "3b61750"
SURFACE, FORMAT_FILES = (json.loads((RELEASED / name).read_text("utf-8")) for name in ("surface.json", "formats.json"))
WIDENED = {"commands": [".serve.parameters.api_key.multiple was False, and is True"]}
"""These changes only accept more than before."""


def losses(released, current, place=""):
    """List the places where the current description lacks or changes something that the released one has."""
    if not (isinstance(released, dict) and isinstance(current, dict)):
        return [] if released == current else [f"{place} was {released}, and is {current}"]
    return [loss for key in released for loss in losses(released[key], current.get(key), f"{place}.{key}")]


@pytest.mark.parametrize("section", surface.SECTIONS)
def test_nothing_has_been_lost(section):
    found = losses(SURFACE[section], json.loads(json.dumps(surface.SECTIONS[section]())))
    assert found == WIDENED.get(section, [])


def test_the_comparison_finds_a_loss_and_allows_an_addition():
    assert losses({"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "d": 2}}) == [".a.c was 2, and is None"]


@pytest.mark.parametrize("name", FORMAT_FILES["built_in"])
def test_the_file_of_a_built_in_format_opens_whole_and_still_reads_its_model(name):
    stored = from_toml(FORMAT_FILES["built_in"][name])
    assert to_toml(stored) == FORMAT_FILES["built_in"][name]
    written = FORMATS[name].write_turn(calls=[("tides", '{"harbor": "Å"}')])
    message = toolspeak.parse(written, name_of(stored), tools=TOOLS)
    assert ([call.arguments for call in message.tool_calls], message.diagnostics) == (['{"harbor": "Å"}'], [])


def test_a_learned_format_file_still_reads_its_model(tmp_path):
    (tmp_path / "format.toml").write_text(FORMAT_FILES["learned"]["file"], "utf-8")
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    arguments = ["parse", "--format", str(tmp_path / "format.toml"), "--tools", str(tmp_path / "tools.json")]
    message = json.loads(CliRunner().invoke(main, arguments, input=FORMAT_FILES["learned"]["output"]).stdout)
    assert [call["arguments"] for call in message["tool_calls"]] == ['{"harbor": "Å"}']
