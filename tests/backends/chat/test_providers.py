"""What goes to an upstream: history, fields and models."""

import pytest

from tests.support import images
from tests.support.gateway import gateway_for, in_background, summary
from tests.support.processes import serving
from tests.support.real_engines import wait_until
from tests.support.samples import TOOLS, assistant, history_call, result, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.scripted_provider import (
    KEY,
    DeepSeek,
    Error,
    Moonshot,
    OpenRouter,
    ScriptedProvider,
    gateway_over,
    native,
)
from tests.support.sdk_clients import STEPS, chat_step
from tests.support.vendor import template
from toolspeak.backends.chat.history import NO_REASONING
from toolspeak.errors import SetupError

FOREIGN = [user(), assistant(history_call("toolu_1")), result("toolu_1")]


def own_turns(provider):
    sent = [message for message in provider.requests[-1]["messages"] if message["role"] == "assistant"]
    return [{name: value for name, value in turn.items() if name not in ("role", "content")} for turn in sent]


@pytest.mark.parametrize("api", STEPS)
@pytest.mark.parametrize("kind", [DeepSeek, Moonshot, OpenRouter])
@pytest.mark.slow
def test_a_strict_provider_gets_its_own_messages_back_over_20_steps_of_a_forgetful_client(kind, api):
    provider, history = kind(), [user()]
    with gateway_over(provider) as gateway:
        for step in range(21):
            assert STEPS[api](gateway, history, TOOLS, step % 2 == 0, "06:10") == 1
        assert len({turn["conversation"] for turn in gateway.http("/turns").json}) == 1
    for said in provider.said:
        if kind is Moonshot and not said["reasoning_content"]:
            said["reasoning_content"] = NO_REASONING
    assert not provider.refusals and own_turns(provider) == provider.said[:20] and "Thought" not in str(history)


def test_the_journal_keeps_those_messages_over_a_restart_and_not_the_key(tmp_path):
    provider, history = OpenRouter(), [user()]
    for _ in range(2):
        with gateway_over(provider, journal=tmp_path / "journal") as gateway:
            chat_step(gateway, history, TOOLS, False, "06:10")
    assert own_turns(provider) == provider.said[:1] and KEY.encode() not in (tmp_path / "journal").read_bytes()


@pytest.mark.parametrize(
    ("provider", "refusals"), [(Moonshot(), 0), (Moonshot("a proxy"), 2), (DeepSeek("a proxy"), 1)]
)
def test_a_history_from_elsewhere_is_accepted_and_what_that_took_is_remembered(provider, refusals):
    with gateway_over(provider) as gateway:
        assert [gateway.post_chat(messages=FOREIGN, tools=TOOLS).status for _ in range(3)] == [200] * 3
    assert len(provider.refusals) == refusals


def test_kimi_gets_its_own_kind_of_id_whoever_serves_it():
    with gateway_over(ScriptedProvider({"id": "moonshotai/Kimi-K2"})) as gateway:
        gateway.engine.play(native(call_id="functions.tides:0"), native(call_id="functions.tides:0"), native(), "Done.")
        history = [user()]
        while chat_step(gateway, history, TOOLS, False, "06:10"):
            pass
        ids = [message.get("tool_call_id") for message in gateway.engine.requests[-1]["messages"][2::2]]
    assert ids == [f"functions.tides:{number}" for number in range(3)]


def test_a_calls_own_fields_go_back_with_it(gateway):
    gateway.engine.play(native(extra_content={"google": {"thought_signature": "s"}}), "Done.")
    history = [user()]
    while chat_step(gateway, history, TOOLS, False, "06:10"):
        pass
    (call,) = own_turns(gateway.engine)[0]["tool_calls"]
    assert (call["id"], call["extra_content"]) == ("theirs", {"google": {"thought_signature": "s"}})


def test_a_chat_clients_fields_go_as_it_spelled_them(gateway):
    fields = {"max_completion_tokens": 9, "top_k": 3, "provider": {"order": ["a"]}, "thinking": True, "stop": ["x"]}
    gateway.engine.play("Hi.")
    gateway.post_chat(**fields)
    ours = {"model": "model", "messages": [user()], "stream": True, "stream_options": {"include_usage": True}}
    assert gateway.engine.requests == [fields | ours]


@pytest.mark.parametrize(
    ("card", "sent"),
    [
        ({"owned_by": "moonshot"}, {"thinking": {"type": "enabled"}}),
        ({"owned_by": "deepseek"}, {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ({"canonical_slug": "m"}, {"reasoning": {"effort": "medium"}}),
        ({}, {"reasoning_effort": "medium"}),
    ],
)
def test_thinking_is_asked_for_in_each_providers_words(card, sent):
    with gateway_over(ScriptedProvider({"id": "m", **card})) as gateway:
        gateway.engine.play("Hi.")
        gateway.http("/v1/responses", {"input": "Hi", "reasoning": {"effort": "medium"}})
        (request,) = gateway.engine.requests
    assert {name: request[name] for name in ("thinking", "reasoning", "reasoning_effort") if name in request} == sent


def test_a_refused_field_that_toolspeak_added_is_left_out_from_then_on_and_named():
    provider = ScriptedProvider()
    provider.fault_in = lambda body: "tool_choice" in body and "tool_choice 'required' is incompatible with thinking"
    with gateway_over(provider) as gateway:
        provider.play(native(), native())
        assert all(summary(gateway.chat(tools=TOOLS, tool_choice="required"))[2] for _ in range(2))
        assert len(provider.requests) == 3 and gateway.http("/turns").json[0]["repairs"] == ["field-ignored"]


def test_images_go_on_inline_or_by_address_and_a_tools_follows_its_result(gateway):
    inline, linked = (
        images.part("chat", images.picture()),
        {"type": "image_url", "image_url": {"url": "https://a.example/b"}},
    )
    gateway.engine.play("Red.")
    gateway.post_chat(messages=[user([inline, linked]), *FOREIGN[1:2], result("toolu_1", [inline])])
    first, _, answered, last = gateway.engine.requests[0]["messages"]
    assert (first["content"], answered["content"], last["content"][1:]) == ([inline, linked], "", [inline])
    assert "base64" not in gateway.http(f"/turns/{gateway.http('/turns').json[0]['id']}").text


def test_an_image_cannot_fail_a_run_on_a_model_that_is_blind(gateway):
    gateway.engine.play(Error(400, "unknown variant `image_url`, expected `text`"), "I cannot see.")
    assert gateway.post_chat(messages=[user([images.part("chat", images.picture())])]).status == 200
    assert "image not shown" in gateway.engine.requests[1]["messages"][0]["content"]


def test_the_upstreams_models_are_offered_and_it_judges_any_other_name():
    provider = ScriptedProvider({"id": "a/one", "context_length": 9000}, {"id": "two"}, base="/api/paas/v4")
    with gateway_over(provider) as gateway:
        assert [(m["id"], m["context_length"]) for m in gateway.http("/v1/models").json["data"]] == [
            ("a/one", 9000),
            ("two", None),
        ]
        provider.play("Hi.", Error(404, "no such model"))
        assert [gateway.post_chat(model=name).status for name in ("a/one:fast", "three")] == [200, 404]
        assert [request["model"] for request in provider.requests] == ["a/one:fast", "three"]
        assert gateway.http("/health").status == 200
    for cards in (provider.cards, []):
        provider.cards = cards
        with gateway_over(provider, model_name="two") as gateway:
            provider.play("Hi.")
            assert gateway.post_chat(model="claude").status == 200 and provider.requests[0]["model"] == "two"


@pytest.mark.slow
def test_it_is_one_of_several_models_and_gets_no_prompt_that_was_meant_for_another(tmp_path):
    provider, engine = ScriptedProvider({"id": "a"}, {"id": "b"}), ScriptedEngine(template("Kimi-K2-Thinking"))
    with in_background(provider.listening()) as url, in_background(engine.listening()) as engine_url:
        config = tmp_path / "toolspeak.toml"
        config.write_text(f'engine = "{engine_url}"\n[models.b]\nupstream = "{url}"\nupstream-key = "{KEY}"\n')
        with serving("--config", config) as (_, gateway):
            wait_until(lambda: len(gateway.http("/v1/models").json["data"]) == 2)
            provider.play("Hosted."), engine.play("Local.")
            answers = [gateway.post_chat(model=name) for name in ("b", "kimi-k2-thinking", "a")]
    assert "Hosted." in answers[0].text and "Local." in answers[1].text and answers[2].status == 404


def test_each_kind_of_server_is_pointed_to_its_own_option(caplog):
    caplog.set_level("INFO", "toolspeak")
    with in_background(ScriptedProvider({"id": "m", "owned_by": "llamacpp"}).listening()) as url:
        with gateway_for((), upstream=url):
            assert "--engine does more" in caplog.text
        with pytest.raises(SetupError, match="pass it with --upstream"), gateway_for(url):
            pass


def sent_to(card, route, request):
    with gateway_over(ScriptedProvider(card)) as gateway:
        gateway.engine.play("Hi.")
        assert gateway.http(route, {"messages": [user()], **request}).status == 200
        return gateway.engine.requests[0]


K3, K2 = ({"id": name, "owned_by": "moonshot"} for name in ("kimi-k3", "kimi-k2.6"))
KEEP_ALL = {"type": "enabled", "keep": "all"}
CLEARS_NOTHING = {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}}


@pytest.mark.parametrize(
    ("card", "route", "asked", "sent"),
    [
        (K3, "/v1/chat/completions", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        (K3, "/v1/messages", {"output_config": {"effort": "medium"}}, {"reasoning_effort": "high"}),
        (K3, "/v1/messages", {"thinking": {"type": "disabled"}}, {"thinking": {"type": "disabled"}}),
        (K2, "/v1/chat/completions", {"reasoning_effort": "low"}, {"thinking": {"type": "enabled"}}),
        (K2, "/v1/chat/completions", {"chat_template_kwargs": {"preserve_thinking": True}}, {"thinking": KEEP_ALL}),
        (K2, "/v1/messages", CLEARS_NOTHING, {"thinking": KEEP_ALL}),
        (K2, "/v1/messages", CLEARS_NOTHING | {"thinking": {"type": "disabled"}}, {"thinking": {"type": "disabled"}}),
        (
            {"id": "a/b", "canonical_slug": "b"},
            "/v1/messages",
            {"output_config": {"effort": "max"}},
            {"reasoning": {"effort": "xhigh"}},
        ),
    ],
)
def test_the_effort_and_the_wish_to_keep_reasoning_arrive(card, route, asked, sent):
    body = sent_to(card, route, asked)
    assert {
        name: body[name] for name in ("thinking", "reasoning", "reasoning_effort", "context_management") if name in body
    } == sent


SIGNED = [{"type": "reasoning.text", "text": "Hm.", "format": "anthropic-claude-v1", "signature": "s"}]


@pytest.mark.parametrize(
    ("model", "replayed", "sent"),
    [
        ("moonshotai/kimi-k2", {"reasoning_content": "Hm."}, {"reasoning": "Hm."}),
        ("anthropic/claude", {"reasoning": "Hm."}, {}),
        ("anthropic/claude", {"reasoning_details": SIGNED}, {"reasoning_details": SIGNED}),
    ],
)
def test_openrouter_gets_the_clients_own_reasoning_if_the_model_can_take_it(model, replayed, sent):
    history = [user(), assistant(content="Six.", **replayed), user()]
    message = sent_to({"id": model, "canonical_slug": model}, "/v1/chat/completions", {"messages": history})[
        "messages"
    ][1]
    assert message == {"role": "assistant", "content": "Six.", **sent}
