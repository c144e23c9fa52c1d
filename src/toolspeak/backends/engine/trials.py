"""Gives a model one chance to move on, when its turn is sound but would stop or circle the agent's run.

- A turn that ends on a colon with no call is continued there, and may not end at once. The trial is taken if the model
  opens a call after nothing but whitespace.
- A turn that makes the next call of a stuck run is continued from before that call, with its tool barred. The trial is
  taken if the model calls another tool, or answers.

Nothing of a trial reaches the client while it runs, and no word is added to the prompt. If it is not taken, or if
anything in it is faulty, the turn is delivered exactly as it was.
"""

import re
from collections.abc import Sequence

from toolspeak.backends.engine.attempt import EngineAttempt
from toolspeak.backends.engine.plan import AttemptOptions, Plan
from toolspeak.backends.engine.protocol import Ended, EngineOutput, Piece
from toolspeak.backends.engine.transcript import Transcript
from toolspeak.events import CallEvent, Diagnostic, DiagnosticKind, Stop, TextDelta
from toolspeak.syntax.label import any_of
from toolspeak.syntax.turns.blocks.part import Blocks
from toolspeak.text import shared_length
from toolspeak.turns import review
from toolspeak.turns.loop_guard import LoopGuard, ends_in_runaway_calls
from toolspeak.turns.repetition import are_all_alike

_MOST_WHITESPACE = 8
"""How many characters of whitespace may come before the announced call."""
_FAULTS = ("broken-call", "cut-call", "unread-call", "guess", *review.STALLS)


class Trial:
    def __init__(self, plan: Plan, kind: DiagnosticKind, start: Transcript, options: AttemptOptions) -> None:
        """`start` is the text that the model goes on from."""
        self.kind = kind
        self.start = start
        self.options = options
        self.outputs: list[EngineOutput] = []
        self.generated = 0
        self.is_listening = True
        self._plan = plan
        self._parser = plan.new_parser()
        self._parser.feed(start.text)
        self._guard = LoopGuard(plan.request, has_looped=True)
        self._stop: Stop | None = None
        self._calls: list[CallEvent] = []
        self._added = ""
        """The text that the model has added before any call."""

    @property
    def written(self) -> str:
        return "".join(output.text for output in self.outputs if isinstance(output, Piece))

    def receive(self, output: EngineOutput) -> None:
        self.outputs.append(output)
        if isinstance(output, Piece):
            self.generated = output.generated
            self._read(self._parser.feed(output.text))
        elif isinstance(output, Ended):
            self.generated, self._stop = output.generated, output.stop
            self._read(self._parser.finish(output.stop))
        call = self._parser.open_call
        is_lost = self._guard.runaway or (call and call.looping) or ends_in_runaway_calls(self._calls)
        self.is_listening = not (self._stop or is_lost or self._has_strayed or self._parser.turn_ended_at is not None)

    def has_moved_on(self) -> bool:
        """Whether the trial is to be taken. This checks its calls, which may be slow."""
        message, barred = self._parser.message, self.options.barred_tools
        if not message or self._stop != "eos" or self._has_strayed:
            return False
        if any(note.kind in _FAULTS for note in message.diagnostics):
            return False
        if self._calls:
            allowed = {name: tool for name, tool in self._plan.request.allowed_tools.items() if name not in barred}
            return not any(review.check_call(event, allowed) for event in self._calls)
        # A model that is denied its call may spell it out in some other way, which is no answer.
        is_a_call_in_disguise = any(re.search(rf"{re.escape(name)}\W{{0,3}}[({{<,]", self._added) for name in barred)
        may_answer = barred and self._plan.request.tool_choice.mode == "auto"
        return bool(may_answer and self._added.strip()) and not is_a_call_in_disguise

    @property
    def _has_strayed(self) -> bool:
        return self.kind == "announcement" and bool(self._added.strip() or len(self._added) > _MOST_WHITESPACE)

    def _read(self, events: Sequence[object]) -> None:
        for event in events:
            if isinstance(event, CallEvent):
                self._calls.append(event)
            elif isinstance(event, TextDelta):
                self._guard.add(event)
                self._added += "" if self._calls else event.text


def trial_for(plan: Plan, transcript: Transcript, attempt: EngineAttempt, reviewed: review.Review) -> Trial | None:
    """Return the trial that a turn calls for, if any. The turn could be delivered as it is."""
    format, request, text = plan.model.format, plan.request, transcript.text
    if any(note.kind == "announcement" for note in reviewed.diagnostics):
        if not format.markup.openers:  # A call with no marker is known only at the start of a message.
            return None
        text = text[: attempt.parser.turn_ended_at]
        closer = format.turn.closer.strip() if isinstance(format.turn, Blocks) else ""
        end = len(text.rstrip()) - len(closer) if closer and text.rstrip().endswith(closer) else len(text)
        return Trial(plan, "announcement", transcript.up_to(end), AttemptOptions("unfinished"))
    calls, choice = [event.call for event in reviewed.calls], request.tool_choice
    if not (calls and are_all_alike(calls, plan.loop_calls)):
        return None
    barred = tuple(dict.fromkeys(call.name for call in calls))
    if choice.mode == "required" and request.allowed_tools.keys() <= set(barred):
        return None
    first = reviewed.calls[0]
    wrapper = re.search(rf"{any_of(format.call_list.openers)}[\s\[]*\Z", text[: first.offset])
    start = transcript.up_to(wrapper.start() if wrapper and format.call_list.openers else first.offset)
    if first.channel == "reasoning":
        start.add_markup(format.reasoning.closing)
    has_text = isinstance(format.turn, Blocks) and attempt.delivery.sent.has_answer and not request.answer_format
    return Trial(
        plan, "loop-break", start, AttemptOptions("unfinished" if has_text else "stalled", barred_tools=barred)
    )


def outcome_of(trial: Trial, is_taken: bool, original: str) -> Diagnostic:
    """Report a trial. The diagnostic keeps the text that was discarded, whether that is the trial's or the turn's."""
    if trial.kind == "announcement":
        tried = "the turn ended on a colon, so it was continued"
        then = "and the model made its call" if is_taken else "but the model made no sound call"
    else:
        tried = f"the model was repeating its call to {', '.join(trial.options.barred_tools)}, so that was barred"
        then = "and it moved on" if is_taken else "but it found no other step"
    discarded = original[shared_length(original, trial.start.text) :] if is_taken else trial.written
    return Diagnostic(trial.kind, f"{tried}, {then}", discarded)
