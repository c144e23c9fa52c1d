"""The loop that runs every turn, whichever backend it goes to.

A turn is one or more attempts. For each attempt the loop gets from the `Turn` what to ask the backend, feeds the
backend's output to the `Turn`, and passes the events that come back to the client. The `Turn` makes all decisions and
does no I/O. The loop does all the I/O and makes no decisions.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from toolspeak.concurrency import in_a_thread
from toolspeak.conversation import Planned, ReplyEvent, Request, Started, Usage
from toolspeak.errors import ToolspeakError
from toolspeak.turns.progress import RequestContext, TurnProgress, TurnTexts

Ask = TypeVar("Ask")
"""What one attempt sends: a `Generation` to an engine, or a JSON body to an upstream."""
Output = TypeVar("Output")
"""One piece of what the backend sends back."""
_Ask_co = TypeVar("_Ask_co", covariant=True)
_Output_contra = TypeVar("_Output_contra", contravariant=True)


class Turn(Protocol[_Ask_co, _Output_contra]):
    is_listening: bool
    """This becomes false when the attempt needs no more output. The loop then hangs up, which stops the backend."""
    receive_may_block: bool
    """This is true while the next `receive` may be slow, so that the loop runs it in a thread."""

    @property
    def request(self) -> Request: ...

    @property
    def planned(self) -> Planned: ...

    @property
    def progress(self) -> TurnProgress: ...

    def next_attempt(self) -> _Ask_co | None:
        """Review the last attempt and return what to ask next, or None if the turn can be delivered.

        This raises if the turn can be neither delivered nor tried again. It may be slow.
        """

    def receive(self, output: _Output_contra) -> Sequence[ReplyEvent]:
        """Take one piece of the backend's output, and return the events that can go to the client now."""

    def recover(self, error: ToolspeakError) -> None:
        """Take an error that ended the backend's stream. This raises unless the turn can go on."""

    def end_attempt(self) -> Sequence[ReplyEvent]:
        """Note that the stream is over, and return the events that were waiting for its end."""

    def finish(self) -> Sequence[ReplyEvent]:
        """Return everything that was held back for the review, with `Finished` as the last event."""

    def close(self) -> None:
        """Complete the diagnostics. This is called once, however the turn ended, just before it is recorded."""

    def texts(self) -> TurnTexts: ...


@dataclass(frozen=True)
class OpenTurn(Generic[Ask, Output]):
    turn: Turn[Ask, Output]
    stream: Callable[[Ask], AsyncGenerator[Output, None]]
    """Sends one attempt to the backend."""
    moved_after: Callable[[ToolspeakError], Awaitable[ToolspeakError]]
    """Takes an attempt's error and returns it, or a `MovedError` if another replica will take the next attempt."""


async def run_turn(
    opening: AbstractAsyncContextManager[OpenTurn[Ask, Output]], context: RequestContext
) -> AsyncGenerator[ReplyEvent, None]:
    """Yield the events of a reply. Closing this generator stops the backend's work.

    `opening` prepares the turn when it is entered, and records the turn when it is left.
    """
    async with opening as opened:
        turn, has_started = opened.turn, False
        ask = await in_a_thread(turn.next_attempt)
        yield turn.planned
        while ask is not None:
            try:
                async with aclosing(opened.stream(ask)) as outputs:
                    async for output in outputs:
                        context.heard_at = time.time()
                        events = (
                            await in_a_thread(turn.receive, output) if turn.receive_may_block else turn.receive(output)
                        )
                        if not has_started:
                            has_started, so_far = True, turn.progress
                            usage = Usage(so_far.usage.prompt_tokens, so_far.usage.cached_tokens)
                            yield Started(usage, so_far.prompt_token_ids)
                        for event in events:
                            yield event
                        if not turn.is_listening:
                            break
            except ToolspeakError as error:
                turn.recover(await opened.moved_after(error))
            for event in turn.end_attempt():
                yield event
            ask = await in_a_thread(turn.next_attempt)
        last_events = turn.finish()
    # A call's result may come back at once, so calls go out only after the journal has their turn.
    for event in last_events:
        yield event
