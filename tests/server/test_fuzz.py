"""Seeded mutation of requests and schemas: the only error allowed is the client's own."""

import copy
import json
import random
from contextlib import suppress

import pytest

import toolspeak
from tests.support.families import MODELS
from tests.support.images import part, picture
from tests.support.requests import CODEX_TOOLS, CONVERSATION, K25_LIKE
from tests.support.samples import TOOLS, tool_with, user
from tests.support.schemas import EXACT, LOOSENED, SLOPPY
from tests.support.sdk_clients import messages_tools
from tests.support.vendor import template
from toolspeak.conversation import ToolChoice, read_tools
from toolspeak.formats import FORMATS
from toolspeak.grammar.constraint import Constraint
from toolspeak.json_codec import decode_json
from toolspeak.schemas.document import tidy

ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    1e308,
    "",
    "#",
    "a\ud83d",
    "<|im_end|>",
    "object",
    [],
    [None],
    [[]],
    {},
    {"type": []},
]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 3))]
FORMAT = {"type": "json_schema", "schema": {"type": "object"}}
REGEX = {"syntax": "regex", "definition": "a+"}
REQUESTS = {
    "/v1/chat/completions": {
        "messages": [
            *CONVERSATION,
            user([part("chat", picture()), {"type": "file", "file": {"filename": "a", "file_data": "YQ=="}}]),
            {"role": "system", "content": "", "tools": [tool_with({})]},
            {"role": "assistant", "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "a", "input": "a"}}]},
            {"role": "assistant", "content": "a", "partial": True, "name": "a"},
        ],
        "tools": [*TOOLS, {"type": "custom", "custom": {"name": "a", "format": {"grammar": REGEX}}}],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[:1]}},
        "stop": ["a"],
        "logit_bias": {"1": 1},
        "seed": 1,
        "reasoning": {"effort": "low", "max_tokens": 9},
        "chat_template_kwargs": {"thinking": True},
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        "stream_options": {"include_usage": True},
    },
    "/v1/responses": {
        "input": [
            user([{"type": "input_text", "text": "a"}]),
            {"type": "reasoning", "id": "rs_1_0", "summary": [{"text": "a"}], "encrypted_content": "toolspeak1.a.YQ=="},
            {"type": "function_call", "call_id": "a", "name": "tides", "namespace": "mcp__sea__", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "apply_patch", "input": "a"},
            {"type": "function_call_output", "call_id": "a", "output": "a"},
            {"type": "additional_tools", "tools": [{"type": "custom", "name": "exec"}]},
            {"type": "local_shell_call", "call_id": "c", "action": {"type": "exec", "command": ["a"], "env": {}}},
            {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a", "outcome": {"exit_code": 0}}]},
            {"type": "tool_search_output", "call_id": "d", "tools": [{"type": "function", "name": "found"}]},
            user([part("responses", picture(kind="WEBP"))]),
        ],
        "previous_response_id": None,
        "tools": [
            *CODEX_TOOLS,
            {"type": "shell", "environment": {"type": "local", "skills": [{"name": "a"}]}},
            {"type": "tool_search", "execution": "client", "parameters": {}},
        ],
        "tool_choice": {"type": "custom", "name": "apply_patch"},
        "text": {"format": FORMAT},
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "a"}],
        "messages": [
            user([{"type": "document", "source": {"type": "text", "data": "a"}}, part("messages", picture())]),
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "a", "signature": "a"},
                    {"type": "web_search_tool_result", "content": [{"title": "a", "encrypted_content": "a"}]},
                    {"type": "tool_use", "id": "a", "name": "tides", "input": {}},
                ],
            },
            user(
                [
                    {
                        "type": "tool_result",
                        "tool_use_id": "a",
                        "content": [{"type": "tool_reference", "tool_name": "shell"}],
                    }
                ]
            ),
        ],
        "tools": [*messages_tools(TOOLS), {"type": "web_search_1"}],
        "tool_choice": {"type": "tool", "name": "tides"},
        "thinking": {"type": "enabled", "budget_tokens": 5},
        "output_config": {"effort": "high", "format": FORMAT},
    },
}


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(value, rng, donor):
    value, spare = json.loads(json.dumps(value)), list(places(donor))
    for _ in range(rng.randint(1, 4)):
        parent, key = rng.choice(list(places(value)) or [({"a": 1}, "a")])
        source, name = rng.choice(spare)
        roll = rng.random()
        if roll < 0.15:
            del parent[key]
        elif roll < 0.45 and isinstance(parent, dict):
            parent[str(name)] = copy.deepcopy(source[name])
        else:
            parent[key] = copy.deepcopy(rng.choice([*ODD, source[name]]))
    return value


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("route", REQUESTS)
@pytest.mark.full
def test_requests(kimi, monkeypatch, route, seed):
    rng, accepted = random.Random(seed), 0
    monkeypatch.setattr(kimi.engine, "script_for", lambda _: "{}")
    for _ in range(250):
        body = mutated(REQUESTS[route], rng, REQUESTS)
        answer = kimi.http(route, {**body, "stream": rng.random() < 0.5})
        assert answer.status in (200, 400, 502) and "internal_error" not in answer.text, body
        accepted += answer.status == 200
    assert accepted > 50


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.full
def test_schemas(seed):
    rng, compiled = random.Random(seed), 0
    schemas = [*(example.parameters for example in (*EXACT.values(), *LOOSENED.values())), *SLOPPY[:-1]]
    for _ in range(100):
        schema, name = mutated(rng.choice(schemas), rng, schemas), rng.choice(list(MODELS))
        tools, model = decode_json(json.dumps([tool_with(schema, "tides")]).encode()), MODELS[name]
        with suppress(toolspeak.RequestError):
            assert toolspeak.build_grammar(model.format, tools=[tool_with(schema)]).encode()
        with suppress(toolspeak.RequestError):
            constraint = Constraint(
                FORMATS[model.format], read_tools(tools), ToolChoice(), "content", tight=rng.random() < 0.5
            )
            assert "call ::=" in constraint.gbnf().encode().decode()
            tidy(read_tools(tools)[0].parameters).validator.errors({"v": rng.choice(ODD)})
            compiled += 1
        assert toolspeak.parse(model.turn, model.format, tools=tools, starts_in="content").finish_reason == "tool_calls"
        assert toolspeak.render_prompt(
            {"messages": [user()], "tools": tools}, rng.choice([K25_LIKE, template(name)])
        ).text
    assert compiled > 95
