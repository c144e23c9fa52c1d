"""The stages between the parser and the client, each by itself."""

import pytest

from toolspeak.backends.engine.delivery.filters import Layout, ResumeFilter, StopStrings
from toolspeak.events import CallEvent, ContentDelta, ReasoningDelta, ToolCall, fold
from toolspeak.turns.hold_buffer import HoldBuffer

CALL = CallEvent(ToolCall("a", "tides", "{}"), 0)


def test_only_new_text_passes_after_a_rewind():
    sent = ResumeFilter("ab", "")
    assert sent.new_part(ReasoningDelta("abc")) == ReasoningDelta("c")
    sent.add(ReasoningDelta("c"))
    sent.rewind()
    again = [sent.new_part(event) for event in (ReasoningDelta("ab"), ContentDelta("x"), ReasoningDelta("cd"))]
    assert again == [None, ContentDelta("x"), ReasoningDelta("d")]


def test_everything_is_held_from_the_first_call():
    holding = HoldBuffer(holds_answer=False)
    passed = [list(holding.passed(event)) for event in (ContentDelta("a"), CALL, ContentDelta("b"))]
    assert passed == [[ContentDelta("a")], [], []]
    assert holding.release() == [ContentDelta("b")]


def test_a_broken_draft_is_held_only_until_the_reasoning_goes_on():
    holding, draft = HoldBuffer(holds_answer=False), ReasoningDelta("<call>", broken=True)
    assert not holding.passed(draft)
    assert holding.passed(ReasoningDelta("No.")) == [draft, ReasoningDelta("No.")]


def test_a_stop_string_is_found_across_pieces():
    stops = StopStrings(["END"])
    assert ([stops.passed(piece) for piece in ("aE", "Nb E", "N", "Dc")], stops.hit) == (["a", "ENb ", "", ""], "END")


@pytest.mark.parametrize("cut", [list, lambda text: [text]])
def test_the_templates_layout_is_left_out_and_the_models_own_stays(cut):
    layout = Layout(fold([], "eos"), around_reasoning=True, before_answer="\n\n")
    assert "".join(map(layout.reasoning, cut("\nOne.\n\nTwo.\n"))) == "One.\n\nTwo."
    assert "".join(map(layout.content, cut("\n\n    pass\n\n"))) == "    pass\n\n"
    assert "".join(map(Layout(fold([], "eos")).content, cut("\n a"))) == "\n a"
