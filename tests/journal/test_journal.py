import json
import random
import sqlite3
import stat
from contextlib import closing

import pytest

from tests.support.gateway import gateway_for, in_background, scripted_gateway
from tests.support.processes import serving
from tests.support.real_engines import wait_until
from tests.support.samples import TOOLS, assistant, history_call, kimi_call, kimi_section, result, tool, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.sdk_clients import chat_step
from tests.support.vendor import template
from toolspeak.errors import SetupError
from toolspeak.journal.opening import open_journal

OWN = '{ "path": "é",\n"n": 1.0, "on": true}'
EDIT = [tool("edit", {"path": {}, "n": {}, "on": {}, "all": {"default": False}}, [])]
TURN = "<think>Mine.</think>Text.\n" + kimi_section(kimi_call("edit", OWN))


def call_id(gateway):
    return gateway.chat(tools=EDIT).choices[0].message.tool_calls[0].id


def replayed(gateway, first_id, arguments=OWN, name="edit", content="Text.", **fields):
    gateway.engine.play("Done.")
    call = history_call(first_id, name, arguments)
    gateway.chat(messages=[user(), assistant(call, content=content, **fields), result(first_id)], tools=EDIT)
    return gateway.engine.prompts[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"arguments": '{"n":1,"on":true,"path":"\\u00e9"}'},
        {"arguments": '{"all": false, "n": 1, "on": true, "path": "é"}'},
        {"content": "<think>Mine.</think>\nText."},
        {"reasoning": " "},
    ],
)
def test_a_respelled_turn_comes_back_as_the_model_wrote_it(kimi, changes):
    kimi.engine.play(TURN)
    assert TURN in replayed(kimi, call_id(kimi), **changes)


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({"arguments": '{"path": "other", "n": 1, "on": true}'}, '{"path": "other", "n": 1, "on": true}'),
        ({"arguments": '{"path": "é", "n": 1, "on": 1}'}, '"on": 1}'),
        ({"arguments": '{"path": "é", "n": 1, "on": true, "all": true}'}, '"all": true'),
        ({"arguments": '{"path": "é", "n": 1}'}, '"n": 1}'),
        ({"name": "invalid"}, "functions.invalid:0"),
        ({"content": "Edited."}, "</think>Edited.<"),
    ],
)
def test_a_real_change_wins_and_the_reasoning_still_comes_back(kimi, changes, shown):
    kimi.engine.play(TURN)
    prompt = replayed(kimi, call_id(kimi), **changes)
    assert shown in prompt and "<think>Mine.</think>" in prompt


@pytest.mark.parametrize(
    ("missing_id", "notes"), [("call_" + "0" * 24, ["recall-miss"]), ("call_OfAnotherProvider", [])]
)
def test_a_miss_is_no_error_and_is_named_if_the_id_looks_like_ours(kimi, missing_id, notes):
    kimi.engine.play(TURN)
    call_id(kimi)
    assert "<think></think>Text.<" in replayed(kimi, missing_id)
    assert kimi.http("/turns").json[0]["repairs"] == notes


def test_the_file_is_for_its_owner_only_and_survives_a_kill(tmp_path):
    engine, path = ScriptedEngine(template("Kimi-K2-Thinking")), tmp_path / "new" / "journal.db"
    with in_background(engine.listening()) as url:
        with serving("--engine", url, "--journal", path) as (process, gateway):
            engine.play(TURN)
            first_id = call_id(gateway)
            process.kill()
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
        with gateway_for(url, engine, journal=path) as gateway:
            assert TURN in replayed(gateway, first_id)


def test_a_file_that_is_not_this_versions_journal_is_refused_and_left_alone(tmp_path):
    text, foreign, newer = (tmp_path / name for name in ("text", "foreign", "newer"))
    text.write_text("my notes, which are long enough to be taken for a header")
    open_journal(newer, 1 << 20).close()
    for path, statement in ((foreign, "CREATE TABLE t (a)"), (newer, "PRAGMA user_version = 99")):
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)
    for path, cause in ((text, "not a database"), (foreign, "some other program's"), (newer, "version 99")):
        before = path.read_bytes(), path.stat().st_mode
        with pytest.raises(SetupError, match=cause):
            open_journal(path, 1 << 20)
        assert (path.read_bytes(), path.stat().st_mode) == before


@pytest.mark.slow
def test_whole_conversations_are_evicted_least_recently_used_first(journal):
    engine = ScriptedEngine(template("Kimi-K2-Thinking"))
    histories = {name: [user(name)] for name in ("live", "old", *map(str, range(12)))}

    def thoughts_recalled(name):
        engine.play(f"<think>{json.dumps(name) * 2000}</think>{kimi_section()}")
        chat_step(gateway, histories[name], TOOLS, False, "ok")
        return engine.prompts[0].count('<think>"')

    with scripted_gateway(engine, journal=journal, journal_size=1) as gateway:
        assert [thoughts_recalled(name) for name in ("live", "old", "old", "old")] == [0, 0, 1, 2]
        for number in range(12):
            thoughts_recalled(str(number))
            assert thoughts_recalled("live") == number + 1
        assert thoughts_recalled("old") == 0
        # Alone it outgrows the journal too, and then starts afresh rather than losing a turn at every step.
        counts = [thoughts_recalled("live") for _ in range(25)]
        assert 1 in counts and counts[-1] == counts[-2] + 1
    assert isinstance(journal, str) or journal.stat().st_size < 1.3 * 2**20


def test_turns_go_on_while_another_process_has_the_lock_and_are_written_after_it(tmp_path, caplog):
    engine, path = ScriptedEngine(template("Kimi-K2-Thinking")), tmp_path / "journal.db"
    with scripted_gateway(engine, journal=path) as gateway, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        engine.play(TURN)
        assert TURN in replayed(gateway, call_id(gateway)) and "locked the journal" in caplog.text
        other.rollback()
        wait_until(lambda: other.execute("SELECT count(*) FROM turns").fetchone() == (2,))


def test_a_full_journal_keeps_the_newest_prompt_and_says_when_it_forgets_a_live_conversation(journal, caplog):
    engine, rng = ScriptedEngine(template("Kimi-K2-Thinking")), random.Random(0)
    with scripted_gateway(engine, journal=journal, journal_size=1) as gateway:
        for number in range(14):
            thought = json.dumps({"content": rng.randbytes(20_000).hex(), "tokens_predicted": 2}).encode()
            engine.play(["<think>", b"data: %b\n\n" % thought, "</think>" + kimi_section()])
            gateway.chat(messages=[user(f"Question {number}.")], tools=TOOLS)
        newest = gateway.http("/turns").json[0]
        assert "Question 13." in gateway.http(f"/turns/{newest['id']}").text
    assert "may still be going on" in caplog.text


def test_a_file_with_zeroed_pages_is_refused_at_the_start(tmp_path):
    open_journal(path := tmp_path / "journal.db", 1 << 20).close()
    data = path.read_bytes()
    path.write_bytes(data[:8192] + bytes(8192) + data[16384:])
    with pytest.raises(SetupError, match="is damaged"):
        open_journal(path, 1 << 20)
