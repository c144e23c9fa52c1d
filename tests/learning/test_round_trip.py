"""Every template that llama.cpp collects is read as it renders, and so is each with its markers renamed."""

import pytest

import toolspeak
from tests.support import round_trip
from tests.support.gbnf import admits
from tests.support.renaming import renamed
from tests.support.vendor import template_folder

# At the effort that the judge asks for, its prompt closes the reasoning that the history then has.
MISJUDGED = {"upstage-Solar-Open-100B"}


def sources(rename):
    texts = {path.stem: path.read_text("utf-8") for path in sorted(template_folder().iterdir())}
    return {name: renamed(text) if rename else text for name, text in texts.items()}


def verdicts(source):
    template = round_trip.JINJA.from_string(source)
    return [round_trip.check(source, template, turns)[0] for turns in round_trip.VARIANTS.values()]


def refused_by_the_grammar(source):
    template = round_trip.JINJA.from_string(source)
    for turns in round_trip.VARIANTS.values():
        for turn in turns:
            variables = round_trip.switches(template, turn)
            if found := round_trip.model_output(template, turn, variables):
                (output, whole_prompt), prompt = found, round_trip.toolspeak_prompt(source, variables)
                has_no_block = not turn.reasoning and (not whole_prompt or output.startswith(round_trip.ANSWER))
                starts_in = "content" if has_no_block else prompt.starts_in
                for choice in ("auto", "required") if turn.calls else ("auto",):
                    options = {"tools": round_trip.TOOLS, "tool_choice": choice, "starts_in": starts_in}
                    if not admits(toolspeak.build_grammar(prompt.format, **options), output):
                        yield choice, output
                break


@pytest.mark.slow
@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.full
def test_each_turn_comes_back(rename):
    results = {name: verdicts(source) for name, source in sources(rename).items()}
    assert sum(calls != "-" for _, _, calls, _ in results.values()) == 63
    assert {name for name, found in results.items() if any("FAIL" in verdict for verdict in found)} == MISJUDGED


@pytest.mark.slow
@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.full
def test_the_grammar_admits_each_turn(rename):
    chosen = list(sources(rename).items())[:: 3 if rename else 1]
    refused = {name: list(refused_by_the_grammar(source)) for name, source in chosen if name not in MISJUDGED}
    assert {name: outputs for name, outputs in refused.items() if outputs} == {}
