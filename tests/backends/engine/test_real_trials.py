"""Both cures for a stuck run on real engines, where only the grammar can move a stand-in off its first choice."""

import pytest

from tests.support.gateway import gateway_for
from tests.support.real_engines import ENGINE_KEY, real_engine
from tests.support.samples import ARGUMENTS, CALL, CALL_END, SECTION, SECTION_END, TOOLS, user
from tests.support.sdk_clients import STEPS
from tests.support.stand_ins import stand_in
from tests.support.vendor import template

THOUGHT = ["<think>", "Let me see.", "</think>"]
TIDES = [SECTION, CALL, "functions.tides:0", ARGUMENTS, '{"harbor": "Ellery"}', CALL_END, SECTION_END]
SHELL = [SECTION, CALL, "functions.shell:0", ARGUMENTS, '{"command": "ls"}', CALL_END, SECTION_END]
# The engine reads a continued turn again, a token for each byte, so the colon has to be a token of its own.
ANNOUNCING = [*THOUGHT, "Now the tides", ":"]
MODELS = {
    "would call": (ANNOUNCING, [*ANNOUNCING, *TIDES]),
    "would talk": (ANNOUNCING, [*ANNOUNCING, " they are high."]),
    "circles": ([*THOUGHT, *TIDES], [*THOUGHT, *SHELL]),
}
"""What each stand-in writes, and what it writes if that is barred."""


@pytest.fixture(scope="module")
def gateway(request, build_or_mlx, tmp_path_factory):
    first, second = MODELS[request.param]
    path = tmp_path_factory.mktemp("model") / "model.gguf"
    stand_in(path, template("Kimi-K2-Thinking"), scripts=[first], second_choices=[second])
    with real_engine(build_or_mlx, path) as url, gateway_for(url, engine_key=ENGINE_KEY, break_loops=True) as gateway:
        yield gateway


def calls_of_a_run(gateway, api, stream, results):
    """Return each step's calls as the SDK read them, and the history."""
    history, steps = [user()], []
    for said in results:
        known = len(history)
        STEPS[api](gateway, history, TOOLS, stream, said)
        steps += [[name for name in ("tides", "shell") if f"'name': '{name}'" in str(history[known:])]]
    return steps, str(history)


pytestmark = [pytest.mark.slow, pytest.mark.parametrize("api", STEPS)]


@pytest.mark.parametrize(("gateway", "calls"), [("would call", ["tides"]), ("would talk", [])], indirect=["gateway"])
@pytest.mark.full
def test_an_announced_call_is_delivered_only_if_the_model_makes_it(gateway, api, stream, calls):
    steps, history = calls_of_a_run(gateway, api, stream, ["06:10"])
    assert steps == [calls] and "'Now the tides:'" in history and "high." not in history
    assert gateway.http("/turns?limit=1").json[0]["repairs"] == ["announcement"]


@pytest.mark.parametrize("gateway", ["circles"], indirect=True)
def test_the_fifth_like_call_is_barred_unless_the_results_change(gateway, api, stream):
    assert calls_of_a_run(gateway, api, stream, ["No data."] * 5)[0] == [["tides"]] * 4 + [["shell"]]
    assert calls_of_a_run(gateway, api, stream, [f"{n}% done." for n in range(6)])[0] == [["tides"]] * 6
