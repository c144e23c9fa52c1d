"""A model with random weights writes whatever the grammar lets it, so it finds any way for a marker to leak."""

import pytest

from tests.support.gateway import gateway_for
from tests.support.real_engines import ENGINE_KEY, real_engine
from tests.support.samples import ARGUMENTS, CALL, CALL_END, SECTION, SECTION_END, TOOLS
from tests.support.stand_ins import KIMI_TOKENS, random_kimi, stand_in
from tests.support.vendor import template

TURNS = 500


def leaks(build, model, **fields):
    found = []
    with real_engine(build, model.path) as url, gateway_for(url, engine_key=ENGINE_KEY) as gateway:
        for seed in range(TURNS if build == "embedded" else TURNS // 5):
            message = gateway.post_chat(tools=TOOLS, seed=seed, max_tokens=4000, **fields).json["choices"][0]["message"]
            assert message["tool_calls"]
            found += [(seed, token) for token in KIMI_TOKENS if token in (message["content"] or "")]
    return found


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.full
def test_no_marker_reaches_the_content_where_a_call_is_required(build, tmp_path):
    model = random_kimi(tmp_path / "random.gguf")
    assert leaks(build, model, tool_choice="required", logit_bias=model.brief()) == []


@pytest.mark.slow
@pytest.mark.sweep
def test_no_closer_reaches_the_content_after_a_call_that_the_model_chose(build, tmp_path):
    """This model makes one call and is random from its last brace on. Markers that close nothing are mentions."""
    call = [SECTION, CALL, "functions.tides:0", ARGUMENTS, '{"harbor": "Ellery"}']
    model = stand_in(tmp_path / "calling.gguf", template("Kimi-K2-Thinking"), scripts=[call])
    could_quote = [chr(code) for code in range(256) if code > 127 or not (chr(code).isalnum() or chr(code) in ".\n")]
    bias = {str(model.ids[text]): -25 for text in (*KIMI_TOKENS, *call, *could_quote)}
    bias |= {str(model.ids[text]): 4 for text in (CALL_END, SECTION_END, model.end)}
    assert leaks(build, model, logit_bias=bias) == []
