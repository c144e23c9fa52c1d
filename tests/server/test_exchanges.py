"""Each of the reported exchanges does what its `expect` says."""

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
