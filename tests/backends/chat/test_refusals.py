"""An upstream's refusal is met by changing the request, where that can help, and what helped is remembered."""

import pytest

from tests.support import images
from tests.support.requests import BROKEN_HISTORIES
from tests.support.samples import TOOLS, assistant, history_call, result, user
from tests.support.scripted_provider import Error, ScriptedProvider, gateway_over

SYSTEM = {"role": "system", "content": "Be brief."}
PICTURE = images.part("chat", images.picture())


@pytest.fixture
def gateway():
    """Each test has its own, because a gateway remembers what its upstream has refused."""
    with gateway_over(ScriptedProvider()) as running:
        yield running


def strict_about_order(body):
    """This is as strict as the templates of Qwen3.5 and Mistral together."""
    roles = [message["role"] for message in body["messages"]]
    spoken = [m["role"] for m in body["messages"] if m["role"] in ("user", "assistant") and not m.get("tool_calls")]
    if "system" in roles[1:]:
        return Error(500, "Jinja Exception: System message must be at the beginning.")
    if not spoken or spoken != (["user", "assistant"] * len(spoken))[: len(spoken)]:
        return Error(400, "Conversation roles must alternate user/assistant.")
    return "Done."


def test_no_history_fails_for_good_and_the_arrangement_is_remembered():
    with_an_image = [SYSTEM, user(), SYSTEM, assistant(history_call("a")), result("a", [PICTURE]), user("And?")]
    with gateway_over(provider := ScriptedProvider()) as gateway:
        provider.script_for = strict_about_order
        assert gateway.post_chat(messages=with_an_image).status == 200
        assert len(provider.requests) == 3 and provider.requests[-1]["messages"][-1]["content"][1] == PICTURE
        provider.requests.clear()
        histories = [history for history in BROKEN_HISTORIES if "image_url" not in str(history)]
        assert {gateway.post_chat(messages=history, tools=TOOLS).status for history in histories} == {200}
        assert len(provider.requests) == len(histories)


def test_an_upstream_that_does_not_refuse_gets_the_history_as_it_is(gateway):
    gateway.engine.play("Done.")
    gateway.post_chat(messages=(history := [SYSTEM, user(), user(), SYSTEM]))
    assert gateway.engine.requests[0]["messages"] == history


def test_an_arrangement_that_does_not_help_is_not_remembered(gateway):
    gateway.engine.play(*[Error(500, "The template is missing.")] * 3, "Done.")
    history = [user(), user(), SYSTEM]
    assert gateway.post_chat(messages=history).status == 502
    gateway.post_chat(messages=history)
    assert gateway.engine.requests[-1]["messages"] == history


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("Too many images provided. This model supports up to 5 images", 5),
        ("Total number of images exceeds the maximum allowed of 8.", 8),
        ("Too many images.", 4),
    ],
)
def test_only_the_newest_images_are_sent_to_an_upstream_that_takes_few(gateway, said, kept):
    history = [user(), *(message for _ in range(9) for message in images.as_a_result("chat", [PICTURE]))]
    gateway.engine.play(Error(400, said), "Done.", "Done.")
    assert [gateway.post_chat(messages=history).status for _ in range(2)] == [200, 200]
    assert [kept - 1 <= str(body).count("data:image") <= kept for body in gateway.engine.requests] == [
        False,
        True,
        True,
    ]
    assert gateway.engine.requests[-1]["messages"][-1]["content"][1] == PICTURE


@pytest.mark.parametrize(
    ("said", "lowered"),
    [
        (
            "This model's maximum context length is 8192 tokens. However, you requested 10000 tokens "
            "(1000 in the messages, 9000 in the completion).",
            7192,
        ),
        (
            "'max_tokens' is too large: 9000. This model's maximum context length is 8192 tokens "
            "and your request has 1000 input tokens (9000 > 8192 - 1000).",
            7192,
        ),
        (
            "Requested token count exceeds the model's maximum context length of 8192 tokens. You requested "
            "a total of 10000 tokens: 1000 tokens from the input messages and 9000 tokens for the completion.",
            7192,
        ),
        ("input length and `max_tokens` exceed context limit: 1000 + 9000 > 8192, decrease input length", 7192),
        ("Your request exceeded model token limit: 8192 (requested: 10000)", 7192),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
    ],
)
def test_too_large_an_output_limit_is_lowered(gateway, said, lowered):
    gateway.engine.play(Error(400, said), "Done.")
    assert gateway.post_chat(max_tokens=9000).status == 200 and gateway.engine.requests[1]["max_tokens"] == lowered


@pytest.mark.parametrize(
    "said",
    [
        "This model's maximum context length is 8192 tokens. You requested 18000 (9000 in the messages, 9000 output).",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",
        "Input is too long for requested model.",
        "Please reduce the length of the messages or completion.",
        "invalid params, context window exceeds limit (2013)",
        "Your input exceeds the context window of this model.",
        "prompt token count of 140000 exceeds the limit of 128000",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "Range of input length should be [1, 129024]",
        "Prompt exceeds max length",
    ],
)
def test_a_prompt_that_is_too_long_is_reported_so_in_any_wording(gateway, said):
    gateway.engine.play(Error(400, said))
    assert gateway.post_chat(max_tokens=9000).json["error"]["code"] == "context_length_exceeded"


def test_a_rate_limit_is_no_overflow(gateway):
    gateway.engine.play(Error(413, "Limit of 6000 tokens per minute. Please reduce the length of the messages."))
    assert gateway.post_chat().json["error"]["code"] == "request_too_large"
