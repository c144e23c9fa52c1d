"""Ollama gets each schema in the keywords that it keeps, and the rest in the descriptions."""

import json

import pytest

from tests.support.samples import TIDES, tool_with
from tests.support.schemas import EXACT, SLOPPY
from toolspeak.backends.chat.adapters.ollama_tools import as_ollama_keeps_it


def shown(schema, **more):
    function = as_ollama_keeps_it(tool_with({"properties": {"a": schema}, **more}))["function"]
    return function["parameters"]["properties"]["a"]


def test_a_plain_tool_is_unchanged():
    assert as_ollama_keeps_it(TIDES) == TIDES


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        (True, {}),
        ({"const": "x"}, {"enum": ["x"], "type": "string"}),
        ({"oneOf": [{"type": "string"}, {"type": "null"}]}, {"anyOf": [{"type": "string"}, {"type": "null"}]}),
        (
            {"allOf": [{"type": "integer"}, {"minimum": 1}], "description": "Days."},
            {"description": 'Days. Also: {"minimum": 1}', "type": "integer"},
        ),
        (
            {"type": "string", "required": True, "default": "b"},
            {"type": "string", "description": 'Also: {"default": "b"}'},
        ),
    ],
)
def test_each_keyword_is_respelled_or_described(schema, kept):
    assert shown(schema) == kept


def test_a_reference_is_written_out_and_one_to_itself_ends():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    inner = shown({"$ref": "#/$defs/Node"}, **{"$defs": {"Node": node}})["properties"]["next"]
    assert inner == {"type": "object", "description": "Another Node."}


def test_definitions_that_double_at_each_level_stay_small():
    levels = {f"L{n}": {"properties": {key: {"$ref": f"#/$defs/L{n + 1}"} for key in "xy"}} for n in range(40)}
    assert len(json.dumps(shown({"$ref": "#/$defs/L0"}, **{"$defs": levels}))) < 20_000


def test_any_schema_gets_a_root_that_ollama_can_read():
    for schema in (*(example.parameters for example in EXACT.values()), *SLOPPY):
        root = as_ollama_keeps_it(tool_with(schema))["function"]["parameters"]
        assert root["type"] == "object" and all(isinstance(value, dict) for value in root["properties"].values())
