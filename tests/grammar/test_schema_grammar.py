"""Both directions, offline: valid values are admitted, and what the grammar generates is valid unless it said so."""

import json
import random
import re
from contextlib import suppress
from decimal import Decimal

import jsonschema
import pytest

from tests.support.gbnf import admits, generate
from tests.support.random_schemas import random_schema, random_value, shuffled
from tests.support.schemas import EXACT, LOOSENED, SLOPPY, record
from tests.support.vendor import vendor_schemas
from toolspeak.errors import RequestError
from toolspeak.grammar.calls import compile_answer
from toolspeak.grammar.json_syntax import SHARED_RULES
from toolspeak.schemas.document import tidy
from toolspeak.schemas.numbers import Bound, magnitudes
from toolspeak.schemas.patterns import pattern_automaton
from toolspeak.schemas.validation import Validator

LAYOUTS = [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 2, "ensure_ascii": False}]


def compiled(schema, tight=False):
    answer = compile_answer(tidy(schema), tight)
    shortfall = answer.answer
    return "root ::= answer\n" + answer.text + SHARED_RULES, [
        *shortfall.keywords,
        *["unsatisfiable"] * shortfall.unsatisfiable,
    ]


def samples(grammar, rng, count, may_all_run_on=False):
    texts = [text for _ in range(count) if (text := generate(grammar, rng)) is not None]
    assert texts or may_all_run_on
    return [json.loads(text) for text in texts]


@pytest.mark.parametrize("name", EXACT)
def test_keyword_is_enforced_exactly(name):
    parameters, valid, invalid = EXACT[name]
    rng, validator = random.Random(name), tidy(parameters).validator
    grammar, loosened = compiled(parameters)
    assert loosened == []
    for value in valid:
        assert validator.accepts(value)
        for layout in LAYOUTS:
            assert admits(grammar, json.dumps(shuffled(value, rng), **layout)), (value, layout)
    for value in invalid:
        assert validator.errors(value) and not admits(grammar, json.dumps(value, ensure_ascii=False)), value
    for value in samples(grammar, rng, 12) + samples(compiled(parameters, tight=True)[0], rng, 4):
        assert validator.errors(value) == []


@pytest.mark.parametrize("keyword", LOOSENED)
def test_what_a_grammar_cannot_express_is_loosened_and_reported(keyword):
    grammar, loosened = compiled(LOOSENED[keyword].parameters)
    assert loosened == keyword.split()[:1]
    assert not any(admits(grammar, json.dumps(value)) for value in LOOSENED[keyword].invalid)
    assert all(admits(grammar, json.dumps(shuffled(v, random.Random(0)))) for v in LOOSENED[keyword].valid)


@pytest.mark.parametrize("keyword", ["required", "uniqueItems", "pattern that is searched for"])
def test_the_second_attempts_grammar_enforces_more(keyword):
    grammar, loosened = compiled(LOOSENED[keyword].parameters, tight=True)
    assert loosened == []
    for value in samples(grammar, random.Random(0), 10):
        jsonschema.validate(value, LOOSENED[keyword].parameters)


def test_the_second_attempt_has_keys_in_order_and_no_undeclared_ones():
    schema = record({"a": {}, "b": {}}, [], closed=False)
    texts = ['{"a": 1, "b": 2}', '{"b": 2, "a": 1}', '{"c": 3}']
    assert [admits(compiled(schema)[0], text) for text in texts] == [True, True, True]
    assert [admits(compiled(schema, tight=True)[0], text) for text in texts] == [True, False, False]


@pytest.mark.parametrize("schema", SLOPPY)
def test_a_sloppy_schema_still_has_a_grammar_and_a_validator(schema):
    assert isinstance(tidy(schema).validator.accepts({}), bool)
    assert samples(compiled(schema)[0], random.Random(0), 3)


def test_remote_references_are_never_fetched(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "null"}')
    tidied = tidy({"properties": {"a": {"$ref": (tmp_path / "other.json").as_uri()}}})
    schema, left_out = tidied.root, tidied.left_out
    assert left_out == ["$ref"] and Validator(schema).accepts({"a": 1})


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 30))])
@pytest.mark.full
def test_random_schemas_in_both_directions(seed):
    rng, admitted, generated = random.Random(seed), 0, 0
    for _ in range(15):
        schema = random_schema(rng)
        # Another implementation than the product's judges, on the schema as it was given.
        oracle = jsonschema.Draft202012Validator(schema)
        grammar, loosened = compiled(schema)
        for value in filter(oracle.is_valid, [random_value(rng, schema) for _ in range(25)]):
            admitted += 1
            assert admits(grammar, json.dumps(shuffled(value, rng), **rng.choice(LAYOUTS))), (schema, value)
        for tight in (False, True):
            grammar, loosened = compiled(schema, tight)
            # A random walk through a schema that branches into itself need not end.
            for value in [] if loosened else samples(grammar, rng, 4, may_all_run_on="$ref" in str(schema)):
                generated += 1
                assert oracle.is_valid(value), (schema, value)
    assert admitted > 30 and generated > 30


@pytest.mark.slow
def test_what_is_generated_for_the_vendors_schemas_is_valid():
    rng, loosened_ids = random.Random(0), []
    for line in vendor_schemas():
        grammar, loosened = compiled(line["parameters"])
        loosened_ids += [line["id"]] * bool(loosened)
        validator = tidy(line["parameters"]).validator
        for value in [] if loosened else samples(grammar, rng, 3):
            assert validator.errors(value) == [], line["id"]
    assert len(loosened_ids) <= 5, loosened_ids


def test_number_ranges_agree_with_arithmetic():
    rng = random.Random(0)
    numbers = [Decimal(n) / scale for n in (0, 1, 5, 9, 10, 25, 99, 100, 101, 750, 1000) for scale in (1, 10, 100)]
    for _ in range(200):
        low, high = (rng.choice([None, Bound(rng.choice(numbers), rng.random() < 0.5)]) for _ in range(2))
        step, integer = rng.choice([None, Decimal(3), Decimal("0.25"), Decimal("2.5")]), rng.random() < 0.3
        dfa = magnitudes(low, high, step, integer)
        for number in numbers:
            fits = not (low and (number <= low.value if low.exclusive else number < low.value))
            fits &= not (high and (number >= high.value if high.exclusive else number > high.value))
            fits &= not (step and number % step)
            for text in (f"{number:f}", f"{number:.3f}"):
                assert dfa.matches(text) == (fits and not (integer and "." in text)), (low, high, step, text)


def test_patterns_agree_with_a_regular_expression_engine():
    rng, compared = random.Random(0), 0
    atoms = [*"ab1-.^$|()*+?", r"\d", r"\w", r"\s", "[^a]", "[a-c1]", "{2}", "{1,2}", "(?:", "(?=", "(?!", r"\b", r"\."]
    for _ in range(4000):
        pattern = "".join(rng.choices(atoms, k=rng.randint(1, 7)))
        with suppress(re.error):
            expected, (dfa, exact) = re.compile(pattern), pattern_automaton(pattern)
            for text in ("".join(rng.choices("ab1 .-", k=rng.randint(0, 4))) for _ in range(10)):
                found = bool(expected.search(text))
                assert dfa.matches(text) == found if exact else dfa.matches(text) >= found, (pattern, text)
                compared += exact
    assert compared > 10_000


def test_a_schema_past_the_nesting_limit_is_refused():
    schema = {}
    for _ in range(70):
        schema = {"items": schema}
    with pytest.raises(RequestError, match="deeper than 64"):
        compiled(schema)
