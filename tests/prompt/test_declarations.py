"""The model is shown whatever binds it."""

import json

import pytest

import toolspeak
from tests.support.families import MODELS
from tests.support.requests import K25_LIKE
from tests.support.samples import SHELL, TIDES, TOOLS, tool, tool_with, user
from tests.support.schemas import record
from tests.support.vendor import render, template

HERMES_3 = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"
TEMPLATES = [*MODELS, HERMES_3, "google-gemma-2-2b-it", "K2.5"]
GUEST = record({"surname": {"type": "string", "description": "As in the passport."}})
HIDDEN_BY_SOME = [
    ({**record({"a": {"$ref": "#/$defs/G"}}), "$defs": {"G": GUEST}}, ["surname", "passport"]),
    ({**record({"a": {"$ref": "#/definitions/G"}}), "definitions": {"G": GUEST}}, ["surname"]),
    (record({"a": {"anyOf": [{"enum": ["pencilled"]}, {"type": "null"}]}}), ["pencilled"]),
    (record({"a": {"type": "array", "items": GUEST}}), ["surname"]),
    (record({"a": {"type": "array", "items": {"type": "string", "enum": ["pencilled"]}}}), ["pencilled"]),
    (record({"a": {"type": "integer", "enum": [4171, 5]}}), ["4171"]),
    (record({"a": {"const": "pencilled"}}), ["pencilled"]),
    (record({"a": {"type": "integer", "exclusiveMaximum": 4171}}), ["4171"]),
    (record({"a": {"type": "string", "pattern": "^ab+c$", "format": "hostname"}}), ["^ab+c$", "hostname"]),
    (record({"a": {"type": "object", "additionalProperties": GUEST}}), ["surname"]),
    ({"oneOf": [GUEST, record({"loyalty_no": {"type": "integer"}})]}, ["surname", "loyalty_no"]),
]


def rendered(name, **fields):
    source = K25_LIKE if name == "K2.5" else template(name)
    return toolspeak.render_prompt({"messages": [user()], **fields}, source)


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_binding_keyword_is_shown(name):
    for schema, words in HIDDEN_BY_SOME:
        text = rendered(name, tools=[tool_with(schema, description="Submit.")]).text
        assert [word for word in words if word not in text] == [], schema


@pytest.mark.parametrize("name", TEMPLATES)
def test_nothing_is_added_to_a_tool_that_the_template_shows_whole(name):
    closed = {**record({"mode": {"type": "string", "enum": ["a", "b"], "default": "a"}}), "additionalProperties": False}
    prompt = rendered(name, tools=[*TOOLS, tool_with(closed, description="Set."), tool("ping", description="Ping.")])
    assert "JSON Schema" not in prompt.text and {note.kind for note in prompt.diagnostics} <= {"template"}


@pytest.mark.parametrize(
    ("name", "offender", "others_as_usual"),
    [
        (HERMES_3, {"type": ["string", "null"]}, "tides(harbor: str, days: int)"),
        ("K2.5", {"oneOf": [{"type": "string"}, {"type": "null"}]}, "type tides = (_: {\n  harbor: string,"),
    ],
)
def test_only_the_tool_that_a_template_refuses_is_simplified_and_that_is_said(name, offender, others_as_usual):
    prompt = rendered(name, tools=[TIDES, tool("note", {"body": offender}, description="Note."), SHELL])
    assert others_as_usual in prompt.text and json.dumps(offender) in prompt.text
    assert [(note.kind, "'note'" in note.message) for note in prompt.diagnostics if note.kind != "template"] == [
        ("tool-simplified", True)
    ]


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_answers_format_is_shown_once(name):
    wanted = {"type": "json_schema", "json_schema": {"name": "guest", "schema": GUEST}}
    assert rendered(name, response_format=wanted, tools=TOOLS).text.count("As in the passport.") == 1
    assert "JSON" in rendered(name, response_format={"type": "json_object"}).text


def test_an_added_schema_is_inert():
    schema = record({"a": {"const": "<|end|>"}})
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    plain = render("openai-gpt-oss-120b", [user()], tools=TOOLS)
    prompt = render("openai-gpt-oss-120b", [user()], tools=[tool_with(schema)], response_format=wanted)
    assert prompt.text.count("<|end|>") == plain.text.count("<|end|>") + 2
    assert sum(part.count("<|end|>") for part in prompt.segments) == plain.text.count("<|end|>")
