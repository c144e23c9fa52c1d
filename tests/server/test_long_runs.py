"""Hundreds of calls in a row from clients that forget, with the prompt only ever growing at its end."""

import pytest

from tests.support.gateway import gateway_for, in_background
from tests.support.samples import TOOLS, kimi_call, kimi_section, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.sdk_clients import STEPS
from tests.support.vendor import template


def written(step):
    """What the model writes in each attempt of a step, and the well-formed turn that this amounts to."""
    thought, text = f"<think>Thought {step}: é.\n", f" Step {step}.\n\n" * (step % 2)
    block = kimi_section(kimi_call(arguments=f'{{"harbor":  "Åmål {step}", "days": {step}}}', number=step))
    if step % 10 == 3:
        return [thought + block], f"{thought}</think>{block}"
    if step % 10 == 7:
        return [thought, block], f"{thought}</think>{block}"
    return [f"{thought}</think>{text}{block}"], f"{thought}</think>{text}{block}"


@pytest.mark.parametrize("restart", [False, True], ids=["in-memory", "restarted"])
@pytest.mark.parametrize("api", STEPS)
def test_the_model_keeps_every_thought_and_its_prefix(api, restart, tmp_path):
    check_a_run(api, restart, 20, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "api", [pytest.param(api, marks=[pytest.mark.full] if n else []) for n, api in enumerate(STEPS)]
)
def test_it_does_so_for_300_steps(api, tmp_path):
    check_a_run(api, True, 300, tmp_path)


def check_a_run(api, restart, steps, tmp_path):
    engine, history, expected = ScriptedEngine(template("Kimi-K2-Thinking")), [user()], ""
    lives = [range(steps // 2), range(steps // 2, steps + 1)] if restart else [range(steps + 1)]
    with in_background(engine.listening()) as url:
        for life in lives:
            with gateway_for(url, journal=tmp_path / "journal.db" if restart else None) as gateway:
                for step in life:
                    attempts, turn = written(step) if step < steps else (["<think></think>Done."], "")
                    engine.play(*attempts)
                    assert STEPS[api](gateway, history, TOOLS, step % 4 < 2, f"Result {step}.") == (step < steps)
                    assert engine.prompts[0].startswith(expected), step
                    expected = engine.prompts[0] + turn + "<|im_end|>"
    assert all(f"<think>Thought {step}: é.\n</think>" in engine.prompts[0] for step in range(steps))
