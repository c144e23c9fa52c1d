"""With random weights a model knows nothing, so every valid call here is the work of the grammar and the retry."""

import random
from itertools import product
from typing import get_args

import pytest

from tests.support.gateway import gateway_for, summary
from tests.support.real_engines import ENGINE_KEY, fetch, real_engine
from tests.support.samples import ARGUMENTS, CALL, CALL_END, SECTION, SECTION_END, TOOLS, tool_with
from tests.support.schemas import EXACT, LOOSENED, SLOPPY, fits, many_tools, record
from tests.support.stand_ins import kimi_vocabulary_stand_in, random_kimi
from tests.support.vendor import template, vendor_schemas
from toolspeak.conversation import ToolChoice, read_tools
from toolspeak.formats import FORMATS
from toolspeak.grammar.constraint import Constraint
from toolspeak.grammar.turn_shape import Start

# No grammar enforces these, so a model that knows nothing fails them.
LEFT_TO_THE_MODEL = {"oneOf", "pattern", "multipleOf"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_kimi(tmp_path_factory.mktemp("model") / "random.gguf")


@pytest.fixture(scope="module")
def gateway(build, model):
    with real_engine(build, model.path, context=65536) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        yield gateway


def first_calls(gateway, model, tools, stream=False, seed=1):
    fields = {"tool_choice": "required", "logit_bias": model.brief(), "seed": seed, "max_tokens": 4000}
    _, _, calls, finish_reason = summary(gateway.chat(stream, tools=tools, **fields))
    assert calls and finish_reason == "tool_calls"
    return calls


def assert_valid_calls(gateway, model, schemas, stream):
    for seed, (name, schema) in enumerate(sorted(schemas.items())):
        for _, arguments in first_calls(gateway, model, [tool_with(schema, strict=True)], stream, seed + 1000 * stream):
            assert fits(schema, arguments), (name, arguments)


@pytest.mark.slow
@pytest.mark.sweep
def test_each_keyword_gives_a_valid_call(gateway, model, stream):
    examples = {**EXACT, **{f"loosened {name}": LOOSENED[name] for name in LOOSENED.keys() - LEFT_TO_THE_MODEL}}
    assert_valid_calls(gateway, model, {name: example.parameters for name, example in examples.items()}, stream)


@pytest.mark.slow
@pytest.mark.sweep
def test_each_of_the_vendors_schemas_gives_a_valid_call(gateway, model, build):
    schemas = {line["id"]: line["parameters"] for line in vendor_schemas()}
    assert len(schemas) == 204
    assert_valid_calls(gateway, model, schemas, stream=build != "embedded")


def test_no_sloppy_schema_fails_the_request_or_the_engine(gateway, model):
    for schema in SLOPPY:
        assert first_calls(gateway, model, [tool_with(schema)])[0][0] == "submit"


@pytest.mark.slow
def test_two_hundred_tools_load(gateway, model):
    tools = many_tools(200)
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    for name, arguments in first_calls(gateway, model, tools):
        assert fits(schemas[name], arguments)


@pytest.mark.slow
@pytest.mark.sweep
def test_the_grammar_admits_the_tokens_that_kimi_really_writes(build, tmp_path):
    arguments = '{"days":12,"harbor":"青岛 🚆\\n"}'
    text = f"<think>Hm</think>{SECTION}{CALL}functions.tides:0{ARGUMENTS}{arguments}{CALL_END}{SECTION_END}"
    model, tokens = kimi_vocabulary_stand_in(tmp_path / "kimi.gguf", template("Kimi-K2-Thinking"), text)
    assert {model.ids['":"'], model.ids['"}']} <= set(tokens)
    tools = [tool_with(record({"harbor": {"type": "string"}, "days": {"type": "integer"}}), "tides")]
    with real_engine(build, model.path) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        reply = gateway.chat(tools=tools, temperature=0)
    assert reply.choices[0].message.tool_calls[0].function.arguments == arguments
    assert reply.usage.completion_tokens == len(tokens) + 1


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.full
def test_no_turn_grammar_is_refused_or_silently_dropped(build, model):
    """Each build gets its own sixth of the combinations."""
    rng = random.Random(build)
    tools = read_tools([*TOOLS, *(tool_with(example.parameters, f"t{n}") for n, example in enumerate(EXACT.values()))])
    choices = [ToolChoice(), ToolChoice(parallel=False), ToolChoice("required"), ToolChoice("none")]
    with real_engine(build, model.path) as url:
        for family, start, choice, answer in product(FORMATS.values(), get_args(Start), choices, [None, {}]):
            if start in ("call", "calls") and choice.mode == "none":
                continue
            every_keyword = (start, choice, answer) in (("opening", choices[0], None), ("call", choices[0], None))
            if not every_keyword and rng.random() > 1 / 6:
                continue
            constraint = Constraint(
                family, tools if every_keyword else tools[:2], choice, start, answer, start == "call"
            )
            # The model is pushed toward another letter, so only a grammar that has loaded can make it write OK.
            grammar = constraint.gbnf().replace("root ::=", 'root ::= "OK" turn\nturn ::=')
            request = {"prompt": "a", "n_predict": 2, "grammar": grammar, "logit_bias": [[ord("z"), 20]]}
            assert fetch(f"{url}/completion", request)["content"] == "OK", (family.name, start, choice, answer)
