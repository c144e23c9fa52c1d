"""Decides what happens in one turn over an upstream. Like `turns.turn` it does no I/O:

    while body := turn.next_body():
        ... turn.read(piece) for each of the upstream's, which also fills in turn.answer
        ... or turn.recover(error)
        turn.end_attempt()
    turn.conclude()

Nothing can be continued from a prefix here. A faulty attempt becomes history, and the model is told its fault.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from toolspeak.backends.chat.attempt import Attempt, judged
from toolspeak.backends.chat.extraction import Rescue, Rescued
from toolspeak.backends.chat.gate import Gate, markers_of
from toolspeak.backends.chat.protocol import ChatResponse, Json, UnreadableCallError, UpstreamRefusedError
from toolspeak.backends.chat.providers import UpstreamModel
from toolspeak.backends.chat.request import ChatRequestBuilder
from toolspeak.backends.chat.retry_filter import RetryFilter
from toolspeak.conversation import ChatMessage, Finished, ReplyEvent, Request, Started, Usage
from toolspeak.errors import ModelError, StalledError
from toolspeak.events import CallEvent, ContentDelta, Diagnostic, DiagnosticKind, TextDelta, fold
from toolspeak.formats import FORMATS
from toolspeak.turns import repetition, review
from toolspeak.turns.progress import measured_timings
from toolspeak.turns.settings import TurnSettings

_BUILT_IN = tuple(FORMATS.values())


class ChatTurn:
    def __init__(self, model: UpstreamModel, request: Request, settings: TurnSettings) -> None:
        self.model = model
        self.request = request
        self.limit = request.max_tokens or settings.max_tokens
        self.question = ChatRequestBuilder(model, request, settings)
        self.outgoing = RetryFilter()
        self.notes = repetition.repeated_calls(request.history)
        self.answers: list[ChatResponse] = []
        self.attempt: Attempt | None = None
        """The last one, once it has ended."""
        self.finished: Finished | None = None
        self.first_token_at: float | None = None
        self._began_at = time.time()
        self._retries = settings.retries
        self._later: list[ChatMessage] = []
        self._is_over = False
        self._has_started = False
        self._unreadable = ""
        tools = () if request.tool_choice.mode == "none" else request.tools
        self._rescue = Rescue(
            model.format, tools, bool(tools) and not (request.answer_format or request.answer_grammar)
        )

    @property
    def answer(self) -> ChatResponse:
        return self.answers[-1]

    @property
    def usage(self) -> Usage:
        """Of all attempts, since each is paid for."""
        each = (structs.astuple(answer.usage or Usage(0, 0, answer.events)) for answer in self.answers)
        return Usage(*map(sum, zip(*each, strict=True)))

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.question.notes, *self.notes]

    def next_body(self) -> Json | None:
        if self._is_over:
            return None
        markers = markers_of((self.model.format,) if self.model.format else _BUILT_IN)
        self._thoughts, self._content = Gate(markers, "reasoning"), Gate(markers, "content", self._rescue.bare_calls)
        self.outgoing.next_attempt()
        body = self.question.body(self._later, self.usage.completion_tokens)
        self.answers.append(ChatResponse())
        self.attempt, self._unreadable = None, ""
        return body

    def read(self, piece: TextDelta | None) -> Sequence[ReplyEvent]:
        passed: Sequence[TextDelta] = ()
        if isinstance(piece, ContentDelta):
            passed = self._content.passed(piece)
            # An answer that has a format to fit may have to be asked for again.
            if self.request.answer_format:
                passed = [event for event in passed if not isinstance(event, ContentDelta)]
        elif piece:
            passed = self._thoughts.passed(piece)
        passed = self.outgoing.live(passed) if self.request.reporting.stream else ()
        if self.first_token_at:
            return passed
        if (piece and piece.text) or self.answer.calls:
            self.first_token_at = time.time()
        return [*self._started(), *passed]

    def recover(self, error: UpstreamRefusedError | UnreadableCallError) -> None:
        """Raises if the turn cannot go on."""
        if isinstance(error, UnreadableCallError):
            self.answer.stop, self.answer.calls, self._unreadable = "eos", [], str(error)
        elif self.answer.events or not self.question.can_do_otherwise(error):
            raise error
        else:
            self.answers.pop()

    def end_attempt(self) -> None:
        """This parses and checks, which may be slow. Raises if the turn can be neither delivered nor put right."""
        if len(self.answers) <= self._times_asked_again:
            return  # The request was refused, and is sent again in another form.
        self.question.was_accepted()
        answer = self.answer
        if answer.reasoning_field and self.model.habits.reasoning_field:
            self.model.habits.reasoning_field = answer.reasoning_field
        attempt = self.attempt = judged(answer, self._text_of(answer), self.request)
        if self._unreadable:
            attempt.findings = [review.broken_call(f"the upstream could not read it ({self._unreadable})", 0)]
        faults = [finding.message for finding in attempt.findings if finding.kind != "unchecked"]
        if attempt.is_stalled:
            faults = ["it ended with no answer and no call"]
        has_tokens_left = not self.limit or self.usage.completion_tokens < self.limit
        if faults and attempt.stop == "eos" and has_tokens_left and self._times_asked_again < self._retries:
            self._ask_again(attempt, "; ".join(faults))
        else:
            self._settle(attempt)

    def conclude(self) -> list[ReplyEvent]:
        attempt, usage, now = self.attempt, self.usage, time.time()
        assert attempt
        events: list[TextDelta | CallEvent] = [*self.outgoing.rest(attempt.text, bool(attempt.calls))]
        calls = [CallEvent(call, 0) for call in attempt.calls]
        message = structs.replace(fold([*self.outgoing.sent, *calls], attempt.stop), diagnostics=self.diagnostics)
        first_token_at = self.first_token_at or now
        timings = measured_timings(usage, first_token_at - self._began_at, now - first_token_at)
        self.finished = Finished(message, usage, timings=timings | (self.answer.timings if not self._later else {}))
        return [*self._started(), *events, *calls, self.finished]

    @property
    def _times_asked_again(self) -> int:
        return sum(entry.role == "assistant" for entry in self._later)

    def _started(self) -> list[Started]:
        had_started, self._has_started = self._has_started, True
        return [] if had_started else [Started(Usage())]

    def _text_of(self, answer: ChatResponse) -> Rescued:
        assert answer.stop
        reasoning, content = "".join(answer.reasoning), "".join(answer.content)
        if self._content.saw_markup or (self._thoughts.saw_markup and not content.strip()) or answer.stop == "length":
            return self._rescue.read(reasoning, content, answer.stop, bool(answer.calls))
        return Rescued(reasoning, content)

    def _ask_again(self, attempt: Attempt, fault: str) -> None:
        faulty = [note.text for note in attempt.notes if note.kind == "broken-call"]
        faulty += [f"{call.name}({call.arguments})" for call in attempt.calls]
        kind: DiagnosticKind = "stall" if attempt.is_stalled else "retry"
        self.notes.append(Diagnostic(kind, f"{fault}; the model was asked again", "\n".join(faulty)))
        self._later += attempt.told(fault)
        guesses = {finding.guess for finding in attempt.findings if finding.guess}
        self._rescue = replace(self._rescue, confirmed={*self._rescue.confirmed, *guesses})

    def _settle(self, attempt: Attempt) -> None:
        self._is_over, attempts = True, self._times_asked_again + 1
        self.notes += attempt.notes
        for finding in attempt.findings:
            if finding.kind in ("invalid-call", "invalid-answer", "unchecked"):
                self.notes.append(Diagnostic(finding.kind, finding.message))
        if fatal := next((finding for finding in attempt.findings if finding.fatal), None):
            raise ModelError(f"{fatal.message} (attempts: {attempts})")
        if attempt.is_stalled:
            # An empty reply makes agents exit as if they were done; an error makes them ask again.
            raise StalledError(f"the turn ended with no answer and no call (attempts: {attempts})")
