"""Where a tagged value has two readings."""

import json

import pytest

import toolspeak
from tests.support.families import MODELS
from tests.support.gateway import scripted_gateway, summary
from tests.support.parsing import kinds, parse_every_way
from tests.support.samples import tool, tool_with
from tests.support.schemas import record
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template
from toolspeak.formats import FORMATS

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TAGGED = {
    "oneOf": [
        record({"kind": {"const": "text"}, "value": STRING}),
        record({"kind": {"const": "count"}, "value": INTEGER}),
    ]
}
SMALL_OR_TEXT = record({"value": {"anyOf": [STRING, {**INTEGER, "maximum": 10}]}})
CONDITIONAL = {
    **record({"kind": STRING, "value": {"type": ["string", "integer"]}}),
    "if": {"properties": {"kind": {"const": "text"}}},
    "then": {"properties": {"value": STRING}},
}


@pytest.mark.parametrize("family", ["qwen3-coder", "glm", "minimax-m2"])
@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        (TAGGED, {"kind": "text", "value": "42"}),
        (TAGGED, {"value": 42, "kind": "count"}),
        (SMALL_OR_TEXT, {"value": "12345"}),
        (SMALL_OR_TEXT, {"value": 7}),
        ({**record({"value": {"$ref": "#word"}}), "$defs": {"w": {"$anchor": "word", **STRING}}}, {"value": "[1]"}),
        (record({"value": {"enum": ["1", 2, "true"]}}), {"value": "1"}),
        (record({"value": {"anyOf": [STRING, record({"a": INTEGER})]}}), {"value": '{"b": 1}'}),
        ({"type": "object", "patternProperties": {"^n": INTEGER}, "additionalProperties": STRING}, {"n": 1, "s": "[]"}),
        (CONDITIONAL, {"kind": "text", "value": "42"}),
        (CONDITIONAL, {"kind": "count", "value": 42}),
    ],
)
def test_the_reading_that_validates_is_taken(family, schema, arguments):
    text = FORMATS[family].write_turn(calls=[("submit", json.dumps(arguments))])
    assert json.loads(parse_every_way(text, family, [tool_with(schema)]).tool_calls[0].arguments) == arguments


EDIT = [tool("edit", {"old": STRING, "line": INTEGER}, [], strict=True)]
XML = "  <value>5</value>\n</parameter>"


def edit(**arguments):
    return FORMATS["qwen3-coder"].write_turn(calls=[("edit", json.dumps(arguments))])


@pytest.mark.parametrize(
    ("arguments", "read", "kind"),
    [
        ({"old": XML}, {"old": "  <value>5</value>"}, ["guess"]),
        ({"line": "5\n</parameter>"}, {"line": 5}, ["repair"]),
        ({"old": "<parameter>5</parameter>"}, {"old": "<parameter>5</parameter>"}, []),
    ],
)
def test_a_value_that_ends_in_its_closer_is_a_guess_unless_only_one_reading_fits(arguments, read, kind):
    message = toolspeak.parse(edit(**arguments), "qwen3-coder", tools=EDIT)
    assert (json.loads(message.tool_calls[0].arguments), kinds(message)) == (read, kind)


def serving(**options):
    return scripted_gateway(ScriptedEngine(template("Qwen3-Coder"), special=MODELS["Qwen3-Coder"].tokens), **options)


@pytest.mark.parametrize("second", [XML, "  <value>5</value>"])
def test_a_guess_is_retried_warmly_and_what_the_model_writes_then_is_delivered(second, stream):
    with serving() as gateway:
        gateway.engine.play(edit(old=XML), edit(old=second).removeprefix("<tool_call>\n"))
        assert summary(gateway.chat(stream, tools=EDIT, temperature=0))[1:3] == ("", [("edit", {"old": second})])
        assert [request["temperature"] for request in gateway.engine.requests] == [0, 0.7]
        assert "grammar-ignored" not in gateway.http("/turns").json[0]["repairs"]


def test_a_guess_that_was_never_confirmed_is_not_delivered():
    with serving(retries=0) as gateway:
        gateway.engine.play(edit(old=XML))
        answer = gateway.post_chat(tools=EDIT)
    assert answer.status == 502 and "two readings" in answer.text


@pytest.mark.parametrize("family", ["glm", "qwen3-coder", "minimax-m2"])
def test_a_value_may_show_the_beginning_of_a_call_or_a_whole_one_in_a_code_span(family):
    format, tools = FORMATS[family], [tool("note", {"text": {"type": "string"}})]
    inner = format.markup.call.write("note", '{"text": "use `ls` here"}').replace("\n", "")
    for text in (f"It begins `{inner.partition('use')[0]}` and so on.", f"It is `{inner}` in all."):
        message = parse_every_way(format.write_turn(calls=[("note", json.dumps({"text": text}))]), family, tools)
        assert [json.loads(call.arguments) for call in message.tool_calls] == [{"text": text}]
