"""A turn over an engine. It implements `toolspeak.turns.loop.Turn`, and does no I/O.

Each attempt generates from the prompt plus the turn's text so far. The turn owns what outlives an attempt: the usage,
the diagnostics, the retries that are left, and what has gone out to the client.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from toolspeak.backends.engine.attempt import EngineAttempt
from toolspeak.backends.engine.delivery.filters import ResumeFilter
from toolspeak.backends.engine.delivery.live_calls import LiveCalls
from toolspeak.backends.engine.delivery.logprobs import LogprobAligner
from toolspeak.backends.engine.delivery.stages import SentOutput
from toolspeak.backends.engine.delivery.token_ids import TurnIds
from toolspeak.backends.engine.plan import AttemptOptions, Plan
from toolspeak.backends.engine.prefix_cache import AnsweredTurn, PreviousPrompt
from toolspeak.backends.engine.protocol import (
    Ended,
    EngineOutput,
    FieldRefusedError,
    Generation,
    GrammarRefusedError,
    Piece,
    PromptRead,
    SampledIds,
    SharedContextFullError,
)
from toolspeak.backends.engine.record import texts_of
from toolspeak.backends.engine.recovery import MAX_CONTINUATIONS, Recovery
from toolspeak.backends.engine.transcript import Transcript
from toolspeak.backends.engine.trials import Trial, outcome_of, trial_for
from toolspeak.conversation import Finished, Planned, Progress, PromptProgress, ReplyEvent, Request, Timings, Usage
from toolspeak.errors import ContextOverflowError, MovedError, RequestError, ToolspeakError
from toolspeak.events import CallEvent, Diagnostic, Stop, fold
from toolspeak.journal.record import Problem
from toolspeak.turns import repetition
from toolspeak.turns.loop_guard import unended_loop
from toolspeak.turns.progress import TurnProgress, TurnTexts, measured_timings
from toolspeak.turns.review import review
from toolspeak.turns.verdict import Fail, Finding, Retry, RetryBudget, decide


class EngineTurn:
    def __init__(
        self,
        plan: Plan,
        previous: PreviousPrompt | None = None,
        on_answer: Callable[[AnsweredTurn], None] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`on_answer` is called if the turn ends with an answer and no call, so that the user speaks next."""
        self.is_listening = False
        self.receive_may_block = False
        self._usage = Usage()
        """The prompt is counted once. Every generated token is counted, whether or not it was discarded."""
        self._budget = RetryBudget(plan.settings.retries, MAX_CONTINUATIONS)
        self._previous = previous
        self._on_answer = on_answer
        self._clock = clock
        self._began_at = clock()
        self._first_token_at: float | None = None
        self._has_output = False
        self._prompt_progress: PromptProgress | None = None
        self._knows_cache = False
        self._stop: Stop = "length"
        self._calls: Sequence[CallEvent] = ()
        self._finished: Finished | None = None
        self._ids = TurnIds()
        self._trial: Trial | None = None
        self._may_try = True
        self._from_the_trial: list[ReplyEvent] = []
        self._follow(plan)

    def _follow(self, plan: Plan) -> None:
        self._plan = plan
        self._diagnostics = [*plan.diagnostics, *repetition.repeated_calls(plan.request.history)]
        self._transcript = Transcript(plan.rendering.prefill)
        resume_filter = ResumeFilter(plan.prefilled.reasoning, plan.prefilled.content)
        self._sent = SentOutput(resume_filter, plan.request.stop, plan.new_layout())
        self._live = LiveCalls(plan.request, plan.guards_loops)
        self._scores = None if plan.request.reporting.logprobs is None else LogprobAligner()
        self._recovery = Recovery(plan, self._transcript, self._diagnostics.append)
        self._reasoning_budget = plan.reasoning_budget
        self._resume_with: AttemptOptions | None = None
        """The options of the next attempt, where they are settled before this attempt is reviewed."""
        self._prompt_was_read = False
        self._begin_attempt(plan.first_attempt)

    @property
    def request(self) -> Request:
        return self._plan.request

    @property
    def planned(self) -> Planned:
        return self._plan.planned

    @property
    def progress(self) -> TurnProgress:
        plan, attempt = self._plan, self._attempt
        was_cut_in_a_call = any(note.kind == "cut-call" for note in self._diagnostics)
        is_holding = not self._finished and (attempt.parser.holds_markup or attempt.delivery.held)
        is_in_a_call = was_cut_in_a_call or is_holding
        return TurnProgress(
            usage=structs.replace(self._usage),
            writing="" if not self._first_token_at else "call" if is_in_a_call else attempt.parser.channel,
            first_token_at=self._first_token_at,
            prompt_progress=self._prompt_progress,
            knows_cache=self._knows_cache,
            diagnostics=self._diagnostics,
            finished=self._finished,
            limit=plan.max_tokens,
            limit_of=plan.limit_of,
            context=plan.model.facts.context,
            temperature=plan.sampling["temperature"].value,
            cache_miss=self._cache_miss(),
            prompt_token_ids=self._ids.prompt,
        )

    def next_attempt(self) -> Generation | None:
        if self._trial and not self._end_trial(self._trial):
            return None
        if self._added_nothing_to_the_prefill():
            self._answer_after_the_prefill()
        elif self._attempt.end:
            if options := self._next_options():
                self._begin_attempt(options)
            elif not self._trial:
                return None
        self.is_listening, trial = True, self._trial
        text, options = (trial.start, trial.options) if trial else (self._transcript, self._attempt.options)
        return self._plan.generation(text, options, self._usage.completion_tokens, self._recovery.uses_grammar)

    def receive(self, output: EngineOutput) -> list[ReplyEvent]:
        if self._trial:
            self._trial.receive(output)
            self.is_listening = self._trial.is_listening
            return []
        if isinstance(output, Piece):
            events = self._read_piece(output) if self._plan.max_tokens else []
        elif isinstance(output, PromptRead):
            events = self._read_progress(output)
        elif isinstance(output, SampledIds):
            self._ids.reply += output.ids
            events = []
        else:
            events = self._read_end(output)
        self._has_output = self._prompt_was_read = True
        self.is_listening = self._attempt.end is None
        # A live call is checked against its schema as soon as its end is read, and that can be slow.
        self.receive_may_block = self._live.open_at is not None
        return events

    def recover(self, error: ToolspeakError) -> None:
        if self._trial:
            return  # The turn itself is sound, and can still be delivered.
        attempt, recovery = self._attempt, self._recovery
        had_a_grammar = recovery.uses_grammar and attempt.options.start
        if isinstance(error, ContextOverflowError) and self._has_output:
            attempt.end = "length"
        elif (isinstance(error, GrammarRefusedError) and self.request.answer_grammar) or (
            isinstance(error, FieldRefusedError) and self._plan.has_fields_for_the_engine
        ):
            raise RequestError(str(error)) from None
        elif isinstance(error, GrammarRefusedError) and had_a_grammar and not attempt.generated:
            attempt.end, self._resume_with = "interrupted", recovery.after_grammar_refusal(error, attempt)
        elif isinstance(error, SharedContextFullError | MovedError):
            attempt.end, self._resume_with = "interrupted", recovery.after_breaking_off(error, attempt)
        else:
            raise error

    def end_attempt(self) -> list[ReplyEvent]:
        if self._trial:
            return []
        attempt = self._attempt
        if attempt.end == "budget spent" and not self._has_tokens_left:
            attempt.end = "length"
        elif attempt.end == "length" and attempt.options.nudge and self._has_tokens_left:
            attempt.end = "nudged"
        if attempt.end != "eos" and attempt.end != "length":
            return []
        self._stop = attempt.end
        return attempt.finish_parsing(self._stop)

    def finish(self) -> list[ReplyEvent]:
        released = self._attempt.release(self._calls)
        stop_string, parser = self._attempt.delivery.stop_string, self._attempt.parser
        message = fold(self._sent.events, "eos" if stop_string else self._stop)
        self._finished = Finished(
            structs.replace(message, diagnostics=self._diagnostics),
            self._usage,
            stop_string,
            self._timings(),
            tuple(self._scores.given) if self._scores else None,
            is_context_full=message.finish_reason == "length" and self._has_tokens_left and not self._attempt.runaway,
            is_runaway=self._attempt.runaway is not None,
            prompt_token_ids=self._ids.prompt,
            token_ids=None if self._ids.prompt is None else self._ids.reply,
        )
        if self._on_answer and parser.message and message.content and not message.tool_calls:
            text = self._transcript.text[: parser.turn_ended_at]
            self._on_answer(AnsweredTurn(self._plan, parser.message, text, self._usage.prompt_tokens))
        return [*self._from_the_trial, *released, self._finished]

    def close(self) -> None:
        if not self._attempt.parser.message:
            self._diagnostics += self._attempt.delivery.diagnostics
        if not any(note.kind == "loop" and note.text for note in self._diagnostics):
            self._diagnostics += unended_loop(self._attempt.guard, self._transcript.generated, self._stop)
        if (miss := self._cache_miss()) and miss.kind == "run-rewritten":
            self._diagnostics.append(Diagnostic("cache-miss", miss.cause))

    def texts(self) -> TurnTexts:
        parser = self._attempt.parser
        return texts_of(self._plan, self._transcript, parser, self._sent.events, self._stop, self._diagnostics)

    @property
    def _has_tokens_left(self) -> bool:
        return self._usage.completion_tokens < self._plan.max_tokens

    def _begin_attempt(self, options: AttemptOptions) -> None:
        recovery, text = self._recovery, self._transcript.text
        options = replace(options, alone=recovery.times_crowded > 0)
        self._attempt = EngineAttempt(
            self._plan, options, text, self._sent, self._live, self._scores, recovery.guesses_seen
        )
        self._is_first_attempt = not self._prompt_was_read
        self._engines_timings: Timings = {}

    def _next_options(self) -> AttemptOptions | None:
        attempt = self._attempt
        if attempt.end == "interrupted":
            return self._resume_with
        if attempt.end == "nudged":
            return AttemptOptions(None, resample=True)
        if attempt.end == "budget spent":
            spent = Diagnostic("reasoning-budget", f"closed the reasoning after {self._usage.reasoning_tokens} tokens")
            reason = attempt.runaway.diagnostic("it was closed") if attempt.runaway else spent
            self._reasoning_budget = self._plan.max_tokens
            return self._recovery.after_budget(attempt.parser, reason)
        return self._review()

    def _review(self) -> AttemptOptions | None:
        attempt, plan = self._attempt, self._plan
        # The client's own grammar may well allow an empty answer.
        may_be_empty = bool(plan.request.answer_grammar and self._budget.continued)
        reviewed = review(attempt.output(self._stop, may_be_empty), plan.request, plan.guards_loops)
        verdict = decide(
            list(map(self._restricted, reviewed.findings)), self._stop, self._budget, self._has_tokens_left
        )
        if isinstance(verdict, Retry):
            self._budget = self._budget.after(verdict)
            return self._recovery.after_review(verdict, attempt, self._budget.continued == MAX_CONTINUATIONS)
        self._diagnostics += [*attempt.delivery.diagnostics, *reviewed.diagnostics]
        if isinstance(verdict, Fail):
            raise verdict.error
        self._live.require_closed(self._stop)
        self._stop, self._calls = verdict.stop, reviewed.calls
        if self._may_try and self._stop == "eos" and self._has_tokens_left and self._recovery.uses_grammar:
            self._trial = trial_for(plan, self._transcript, attempt, reviewed)
        return None

    def _end_trial(self, trial: Trial) -> bool:
        """Return whether the trial is taken. If so it becomes the turn's last attempt, which is then reviewed."""
        self._trial, self._may_try, is_taken = None, False, trial.has_moved_on()
        self._diagnostics[:] = [note for note in self._diagnostics if note.kind != trial.kind]
        self._diagnostics.append(outcome_of(trial, is_taken, self._transcript.text))
        if not is_taken:
            self._usage.completion_tokens += trial.generated
            return False
        self._transcript.become(trial.start)
        self._begin_attempt(trial.options)
        for output in trial.outputs:
            self._from_the_trial += () if self._attempt.end else self.receive(output)
        self._from_the_trial += self.end_attempt()
        return True

    def _restricted(self, finding: Finding) -> Finding:
        """What has gone out to the client cannot be written again."""
        if finding.kind == "invalid-answer" and not self._plan.holds_answer:
            return replace(finding, can_retry=False)
        return self._live.restricted(finding)

    def _added_nothing_to_the_prefill(self) -> bool:
        """Whether the model ended the client's last message as it stood. An empty reply would pass for success."""
        attempt, prefilled = self._attempt, self._plan.prefilled.content.strip()
        message = attempt.parser.message
        if not (message and prefilled and attempt.end == "eos" and self._has_tokens_left):
            return False
        return not (message.tool_calls or attempt.delivery.stop_string) and message.content.strip() == prefilled

    def _answer_after_the_prefill(self) -> None:
        plan, history = self._plan, self.request.history
        history = (*history[:-1], structs.replace(history[-1], is_finished=True))
        self._follow(Plan(plan.model, structs.replace(plan.request, history=history), plan.settings))
        message = "the model added nothing to the last message, so that was closed and answered"
        self._diagnostics.append(Diagnostic("stall", message))

    def _read_piece(self, piece: Piece) -> list[ReplyEvent]:
        attempt = self._attempt
        if not self._first_token_at and piece.text:
            self._first_token_at = self._clock()
        if piece.token:
            self._transcript.add_markup(piece.text)
        else:
            self._transcript.pieces.append(piece.text)
        self._count(piece.generated)
        events = attempt.read(piece)
        if self._plan.request.reporting.timings_per_token:
            events.append(Progress(self._timings()))
        is_over_budget = self._usage.reasoning_tokens >= self._reasoning_budget
        if is_over_budget and attempt.parser.channel == "reasoning" and not attempt.end:
            attempt.end = "budget spent"
        return events

    def _read_progress(self, read: PromptRead) -> list[ReplyEvent]:
        if read.ids is not None:
            self._ids.begin_attempt(read.ids)
        if not self._is_first_attempt:
            return []
        self._usage.prompt_tokens, self._usage.cached_tokens = read.tokens, read.cached
        self._prompt_progress = read.progress or self._prompt_progress
        self._knows_cache |= bool(read.progress or read.cached)
        is_wanted = read.progress and self.request.reporting.prompt_progress
        return [Progress(prompt_progress=read.progress)] if is_wanted else []

    def _read_end(self, ended: Ended) -> list[ReplyEvent]:
        # No engine reads a prompt without writing a token. With a limit of 0, that token is neither sent nor counted.
        self._count(ended.generated if self._plan.max_tokens else 0)
        self._attempt.end = ended.stop if self._plan.max_tokens else "length"
        if self._is_first_attempt:
            self._engines_timings = ended.timings or {}
            if ended.cached is not None:
                self._knows_cache, self._usage.cached_tokens = True, ended.cached
        return []

    def _count(self, generated: int) -> None:
        attempt = self._attempt
        new, attempt.generated = generated - attempt.generated, generated
        self._usage.completion_tokens += new
        if attempt.parser.channel == "reasoning":
            self._usage.reasoning_tokens += new

    def _timings(self) -> Timings:
        return (
            measured_timings(self._usage, self._began_at, self._first_token_at, self._clock()) | self._engines_timings
        )

    def _cache_miss(self) -> Problem | None:
        return self._previous.miss(self._usage) if self._previous and self._knows_cache else None
