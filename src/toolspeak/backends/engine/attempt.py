"""One generation of an engine: parses its tokens, delivers what can go out, and notices when to stop listening."""

from collections.abc import Collection, Sequence
from typing import Literal

from toolspeak.backends.engine.delivery.live_calls import LiveCalls
from toolspeak.backends.engine.delivery.logprobs import LogprobAligner
from toolspeak.backends.engine.delivery.stages import Delivery, SentOutput
from toolspeak.backends.engine.plan import AttemptOptions, Plan
from toolspeak.backends.engine.protocol import Piece
from toolspeak.conversation import ReplyEvent
from toolspeak.events import CallEvent, ContentDelta, Parsed, Stop, TextDelta
from toolspeak.parsing.calls import CallContext, Guess
from toolspeak.turns import review
from toolspeak.turns.loop_guard import LoopGuard, Runaway

AttemptEnd = Literal[Stop, "budget spent", "nudged", "interrupted"]


class EngineAttempt:
    def __init__(
        self,
        plan: Plan,
        options: AttemptOptions,
        text_so_far: str,
        sent: SentOutput,
        live: LiveCalls,
        scores: LogprobAligner | None,
        confirmed: Collection[Guess],
    ) -> None:
        """`confirmed` holds the values with two readings that earlier attempts wrote."""
        self.options = options
        self.parser = plan.new_parser(confirmed)
        self._parsed_again = self.parser.feed(text_so_far)
        if options.after_a_runaway:
            kept = sum(len(event.text) for event in self._parsed_again if isinstance(event, ContentDelta))
            sent.resume_filter.forget_content(beyond=kept)
        self.delivery = Delivery(sent, plan.holds_answer or options.after_a_runaway, plan.guards_loops)
        self.guard = LoopGuard(plan.request, options.after_a_runaway)
        self._guards_loops = plan.guards_loops
        self.generated = 0
        self.end: AttemptEnd | None = None
        self._live = live
        self._scores = scores
        self._markup = plan.model.format.markup
        self._wants_one_call = not plan.request.tool_choice.parallel
        if scores:
            scores.resume_at(len(text_so_far))

    @property
    def runaway(self) -> Runaway | None:
        """The repetition for which this attempt was ended, if it was."""
        runaway = self.guard.runaway  # The model may have left its reasoning with the very token that revealed a loop.
        return runaway if runaway and self._guards_loops and runaway.channel == self.parser.channel else None

    def read(self, piece: Piece) -> list[ReplyEvent]:
        """Return the events for one token. This sets `end` if the token shows that no more are needed."""
        parser, delivery = self.parser, self.delivery
        parsed = self._parse_and_score(piece, self._scores) if self._scores else parser.feed(piece.text)
        for event in parsed:
            if isinstance(event, TextDelta):
                self.guard.add(event)
        events = self._deliver(parsed)
        is_lost = (call := parser.open_call) and self._is_lost_in(call, piece)
        is_over = delivery.stop_string or delivery.has_looped or parser.turn_ended_at is not None
        if is_lost or is_over or self._live.has_failed or (self._wants_one_call and len(delivery.calls) > 1):
            self.end = "eos"
        elif self.guard.runaway and self.runaway:
            self.end = "budget spent" if parser.channel == "reasoning" else "eos"
        return events

    def finish_parsing(self, stop: Stop) -> list[ReplyEvent]:
        return self._deliver(self.parser.finish(stop))

    def output(self, stop: Stop, may_be_empty: bool) -> review.AttemptOutput:
        """Describe the attempt for its review."""
        parser, delivery, message = self.parser, self.delivery, self.parser.message
        assert message
        stalls = (note.message for note in message.diagnostics if note.kind in review.STALLS)
        held = [*delivery.held, *delivery.diagnostics]
        return review.AttemptOutput(
            stop,
            delivery.calls,
            list(review.faults_in_reading(held, parser, self._markup.call_markers)),
            stall="" if may_be_empty else next(stalls, ""),
            is_complete=not delivery.stop_string,
            answer=message.content,
            answer_offset=parser.content_offset,
            runaway=self.runaway,
        )

    def release(self, calls: Sequence[CallEvent]) -> list[ReplyEvent]:
        """Deliver the held text and these calls."""
        if self.runaway and self.options.after_a_runaway and not calls:
            return []  # The client has had enough of that text.
        return self._with_scores(self._live.release(calls, self.delivery))

    def _parse_and_score(self, piece: Piece, scores: LogprobAligner) -> list[Parsed]:
        parser = self.parser
        was_in_a_call, parsed = parser.open_call, parser.feed(piece.text)
        scores.add(piece, may_be_content=parser.channel == "content" and not (was_in_a_call and parser.open_call))
        return parsed

    def _is_lost_in(self, call: CallContext, piece: Piece) -> bool:
        # The call's closing token inside a string means that the model forgot a quote, whatever the grammar allows.
        return call.looping or (call.in_string and piece.token == "control" and piece.text == self._markup.call.end)

    def _deliver(self, parsed: list[Parsed]) -> list[ReplyEvent]:
        if self._parsed_again:
            parsed, self._parsed_again = self._parsed_again + parsed, []
        events: list[ReplyEvent] = []
        for event in parsed:
            events += self._live.accept(event, self.parser, self.delivery)
        return self._with_scores(events) if self._scores else events

    def _with_scores(self, events: list[ReplyEvent]) -> list[ReplyEvent]:
        if not self._scores:
            return events
        return [self._scores.scored(event) if isinstance(event, ContentDelta) else event for event in events]
