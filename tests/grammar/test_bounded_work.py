"""Schemas and values that would take exponential time. Their speed is in benchmarks/bounds.py."""

import gc
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Event
from types import SimpleNamespace

import jsonschema
import pytest

from tests.support import costly
from tests.support.gbnf import admits
from tests.support.random_schemas import KEYS, random_schema, random_value
from tests.support.samples import kimi_call, kimi_section, tool_with
from toolspeak import cpu_budget
from toolspeak.conversation import ToolChoice, read_tools
from toolspeak.formats import FORMATS
from toolspeak.grammar import calls
from toolspeak.grammar.constraint import Constraint
from toolspeak.grammar.json_syntax import SHARED_RULES
from toolspeak.schemas import validation
from toolspeak.schemas.document import tidy
from toolspeak.turns import review


def grammar_of(schema):
    compiled = calls.compile_answer(tidy(schema), tight=False)
    return "root ::= answer\n" + compiled.text + SHARED_RULES, compiled.answer.keywords


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_deep_union_is_checked_and_the_fault_is_placed(keyword):
    validator = tidy(costly.union(20, keyword)).validator
    assert validator.errors(costly.tree(40, 20, "k3", text="x" * 20_000)) == []
    (error,) = validator.errors(costly.tree(12, 20, "no such kind", text="x" * 20_000))
    assert error.startswith("/root" + "/children/0" * 11 + "/kind")


@pytest.mark.parametrize("seed", range(3))
def test_the_walk_agrees_with_another_validator(seed, monkeypatch):
    monkeypatch.setattr(validation, "_MOST_PARTS", 1)
    rng, verdicts = random.Random(seed), []
    for _ in range(60):
        schema = random_schema(rng)
        some = {"required": [rng.choice(KEYS)]}
        extra = [
            {},
            {"not": some},
            {"if": some, "then": {"minProperties": 2}, "else": {"maxProperties": 1}},
            {"dependentSchemas": {rng.choice(KEYS): some}},
            {"anyOf": [some, {"properties": {"a": {"type": "string"}}}], "unevaluatedProperties": False},
            {"allOf": [{"additionalProperties": {"contains": {"type": "string"}, "unevaluatedItems": False}}]},
        ]
        whole = schema | rng.choice(extra)
        ours, oracle = validation.Validator(tidy(whole).root), jsonschema.Draft202012Validator(whole)
        for value in (random_value(rng, schema) for _ in range(10)):
            verdicts.append(oracle.is_valid(value))
            assert (ours.errors(value) == []) == verdicts[-1], (whole, value)
    assert 100 < sum(verdicts) < 500


@pytest.mark.slow
def test_an_invalid_strict_call_is_not_delivered_beside_any_amount_of_other_values(kimi):
    schema = costly.union(20)
    schema["properties"]["numbers"] = {"$ref": "#/$defs/numbers"}
    schema["$defs"]["numbers"] = {"type": "array", "items": {"type": "integer"}}
    arguments = json.dumps({"numbers": [1] * 200_000, **costly.tree(4, 20, "no such kind")})
    whole = b"data: %b\n\n" % json.dumps({"content": kimi_call("submit", arguments), "tokens_predicted": 1}).encode()
    kimi.engine.play(*[[whole]] * 3)
    answer = kimi.post_chat(tools=[tool_with(schema, strict=True)])
    assert answer.status == 502 and "do not fit its schema" in answer.text


@pytest.mark.parametrize(("strict", "status"), [(True, 502), (False, 200)])
def test_a_call_that_could_not_be_checked_is_delivered_only_if_it_is_not_strict(kimi, monkeypatch, strict, status):
    monkeypatch.setattr(review, "CHECK_SECONDS", -1)
    kimi.engine.play(kimi_section(kimi_call("submit", json.dumps(costly.tree(2, 5, "k1")))))
    assert kimi.post_chat(tools=[tool_with(costly.union(5), strict=strict)]).status == status
    assert kimi.http("/turns").json[0]["repairs"] == ["unchecked"]


def test_a_recursive_union_is_exact_with_the_tag_first_and_one_object_with_it_last():
    schema = costly.union(3)
    schema["$defs"]["k0"]["properties"]["text"] = {"type": "integer"}
    grammar, loosened = grammar_of(schema)
    nodes = [
        {"kind": "k0", "children": [], "text": 1},
        {"kind": "k0", "children": [], "text": "a"},
        {"children": [], "text": "a", "kind": "k0"},
        {"children": [], "kind": "k9"},
    ]
    assert [admits(grammar, json.dumps({"root": node})) for node in nodes] == [True, False, True, False]
    assert loosened and admits(grammar, json.dumps(costly.tree(30, 3, "k1")))


def test_a_schema_past_its_budget_is_loosened_and_its_neighbours_are_not():
    (slow,) = costly.SCHEMAS["100 patterns with lookaheads"]()
    slow["properties"] |= {
        f"q{n}": {"type": "string", "pattern": f"^(?=.*a.{{7}})(?=.*b.{{6}}).{{9,{n}}}$"} for n in range(20, 999)
    }
    tools = read_tools([tool_with(slow, "slow"), tool_with(costly.union(1), "plain")])
    shortfalls = calls.compile_calls(FORMATS["kimi-k2"], tools, tight=False).tools
    assert shortfalls["slow"].keywords and not shortfalls["plain"]


def test_compiling_stops_when_nobody_waits_for_it():
    tools, abandoned, context = read_tools([tool_with(costly.union(7))]), Event(), copy_context()
    context.run(cpu_budget.abandon_when, abandoned)
    abandoned.set()
    with pytest.raises(cpu_budget.AbandonedError):
        context.run(calls.compile_calls, FORMATS["kimi-k2"], tools, False)


def test_requests_past_a_limit_are_refused_with_its_name(kimi, monkeypatch):
    answer = kimi.http("/v1/chat/completions", b'{"messages": [], "x": [' + b"[]," * 3_000_000 + b"0]}")
    assert answer.status == 413 and "JSON values" in answer.text
    monkeypatch.setattr(review, "TIDY_SECONDS", -1)
    answer = kimi.post_chat(tools=[tool_with(costly.union(11))])
    assert answer.status == 400 and "schemas take more than" in answer.text


def test_collecting_other_peoples_garbage_takes_nothing_from_a_budget(monkeypatch):
    clock = [0]

    class SlowToCollect:
        def __del__(self):
            clock[0] += 5

    monkeypatch.setattr(cpu_budget, "time", SimpleNamespace(thread_time=lambda: clock[0]))
    monkeypatch.setattr(cpu_budget, "_collections", cpu_budget._Collections())
    with cpu_budget.cpu_limit(1):
        garbage = SlowToCollect()
        garbage.itself = garbage
        del garbage
        gc.collect()
        cpu_budget.checkpoint()
        clock[0] += 5
        with pytest.raises(cpu_budget.OverBudgetError):
            cpu_budget.checkpoint()
    assert clock == [10]


def test_requests_that_come_together_share_one_compilation_of_the_turn():
    compilations = []

    class Slow:
        def define_turn(self, rules, shape):
            compilations.append(shape)
            time.sleep(0.1)
            rules.define("root", [()])

    constraint = Constraint(Slow(), (), ToolChoice(), "content")
    with ThreadPoolExecutor(4) as pool:
        grammars = set(pool.map(Constraint.gbnf, [constraint] * 4))
    assert len(compilations) == len(grammars) == 1
