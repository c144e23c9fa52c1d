import random
from itertools import pairwise

import toolspeak
from tests.support.samples import TOOLS


def random_pieces(text, rng):
    cuts = sorted(rng.sample(range(len(text) + 1), rng.randint(0, min(len(text), 40))))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def essentials(message):
    calls = [(call.name, call.arguments) for call in message.tool_calls]
    return message.reasoning, message.content, calls, message.finish_reason, message.diagnostics


def parse_every_way(text, family="kimi-k2", tools=TOOLS, starts_in="content", stop="eos", splits=5):
    """Parse whole, a character at a time and in random pieces, and insist on one result."""
    whole = toolspeak.parse(text, family, tools=tools, starts_in=starts_in, stop=stop)
    rng = random.Random(len(text))
    for pieces in [list(text), *(random_pieces(text, rng) for _ in range(splits))]:
        parser = toolspeak.Parser(family, tools=tools, starts_in=starts_in)
        events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish(stop)
        assert essentials(parser.message) == essentials(whole), pieces
        assert "".join(e.text for e in events if isinstance(e, toolspeak.ContentDelta)) == whole.content
        assert "".join(e.text for e in events if isinstance(e, toolspeak.ReasoningDelta)) == whole.reasoning
        assert [e.call for e in events if isinstance(e, toolspeak.CallEvent)] == parser.message.tool_calls
    return whole


def kinds(message):
    return [diagnostic.kind for diagnostic in message.diagnostics]
