"""An engine that sends nothing, because it is busy or because it is frozen."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.gateway import gateway_for, scripted_gateway, summary
from tests.support.real_engines import ENGINE_KEY, real_engine, wait_until
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.stand_ins import stand_in
from tests.support.vendor import template
from toolspeak.backends.engine import health


def test_a_busy_engine_is_healthy_and_its_silence_is_told(monkeypatch, caplog):
    caplog.set_level("INFO", "toolspeak")
    monkeypatch.setattr(health, "CHECK_EVERY", 0.1)
    monkeypatch.setattr(health, "LONG_SILENCE", 0.5)
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking"))) as gateway, ThreadPoolExecutor() as pool:
        gateway.engine.play([Pause(1.8), "Late."])
        turn = pool.submit(gateway.chat)
        wait_until(lambda: gateway.http("/health").json == {"status": "ok", "silent_seconds": 1})
        assert summary(turn.result())[1] == "Late." and gateway.http("/health").json == {"status": "ok"}
    assert "answers, but has sent nothing" in caplog.text and "frozen" not in caplog.text


@pytest.mark.slow
@pytest.mark.full
def test_a_stopped_engine_is_reported_as_frozen_and_its_turn_goes_on_when_it_does(build, tmp_path, caplog):
    model = stand_in(tmp_path / "m.gguf", template("Kimi-K2-Thinking"), scripts=[["Hello."]])
    with (
        real_engine(build, model.path) as url,
        gateway_for(url, engine_key=ENGINE_KEY) as gateway,
        ThreadPoolExecutor() as pool,
    ):
        (engine,) = (child for child in psutil.Process().children() if str(model.path) in child.cmdline())
        engine.send_signal(signal.SIGSTOP)
        try:
            turn = pool.submit(gateway.chat)
            wait_until(lambda: "seems frozen" in caplog.text, 60)
            health = gateway.http("/health")
        finally:
            engine.send_signal(signal.SIGCONT)
        assert health.status == 503 and "seems frozen" in health.text
        assert summary(turn.result())[1] == "Hello." and gateway.http("/health").status == 200
