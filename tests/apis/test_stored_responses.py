import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import openai
import psycopg
import pytest

from tests.support.gateway import scripted_gateway
from tests.support.images import part, picture
from tests.support.real_engines import wait_until
from tests.support.samples import TOOLS, kimi_call, kimi_section, user
from tests.support.scripted_engine import Die, Pause, ScriptedEngine
from tests.support.sdk_clients import responses_tools
from tests.support.vendor import template
from toolspeak.journal.opening import open_journal

RESPONSES = "/v1/responses"


def ask(gateway, input, script="Fine.", stream=False, **fields):
    gateway.engine.play(script)
    if not stream:
        return gateway.openai.responses.create(model="any", input=input, **fields)
    with gateway.openai.responses.stream(model="any", input=input, **fields) as events:
        return events.get_final_response()


def another_gateway(**options):
    engine = ScriptedEngine(template("Kimi-K2-Thinking"))
    engine.props["modalities"] = {"vision": True}
    return scripted_gateway(engine, **options)


def test_a_chain_has_every_earlier_turn_but_not_the_earlier_instructions(kimi, stream):
    tools, written = responses_tools(TOOLS), f"<think>Look.</think>{kimi_section()}"
    first = ask(kimi, "High water?", written, stream, tools=tools)
    prompt = kimi.engine.prompts[0]
    output = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "06:10"}
    second = ask(kimi, [output], "At six.", stream, tools=tools, previous_response_id=first.id, instructions="Brief.")
    assert second.previous_response_id == first.id and "Brief." in kimi.engine.prompts[0]
    ask(kimi, [output], tools=tools, previous_response_id=first.id)
    assert kimi.engine.prompts[0].startswith(prompt + written)
    ask(kimi, "Thanks.", previous_response_id=second.id)
    assert [text in kimi.engine.prompts[0] for text in ("High water?", "06:10", "At six.", "Brief.")] == [1, 1, 1, 0]
    counted = kimi.openai.responses.input_tokens.count(input="Thanks.", previous_response_id=second.id)
    assert counted.input_tokens > kimi.openai.responses.input_tokens.count(input="Thanks.").input_tokens + 20


@pytest.mark.parametrize("kind", [{"type": "item_reference"}, {}, {"type": None}])
def test_a_reference_stands_for_its_item(kimi, kind):
    tools, written = responses_tools(TOOLS), f"<think>Look.</think>Wait.{kimi_section()}"
    first = ask(kimi, "High water?", written, tools=tools)
    prompt, references = kimi.engine.prompts[0], [{**kind, "id": item.id} for item in first.output]
    output = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "06:10"}
    ask(kimi, [user("High water?"), *references, output], tools=tools)
    assert kimi.engine.prompts[0].startswith(prompt + written)


def test_get_and_delete(kimi, stream):
    first = ask(kimi, "One.", "<think>Hm.</think>First.", tools=responses_tools(TOOLS), stream=stream)
    second = ask(kimi, "Two.", previous_response_id=first.id)
    fetched = kimi.openai.responses.retrieve(first.id)
    assert (fetched.output_text, fetched.usage, fetched.tools) == ("First.", first.usage, first.tools)
    kimi.openai.responses.delete(first.id)
    for use in (kimi.openai.responses.retrieve, kimi.openai.responses.delete):
        with pytest.raises(openai.NotFoundError, match=first.id):
            use(first.id)
    ask(kimi, "Three.", previous_response_id=second.id)
    assert "One." in kimi.engine.prompts[0] and "First." in kimi.engine.prompts[0]


def test_what_was_not_stored_is_a_clear_error(kimi):
    unstored = ask(kimi, "One.", store=False)
    with pytest.raises(openai.BadRequestError, match="previous_response_id") as refusal:
        ask(kimi, "Two.", previous_response_id=unstored.id)
    assert refusal.value.code == "previous_response_not_found"
    with pytest.raises(openai.NotFoundError, match="item_reference"):
        ask(kimi, [{"type": "item_reference", "id": unstored.output[0].id}, user()])
    assert not kimi.engine.requests


@pytest.mark.parametrize(("ending", "status"), [(Die, "failed"), (Pause(60), "cancelled")])
def test_what_a_client_got_of_a_turn_that_broke_off_can_be_referred_to(kimi, ending, status):
    kimi.engine.play(["So far", ending])
    with kimi.openai.responses.create(model="any", input="One.", stream=True) as events:
        response_id = next(events).response.id
        item_id = next(event.item_id for event in events if getattr(event, "delta", "") == "ar")
        if ending is Die:
            with pytest.raises(openai.APIError):
                list(events)
    assert wait_until(lambda: kimi.http(f"{RESPONSES}/{response_id}").json.get("status")) == status
    ask(kimi, [user("One."), {"id": item_id}, user("Go on.")])
    assert "So far" in kimi.engine.prompts[0]


def test_a_chain_and_its_image_survive_a_restart_in_a_released_journal(tmp_path):
    journal = Path(shutil.copy(Path(__file__).parents[1] / "support/released/8fe7360/journal.db", tmp_path))
    with another_gateway(journal=journal) as gateway:
        first = ask(gateway, [user([part("responses", picture())])], "Red.")
    with another_gateway(journal=journal) as gateway:
        ask(gateway, "Sure?", previous_response_id=first.id)
        assert "Red." in gateway.engine.prompts[0] and gateway.engine.requests[0]["prompt"]["multimodal_data"]
        assert len(gateway.http("/turns").json) == 6 + 2


def noise(rng, length):
    return rng.randbytes(length // 2).hex()


def stored_size(journal):
    connect, table = (psycopg.connect, "toolspeak.links") if isinstance(journal, str) else (sqlite3.connect, "links")
    with closing(connect(journal)) as database:
        return database.execute(f"SELECT sum(length(item)) FROM {table}").fetchone()[0] or 0


@pytest.mark.parametrize(
    ("steps", "sends_everything"),
    [(40, False), (40, True), pytest.param(300, False, marks=pytest.mark.slow)],
    ids=["chained", "resent", "long"],
)
@pytest.mark.slow
@pytest.mark.full
def test_space_is_in_proportion_to_the_length(tmp_path, steps, sends_everything):
    rng, sizes, history, previous = random.Random(1), [], [user()], None
    tools = [{**tool, "description": noise(rng, 10_000)} for tool in responses_tools(TOOLS)]
    with another_gateway(journal=tmp_path / "journal") as gateway:
        for step in range(steps):
            gateway.engine.play(kimi_section(kimi_call(arguments=json.dumps({"harbor": str(step)}), number=step)))
            reply = gateway.http(RESPONSES, {"input": history, "tools": tools, "previous_response_id": previous}).json
            (call,) = reply["output"]
            output = {"type": "function_call_output", "call_id": call["call_id"], "output": noise(rng, 1000)}
            history, previous = ([*history, call, output], None) if sends_everything else ([output], reply["id"])
            sizes.append(stored_size(tmp_path / "journal"))
        assert gateway.engine.prompts[0].count("## Return of") == steps - 1
    first_half, second_half = sizes[steps // 2] - sizes[1], sizes[-1] - sizes[steps // 2]
    assert second_half < 1.05 * first_half and sizes[-1] < 20_000 + 1500 * steps


def test_the_least_recently_used_go_when_half_the_journal_is_full(journal, caplog):
    rng = random.Random(2)
    with closing(open_journal(journal, 1 << 20)) as opened:
        stored = opened.responses

        def add(name, length=100_000):
            stored.add({"id": name, "tools": [], "output": []}, [user(noise(rng, length))])

        for number in range(30):
            add(f"resp_{number}")
            assert stored.history("resp_0")
        assert not stored.make_room([user(noise(rng, 2_000_000))]) and "forgot stored responses" in caplog.text
        kept = [number for number in range(30) if stored.history(f"resp_{number}")]
        assert kept == [0, *range(31 - len(kept), 30)] and 5 < len(kept) < 11
        assert stored_size(journal) < 1 << 19
        assert all(stored.delete(f"resp_{number}") for number in kept) and stored_size(journal) == 0


def test_a_chain_that_outgrows_the_journal_says_that_it_is_not_stored_and_pushes_out_no_other(journal, caplog):
    rng, previous, steps = random.Random(3), None, 0
    with another_gateway(journal=journal, journal_size=2) as gateway:
        gateway.engine.keeps_requests = False
        others = [ask(gateway, noise(rng, 50_000)).id for _ in range(5)]
        while (reply := ask(gateway, noise(rng, 133_000), previous_response_id=previous)).store:
            previous, steps = reply.id, steps + 1
        assert steps > 7 and "no room for its history" in caplog.text
        assert [gateway.http(f"{RESPONSES}/{each}").status for each in (*others, previous, reply.id)] == [200] * 6 + [
            404
        ]


def test_the_limits_hold_once_references_are_resolved(kimi):
    long_piece = b"data: %b\n\n" % json.dumps({"content": noise(random.Random(4), 100_000)}).encode()
    (item,) = ask(kimi, "One.", [long_piece]).output
    assert ask(kimi, [{"id": item.id}, user("Two.")] * 3).status == "completed"
    refused = kimi.http(RESPONSES, {"input": [{"id": item.id}] * 2500})
    assert refused.status == 413 and "with the stored items" in refused.text
