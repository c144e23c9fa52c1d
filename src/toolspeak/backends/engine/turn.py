"""Decides what happens in one turn. It does no I/O: it takes what an engine says, and returns events for the client.

A turn is one or more attempts, each of which generates from the prompt plus the text so far:

    while turn.next_attempt():
        generation = turn.generation()
        ... turn.read(output) for each of the engine's outputs, for as long as turn.is_listening
        ... or turn.recover(error), if the engine refuses
        turn.end_attempt()
        ... and turn.begin_afresh(), if turn.prefill_was_finished
    turn.conclude()
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from msgspec import structs

from toolspeak.backends.engine.delivery.filters import ResumeFilter
from toolspeak.backends.engine.delivery.live_calls import LiveCalls
from toolspeak.backends.engine.delivery.logprobs import LogprobAligner
from toolspeak.backends.engine.delivery.stages import Delivery
from toolspeak.backends.engine.plan import AttemptOptions, Plan
from toolspeak.backends.engine.protocol import (
    Ended,
    EngineOutput,
    FieldRefusedError,
    Generation,
    GrammarRefusedError,
    Piece,
    PromptRead,
    SharedContextFullError,
)
from toolspeak.backends.engine.recovery import Recovery
from toolspeak.backends.engine.transcript import Transcript
from toolspeak.conversation import Finished, Progress, PromptProgress, ReplyEvent, Started, Timings, Usage
from toolspeak.errors import ContextOverflowError, LiveCallError, RequestError
from toolspeak.events import CallEvent, ContentDelta, Diagnostic, Parsed, Stop, fold
from toolspeak.parsing.calls import CallContext
from toolspeak.turns import repetition, review
from toolspeak.turns.progress import measured_timings

AttemptEnd = Literal[Stop, "budget spent", "nudged", "to be made"]


class EngineTurn:
    def __init__(self, plan: Plan, clock: Callable[[], float] = time.time) -> None:
        self.usage = Usage()
        """The prompt is the client's, counted once; everything generated counts, discarded or not."""
        self.stop: Stop = "length"
        self.first_token_at: float | None = None
        self.finished: Finished | None = None
        self.has_started = False
        self.is_listening = False
        self.progress: PromptProgress | None = None
        self.knows_cache = False
        """Whether the engine has said how much of the prompt it had."""
        self._clock = clock
        self._began_at = clock()
        self._engines_timings: Timings = {}
        self._reporting = plan.request.reporting
        self._call_closer = plan.model.format.markup.call.end
        self._wants_one_call = not plan.request.tool_choice.parallel
        self._generated = 0
        """In this attempt."""
        self._was_just_crowded = False
        self._reparsed: list[Parsed] = []
        self._follow(plan)

    def _follow(self, plan: Plan) -> None:
        self.plan = plan
        self.transcript = Transcript(plan.rendering.prefill)
        resume_filter = ResumeFilter(plan.prefilled.reasoning, plan.prefilled.content)
        self.delivery = Delivery(
            resume_filter, plan.holds_answer, plan.request.stop, plan.new_layout(), plan.ends_loops
        )
        self.diagnostics = [*plan.diagnostics, *repetition.repeated_calls(plan.request.history)]
        self.parser = plan.new_parser()
        self._live = LiveCalls(plan, self.delivery)
        self._scores = None if self._reporting.logprobs is None else LogprobAligner()
        self._recovery = Recovery(plan, self.transcript, self.delivery, self.diagnostics)
        self._budget = plan.reasoning_budget
        self._check_for_a_loop_at = repetition.TOKENS_BETWEEN_CHECKS if plan.ends_loops else math.inf
        self._loop: Diagnostic | None = None
        self._attempt = plan.first_attempt
        self._end: AttemptEnd = "to be made"
        self._is_first_attempt = True
        self._prompt_was_read = False

    @property
    def prefill_was_finished(self) -> bool:
        """The model had nothing to add to the client's last message, and an empty reply would pass for success."""
        message, prefilled = self.parser.message, self.plan.prefilled
        if not (message and prefilled.content.strip() and self._end == "eos" and self._has_tokens_left):
            return False
        return (
            not (message.tool_calls or self.delivery.stop_string)
            and message.content.strip() == prefilled.content.strip()
        )

    @property
    def has_answered(self) -> bool:
        """It is the user's turn next."""
        message = self.finished.message if self.finished else None
        return message is not None and bool(message.content) and not message.tool_calls

    @property
    def may_check_a_call(self) -> bool:
        """A live call is checked as soon as its end is read, which can be slow."""
        return self._live.open_at is not None

    def begin_afresh(self) -> None:
        """Close that message, and answer after it. This renders the prompt again."""
        request = self.plan.request
        history = (*request.history[:-1], structs.replace(request.history[-1], is_finished=True))
        self._follow(Plan(self.plan.model, structs.replace(request, history=history), self.plan.settings))
        self._recovery.note("stall", "the model added nothing to the last message, so that was closed and answered")

    def next_attempt(self) -> bool:
        """Whether the engine is to be asked (again). Raises if the turn can be neither delivered nor put right."""
        attempt: AttemptOptions | None = self._attempt
        if self._end == "budget spent":
            attempt = self._recovery.after_budget(self.parser, self.usage.reasoning_tokens, self._loop)
            self._budget, self._loop = self.plan.max_tokens, None
        elif self._end == "nudged":
            attempt = AttemptOptions(None, resample=True)
        elif self._end != "to be made":
            attempt = self._after_the_end(self._end)
        if attempt is None:
            return False
        self._attempt, self._generated, self.is_listening = attempt, 0, True
        self._is_first_attempt = not self._prompt_was_read
        self.parser = self.plan.new_parser(self._recovery.guesses_seen)
        self.delivery.restart()
        self._engines_timings = {}
        if self._scores:
            self._scores.resume_at(len(self.transcript.text))
        self._reparsed = self.parser.feed(self.transcript.text)
        return True

    def _after_the_end(self, stop: Stop) -> AttemptOptions | None:
        live = self._live
        # After a call that is left open, nothing can follow.
        sent_up_to = max(live.begun, default=-1) if live.open_at is None else len(self.transcript.text)
        attempt = self._recovery.after_end(self.parser, stop, self._has_tokens_left, sent_up_to)
        if live.open_at is not None and (stop != "length" or live.has_failed):
            raise LiveCallError(f"the call to {live.begun[live.open_at].name} did not turn out as it began")
        return attempt

    def generation(self) -> Generation:
        """This may have a grammar to compile."""
        recovery, spent = self._recovery, self.usage.completion_tokens
        generation = self.plan.generation(self.transcript, self._attempt, spent, recovery.uses_grammar)
        was_just_crowded, self._was_just_crowded = self._was_just_crowded, False
        return (
            replace(generation, alone=True, may_use_cache=not was_just_crowded)
            if recovery.times_crowded
            else generation
        )

    def read(self, output: EngineOutput) -> list[ReplyEvent]:
        if isinstance(output, Piece):
            events = self._read_piece(output) if self.plan.max_tokens else []
        elif isinstance(output, PromptRead):
            events = self._read_progress(output)
        else:
            events = self._read_end(output)
        self._prompt_was_read = True
        if self.has_started:
            return events
        self.has_started = True
        return [Started(Usage(self.usage.prompt_tokens, self.usage.cached_tokens)), *events]

    def recover(
        self, error: GrammarRefusedError | FieldRefusedError | ContextOverflowError | SharedContextFullError
    ) -> None:
        """Raises if the turn cannot go on."""
        had_a_grammar = self._recovery.uses_grammar and self._attempt.start
        if isinstance(error, ContextOverflowError) and self.has_started:
            self._stop_listening("length")
        elif (isinstance(error, GrammarRefusedError) and self.plan.request.answer_grammar) or (
            isinstance(error, FieldRefusedError) and self.plan.has_fields_for_the_engine
        ):
            raise RequestError(str(error)) from None
        elif isinstance(error, GrammarRefusedError) and had_a_grammar and not self._generated:
            self._recovery.give_up_the_grammar(error)
            self._stop_listening("to be made")
        elif isinstance(error, SharedContextFullError) and self._live.open_at is None:
            self._attempt = self._recovery.after_crowding(error, self.parser, self._attempt, self._generated)
            self._was_just_crowded = True
            self._stop_listening("to be made")
        else:
            raise error

    def end_attempt(self) -> list[ReplyEvent]:
        if self._end == "budget spent" and not self._has_tokens_left:
            self._end = "length"
        elif self._end == "length" and self._attempt.nudge and self._has_tokens_left:
            self._end = "nudged"
        if self._end != "eos" and self._end != "length":
            return []
        self.stop = self._end
        return self._deliver(self.parser.finish(self.stop))

    def conclude(self) -> list[ReplyEvent]:
        delivery = self.delivery
        calls = review.calls_to_deliver(delivery, self.plan.request)
        for event in delivery.held:
            if isinstance(event, CallEvent) and event not in calls:
                message = f"left out a call to {event.call.name}, because only one call was allowed"
                self._recovery.note("extra-call", message, event.call.arguments, event.offset)
        released = self._with_scores(self._live.release(calls))
        delivered = fold(delivery.sent, "eos" if delivery.stop_string else self.stop)
        self.finished = Finished(
            structs.replace(delivered, diagnostics=self.diagnostics),
            self.usage,
            delivery.stop_string,
            self._timings(),
            tuple(self._scores.given) if self._scores else None,
            is_context_full=delivered.finish_reason == "length" and self._has_tokens_left,
        )
        return [*released, self.finished]

    @property
    def _has_tokens_left(self) -> bool:
        return self.usage.completion_tokens < self.plan.max_tokens

    def _timings(self) -> Timings:
        now = self._clock()
        first_token_at = self.first_token_at or now
        return (
            measured_timings(self.usage, first_token_at - self._began_at, now - first_token_at) | self._engines_timings
        )

    def _read_progress(self, read: PromptRead) -> list[ReplyEvent]:
        if not self._is_first_attempt:
            return []
        self.usage.prompt_tokens, self.usage.cached_tokens = read.tokens, read.cached
        self.progress = read.progress or self.progress
        self.knows_cache |= bool(read.progress or read.cached)
        return [Progress(prompt_progress=read.progress)] if read.progress and self._reporting.prompt_progress else []

    def _read_end(self, ended: Ended) -> list[ReplyEvent]:
        # No engine reads a prompt without writing a token, which then belongs to nobody.
        self._count(ended.generated if self.plan.max_tokens else 0)
        self._stop_listening(ended.stop if self.plan.max_tokens else "length")
        if self._is_first_attempt:
            self._engines_timings = ended.timings or {}
            self.knows_cache |= ended.cached is not None
            self.usage.cached_tokens = self.usage.cached_tokens if ended.cached is None else ended.cached
        return []

    def _read_piece(self, piece: Piece) -> list[ReplyEvent]:
        parser = self.parser
        if not self.first_token_at and piece.text:
            self.first_token_at = self._clock()
        if piece.token:
            self.transcript.add_markup(piece.text)
        else:
            self.transcript.pieces.append(piece.text)
        self._count(piece.generated)
        events = self._deliver(self._parse_and_score(piece, self._scores) if self._scores else parser.feed(piece.text))
        if self._reporting.timings_per_token:
            events.append(Progress(self._timings()))
        is_lost = (call := parser.open_call) and self._is_lost_in(call, piece)
        is_over = self.delivery.stop_string or self.delivery.has_looped or parser.turn_ended_at is not None
        if is_lost or is_over or self._live.has_failed or (self._wants_one_call and self._has_a_second_call()):
            self._stop_listening("eos")
        elif parser.channel == "reasoning":
            if self.usage.reasoning_tokens >= self._check_for_a_loop_at and not parser.holds_markup:
                self._check_for_a_loop_at = self.usage.reasoning_tokens + repetition.TOKENS_BETWEEN_CHECKS
                self._loop = repetition.runaway_reasoning(self.transcript)
            if self._loop or self.usage.reasoning_tokens >= self._budget:
                self._stop_listening("budget spent")
        return events

    def _parse_and_score(self, piece: Piece, scores: LogprobAligner) -> list[Parsed]:
        parser = self.parser
        was_in_a_call, parsed = parser.open_call, parser.feed(piece.text)
        scores.add(piece, may_be_content=parser.channel == "content" and not (was_in_a_call and parser.open_call))
        return parsed

    def _has_a_second_call(self) -> bool:
        return len(self.parser.calls) > 1 and sum(isinstance(event, CallEvent) for event in self.delivery.held) > 1

    def _is_lost_in(self, call: CallContext, piece: Piece) -> bool:
        # The real closer inside a string means a forgotten quote, whatever the grammar allows.
        return call.looping or (call.in_string and piece.token == "control" and piece.text == self._call_closer)

    def _count(self, generated: int) -> None:
        new, self._generated = generated - self._generated, generated
        self.usage.completion_tokens += new
        if self.parser.channel == "reasoning":
            self.usage.reasoning_tokens += new

    def _deliver(self, parsed: list[Parsed]) -> list[ReplyEvent]:
        if self._reparsed:
            parsed, self._reparsed = self._reparsed + parsed, []
        events: list[ReplyEvent] = []
        for event in parsed:
            events += self._live.accept(event, self.parser)
        return self._with_scores(events) if self._scores else events

    def _with_scores(self, events: list[ReplyEvent]) -> list[ReplyEvent]:
        if not self._scores:
            return events
        return [self._scores.scored(event) if isinstance(event, ContentDelta) else event for event in events]

    def _stop_listening(self, end: AttemptEnd) -> None:
        self._end, self.is_listening = end, False
