"""A turn over an upstream. It implements `toolspeak.turns.loop.Turn`, and does no I/O.

An upstream cannot continue from a prefix. So a faulty attempt becomes part of the history, the model is told what was
wrong with it, and the upstream is asked again.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from toolspeak.backends.chat.attempt import ChatAttempt
from toolspeak.backends.chat.extraction import Rescue
from toolspeak.backends.chat.fields import output_limit
from toolspeak.backends.chat.logprobs import ScoreRelay
from toolspeak.backends.chat.protocol import (
    CONTEXT_IS_FULL,
    ChatOutput,
    Json,
    RefusalError,
    Stopped,
    UnreadableCallError,
    Upstream,
    UsageReport,
)
from toolspeak.backends.chat.providers import Quirks, UpstreamProfile
from toolspeak.backends.chat.record import details_of, sampling_of
from toolspeak.backends.chat.request import ChatRequestBuilder
from toolspeak.backends.chat.retry_filter import RetryFilter
from toolspeak.conversation import ChatMessage, Finished, Planned, ReplyEvent, Request, TokenScore, Usage
from toolspeak.errors import ToolspeakError
from toolspeak.events import CallEvent, Diagnostic, Stop, TextDelta, fold
from toolspeak.journal.record import WrittenTurn
from toolspeak.turns import repetition
from toolspeak.turns.loop_guard import LoopGuard
from toolspeak.turns.progress import TurnProgress, TurnTexts, measured_timings
from toolspeak.turns.review import review
from toolspeak.turns.settings import TurnSettings
from toolspeak.turns.verdict import Fail, Retry, RetryBudget, decide


class ChatTurn:
    receive_may_block = False

    def __init__(
        self,
        model: UpstreamProfile,
        upstream: Upstream,
        request: Request,
        settings: TurnSettings,
        quirks: Quirks,
        remember: Callable[[Quirks], None],
    ) -> None:
        """`remember` is given the quirks at the end of the turn, if the turn has learned something new."""
        self.request = request
        self.is_listening = True
        self._model = model
        self._limit = output_limit(request, settings)
        self._guards_loops = settings.guards_loops(request)
        self._builder = ChatRequestBuilder(model, upstream, quirks, request, settings)
        self._known_quirks = self._accepted_quirks = quirks
        self._remember = remember
        self._budget = RetryBudget(settings.retries)
        self._retry_filter = RetryFilter()
        self._scores = None if request.reporting.logprobs is None else ScoreRelay()
        self._diagnostics = repetition.repeated_calls(request.history)
        tools = request.recognized_tools
        self._rescue = Rescue(
            model.format, tools, bool(tools) and not (request.answer_format or request.answer_grammar)
        )
        self._earlier_attempts: list[ChatAttempt] = []
        self._attempt = self._new_attempt()
        self._added_history: list[ChatMessage] = []
        self._has_output = False
        """Whether the upstream has sent anything in the current attempt."""
        self._began_at = time.time()
        self._first_token_at: float | None = None
        self._stop: Stop = "length"
        self._calls: Sequence[CallEvent] = ()
        self._finished: Finished | None = None

    @property
    def planned(self) -> Planned:
        return Planned("reasoning" if self.request.thinking.enabled else "content")

    @property
    def progress(self) -> TurnProgress:
        response, usage = self._attempt.response, self._paid_usage
        is_in_a_call = response.calls.all or any(note.kind == "cut-call" for note in self._diagnostics)
        # An upstream does not say whether it stopped at our limit or at one of its own.
        is_at_our_limit = self._limit is not None and usage.completion_tokens >= self._limit * 0.9
        temperature = sampling_of(self._builder.fields, self.request).get("temperature")
        return TurnProgress(
            usage=usage,
            writing="call"
            if is_in_a_call
            else "content"
            if response.content
            else "reasoning"
            if response.reasoning
            else "",
            first_token_at=self._first_token_at,
            knows_cache=response.knows_cache,
            diagnostics=self._all_diagnostics,
            finished=self._finished,
            limit=self._limit,
            limit_of="engine" if not is_at_our_limit else "gateway" if self.request.max_tokens is None else "client",
            context=self._model.context,
            temperature=temperature.value if temperature else None,
        )

    def next_attempt(self) -> Json | None:
        if self._attempt.response.stop:
            if not self._review():
                return None
            self._earlier_attempts.append(self._attempt)
            self._attempt, self._has_output = self._new_attempt(), False
            self._retry_filter.next_attempt()
            self._scores = self._scores and ScoreRelay()
            self.is_listening = True
        return self._builder.body(self._added_history, self._paid_usage.completion_tokens)

    def receive(self, output: ChatOutput) -> Sequence[ReplyEvent]:
        self._has_output = True
        if self._limit == 0:
            return self._read_without_output(output)
        passed = self._attempt.read(output)
        self.is_listening = self._attempt.is_listening
        if not self._first_token_at and self._attempt.response.has_tokens:
            self._first_token_at = time.time()
        live = self._retry_filter.live(passed) if self.request.reporting.stream else ()
        return self._scores.scored(live, self._attempt.response.scores) if self._scores else live

    def recover(self, error: ToolspeakError) -> None:
        if isinstance(error, UnreadableCallError):
            self._attempt.end_on_an_unreadable_call(str(error))
        elif self._has_output or not (isinstance(error, RefusalError) and self._builder.adapt_to(error)):
            raise error

    def end_attempt(self) -> Sequence[ReplyEvent]:
        if (response := self._attempt.response).stop:
            quirks = self._builder.quirks
            if response.reasoning_field and quirks.reasoning_field:
                quirks = replace(quirks, reasoning_field=response.reasoning_field)
            self._accepted_quirks = quirks
        return ()

    def finish(self) -> list[ReplyEvent]:
        attempt, paid = self._attempt, self._paid_usage
        assert attempt.text
        has_had_enough = attempt.runaway and self._earlier_attempts and self._retry_filter.has_sent_content
        rest = [] if has_had_enough else self._retry_filter.rest(attempt.text, bool(self._calls))
        message = fold([*self._retry_filter.sent, *self._calls], self._stop)
        rest, scores = self._with_scores(rest, message.content)
        # Agents judge by `prompt_tokens` when to compact, so they are told the size of their own prompt, once.
        each = [attempt.response.usage for attempt in (*self._earlier_attempts, attempt)]
        first = next((usage for usage in each if usage.prompt_tokens), paid)  # An attempt that was hung up on has none.
        usage = structs.replace(paid, prompt_tokens=first.prompt_tokens, cached_tokens=first.cached_tokens)
        timings = measured_timings(usage, self._began_at, self._first_token_at, time.time())
        if not self._earlier_attempts:
            timings |= attempt.response.timings
        self._finished = Finished(
            structs.replace(message, diagnostics=self._all_diagnostics),
            usage,
            timings=timings,
            scores=scores,
            is_context_full=attempt.response.ending is not None and attempt.response.ending.reason == CONTEXT_IS_FULL,
            is_runaway=bool(attempt.runaway),
        )
        return [*rest, *self._calls, self._finished]

    def close(self) -> None:
        if self._accepted_quirks != self._known_quirks:
            self._remember(self._accepted_quirks)

    def texts(self) -> TurnTexts:
        attempt = self._attempt
        sent = self._finished.message if self._finished else fold(self._retry_filter.sent, "eos")
        sampling = sampling_of(self._builder.fields, self.request)
        details = details_of(self._model, [*self._earlier_attempts, attempt], sent, self._all_diagnostics, sampling)
        written = WrittenTurn(
            sent.reasoning, sent.content, sent.tool_calls, attempt.own_calls, self._model.author, attempt.own_fields
        )
        return TurnTexts(details, written, self._builder.prompt)

    @property
    def _paid_usage(self) -> Usage:
        each = (structs.astuple(attempt.response.usage) for attempt in (*self._earlier_attempts, self._attempt))
        return Usage(*map(sum, zip(*each, strict=True)))

    @property
    def _all_diagnostics(self) -> list[Diagnostic]:
        return [*self._builder.notes, *self._diagnostics]

    def _with_scores(
        self, rest: list[TextDelta], content: str
    ) -> tuple[list[TextDelta], tuple[TokenScore, ...] | None]:
        """Return the last deltas with their logprobs, and all the turn's logprobs."""
        response = self._attempt.response
        if not (self._scores and response.scores):
            return rest, None
        if content != "".join(response.content):
            message = "left out the upstream's logprobs, or the rest of them, since its text had to be changed"
            self._diagnostics.append(Diagnostic("field-ignored", message))
            return rest, None
        rest = self._scores.scored(rest, response.scores)
        # Only Chat has a place for scores that come with no text.
        return rest + (self._scores.rest(response.scores) if self.request.chat_fields else []), tuple(response.scores)

    def _new_attempt(self) -> ChatAttempt:
        has_looped = any(attempt.runaway for attempt in self._earlier_attempts)
        return ChatAttempt(
            self.request, self._rescue, LoopGuard(self.request, has_looped) if self._guards_loops else None
        )

    def _read_without_output(self, output: ChatOutput) -> Sequence[ReplyEvent]:
        """With a limit of 0 the upstream was asked for one token, which is neither sent nor counted."""
        if isinstance(output, Stopped):
            self._attempt.read(Stopped("length"))
        elif isinstance(output, UsageReport) and output.usage:
            usage = Usage(output.usage.prompt_tokens, output.usage.cached_tokens)
            self._attempt.read(structs.replace(output, usage=usage))
        return ()

    def _review(self) -> bool:
        """Return whether the upstream is to be asked again."""
        attempt = self._attempt
        output = attempt.output()
        reviewed = review(output, self.request, self._guards_loops)
        has_tokens_left = self._limit is None or self._paid_usage.completion_tokens < self._limit
        verdict = decide(reviewed.findings, output.stop, self._budget, has_tokens_left)
        if isinstance(verdict, Retry):
            self._prepare_to_ask_again(verdict, reviewed.calls)
            return True
        self._diagnostics += [
            *attempt.diagnostics,
            *(structs.replace(note, offset=None) for note in reviewed.diagnostics),
        ]
        if isinstance(verdict, Fail):
            raise verdict.error
        self._stop, self._calls = verdict.stop, reviewed.calls
        return False

    def _prepare_to_ask_again(self, retry: Retry, events: Sequence[CallEvent]) -> None:
        self._budget = self._budget.after(retry)
        calls, fault = [event.call for event in events], "; ".join(finding.message for finding in retry.findings)
        discarded = [note.text for note in self._attempt.diagnostics if note.kind == "broken-call"]
        discarded += [f"{call.name}({call.arguments})" for call in calls]
        message, is_a_stall = f"{fault}; the model was asked again", retry.findings[0].kind == "stall"
        if runaway := self._attempt.runaway:
            self._diagnostics.append(runaway.diagnostic("it was asked again"))
        else:
            self._diagnostics.append(Diagnostic("stall" if is_a_stall else "retry", message, "\n".join(discarded)))
        self._added_history += self._attempt.as_history(calls, fault)
        guesses = {finding.guess for finding in retry.findings if finding.guess}
        self._rescue = replace(self._rescue, confirmed={*self._rescue.confirmed, *guesses})
