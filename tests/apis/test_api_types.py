"""Replies and histories as the APIs' own types describe them."""

import json
from base64 import b64encode

import pytest

from tests.support.descriptions import DESCRIBED, described
from tests.support.gateway import scripted_gateway
from tests.support.images import APIS, ROUTES, body
from tests.support.samples import TOOLS, assistant, kimi_call, kimi_section, tool, user
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.sdk_clients import messages_tools
from tests.support.vendor import template
from toolspeak import parse
from toolspeak.apis.messages.request import read_messages
from toolspeak.formats import name_of
from toolspeak.json_codec import decode_json
from toolspeak.prompt.renderer import Renderer
from toolspeak.server.streaming import Timeouts

every_api = pytest.mark.parametrize("api", APIS)


def prompt_for(gateway, api, history):
    gateway.engine.play("Fine.")
    assert gateway.http(ROUTES[api], body(api, history)).status == 200
    return gateway.engine.prompts[0]


@every_api
@pytest.mark.parametrize("nothing", ["", " \n"])
def test_a_last_message_that_the_model_adds_nothing_to_is_closed_and_answered(kimi, api, stream, nothing):
    kimi.engine.play(nothing, "<think>Hm.</think>Boat")
    answer = kimi.http(ROUTES[api], body(api, [user(), assistant(content="Sum up.")], stream=stream))
    assert '"Boat"' in answer.text and "Sum up." not in answer.text
    assert sum(map(answer.text.count, ("event: message_start", "event: response.created"))) == (
        stream and api != "chat"
    )
    assert kimi.engine.prompts[1].endswith("Sum up.<|im_end|><|im_assistant|>assistant<|im_middle|>")
    assert kimi.http("/turns").json[0]["usage"]["prompt_tokens"] == len(kimi.engine.prompts[1]) // 4


@pytest.mark.parametrize(("status", "is_continued"), [("completed", False), ("incomplete", True)])
def test_a_completed_item_is_no_prefill(kimi, status, is_continued):
    last = {"type": "message", "role": "assistant", "status": status, "content": "It is"}
    assert prompt_for(kimi, "responses", [user(), last]).endswith("It is") == is_continued


@pytest.mark.parametrize(
    ("name", "options", "fields", "script", "blocks"),
    [
        ("Kimi-K2-Instruct", {}, {}, "Hi.", ["text"]),
        ("Kimi-K2-Thinking", {"thinking": "off"}, {}, "Hi.", ["text"]),
        ("Kimi-K2-Thinking", {}, {}, "<think>Hm.</think>Hi.", ["thinking", "text"]),
        ("Kimi-K2-Instruct", {}, {"tools": messages_tools(TOOLS), "tool_choice": {"type": "any"}}, None, ["tool_use"]),
    ],
)
def test_a_slow_engine_changes_no_block(name, options, fields, script, blocks):
    timeouts = Timeouts(keep_alive=0.02, stream_headers=0.02)
    with scripted_gateway(ScriptedEngine(template(name)), timeouts=timeouts, **options) as gateway:
        gateway.engine.play([Pause(0.2), script or kimi_section()])
        with gateway.anthropic.messages.stream(model="any", max_tokens=99, messages=[user()], **fields) as events:
            assert [block.type for block in events.get_final_message().content] == blocks


def test_a_full_context_is_not_the_output_limit(kimi, stream):
    ended = b'data: {"stop": true, "stop_type": "limit", "tokens_predicted": 1}\n\n'
    kimi.engine.play(["Hi", ended])
    answer = kimi.http(ROUTES["messages"], body("messages", [user()], max_tokens=99, stream=stream))
    assert '"stop_reason":"model_context_window_exceeded"' in answer.text


def test_no_tokens_at_all_only_fills_the_cache(kimi):
    kimi.engine.play("Hello there.")
    reply = kimi.anthropic.messages.create(model="any", max_tokens=0, messages=[user()])
    assert (reply.content, reply.stop_reason, reply.usage.output_tokens) == ([], "max_tokens", 0)
    assert reply.usage.input_tokens and kimi.engine.requests[0]["n_predict"] == 1


@pytest.mark.parametrize(("limit", "statuses"), [(2, ["incomplete"]), (5, ["completed", "incomplete"])])
def test_the_item_that_was_cut_off_is_incomplete(kimi, stream, limit, statuses):
    kimi.engine.play("<think>Let me.</think>It is a long answer.")
    answer = kimi.http(ROUTES["responses"], {"input": "a", "max_output_tokens": limit, "stream": stream})
    response = answer.events[-1]["response"] if stream else answer.json
    assert [item["status"] for item in response["output"]] == statuses
    done = [event["item"] for event in answer.events if event["type"] == "response.output_item.done"]
    assert done == response["output"] * stream


def test_a_model_has_anthropics_limits(kimi):
    (model,) = kimi.anthropic.models.list().data
    assert (model.max_input_tokens, model.max_tokens) == (1 << 20, 32768)


@every_api
def test_consecutive_messages_do_not_run_together(kimi, api):
    prompt = prompt_for(kimi, api, [user(), assistant(content="First."), assistant(content="Second."), user()])
    assert "First." in prompt and "Second." in prompt and "First.Second." not in prompt


def test_blocks_do_not_either_unless_citations_cut_them(kimi):
    first, second = {"type": "text", "text": "High at 6"}, {"type": "text", "text": ", they say."}
    for block, expected in ((first, "6\n, they"), ({**first, "citations": [{"cited_text": "6"}]}, "6, they")):
        assert expected in prompt_for(kimi, "messages", [user(), assistant(content=[block, second]), user()])


NOTES = "data:text/plain;base64," + b64encode("\ufeffÉbb at nine.".encode()).decode()


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("messages", {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Ébb at nine."}}),
        ("messages", {"type": "document", "title": "Notes", "source": {"type": "content", "content": "Ébb at nine."}}),
        (
            "messages",
            {
                "type": "document",
                "title": "Notes",
                "source": {"type": "content", "content": [{"text": "Ébb at nine."}]},
            },
        ),
        ("responses", {"type": "input_file", "filename": "Notes", "file_data": NOTES}),
        ("chat", {"type": "file", "file": {"filename": "Notes", "file_data": NOTES}}),
    ],
)
def test_a_document_of_text_is_shown(kimi, api, part):
    assert "Notes\nÉbb at nine." in prompt_for(kimi, api, [user([part])])


def test_a_pdf_is_not(kimi):
    pdf = {"type": "document", "source": {"type": "base64", "data": b64encode(b"%PDF-1.4 secret").decode()}}
    assert "[document not shown" in prompt_for(kimi, "messages", [user([pdf])])


def test_a_hosted_tools_blocks_are_readable_lines(kimi):
    hit = {"type": "web_search_result", "title": "Tides", "url": "https://example.org", "encrypted_content": "CIPHER"}
    page = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "CIPHER"}}
    blocks = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "high water"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [hit]},
        {"type": "web_fetch_tool_result", "tool_use_id": "srvtoolu_2", "content": {"type": "a", "content": page}},
        {"type": "text", "text": "At six.", "citations": [{"encrypted_index": "CIPHER"}]},
    ]
    prompt = prompt_for(kimi, "messages", [user(), assistant(content=blocks), user()])
    assert "query: high water" in prompt and "title: Tides\nurl: https://example.org" in prompt
    assert [word for word in ("CIPHER", "srvtoolu", "{") if word in prompt] == []


def nested(depth):
    return '{"a": ' + "[" * (depth - 1) + "1" + "]" * (depth - 1) + "}"


def replayed_on_messages(arguments):
    call = f'{{"type": "tool_use", "id": "a", "name": "store", "input": {arguments}}}'
    result = user([{"type": "tool_result", "tool_use_id": "a", "content": "Stored."}])
    return f'{{"messages": [{json.dumps(user())}, {{"role": "assistant", "content": [{call}]}}, {json.dumps(result)}]}}'


@pytest.mark.parametrize("arguments", [nested(130), nested(200), '{"a": 1%s, "b": 1e999}' % ("0" * 5000)], ids=range(3))
def test_what_is_delivered_can_be_replayed(kimi, arguments):
    kimi.engine.play(*[kimi_call("store", arguments)] * 3)
    delivered = kimi.http(ROUTES["messages"], body("messages", [user()], tools=messages_tools([tool("store")])))
    assert arguments in delivered.text
    kimi.engine.play("Fine.")
    assert kimi.http(ROUTES["messages"], replayed_on_messages(arguments).encode()).status == 200


@pytest.mark.slow
@pytest.mark.parametrize("entry", DESCRIBED)
def test_in_every_format(entry):
    name, format = described(entry)
    for depth in (200, 100):
        written = format.write_turn(calls=[("store", nested(depth))])
        if calls := parse(written, name_of(format), tools=[tool("store")]).tool_calls:
            break
    request = read_messages(decode_json(replayed_on_messages(calls[0].arguments).encode()))[0]
    assert "Stored." in Renderer(template(name), format).render(request).masked
