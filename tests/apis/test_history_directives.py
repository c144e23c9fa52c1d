"""Blocks and items that change what a history means, and the fields that a response must repeat."""

import pytest

from tests.support.gbnf import admits
from tests.support.samples import assistant, kimi_call, kimi_section, user

SCHEMA = {"type": "object", "properties": {}}
TIDES, SHELL, MOON = (
    {"name": name, "input_schema": SCHEMA, "description": f"About {name}."} for name in ("tides", "shell", "moon")
)
ECHOED = [
    *("completed_at", "instructions", "truncation", "text", "temperature", "top_p", "presence_penalty", "usage"),
    *("frequency_penalty", "top_logprobs", "reasoning", "max_output_tokens", "max_tool_calls", "background"),
    *("service_tier", "safety_identifier", "prompt_cache_key", "metadata"),
]


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def system(*blocks):
    return {"role": "system", "content": list(blocks)}


def send(kimi, *messages, tools=(TIDES, SHELL), **fields):
    kimi.engine.play("Done.")
    return kimi.http("/v1/messages", {"messages": messages, "tools": tools, **fields})


def callable_tools(kimi):
    grammar = kimi.engine.requests[0].get("grammar", "")
    return [name for name in ("tides", "shell", "moon") if admits(grammar, kimi_section(kimi_call(name, "{}")))]


def notes(kimi):
    return kimi.http("/turns/" + kimi.http("/turns?limit=1").json[0]["id"]).json["diagnostics"]


def test_a_removed_tool_cannot_be_called_until_it_is_added_again_and_the_prefix_is_kept(kimi):
    send(kimi, user())
    start = kimi.engine.prompts[0].partition("high water")[0]
    send(kimi, user(), system(change("removal", "shell")))
    assert callable_tools(kimi) == ["tides"] and kimi.engine.prompts[0].startswith(start)
    assert "shell can no longer be called" in kimi.engine.prompts[0]
    send(kimi, user(), system(change("removal", "shell"), change("addition", "shell")))
    assert callable_tools(kimi) == ["tides", "shell"]


def test_a_tool_is_added_by_reference_or_by_definition(kimi):
    defined = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": MOON}}
    for block, tools in ((change("addition", "moon"), [TIDES, MOON | {"defer_loading": True}]), (defined, [TIDES])):
        send(kimi, user(), system(block), tools=tools)
        assert (
            callable_tools(kimi) == ["tides", "moon"]
            and "About moon." in kimi.engine.prompts[0].partition("high water")[2]
        )


@pytest.mark.parametrize(
    "tool",
    [None, {"type": "tool_reference", "name": "none"}, {"definition": {"name": 3}}, {"type": "mcp_toolset_reference"}],
)
def test_a_change_that_cannot_be_made_is_reported_and_not_refused(kimi, tool):
    assert send(kimi, user(), system({"type": "tool_addition", "tool": tool})).status == 200
    assert [note["kind"] for note in notes(kimi)] == ["tool-left-out"]


def test_a_compaction_block_replaces_the_history_before_it_unless_it_failed(kimi):
    block = {"type": "compaction", "content": "The boat is red.", "tool_changes": [change("removal", "shell")]}
    send(kimi, user("Old words."), assistant(content=[block]), user("Go on."), system="Be brief.")
    (prompt,) = kimi.engine.prompts
    assert "Old words." not in prompt and prompt.index("Be brief.") < prompt.index("is red.") < prompt.index("Go on.")
    assert callable_tools(kimi) == ["tides"]
    send(kimi, user("Old words."), assistant(content=[{"type": "compaction", "content": None}]), user("Go on."))
    assert "Old words." in kimi.engine.prompts[0] and "compaction" not in kimi.engine.prompts[0]


def test_a_request_whose_reply_would_be_wrong_is_refused_and_a_harmless_one_is_noted(kimi):
    assert "cannot compact" in send(kimi, user(), compaction={"type": "summarize"}).json["error"]["message"]
    assert "no threads" in send(kimi, user(), thread={"type": "continue", "previous_message_id": "a"}).text
    assert send(kimi, user(), thread={"type": "create"}).status == 200 and "thread" in notes(kimi)[0]["message"]
    assert kimi.http("/v1/responses", {"input": [user(), {"type": "compaction_trigger"}]}).status == 400
    kimi.engine.play("Done.")
    assert kimi.http("/v1/responses", {"input": [{"type": "compaction_trigger"}, user()]}).status == 200


def test_a_configuration_update_holds_from_its_place_on(kimi):
    update = {"type": "configuration_update", "reasoning": {"effort": "none"}, "tools": {"add": []}, "text": 3}
    kimi.engine.play("Done.")
    kimi.http("/v1/responses", {"input": [update, user()], "reasoning": {"effort": "high"}})
    assert kimi.engine.prompts[0].endswith("<think></think>")
    assert notes(kimi)[0]["message"].endswith("applied reasoning, and left out text and tools")


def test_every_response_has_the_fields_that_open_responses_requires(kimi):
    kimi.engine.play("Done.", "Done.")
    given = {"instructions": "Be brief.", "temperature": 0.5, "max_output_tokens": 50, "prompt_cache_key": "k"}
    request = {"input": "Hi.", "tools": [{"type": "function", "name": "tides"}], **given}
    whole, events = (
        kimi.http("/v1/responses", request).json,
        kimi.http("/v1/responses", request | {"stream": True}).events,
    )
    for response in (whole, *(event["response"] for event in events if "response" in event)):
        assert [name for name in ECHOED if name not in response] == []
    assert {name: whole[name] for name in given} == given and whole["completed_at"] >= whole["created_at"]
    assert whole["tools"][0]["strict"] is None and events[0]["response"]["usage"] is None
