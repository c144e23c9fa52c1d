"""Decides, after an attempt, whether the turn is done or where it goes on from.

There is one way to continue: generate again from the prompt plus the text so far, with the parser and the grammar in
the matching state. The reasoning budget, a rewritten call and a stall differ only in how they leave that text.
"""

from dataclasses import replace

from toolspeak.backends.engine.delivery.stages import Delivery
from toolspeak.backends.engine.plan import AttemptOptions, Plan
from toolspeak.backends.engine.protocol import GrammarRefusedError, SharedContextFullError
from toolspeak.backends.engine.transcript import Transcript
from toolspeak.errors import LiveCallError, ModelError, StalledError
from toolspeak.events import Diagnostic, DiagnosticKind, Stop
from toolspeak.parsing.calls import Guess
from toolspeak.parsing.parser import StreamParser
from toolspeak.turns import review

MAX_CONTINUATIONS = 3
TEMPERATURE_AFTER_A_GUESS = 0.7
"""A value confirms a guess only if the model was free to write it another way."""
_STALLS = ("reasoning-only", "empty-turn")


class Recovery:
    def __init__(self, plan: Plan, transcript: Transcript, delivery: Delivery, diagnostics: list[Diagnostic]) -> None:
        self._plan = plan
        self._transcript = transcript
        self._delivery = delivery
        self._diagnostics = diagnostics
        self._retries = 0
        self._continuations = 0
        self.times_crowded = 0
        self.uses_grammar = True
        self.guesses_seen: set[Guess] = set()

    def give_up_the_grammar(self, refusal: GrammarRefusedError) -> None:
        self.note("grammar-refused", f"{refusal}; going on without a grammar")
        self.uses_grammar = False

    def after_crowding(
        self, error: SharedContextFullError, parser: StreamParser, attempt: AttemptOptions, generated: int
    ) -> AttemptOptions:
        """Go on from where the engine broke off. Raises if that cannot be done."""
        self.times_crowded += 1
        is_between_thoughts = parser.channel == "reasoning" and not parser.holds_markup
        loses_grammar = bool(generated) and not is_between_thoughts
        if self.times_crowded > MAX_CONTINUATIONS or (loses_grammar and self._plan.request.answer_grammar):
            raise error
        self.note("crowded", f"{error}, so the turn waited and went on alone{', without a grammar' * loses_grammar}")
        # No grammar can start at just any place. The calls are still checked.
        return replace(attempt, start=None if loses_grammar else "reasoning") if generated else attempt

    def after_budget(self, parser: StreamParser, tokens: int, loop: Diagnostic | None) -> AttemptOptions:
        """Reasoning that is in a `loop` has spent its budget too."""
        self._diagnostics.append(loop or Diagnostic("reasoning-budget", f"closed the reasoning after {tokens} tokens"))
        self._close_reasoning(parser.holds_markup)
        return AttemptOptions("stalled")

    def after_end(
        self, parser: StreamParser, stop: Stop, has_tokens_left: bool, sent_up_to: int
    ) -> AttemptOptions | None:
        """The next attempt, or None if the turn can be delivered. Raises if it can be neither.

        Nothing that begins at the offset `sent_up_to`, or before it, can be written again.
        """
        plan, delivery, message = self._plan, self._delivery, parser.message
        assert message
        ended_by_itself = stop == "eos" and not delivery.stop_string
        findings = review.review_calls(delivery, parser, plan)
        stall = next((note for note in message.diagnostics if note.kind in _STALLS), None)
        is_an_answer = ended_by_itself and not (findings or stall or message.tool_calls)
        if plan.request.answer_grammar and self._continuations and stall:
            stall = None  # The client's grammar may well allow an empty answer.
        if is_an_answer and plan.request.answer_format:
            findings = review.review_answer(message.content, parser.content_offset, plan.request.answer_format)

        if stop == "eos" and has_tokens_left:
            has_gone_out = is_an_answer and not plan.holds_answer
            unsent = [finding for finding in findings if finding.offset > sent_up_to and finding.kind != "unchecked"]
            if unsent and not has_gone_out and self._retries < plan.settings.retries:
                return self._rewrite(unsent, parser)
            if stall and not findings and self._continuations < MAX_CONTINUATIONS:
                return self._go_on(stall, parser)

        self._diagnostics += delivery.diagnostics
        for finding in findings:
            if finding.kind in ("invalid-call", "invalid-answer", "unchecked"):  # The parser has reported the others.
                self.note(finding.kind, finding.message, offset=finding.offset)
        if fatal := next((finding for finding in findings if finding.fatal), None):
            error = LiveCallError if fatal.offset <= sent_up_to else ModelError
            raise error(f"{fatal.message} (attempts: {self._retries + 1})")
        if stall and has_tokens_left:
            # An empty reply makes agents exit as if they were done; an error makes them ask again.
            raise StalledError(f"{stall.message}, although it was continued {self._continuations} times")
        was_required = plan.request.tool_choice.mode == "required" and not self.times_crowded
        if was_required and ended_by_itself and not message.tool_calls:
            self.note("grammar-ignored", "a call was required, but the turn ended without one")
        return None

    def note(self, kind: DiagnosticKind, message: str, text: str = "", offset: int | None = None) -> None:
        self._diagnostics.append(Diagnostic(kind, message, text, offset))

    def _rewrite(self, findings: list[review.Finding], parser: StreamParser) -> AttemptOptions:
        """Everything from the first finding on is written again."""
        first = findings[0]
        self._retries += 1
        if self.uses_grammar and first.defies_grammar and not self.times_crowded:
            self.note("grammar-ignored", "the model wrote what the grammar forbids; the engine may be ignoring it")
        discarded = self._transcript.cut(first.offset)
        self.note("retry", f"{first.message}; the model wrote it again", discarded, first.offset)
        if first.kind == "invalid-answer":
            return AttemptOptions("content", tight=True, resample=True)
        guesses = {finding.guess for finding in findings if finding.guess}
        self.guesses_seen |= guesses
        return AttemptOptions(
            "call" if parser.calls[first.offset].in_list else "calls",
            tight=first.kind != "guess",
            resample=True,
            least_temperature=TEMPERATURE_AFTER_A_GUESS if guesses else 0,
        )

    def _go_on(self, stall: Diagnostic, parser: StreamParser) -> AttemptOptions:
        self._continuations += 1
        # Go back to where the answer should have begun, before any markup that closed it empty.
        end = parser.reasoning_end or 0
        if parser.channel == "reasoning":
            end = len(self._transcript.text) if parser.turn_ended_at is None else parser.turn_ended_at
        self.note("stall", f"{stall.message}, so it was continued", self._transcript.cut(end), end)
        if parser.channel == "reasoning" or (parser.reasoning_end is not None and len(self._transcript.text) == end):
            self._close_reasoning(after_markup=False)
        # The grammar forbids an empty answer. If that has not helped twice, the engine is not applying it.
        return AttemptOptions("stalled", resample=True, nudge=self._continuations == MAX_CONTINUATIONS)

    def _close_reasoning(self, after_markup: bool) -> None:
        # Right before the closer, a drafted call would run and a backtick would quote it.
        if after_markup or self._transcript.text.endswith("`"):
            self._transcript.pieces.append(" …")
        ending = self._plan.model.format.reasoning.closing
        self._transcript.add_markup(ending.lstrip("\n") if self._transcript.text.endswith("\n") else ending)
