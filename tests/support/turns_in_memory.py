"""Plays a model's output through a whole turn of either backend, with no server on either side."""

from dataclasses import replace
from functools import cache

from tests.support.engine_in_memory import EngineInMemory
from tests.support.samples import TOOLS
from toolspeak.backends.chat.adapters.openai import ChatApi
from toolspeak.backends.chat.protocol import Stopped
from toolspeak.backends.chat.providers import Quirks, UpstreamProfile
from toolspeak.backends.chat.turn import ChatTurn
from toolspeak.backends.engine.delivery.filters import Layout
from toolspeak.backends.engine.plan import Plan
from toolspeak.backends.engine.protocol import Ended, Piece
from toolspeak.backends.engine.turn import EngineTurn
from toolspeak.conversation import ChatMessage, Reporting, Request, read_tools
from toolspeak.events import ContentDelta
from toolspeak.turns.settings import TurnSettings


@cache
def _any_model():
    return EngineInMemory().model()


def _request(tools, stream):
    return Request((ChatMessage("user"),), read_tools(tools), reporting=Reporting(stream=stream))


def _played(turn, outputs):
    turn.next_attempt()
    events = [event for output in outputs if turn.is_listening for event in turn.receive(output)]
    events += turn.end_attempt()
    assert turn.next_attempt() is None, "the turn was tried again"
    return [*events, *turn.finish()]


def over_an_engine(format, pieces, stream=True, tools=TOOLS, **settings):
    """Return the turn's events. The prompt is Kimi's, which the parser never sees, and there is no grammar."""
    plan = Plan(_any_model(), _request(tools, stream), TurnSettings(max_tokens=10**9, **settings))
    plan.model, plan.generation = replace(plan.model, format=format), lambda *_: "a generation"
    plan.new_layout = lambda: Layout(plan.prefilled)
    outputs = [Piece(piece, count) for count, piece in enumerate(pieces, 1)]
    return _played(EngineTurn(plan), [*outputs, Ended("eos", len(outputs))])


def over_an_upstream(format, pieces, stream=True, tools=TOOLS, stop="eos", **settings):
    """Return the turn's events. A piece that is plain text arrives as content."""
    model = UpstreamProfile("m", "m", format=format)
    turn = ChatTurn(model, ChatApi(None), _request(tools, stream), TurnSettings(**settings), Quirks(), print)
    deltas = [ContentDelta(piece) if isinstance(piece, str) else piece for piece in pieces]
    return _played(turn, [*deltas, Stopped(stop)])
