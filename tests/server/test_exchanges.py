"""Each of the reported exchanges does what its `expect` says."""

import pytest

from tests.support.exchanges import EXCHANGES, play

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


def test_every_instruction_reaches_an_upstream_that_takes_one_system_message():
    played, body = play("upstream-system-messages"), EXCHANGES["upstream-system-messages"]["body"]
    said = [body["instructions"], *(item["content"] for item in body["input"])]
    texts = [text if isinstance(text, str) else text[0]["text"] for text in said]
    assert played.answer.status == 200 and [text for text in texts if text not in str(played.asked[-1])] == []


@pytest.mark.parametrize("name", ["upstream-user-after-result", "upstream-no-user-message"])
def test_a_history_that_an_upstream_refuses_is_rearranged_and_loses_nothing(name):
    played, exchange = play(name), EXCHANGES[name]
    sent = [message["content"] for message in played.asked[-1]["messages"]]
    assert played.content == exchange["engine_writes"][0]["content"] and len(played.asked) == 2
    assert all(message["content"] in sent for message in exchange["body"]["messages"] if message["content"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["upstream-parse-error", "upstream-unlisted-syntax", "upstream-undeclared-as-answer"])
def test_a_call_that_cannot_be_used_is_asked_for_again_and_its_markup_is_no_answer(name, stream):
    played = play(name, stream=stream)
    assert (played.calls, len(played.asked)) == ([FIRE_KILN], 2) and "<" not in played.content


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("upstream-stringified-values", ("pack_crate", {"label": "A", "jars": ["plum", "fig"]})),
        ("upstream-wrapped-arguments", FIRE_KILN),
    ],
)
def test_what_an_upstreams_parser_did_to_the_arguments_is_undone(name, call):
    played = play(name)
    assert (played.calls, len(played.asked)) == ([call], 1)


def test_the_newest_images_are_shown_to_an_upstream_that_takes_only_two():
    played = play("upstream-too-many-images")
    assert played.content == "Cone 6." and str(played.asked[-1]).count("data:image") == 2
    has_an_image = ["data:image" in str(message) for message in played.asked[-1]["messages"] if "image" in str(message)]
    assert has_an_image[-1] and not has_an_image[0]


def test_an_output_limit_that_does_not_fit_is_lowered():
    played = play("upstream-output-limit-as-overflow")
    assert (played.content, played.asked[-1]["max_tokens"]) == ("Celadon.", 131060)


def test_a_turn_that_announces_its_call_and_stops_is_continued():
    played = play("announce-then-stop")
    assert (played.content, played.calls, len(played.asked)) == (
        "The south kiln is lit. Now the north one:",
        [FIRE_KILN],
        2,
    )
