"""What is particular to a journal in PostgreSQL, on the real server."""

import logging

import psutil
import psycopg
import pytest
from click.testing import CliRunner

from tests.support.gateway import scripted_gateway
from tests.support.real_engines import free_port, wait_until
from tests.support.samples import TOOLS, kimi_section, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.sdk_clients import chat_step
from tests.support.services import PASSWORD
from tests.support.vendor import template
from toolspeak.cli import main
from toolspeak.errors import SetupError
from toolspeak.journal.opening import open_journal


@pytest.fixture
def gateway(postgres):
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), journal=postgres.new_database()) as gateway:
        yield gateway


def thoughts_recalled(gateway, history):
    gateway.engine.play(f"<think>Thought.</think>{kimi_section()}")
    chat_step(gateway, history, TOOLS, False, "a" * len(history))
    return gateway.engine.prompts[0].count("Thought.")


@pytest.mark.slow
def test_turns_go_on_while_it_is_down_and_are_recalled_when_it_is_back(postgres, gateway, caplog):
    caplog.set_level(logging.INFO)
    history = [user()]
    assert [thoughts_recalled(gateway, history) for _ in range(2)] == [0, 1]
    postgres.stop()
    try:
        assert [thoughts_recalled(gateway, history) for _ in range(2)] == [0, 1]
        metrics, news = gateway.http("/metrics").text, gateway.http("/inspector/news").json
        chained = gateway.http("/v1/responses", {"input": "a", "previous_response_id": "resp_1"})
    finally:
        postgres.start()
    assert "toolspeak_journal_up 0" in metrics and 'kind="recall-miss"' in metrics and 'kind="journal-down"' in metrics
    assert (chained.status, news["problems"][0]["kind"]) == (503, "journal-down")
    wait_until(lambda: len(gateway.http("/turns").json) == 5)
    assert thoughts_recalled(gateway, history) == 4 and "answers again" in caplog.text
    assert PASSWORD not in caplog.text + gateway.http("/turns").text + chained.text


@pytest.mark.slow
def test_a_restart_between_two_turns_loses_nothing(postgres, gateway):
    thoughts_recalled(gateway, history := [user()])
    postgres.stop(), postgres.start()
    assert thoughts_recalled(gateway, history) == 1


@pytest.mark.slow
def test_turns_go_on_while_it_is_frozen(postgres, gateway):
    thoughts_recalled(gateway, history := [user()])
    processes = [server := psutil.Process(postgres.pid), *server.children()]
    for process in processes:
        process.suspend()
    try:
        assert [thoughts_recalled(gateway, history) for _ in range(2)] == [0, 1]
    finally:
        for process in processes:
            process.resume()


@pytest.mark.slow
def test_a_wrong_password_and_another_version_are_refused(postgres):
    url = postgres.new_database()
    with pytest.raises(SetupError, match="password authentication failed"):
        open_journal(url.replace(PASSWORD, "wrong"), 1 << 20)
    open_journal(url, 1 << 20).close()
    with psycopg.connect(url) as database:
        database.execute("UPDATE toolspeak.version SET version = 99")
    with pytest.raises(SetupError, match="version 99"):
        open_journal(url, 1 << 20)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:PORT/db",
        "postgres://127.0.0.1:PORT/db?password=hunter2",
        "postgresql://me:a@hunter2@127.0.0.1:PORT/db",
        "postgresql://me:hunter2/a@127.0.0.1:PORT/db",
        "postgresql://me:%hunter2@127.0.0.1:PORT/db",
        "mysql://me:hunter2@127.0.0.1:PORT/db",
    ],
)
def test_a_url_is_no_files_name_and_its_password_is_not_shown(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text(f'journal = "{url.replace("PORT", str(free_port()))}"')
    refused = CliRunner().invoke(main, ["serve", "--engine", "127.0.0.1:1", "--config", "a.toml"])
    assert refused.exit_code == 1 and "journal" in refused.stderr and "hunter2" not in refused.output
    assert [path.name for path in tmp_path.iterdir()] == ["a.toml"]
