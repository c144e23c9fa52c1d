"""Tells a frozen engine from a busy one, and says so when either has been silent for long.

A busy engine may send nothing for an hour, but it answers some route that needs no model. No turn is given up here: an
engine that was stopped or swapped out may go on.
"""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

from toolspeak.backends.engine.adapters.http import out_of_swap
from toolspeak.backends.transport import LONGEST_CHECK, Transport
from toolspeak.diagnosis.advice import problem
from toolspeak.diagnosis.problems import LONG_SILENCE
from toolspeak.errors import ToolspeakError
from toolspeak.journal.record import Problem

log = logging.getLogger("toolspeak")

CHECK_EVERY = 5


class HealthMonitor:
    def __init__(self, transport: Transport) -> None:
        # Asking llama-swap through a model's address would load that model.
        self._transport = inside[0] if (inside := out_of_swap(transport)) else transport
        self._was_frozen = False

    @property
    def finding(self) -> str:
        silent = monotonic() - self._transport.activity.heard_at
        return f"{self._transport.name} seems frozen: it answers no route, and was last heard {silent:.0f} s ago"

    @property
    def problems(self) -> list[Problem]:
        """The engine's problems, as of the last check."""
        return [self._problem] if self._was_frozen else []

    @property
    def _problem(self) -> Problem:
        return problem("engine-frozen", error=self.finding)

    async def is_frozen(self, asked_at: float) -> bool:
        """Whether the engine has answered nothing, not even a health check, since the time `asked_at`."""
        if self._transport.activity.heard_at < asked_at:
            await self._ask("/health")
        is_frozen = self._transport.activity.heard_at < asked_at
        if is_frozen and not self._was_frozen:
            log.warning("%s %s", self._problem.cause, self._problem.cure)
        elif self._was_frozen and not is_frozen:
            log.info("The engine at %s answers again", self._transport.url)
        self._was_frozen = is_frozen
        return is_frozen

    async def watch(self) -> None:
        activity, report_at = self._transport.activity, LONG_SILENCE
        while True:
            await asyncio.sleep(CHECK_EVERY)
            if activity.silent_seconds < CHECK_EVERY:
                report_at = LONG_SILENCE
                if not (self._was_frozen and monotonic() - activity.heard_at < CHECK_EVERY):
                    continue
            asked_at = monotonic()
            await self._ask("/v1/models")
            if not await self.is_frozen(asked_at) and activity.silent_seconds >= report_at:
                report_at *= 2
                message = "The engine at %s answers, but has sent nothing of its turns for %d s"
                log.info(message, self._transport.url, activity.silent_seconds)

    async def _ask(self, path: str) -> None:
        with suppress(TimeoutError, ToolspeakError):
            async with asyncio.timeout(LONGEST_CHECK), self._transport.exchange(path, None, {}):
                pass
