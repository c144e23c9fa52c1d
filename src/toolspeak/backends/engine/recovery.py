"""Chooses where a turn over an engine goes on from, once it is decided that it goes on.

There is one way to continue: generate again from the prompt plus the text so far, with the parser and the grammar in
the matching state. A spent reasoning budget, a rewritten call and a stall differ only in how they leave that text.
"""

from collections.abc import Callable
from dataclasses import replace

from toolspeak.backends.engine.attempt import EngineAttempt
from toolspeak.backends.engine.plan import AttemptOptions, Plan
from toolspeak.backends.engine.protocol import GrammarRefusedError, SharedContextFullError
from toolspeak.backends.engine.transcript import Transcript
from toolspeak.errors import MovedError
from toolspeak.events import Diagnostic
from toolspeak.parsing.calls import Guess
from toolspeak.parsing.markdown import QUOTATION_MARKS
from toolspeak.parsing.parser import StreamParser
from toolspeak.turns.loop_guard import Runaway
from toolspeak.turns.verdict import Finding, Retry

MAX_CONTINUATIONS = 3
TEMPERATURE_AFTER_A_GUESS = 0.7
"""Writing a value again confirms a guess only if the model was free to write it another way."""


class Recovery:
    """Each `after_` method edits the transcript, reports what it did, and returns the options of the next attempt."""

    def __init__(self, plan: Plan, transcript: Transcript, report: Callable[[Diagnostic], None]) -> None:
        self.times_crowded = 0
        self.uses_grammar = True
        self.guesses_seen: set[Guess] = set()
        self._has_broken_off = False
        self._plan = plan
        self._transcript = transcript
        self._report = report

    def after_grammar_refusal(self, refusal: GrammarRefusedError, attempt: EngineAttempt) -> AttemptOptions:
        self._report(Diagnostic("grammar-refused", f"{refusal}; going on without a grammar"))
        self.uses_grammar = False
        return attempt.options

    def after_breaking_off(self, error: SharedContextFullError | MovedError, attempt: EngineAttempt) -> AttemptOptions:
        """Go on from where the engine broke off. This raises if that cannot be done."""
        was_crowded = isinstance(error, SharedContextFullError)
        self.times_crowded += was_crowded
        self._has_broken_off = True
        is_between_thoughts = attempt.parser.channel == "reasoning" and not attempt.parser.holds_markup
        # A grammar cannot start at just any place in the text. The calls are still checked without one.
        loses_grammar = attempt.generated > 0 and not is_between_thoughts
        if self.times_crowded > MAX_CONTINUATIONS or (loses_grammar and self._plan.request.answer_grammar):
            raise error
        message = f"{error}, so the turn waited and went on alone" if was_crowded else str(error)
        message += ", without a grammar" if loses_grammar else ""
        self._report(Diagnostic("crowded" if was_crowded else "moved", message))
        start = None if loses_grammar else "reasoning" if attempt.generated else attempt.options.start
        return replace(attempt.options, start=start, may_use_cache=not was_crowded)

    def after_budget(self, parser: StreamParser, reason: Diagnostic) -> AttemptOptions:
        """Close the reasoning, so that the model goes on to its answer."""
        self._report(reason)
        self._close_reasoning(parser.holds_markup)
        return AttemptOptions("stalled")

    def after_review(self, retry: Retry, attempt: EngineAttempt, is_last_continuation: bool) -> AttemptOptions:
        first, parser = retry.findings[0], attempt.parser
        if first.kind == "loop" and attempt.runaway:
            return self._cut_back(attempt.runaway)
        if first.kind == "stall":
            return self._continue(first, parser, is_last_continuation)
        if self.uses_grammar and not self._has_broken_off and self._defies_the_grammar(first, parser):
            message = "the model wrote what the grammar forbids; the engine may be ignoring it"
            self._report(Diagnostic("grammar-ignored", message))
        if first.kind == "no-call":
            # The answer has gone out and stays, so the call is written after it.
            end = self._end_of_turn(parser)
            self._report(Diagnostic("retry", f"{first.message}; the model went on", self._transcript.cut(end), end))
            return AttemptOptions("calls", tight=True, resample=True)
        discarded = self._transcript.cut(first.offset)
        self._report(Diagnostic("retry", f"{first.message}; the model wrote it again", discarded, first.offset))
        if first.kind == "invalid-answer":
            return AttemptOptions("content", tight=True, resample=True)
        guesses = {finding.guess for finding in retry.findings if finding.guess}
        self.guesses_seen |= guesses
        return AttemptOptions(
            "call" if parser.calls[first.offset].in_list else "calls",
            tight=first.kind != "guess",
            resample=True,
            least_temperature=TEMPERATURE_AFTER_A_GUESS if guesses else 0,
        )

    def _cut_back(self, runaway: Runaway) -> AttemptOptions:
        """Keep what the answer repeated only once, and go on from there with another seed."""
        self._transcript.cut(len(self._transcript.text) - runaway.length)
        self._report(runaway.diagnostic("it was cut back and continued"))
        return AttemptOptions("answer", resample=True, after_a_runaway=True)

    def _defies_the_grammar(self, finding: Finding, parser: StreamParser) -> bool:
        """Whether an engine that applies the grammar could not have written this."""
        if not finding.tool:
            return finding.kind == "no-call"
        call = parser.calls[finding.offset]
        return call.channel == "content" and not call.repairs and not self._plan.shortfalls.get(finding.tool)

    def _continue(self, stall: Finding, parser: StreamParser, is_last: bool) -> AttemptOptions:
        # Go back to where the answer should have begun, before any markup that closed it empty.
        end = self._end_of_turn(parser) if parser.channel == "reasoning" else parser.reasoning_end or 0
        self._report(Diagnostic("stall", f"{stall.message}, so it was continued", self._transcript.cut(end), end))
        if parser.channel == "reasoning" or (parser.reasoning_end is not None and len(self._transcript.text) == end):
            self._close_reasoning(after_markup=False)
        # The grammar forbids an empty answer. If that has not helped twice, the engine is not applying it.
        return AttemptOptions("stalled", resample=True, nudge=is_last)

    def _end_of_turn(self, parser: StreamParser) -> int:
        return len(self._transcript.text) if parser.turn_ended_at is None else parser.turn_ended_at

    def _close_reasoning(self, after_markup: bool) -> None:
        # Right before the closer, a drafted call would run and a backtick or a quotation mark could quote the closer.
        if after_markup or self._transcript.text.endswith(("`", *QUOTATION_MARKS)):
            self._transcript.pieces.append(" …")
        ending = self._plan.model.format.reasoning.closing
        self._transcript.add_markup(ending.lstrip("\n") if self._transcript.text.endswith("\n") else ending)
