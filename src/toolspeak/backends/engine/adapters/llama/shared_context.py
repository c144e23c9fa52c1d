"""Makes generations take turns when all of an engine's slots share one context.

llama-server does not say whether its slots share the context, and it fails every running generation when the context is
full. So no generation waits until that has happened once. From then on, a generation starts only when it fits beside
those that came before it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import takewhile

_FOR_OUTPUT = 1 / 16
"""The share of the context that is reserved for a turn's output. A turn that outgrows it may be resumed alone."""


class SharedContext:
    def __init__(self, size: int) -> None:
        self.is_known = False
        """Whether the context has been seen to be shared."""
        self._size = size
        self._claims: dict[object, int] = {}
        self._released = asyncio.Event()

    @asynccontextmanager
    async def room_for(self, prompt_tokens: int, max_tokens: int, alone: bool) -> AsyncIterator[None]:
        self.is_known |= alone
        wanted = self._size if alone else prompt_tokens + min(max_tokens, int(self._size * _FOR_OUTPUT))
        claim = object()
        self._claims[claim] = tokens = max(min(wanted, self._size), 1) if self.is_known else 1
        try:
            while self.is_known and self._claimed_before(claim) + tokens > self._size:
                await self._released.wait()
            yield
        finally:
            del self._claims[claim]
            self._released.set()
            self._released = asyncio.Event()

    def _claimed_before(self, claim: object) -> int:
        return sum(self._claims[other] for other in takewhile(lambda other: other is not claim, self._claims))
