"""What Kimi K2 has, for every family, on its real template."""

import json

import pytest

from tests.support.families import MODELS, QUICK_MODELS, turn
from tests.support.gateway import gateway_for, scripted_gateway, summary
from tests.support.gbnf import admits
from tests.support.real_engines import ENGINE_KEY, real_engine
from tests.support.requests import BROKEN_HISTORIES
from tests.support.samples import TOOLS, assistant, history_call, result, tool, tool_with, user
from tests.support.schemas import EXACT, PARAMETERS, SLOPPY, fits, record
from tests.support.scripted_engine import ScriptedEngine, prompt_segments
from tests.support.sdk_clients import chat_step
from tests.support.stand_ins import stand_in
from tests.support.vendor import render, template
from toolspeak.syntax.arguments.tags.part import TagArguments

CALLED = [("tides", {"harbor": "Åmål"})]


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK_MODELS)) for n in MODELS]
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def gateway(name):
    with scripted_gateway(ScriptedEngine(template(name), special=MODELS[name].tokens)) as gateway:
        yield gateway


@pytest.mark.slow
@pytest.mark.full
def test_thirty_calls_keep_their_prefix_for_a_client_that_trims_and_forgets(gateway, name):
    history, expected = [user()], ""
    for number in range(30):
        gateway.engine.play(turn(name, number))
        assert chat_step(gateway, history, TOOLS, number % 2, "06:10") == 1
        assert gateway.engine.prompts[0].startswith(expected), number
        expected = gateway.engine.prompts[0] + turn(name, number)


@pytest.mark.parametrize("truth", ["true", "True"])
def test_arguments_return_as_the_model_spelled_them(gateway, name, truth):
    family, tools = MODELS[name].family, [tool("edit", PARAMETERS, [])]
    arguments = r'{"on": true, "list": ["a","K\u00f6ln"], "ratio": 1.50, "nested": {"a":false,  "b": "</think>"}}'
    dialect, written = family.markup.call.arguments, turn(name).replace("tides", "edit")
    if isinstance(dialect, TagArguments):
        arguments = dialect.write(arguments).replace("true", "true" if dialect.states_types else truth)
        start, end = (
            written.index(dialect.label.opener),
            written.rindex(dialect.value_closer) + len(dialect.value_closer),
        )
    else:
        start, end = written.index('{"harbor"'), written.index("}") + 1
    if name == "GLM-4.6":
        arguments = arguments.replace("><", ">\n<")
    written = written[:start] + arguments + written[end:]

    gateway.engine.play(written, written)
    message = gateway.chat(tools=tools).choices[0].message
    respelled = json.dumps(json.loads(message.tool_calls[0].function.arguments), sort_keys=True)
    replayed = assistant(history_call(message.tool_calls[0].id, "edit", respelled), content=message.content)
    gateway.chat(messages=[user(), replayed, result(message.tool_calls[0].id)], tools=tools)
    assert gateway.engine.prompts[1].startswith(gateway.engine.prompts[0] + written)


def test_a_faulty_call_is_rewritten(gateway, name, stream):
    def rest_of_the_turn(prompt):
        written = prompt.removeprefix(gateway.engine.prompts[0])
        assert turn(name).startswith(written)
        return (
            turn(name).removeprefix(written)
            if len(gateway.engine.requests) > 1
            else turn(name).replace("harbor", "days")
        )

    gateway.engine.play()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gateway.engine, "script_for", rest_of_the_turn)
        assert summary(gateway.chat(stream, tools=TOOLS))[2] == CALLED
    first, second = (gateway.engine.prompts[n] for n in (0, 1))
    assert admits(gateway.engine.requests[1]["grammar"], turn(name).removeprefix(second.removeprefix(first)))


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if "THOUGHT" in model.turn], indirect=True)
@pytest.mark.slow
def test_a_turn_with_only_reasoning_is_continued(gateway, name):
    thought, _, rest = turn(name).partition("Thought 0.")
    rest = rest.removeprefix(MODELS[name].family.reasoning.closing)
    gateway.engine.play(thought + "Thought 0.", rest)
    assert summary(gateway.chat(tools=TOOLS))[2] == CALLED
    assert gateway.engine.prompts[1] + rest == gateway.engine.prompts[0] + turn(name)
    assert admits(gateway.engine.requests[1]["grammar"], rest) and not admits(gateway.engine.requests[1]["grammar"], "")


def test_a_prefill_is_continued(gateway, name):
    gateway.engine.play(" high.")
    assert summary(gateway.chat(messages=[user(), assistant(content="It is")]))[:2] == ("", " high.")
    assert gateway.engine.prompts[0].endswith("It is") and admits(gateway.engine.requests[0]["grammar"], " high.")


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if "THOUGHT" in model.turn], indirect=True)
@pytest.mark.parametrize("prefill", ["<think>It is 143.</think>", "It is 143.\n</think>\n\n", "<think></think>"])
def test_a_prefill_that_closes_its_reasoning_stays_closed(gateway, name, prefill):
    reasoning = MODELS[name].family.reasoning
    gateway.engine.play(reasoning.answer_opener + "143.")
    messages = [user(), assistant(content=prefill)]
    thought, answer = summary(gateway.chat(messages=messages))[:2]
    assert (thought, answer.strip()) == ("", "143.")
    assert gateway.engine.prompts[0].endswith(reasoning.closing)
    assert ("It is 143." in gateway.engine.prompts[0]) == ("143" in prefill)
    assert admits(gateway.engine.requests[0]["grammar"], reasoning.answer_opener + "143.")
    assert render(name, messages).starts_in == "content"


def test_marker_text_from_clients_is_inert(gateway, name):
    tokens = MODELS[name].tokens

    def real_tokens(text):
        gateway.engine.play(turn(name))
        call = history_call("a", arguments=json.dumps({"harbor": text, text: 1}))
        history = [user(text), assistant(call, content="." + text, reasoning=text), result("a", text), user(text)]
        gateway.chat(
            messages=history, tools=[*TOOLS, tool_with(record({text: {"description": text}}), description=text)]
        )
        return [sum(part.count(token) for part in prompt_segments(gateway.engine.requests[0])) for token in tokens]

    assert real_tokens("".join(MODELS[name].family.markers + tuple(tokens))) == real_tokens("plain")


def test_no_history_or_schema_fails(name):
    for history in BROKEN_HISTORIES:
        assert render(name, history, tools=TOOLS).text.encode()
    late = [user(), assistant(content="a"), {"role": "developer", "content": "Later."}, user("Last.")]
    for schema in [*SLOPPY, record({"n": {"enum": [1, 2], "default": 1}})]:
        text = render(name, late, tools=[tool_with(schema)]).text
        assert text.index("submit") < text.index("Later.") < text.index("Last.")


@pytest.mark.parametrize(
    ("model", "effort", "shown", "temperature"),
    [
        ("Kimi-K2-Instruct", "none", "assistant<|im_middle|>$", 0.6),
        ("Kimi-K3", "none", "<|open|>response<|sep|>$", 1.0),
        ("Kimi-K3", "medium", "thinking_effort=high`", 1.0),
        ("deepseek-ai-DeepSeek-V3.1", "high", "<｜Assistant｜><think>$", 0.6),
        ("deepseek-ai-DeepSeek-V3.1", None, "<think></think>$", 0.6),
        ("openai-gpt-oss-120b", "none", "Reasoning: low", 1.0),
        ("openai-gpt-oss-120b", "xhigh", "Reasoning: high", 1.0),
        ("Qwen3.5-4B", None, "<think>\n$", 0.6),
        ("Qwen3.5-4B", "none", "<think>\n\n</think>\n\n$", 0.7),
        ("Qwen3-Coder", "none", "assistant\n$", 0.7),
        ("GLM-4.6", "none", "/nothink<|assistant|>\n<think></think>$", 1.0),
        ("GLM-4.7-Flash", "none", "<|assistant|></think>$", 1.0),
        ("MiniMax-M2", "none", "<think>\n\n</think>\n\n$", 1.0),
    ],
)
@pytest.mark.slow
def test_thinking_hints_and_the_vendors_sampling(model, effort, shown, temperature):
    with scripted_gateway(ScriptedEngine(template(model), special=["<unused>"])) as gateway:
        gateway.engine.play("a")
        gateway.chat(reasoning_effort=effort, max_tokens=1)
    assert shown in gateway.engine.prompts[0] + "$"
    assert gateway.engine.requests[0]["temperature"] == temperature


@pytest.mark.slow
@pytest.mark.sweep
def test_a_random_stand_in_makes_valid_calls_on_a_real_engine(build, name, tmp_path):
    family = MODELS[name].family
    syntax, end = family.calls[0], family.end_tokens[0]
    model = stand_in(tmp_path / "m.gguf", template(name), MODELS[name].tokens, end=end, words=family.markers)
    # Raw text ends only where the model writes a closer and then the next tag, so those need encouragement.
    closing = [family.reasoning.closer]
    if isinstance(syntax.arguments, TagArguments):
        closing += [syntax.arguments.closer, syntax.arguments.label.opener, syntax.end]
    bias = {str(model.ids[text]): -8 for text in (*MODELS[name].tokens, *family.markers)}
    bias |= model.brief() | {str(model.ids[text]): 5 for text in closing}
    schemas = [record({key: PARAMETERS[key] for key in ("count", "on", "mode", "code", "text")})]
    schemas += [EXACT[key].parameters for key in ("$ref to the root", "allOf", "date", "lengths", "uniqueItems")]
    # Build 6999 cannot parse every template, and then reports ChatML.
    options = {"engine_key": ENGINE_KEY, "template": str(model.path)}
    with real_engine(build, model.path) as url, gateway_for(url, **options) as gateway:
        for seed, schema in enumerate(schemas):
            fields = {
                "tool_choice": "required",
                "parallel_tool_calls": False,
                "logit_bias": bias,
                "top_k": 0,
                "top_p": 1,
            }
            calls = summary(gateway.chat(tools=[tool_with(schema, strict=True)], seed=seed, max_tokens=4000, **fields))[
                2
            ]
            assert len(calls) == 1 and fits(schema, calls[0][1])
