"""The turns as JSON, the log and the metrics."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support.gateway import scripted_gateway
from tests.support.samples import SECTION, TOOLS, assistant, kimi_call, kimi_section, user
from tests.support.scripted_engine import Die, ScriptedEngine
from tests.support.sdk_clients import chat_step
from tests.support.vendor import template


def newest(gateway):
    return gateway.http(f"/turns/{gateway.http('/turns?limit=1').json[0]['id']}").json


def test_a_turn_has_its_exact_prompt_and_output_and_every_retry(kimi):
    invalid = kimi_call(arguments="{}")
    kimi.engine.play("<think>é</think>" + SECTION + invalid, kimi_call())
    reply = kimi.chat(tools=TOOLS)
    turn = newest(kimi)
    assert reply.id.endswith(turn["id"]) and turn["ending"] == "The model called tides."
    assert (turn["prompt"], turn["output"]) == (kimi.engine.prompts[0], "<think>é</think>" + SECTION + kimi_call())
    assert [note["text"] for note in turn["diagnostics"] if note["kind"] == "retry"] == [invalid]
    assert turn["delivered"]["tool_calls"][0]["id"] == reply.choices[0].message.tool_calls[0].id


def test_where_a_prompt_first_differs(kimi):
    history = [user("🚆 first")]
    for number in range(3):
        kimi.engine.play("<think>Hm.</think>" + kimi_section(kimi_call(number=number)))
        chat_step(kimi, history, TOOLS, False, "ok")
    assert newest(kimi)["difference"]["only_appends"] and newest(kimi)["prompt"] == kimi.engine.prompts[0]
    kimi.engine.play("Done.")
    chat_step(kimi, [user("🚆 second"), *history[1:]], TOOLS, False, "ok")
    turn = newest(kimi)
    assert turn["prompt"][turn["difference"]["offset"] :].startswith("second") and turn["difference"]["was"].startswith(
        "first"
    )
    assert len({listed["conversation"] for listed in kimi.http("/turns?limit=4").json}) == 1


def test_plain_answers_are_grouped_into_their_conversation(kimi):
    kimi.engine.play("One.", "Two.", "Other.")
    kimi.chat()
    kimi.chat(messages=[user(), assistant(content="One."), user("More")])
    kimi.chat()
    other, second, first = (turn["conversation"] for turn in kimi.http("/turns?limit=3").json)
    assert first == second != other


def test_each_ending_says_who_is_to_blame(kimi):
    kimi.engine.play(kimi_section(), ["a", Die], *[kimi_call(arguments="{x")] * 3, "a")
    for fields in ({"max_tokens": 9}, {}, {}, {}, {"n": 2}):
        kimi.post_chat(tools=TOOLS, **fields)
    endings = [turn["ending"].partition(":")[0] for turn in reversed(kimi.http("/turns?limit=5").json)]
    assert endings == [
        "The client's limit of 9 tokens was reached while the model was writing a call.",
        "The engine broke off after 0 s and 1 tokens",
        "The model wrote no usable call or answer in 3 attempts, so the turn failed.",
        "The model chose to stop with an answer and no call.",
        "The request was refused",
    ]
    assert [kimi.http(path).status for path in ("/turns/none", "/turns?limit=x")] == [404, 400]


def test_prompts_are_evicted_before_any_reasoning():
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), journal_size=1) as gateway:
        histories = [[user(f"{number} " * 30_000)] for number in range(20)]
        for history in [*histories, histories[0]]:
            gateway.engine.play("<think>Kept.</think>" + kimi_section())
            chat_step(gateway, history, TOOLS, False, "ok")
        assert "Kept." in gateway.engine.prompts[0]
        turns = [gateway.http(f"/turns/{turn['id']}").json for turn in gateway.http("/turns").json]
    assert len(turns) == 21 and turns[0]["prompt"] == gateway.engine.prompts[0] and turns[-1]["prompt"] is None


def test_one_line_a_turn_with_text_only_if_asked_and_the_same_in_metrics(caplog):
    caplog.set_level("INFO", "toolspeak")
    for log_text in (False, True):
        with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), log_text=log_text) as gateway:
            caplog.clear()
            gateway.engine.play("<think>private" + kimi_section())
            usage = gateway.chat(messages=[user("confidential")], tools=TOOLS).usage
            lines = [record.getMessage() for record in caplog.records if record.name == "toolspeak"]
            families = text_string_to_metric_families(gateway.http("/metrics").text)
            samples = [sample for family in families for sample in family.samples]
            metrics = {(s.name, *sorted(set(s.labels.values()) - {"kimi-k2-thinking", ""})): s.value for s in samples}
        assert len(lines) == 1 + log_text and all(
            (word in json.dumps(lines)) == log_text for word in ("private", "confidential")
        )
        assert f"api=chat prompt={usage.prompt_tokens} " in lines[0] and lines[0].endswith(
            "calls=1 end=tool_calls repairs=call-in-reasoning"
        )
        assert (
            metrics["toolspeak_turns_total", "chat", "tool_calls"]
            == metrics["toolspeak_repairs_total", "call-in-reasoning", "chat"]
            == 1
        )
        assert metrics["toolspeak_completion_tokens_total", "chat"] == usage.completion_tokens
