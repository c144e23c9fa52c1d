"""A running vLLM with any trained model that calls tools. TOOLSPEAK_TEST_VLLM is its URL."""

import os
import re

import pytest

from tests.support.gateway import gateway_for, summary
from tests.support.real_engines import fetch
from tests.support.samples import TOOLS, result, tool, user

URL = os.environ.get("TOOLSPEAK_TEST_VLLM")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not URL, reason="TOOLSPEAK_TEST_VLLM does not name a vLLM server")]


@pytest.fixture(scope="module")
def gateway():
    with gateway_for(URL) as gateway:
        yield gateway


def test_a_call_and_then_its_result(gateway, stream):
    history = [user("When is high water in Ellery? Use the tides tool.")]
    first = gateway.chat(stream, history, tools=TOOLS, temperature=0, max_tokens=300)
    assert [name for name, _ in summary(first)[2]] == ["tides"]
    message = first.choices[0].message
    history += [message.model_dump(exclude_none=True), result(message.tool_calls[0].id, "High water is at 06:10.")]
    assert "6:10" in summary(gateway.chat(stream, history, tools=TOOLS, temperature=0, max_tokens=300))[1]


def test_the_tag_holds_a_required_call_to_its_schema(gateway):
    tools = [tool("fire", {"kiln": {"enum": ["k-7", "k-9"]}, "cone": {"type": "integer"}}, strict=True)]
    reply = gateway.chat(messages=[user("Hello!")], tools=tools, tool_choice="required", temperature=0, max_tokens=200)
    _, arguments = summary(reply)[2][0]
    assert arguments["kiln"] in ("k-7", "k-9") and isinstance(arguments["cone"], int)


def test_a_stalled_turn_cannot_end_empty(gateway):
    history = [user("Say nothing.")]
    favoured = {str(token): 20 for token in special_tokens(r"<\|(?:end_?of_?text|im_end|eot_id)\|>").values()}
    assert favoured
    reply = gateway.chat(messages=history, tools=TOOLS, logit_bias=favoured, temperature=0, max_tokens=40)
    _, content, calls, _ = summary(reply)
    assert (content.strip() or calls) and "stall" in gateway.http("/turns").json[0]["repairs"]


def special_tokens(pattern):
    """Among the last ids of the vocabulary, or the first."""
    found, size, step = {}, 0, 1 << 19
    while step := step // 2:
        size += step * bool(spelled([size + step]))
    for text in re.findall(pattern, spelled([*range(300), *range(size - 300, size + 1)])):
        ids = fetch(f"{URL}/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
        found |= {text: ids[0]} if len(ids) == 1 else {}
    return found


def spelled(tokens):
    try:
        return fetch(f"{URL}/detokenize", {"tokens": tokens})["prompt"]
    except OSError:
        return ""


def test_no_added_token_can_be_written_by_a_user(gateway):
    tokens = special_tokens(r"<[^\s<>]{3,40}>")

    def size(text):
        return gateway.http("/v1/messages/count_tokens", {"messages": [user(text)]}).json["input_tokens"]

    assert tokens and [text for text in tokens if size(text) <= size("a")] == []


def test_refusals_are_the_clients(gateway):
    too_hot, too_long = gateway.post_chat(temperature=2.5), gateway.post_chat(messages=[user("a b " * 300_000)])
    assert (too_hot.status, too_long.json["error"]["code"]) == (400, "context_length_exceeded")


def test_a_pattern_that_was_left_to_the_check_is_enforced_in_the_retry(gateway):
    tools = [tool("book", {"reference": {"type": "string", "pattern": r"^[A-Z]{2}-\d{4}$"}}, strict=True)]
    reply = gateway.chat(messages=[user("Book 77.")], tools=tools, tool_choice="required", temperature=0)
    assert re.fullmatch(r"[A-Z]{2}-\d{4}", summary(reply)[2][0][1]["reference"])
