"""An engine with no HTTP, for testing the runtime and a turn directly."""

import asyncio
import re

from tests.support.stand_ins import KIMI_TOKENS
from tests.support.vendor import template
from toolspeak.backends.engine.profile import load_profile
from toolspeak.backends.engine.protocol import Ended, ModelFacts, Piece, PromptRead
from toolspeak.backends.options import ModelConfig
from toolspeak.errors import ContextOverflowError


def outputs_of(text, stop="eos"):
    pieces = re.findall("|".join([*map(re.escape, KIMI_TOKENS), r"\w+|."]), text, re.DOTALL)
    tokens = [Piece(piece, count, "control" * (piece in KIMI_TOKENS)) for count, piece in enumerate(pieces, 1)]
    return [PromptRead(20, 5), *tokens, Ended(stop, len(pieces))]


class EngineInMemory:
    """Each script is a list of outputs, or an error to raise."""

    kind = "memory"

    def __init__(self, source=None, **facts):
        self._facts = ModelFacts(
            **{"name": "model", "context": 4096, **facts}, template=source or template("Kimi-K2-Thinking")
        )
        self.scripts, self.generations, self.closed = [], [], 0

    def model(self, **options):
        return asyncio.run(load_profile(self, ModelConfig(**options)))

    async def facts(self):
        return self._facts

    async def special_tokens(self, candidates):
        return set(KIMI_TOKENS) if "<|im_middle|>" in self._facts.template else set()

    async def own_prompt(self, variables):
        return None

    async def no_vision_reason(self, placeholder):
        return ""

    async def count_tokens(self, segments):
        return len("".join(segments))

    async def generate(self, generation):
        if (tokens := await self.count_tokens(generation.segments)) >= self._facts.context:
            raise ContextOverflowError(tokens, self._facts.context)
        self.generations.append(generation)
        script = self.scripts.pop(0)
        try:
            if isinstance(script, Exception):
                raise script
            for output in script:
                yield output
        finally:
            self.closed += 1
