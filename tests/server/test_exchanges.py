"""Each of the reported exchanges does what its `expect` says."""

import pytest

from tests.support.exchanges import play

FIRE_KILN = ("fire_kiln", {"kiln": "north", "cone": 6})


def test_reasoning_of_one_character_is_ended():
    played = play("runaway-one-character")
    assert played.content == "Celadon." and len(played.reasoning) <= 4000


def test_an_answer_that_repeats_a_sentence_is_ended():
    played = play("runaway-answer")
    assert played.calls == [FIRE_KILN] and len(played.content) <= 4000
    assert [problem["kind"] for problem in played.record["problems"]] == ["loop"]


def test_an_upstreams_reasoning_that_circles_is_ended():
    played = play("upstream-runaway")
    assert played.calls == [FIRE_KILN] and len(played.reasoning) <= 1000
    assert "once more" not in str(played.asked[1])


@pytest.mark.parametrize(
    "name",
    [
        "gemma-call-without-opener",
        "gemma-parentheses",
        "upstream-deepseek-v4.1",
        "dsml-misspelled-bars",
        "dsml-wrapper-in-answer",
    ],
)
def test_a_familys_habit_is_read_at_the_first_attempt(name):
    played = play(name)
    assert (played.calls, len(played.asked)) == ([FIRE_KILN], 1) and played.content.strip() in ("", "Lighting it.")


def test_dsml_without_its_token_keeps_its_keys():
    assert play("dsml-token-missing").calls == [("list_kilns", {"shed": "east"})]


def test_gemmas_channel_markers_are_not_in_the_answer():
    assert play("gemma-channel-in-answer").content == "The kiln is lit."


def test_gemmas_earlier_template_gets_results_in_the_models_turn():
    (prompt,) = play("gemma-result-in-unknown-role").asked
    assert "<tool_call|><|tool_response>response:fire_kiln{" in prompt and "<|turn>tool" not in prompt


def test_gemma_thinks_after_a_result_only_if_thinking_is_on():
    played = play("gemma-thought-cue-dropped")
    assert played.asked[0].endswith("<tool_response|><|channel>thought\n")
    assert (played.reasoning, played.content) == ("The burner is on.", "The kiln is lit.")
    off = play("gemma-thought-cue-dropped", chat_template_kwargs={"enable_thinking": False})
    assert off.asked[0].endswith("<tool_response|>")
