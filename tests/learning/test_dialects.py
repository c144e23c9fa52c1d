"""What the first families have, for one model of each further dialect."""

import json

import pytest

from tests.support.dialects import DIALECTS, end_of, format_of, model_writes, tokens_of
from tests.support.gateway import gateway_for, scripted_gateway, summary
from tests.support.gbnf import admits
from tests.support.real_engines import BUILDS, ENGINE_KEY, real_engine
from tests.support.requests import BROKEN_HISTORIES
from tests.support.samples import TOOLS, assistant, history_call, result, tool_with, user
from tests.support.schemas import EXACT, SLOPPY, fits
from tests.support.scripted_engine import ScriptedEngine, prompt_segments
from tests.support.stand_ins import stand_in
from tests.support.vendor import render, template, template_folder
from toolspeak.backends.engine.plan import Plan
from toolspeak.grammar.rules import literal

ARGUMENTS = {"days": 2, "harbor": "Åmål"}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


QUICK = ("a JSON array with ids", "Python calls", "quoted strings")


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in DIALECTS]
)
def name(request):
    return DIALECTS[request.param]


@pytest.fixture(scope="module")
def gateway(name):
    with scripted_gateway(ScriptedEngine(template(name), special=tokens_of(name))) as gateway:
        yield gateway


def step(gateway, history, **fields):
    """The client drops the reasoning, and respells the arguments."""
    reply = gateway.chat(messages=history, tools=TOOLS, **THINKING, **fields)
    assert summary(reply)[1:3] == ("", [("tides", ARGUMENTS)])
    call_id = reply.choices[0].message.tool_calls[0].id
    history += [assistant(history_call(call_id, arguments='{"harbor":"\\u00c5m\\u00e5l","days":2}')), result(call_id)]
    return reply.usage


@pytest.mark.slow
@pytest.mark.full
def test_twenty_calls_keep_their_prefix(gateway, name):
    history, expected = [user()], ""
    for number in range(20):
        gateway.engine.play(model_writes(name, number, ARGUMENTS))
        step(gateway, history)
        assert gateway.engine.prompts[0].startswith(expected), number
        expected = gateway.engine.prompts[0] + model_writes(name, number, ARGUMENTS)


def test_a_faulty_call_is_rewritten(gateway, name):
    good = model_writes(name, 0, ARGUMENTS)

    def rest_of_the_turn(prompt):
        written = prompt.removeprefix(gateway.engine.prompts[0])
        assert good.startswith(written)
        return good.removeprefix(written) if len(gateway.engine.requests) > 1 else good.replace("harbor", "port")

    gateway.engine.play()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gateway.engine, "script_for", rest_of_the_turn)
        step(gateway, [user()])
    first, second = gateway.engine.prompts
    rest = model_writes(name, 0, {"harbor": "Åmål"}).removeprefix(second.removeprefix(first))
    assert admits(gateway.engine.requests[1]["grammar"], rest)


def test_a_prefill_is_continued(gateway, name):
    gateway.engine.play(" high.")
    assert summary(gateway.chat(messages=[user(), assistant(content="It is")]))[:2] == ("", " high.")
    assert gateway.engine.prompts[0].endswith(format_of(name).reasoning.answer_opener + "It is")


def test_an_answer_in_a_format_is_admitted_and_delivered(gateway, name):
    written = format_of(name).write_turn(content='{"name": "Ann"}')
    gateway.engine.play(written)
    reply = gateway.chat(tools=TOOLS, response_format={"type": "json_object"}, reasoning_effort="none")
    assert summary(reply)[1] == '{"name": "Ann"}' and admits(gateway.engine.requests[0]["grammar"], written)


def test_marker_text_from_clients_is_inert(gateway, name):
    tokens = tokens_of(name)

    def real_tokens(text):
        gateway.engine.play(model_writes(name, 0, ARGUMENTS))
        call = history_call("a", arguments={"harbor": text, text: [text]})
        history = [user(text), assistant(call, content="." + text, reasoning=text), result("a", text), user(text)]
        gateway.chat(messages=history, tools=[*TOOLS, tool_with({}, description=text)], **THINKING)
        return [sum(part.count(token) for part in prompt_segments(gateway.engine.requests[0])) for token in tokens]

    assert real_tokens("".join(tokens)) == real_tokens("plain")


def test_no_history_or_schema_fails(name):
    for history in BROKEN_HISTORIES:
        assert render(name, history, tools=TOOLS).text.encode()
    for schema in SLOPPY:
        assert "submit" in render(name, [user()], tools=[tool_with(schema)]).text


@pytest.fixture(scope="module")
def real(name, tmp_path_factory):
    """Random weights with the format's markers in their vocabulary, on the first llama-server if there is one."""
    format, path = format_of(name), tmp_path_factory.mktemp("model") / "m.gguf"
    # The engine refuses to start on a template that it cannot parse itself.
    model = stand_in(path, "chatml", tokens_of(name), end=end_of(name), words=format.markers)
    options = {"engine_key": ENGINE_KEY, "template": str(template_folder() / f"{name}.jinja")}
    with real_engine([*BUILDS][:2][-1], path, 32768) as url, gateway_for(url, **options) as gateway:
        yield gateway, model


@pytest.mark.slow
@pytest.mark.full
def test_a_random_stand_in_makes_a_valid_call_for_every_keyword(real, name):
    gateway, model = real
    format, invalid = format_of(name), []
    call = format.markup.call
    closing = [format.reasoning.closer, *call.arguments.markers, call.end * call.arguments.needs_closer]
    bias = {str(model.ids[text]): -8 for text in (*tokens_of(name), *format.markers)} | model.brief()
    bias |= {str(model.ids[text]): 4 for text in (*closing, "'", ")", ">") if text in model.ids}
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "logit_bias": bias, "max_tokens": 4000}
    for seed, (keyword, example) in enumerate(EXACT.items()):
        tools = [tool_with(example.parameters, strict=True)]
        answer = gateway.post_chat(tools=tools, seed=seed, temperature=1, top_k=0, top_p=1, min_p=0, **fields)
        calls = answer.json["choices"][0]["message"].get("tool_calls") if answer.status == 200 else None
        if not calls or not fits(example.parameters, json.loads(calls[0]["function"]["arguments"])):
            invalid.append((keyword, answer.text[:300]))
    assert len(EXACT) == 50 and not invalid, json.dumps(invalid, indent=1)


@pytest.mark.slow
@pytest.mark.full
def test_a_real_engine_reads_again_no_more_than_the_end_tokens(real, name, monkeypatch):
    """Random weights know no layout, so a grammar of one text makes them write each turn as the template does."""
    (gateway, model), history, known = real, [user()], 0
    bias = {str(model.ids[text]): -100 for text in format_of(name).markers}
    bias |= {str(model.ids[token]): 20 + len(token) for token in tokens_of(name)}
    for number in range(20):
        grammar = f"root ::= {literal(model_writes(name, number, ARGUMENTS))}\n"
        monkeypatch.setattr(Plan, "_grammar", lambda *_, grammar=grammar: grammar)
        usage = step(gateway, history, logit_bias=bias, temperature=0)
        assert usage.prompt_tokens_details.cached_tokens >= known - 1, number
        known = usage.prompt_tokens + usage.completion_tokens
