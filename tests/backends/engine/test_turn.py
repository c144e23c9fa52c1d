"""The turn loop and the decisions of a turn over an engine, with no server on either side."""

import asyncio
from contextlib import aclosing, nullcontext
from itertools import count
from types import SimpleNamespace

import pytest

from tests.support.engine_in_memory import EngineInMemory, outputs_of
from tests.support.samples import SECTION, TOOLS, kimi_call, kimi_section
from toolspeak.backends.engine.model import EngineModel
from toolspeak.backends.engine.plan import Plan
from toolspeak.backends.engine.protocol import Ended, GrammarRefusedError, Piece
from toolspeak.backends.engine.turn import EngineTurn
from toolspeak.config import Config
from toolspeak.conversation import (
    ChatMessage,
    Finished,
    Reporting,
    Request,
    Started,
    Thinking,
    TokenScore,
    ToolChoice,
    read_tools,
)
from toolspeak.errors import ContextOverflowError, EngineError, ModelError
from toolspeak.events import CallEvent, ContentDelta
from toolspeak.models.info import ModelInfo
from toolspeak.runtime.registry import ModelRoute
from toolspeak.runtime.runtime import Runtime
from toolspeak.turns.loop import OpenTurn, run_turn
from toolspeak.turns.progress import RequestContext
from toolspeak.turns.settings import TurnSettings

QUESTION = (ChatMessage("user", ("When is high water?",)),)


@pytest.fixture(scope="module")
def model():
    return EngineInMemory().model()


def played(model, *scripts, **fields):
    """Run a turn through the loop, and return its progress, its events, and what each attempt asked of the engine."""
    turn = EngineTurn(Plan(model, Request(QUESTION, **fields), TurnSettings()), clock=count(1).__next__)
    engine = EngineInMemory()
    engine.scripts = [outputs_of(script) if isinstance(script, str) else script for script in scripts]

    async def run():
        return [
            event
            async for event in run_turn(
                nullcontext(OpenTurn(turn, engine.generate, lambda error: asyncio.sleep(0, error))), RequestContext()
            )
        ]

    _planned, *events = asyncio.run(run())
    return turn.progress, events, engine.generations


def test_a_faulty_call_is_written_again_and_nothing_goes_out_twice(model):
    first = "<think>Look.</think>Wait." + kimi_section(kimi_call(arguments='{"days": 1}'))
    turn, events, (_, again) = played(model, first, kimi_call(), tools=read_tools(TOOLS))
    assert "".join(again.segments).endswith(f"<think>Look.</think>Wait.{SECTION}")
    assert [type(event) for event in (events[0], *events[-2:])] == [Started, CallEvent, Finished]
    assert "".join(event.text for event in events if isinstance(event, ContentDelta)) == "Wait."
    assert [note.kind for note in turn.diagnostics if note.kind == "retry"] == ["retry"]


def test_the_budget_closes_the_reasoning(model):
    turn, _, (_, second) = played(model, "<think>a b c d e f", "Done.", thinking=Thinking(budget=4))
    assert "".join(second.segments).endswith("<think>a b </think>")
    assert (turn.finished.message.reasoning, turn.finished.message.content) == ("a b ", "Done.")


def test_a_refused_grammar_is_given_up_once(model):
    refusal = GrammarRefusedError("no")
    assert [bool(asked.grammar) for asked in played(model, refusal, "Hello.")[2]] == [True, False]
    with pytest.raises(GrammarRefusedError):
        played(model, refusal, refusal)


def test_an_overflow_is_an_error_only_before_anything_has_gone_out(model):
    overflow = ContextOverflowError(5, 4)
    with pytest.raises(ContextOverflowError):
        played(model, overflow)
    assert played(model, "<think>Hm.", overflow)[0].finished.message.finish_reason == "length"


def test_a_turn_that_stays_empty_fails(model):
    with pytest.raises(ModelError, match="continued 3 times"):
        played(model, *[""] * 4)


def test_timings_are_the_engines_unless_it_ran_more_than_once(model):
    ended = Ended("eos", 2, timings={"predicted_ms": 7.5, "draft_n": 1})
    assert played(model, [Piece("Hi", 1), ended])[0].finished.timings["predicted_ms"] == 7.5
    timings = played(model, [Piece("<think>a", 1), ended], [Piece("Hi", 1), ended])[0].finished.timings
    assert (timings["predicted_n"], timings["predicted_ms"], "draft_n" in timings) == (4, 1000, False)


@pytest.mark.parametrize(
    ("tokens", "fields", "scored"),
    [
        (["<think>", "Yes", "</think>", "Yes", " <", "3", "!"], {}, ["Yes", " <", "3", "!"]),
        (["\n", "A", " b", "ST", "OP", "c"], {"stop": ("STOP",)}, ["\n", "A", " b"]),
        (
            ["Ellery", *(piece.text for piece in outputs_of(kimi_section())[1:-1]), "Ellery"],
            {"tools": read_tools(TOOLS)},
            ["Ellery", "Ellery"],
        ),
    ],
)
def test_logprobs_are_those_of_the_content(model, tokens, fields, scored):
    pieces = [Piece(token, n, scores=(TokenScore(token, -n),)) for n, token in enumerate(tokens, 1)]
    turn, events, _ = played(model, [*pieces, Ended("eos", 9)], reporting=Reporting(logprobs=0), **fields)
    assert [score.token for score in turn.finished.scores] == scored
    assert [score for event in events for score in getattr(event, "scores", ())] == [*turn.finished.scores] * 2
    assert turn.finished.scores[-1].logprob == -max(n for n, token in enumerate(tokens, 1) if token == scored[-1])


class Run:
    """A runtime whose only backend is this object."""

    def __init__(self, model):
        self.engine, self.model = EngineInMemory(), model
        self._runtime = Runtime(Config(), [self])

    in_use = nullcontext
    transport, known_models, problems = SimpleNamespace(address="memory"), (), ()

    async def open(self, _):
        return EngineModel(self.engine, self.model, TurnSettings())

    @property
    def summaries(self):
        return self._runtime.journal.summaries(100)[::-1]

    def __call__(self, request, script, until=Finished):
        async def run():
            route = ModelRoute(ModelInfo(self.model.name, self.model.name, 100), self)
            async with aclosing(self._runtime.run(request, route, RequestContext(model=route.name))) as events:
                return await anext(event async for event in events if isinstance(event, until))

        self.engine.scripts = [outputs_of(script) if isinstance(script, str) else script]
        return asyncio.run(run())


def test_a_call_goes_out_only_when_the_journal_has_it_for_its_own_model(model):
    run, tools = Run(model), read_tools(TOOLS)
    call = run(Request(QUESTION, tools), "<think>Mine.</think>" + kimi_section(), until=CallEvent).call
    history = (*QUESTION, ChatMessage("assistant", calls=(call,)), ChatMessage("tool", ("06:10",), call_id=call.id))
    for run.model, is_restored in [(model, True), (EngineInMemory(name="other").model(name="model"), False)]:
        run(Request(history, tools), "At six.")
        assert ("Mine." in "".join(run.engine.generations[-1].segments)) == is_restored
    assert len({summary.conversation for summary in run.summaries}) == 1


def test_every_ending_is_recorded_and_stops_the_engine(model):
    run = Run(model)
    run(Request(QUESTION), "One two three.", until=ContentDelta)
    with pytest.raises(EngineError):
        run(Request(QUESTION), EngineError("gone"))
    with pytest.raises(ContextOverflowError):
        run(Request((ChatMessage("user", ("a" * 5000,)),)), "Unasked.")
    assert [summary.outcome for summary in run.summaries] == ["hung_up", "engine_error", "client_error"]
    assert run.engine.closed == len(run.engine.generations) == 2


def test_a_second_call_that_is_not_allowed_may_be_written_and_ends_the_turn_undelivered(model):
    calls = kimi_section(*(kimi_call(arguments=f'{{"harbor": "{name}"}}') for name in "abc"))
    turn, _, (one,) = played(model, calls, tools=read_tools(TOOLS), tool_choice=ToolChoice(parallel=False))
    assert one.grammar == played(model, calls, tools=read_tools(TOOLS))[2][0].grammar
    assert [call.arguments for call in turn.finished.message.tool_calls] == ['{"harbor": "a"}']
    assert [note.text for note in turn.diagnostics if note.kind == "extra-call"] == ['{"harbor": "b"}']
    assert not turn.finished.message.content
