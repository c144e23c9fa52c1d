"""Runs one turn.

There is one way to continue: generate again from the prompt plus the text so far, with the parser and the grammar in
the matching state. A prefill, the reasoning budget and a rewritten call are all that.
"""

import asyncio
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from msgspec import structs

from toolspeak.conversation import Finished, ReplyEvent, Request, Sampling, Started, Usage
from toolspeak.engines.protocol import Generation, GrammarRefusedError, Progress
from toolspeak.errors import ContextOverflowError, ModelError
from toolspeak.events import CallEvent, Diagnostic, Stop, fold
from toolspeak.grammar.constraint import Constraint
from toolspeak.grammar.turn import Start
from toolspeak.parsing.parser import StreamParser
from toolspeak.prompt.inert import segments
from toolspeak.turns import review
from toolspeak.turns.delivery import Delivery
from toolspeak.turns.model import ServedModel
from toolspeak.turns.transcript import Transcript

_KEPT_FOR_A_REQUIRED_CALL = 4096


@dataclass(frozen=True)
class TurnSettings:
    max_tokens: int = 32_768
    temperature: float | None = None
    retries: int = 2


@dataclass(frozen=True)
class _Attempt:
    start: Start | None
    """None: no grammar."""
    tight: bool = False
    """A second try at something, with a tighter grammar and fresh sampling."""


class Turn:
    def __init__(self, model: ServedModel, request: Request, settings: TurnSettings) -> None:
        """Render and compile. This is the slow part, and raises whatever is wrong with the request."""
        self._model = model
        self._request = request
        self._settings = settings
        self._rendering = rendering = model.renderer.render(request)
        self._transcript = Transcript(rendering.prefill)
        self._max_tokens = request.max_tokens or settings.max_tokens
        self._retries = 0
        self._use_grammar = True
        self._started = False
        self.usage = Usage()
        self.diagnostics = list(rendering.diagnostics)

        self._parser = self._new_parser()
        self._parser.feed(rendering.prefill)
        self._parser.finish("length")
        assert self._parser.message
        self._prefilled = self._parser.message
        self._attempt = _Attempt(self._first_start())
        compiled = self._constraint(self._attempt.start or "content").gbnf()
        self._loosened = compiled.loosened
        # An answer can be rewritten only if it has not gone out, so it is held when the grammar cannot vouch for it.
        self._holds_answer = "response_format" in self._loosened and not self._prefilled.content.strip()
        self._delivery = Delivery(request.stop, self._holds_answer)
        self._delivery.count_as_sent(self._prefilled.reasoning, self._prefilled.content)

    async def events(self) -> AsyncGenerator[ReplyEvent, None]:
        delivery, transcript = self._delivery, self._transcript
        closer, budget = self._model.family.calls[0].closer, self._reasoning_budget()
        while True:
            generation, progress = await self._generation(), Progress()
            parser = self._parser = self._new_parser()
            delivery.restart()
            replayed = parser.feed(transcript.text)
            over_budget, counted = False, 0
            try:
                async with aclosing(self._model.engine.generate(generation, progress)) as pieces:
                    async for piece in pieces:
                        if not self._started:
                            self._started = True
                            yield Started(Usage(progress.prompt_tokens, progress.cached_tokens))
                        if progress.special:
                            transcript.add_special(piece)
                        else:
                            transcript.pieces.append(piece)
                        if parser.channel == "reasoning":
                            self.usage.reasoning_tokens += progress.generated_tokens - counted
                        counted = progress.generated_tokens
                        events = parser.feed(piece)
                        if replayed:
                            events, replayed = replayed + events, []
                        for event in events:
                            for sent in delivery.accept(event):
                                yield sent
                        if progress.stop:
                            continue
                        # The real closer inside a string means a forgotten quote, whatever the grammar allows next.
                        call = parser.open_call
                        lost = call and (call.looping or (call.in_string and progress.control and piece == closer))
                        if lost or delivery.stop_string or parser.turn_ended_at is not None:
                            progress.stop = "eos"
                            break
                        if self.usage.reasoning_tokens >= budget and parser.channel == "reasoning":
                            over_budget = True
                            break
            except GrammarRefusedError as refusal:
                if not generation.grammar or progress.generated_tokens:
                    raise
                self._note("grammar-refused", f"{refusal}; going on without a grammar")
                self._use_grammar = False
                continue
            except ContextOverflowError:
                if not self._started:
                    raise
                progress.stop = "length"
            finally:
                self._count(progress)

            if over_budget and self._tokens_left:
                self._note("reasoning-budget", f"closed the reasoning after {self.usage.reasoning_tokens} tokens")
                self._close_reasoning()
                self._attempt, budget = _Attempt("content"), self._max_tokens
                continue
            stop = progress.stop or "length"
            for event in replayed + parser.finish(stop):
                for sent in delivery.accept(event):
                    yield sent
            if not self._resumes(stop):
                break

        calls = review.calls_to_deliver(delivery, self._request)
        for event in delivery.held:
            if isinstance(event, CallEvent) and event not in calls:
                self._note("extra-call", f"left out a call to {event.call.name}: one was allowed", event.call.arguments)
        for sent in delivery.release(calls):
            yield sent
        message = fold(delivery.sent, "eos" if delivery.stop_string else stop)
        yield Finished(structs.replace(message, diagnostics=self.diagnostics), self.usage, delivery.stop_string)

    def _resumes(self, stop: Stop) -> bool:
        """Review the attempt. Either set up another, or settle the turn; raise if it cannot be delivered."""
        delivery, message = self._delivery, self._parser.message
        assert message
        faults = review.call_faults(delivery, self._request, self._loosened)
        wanted = self._request.answer_format
        if wanted and not faults and not message.tool_calls and stop == "eos" and not delivery.stop_string:
            faults = review.answer_faults(message.content, self._parser.content_offset, wanted)
        can_go_on = stop == "eos" and self._tokens_left > 0

        if faults and can_go_on and self._retries < self._settings.retries:
            fault = faults[0]
            if fault.kind != "invalid-answer" or self._holds_answer:
                self._retries += 1
                self._notice_ignored_grammar(fault)
                discarded = self._transcript.cut(fault.offset)
                self._note("retry", f"{fault.message}; the model wrote it again", discarded, fault.offset)
                self._attempt = _Attempt("content" if fault.kind == "invalid-answer" else "call", tight=True)
                return True

        self.diagnostics += delivery.diagnostics
        self.diagnostics += [Diagnostic(f.kind, f.message, offset=f.offset) for f in faults if f.kind != "broken-call"]
        if fatal := next((fault for fault in faults if fault.fatal), None):
            raise ModelError(f"{fatal.message} (attempts: {self._retries + 1})")
        if self._request.tool_choice.mode == "required" and not message.tool_calls and stop == "eos":
            self._note("grammar-ignored", "a call was required, but the turn ended without one")
        return False

    def _notice_ignored_grammar(self, fault: review.Fault) -> None:
        in_content = fault.offset >= self._parser.content_offset and self._parser.channel == "content"
        if self._use_grammar and in_content and fault.tool and fault.tool not in self._loosened:
            self._note("grammar-ignored", "the model wrote what the grammar forbids; the engine may be ignoring it")

    def _close_reasoning(self) -> None:
        # Right before the closer, a drafted call would run and a backtick would quote it.
        if self._parser.holds_markup or self._transcript.text.endswith("`"):
            self._transcript.pieces.append(" …")
        self._transcript.add_markup(self._model.family.reasoning.ending)

    async def _generation(self) -> Generation:
        model, attempt = self._model, self._attempt
        markers = [marker for marker in model.family.markers if marker not in model.family.end_tokens]
        prompt = self._rendering.masked + self._transcript.for_prompt(model.renderer.mask, markers)
        parts, context = segments(prompt), model.facts.context
        # A busy engine reports an overflow only once it has a free slot. No token is shorter than a byte.
        if not self._started and context and len(prompt.encode(errors="replace")) + 1 >= context:
            tokens = await model.engine.count_tokens(parts)
            if tokens >= context:
                raise ContextOverflowError(tokens, context)
        grammar = None
        if attempt.start and self._use_grammar:
            constraint = replace(self._constraint(attempt.start), tight=attempt.tight)
            grammar = (await asyncio.to_thread(constraint.gbnf) if attempt.tight else constraint.gbnf()).text
        return Generation(parts, self._sampling(attempt.tight), self._tokens_left, grammar, markers)

    def _first_start(self) -> Start | None:
        if self._parser.channel == "reasoning":
            return "reasoning"
        if self._prefilled.content.strip():
            # No grammar can start in the middle of a JSON answer; it is checked at the end.
            return None if self._request.answer_format and self._request.tool_choice.mode != "required" else "content"
        return "opening" if self._rendering.may_reason and not self._rendering.prefill else "content"

    def _constraint(self, start: Start) -> Constraint:
        request = self._request
        answer = request.answer_format.schema if request.answer_format else None
        return Constraint(self._model.family, request.tools, request.tool_choice, start, answer)

    def _new_parser(self) -> StreamParser:
        request, rendering = self._request, self._rendering
        tools = () if request.tool_choice.mode == "none" else request.tools
        bare_calls = not request.answer_format and not rendering.prefill
        return StreamParser(self._model.family, tools, rendering.starts_in, bare_calls)

    def _sampling(self, again: bool) -> Sampling:
        vendor = self._rendering.sampling
        sampling = Sampling(temperature=self._settings.temperature).over(self._request.sampling.over(vendor))
        if not again:
            return sampling
        # A seeded request stays repeatable, though each attempt has a seed of its own.
        seeds = random.Random(None if sampling.seed is None else f"{sampling.seed} {self.usage.completion_tokens}")
        temperature = max(sampling.temperature or 0, vendor.temperature or 0)
        return structs.replace(sampling, temperature=temperature, seed=seeds.randrange(2**31))

    def _reasoning_budget(self) -> int:
        budget = self._request.thinking.budget or self._max_tokens
        if self._request.tool_choice.mode == "required":
            return min(budget, self._max_tokens - min(self._max_tokens // 2, _KEPT_FOR_A_REQUIRED_CALL))
        return budget

    def _count(self, progress: Progress) -> None:
        """The prompt is the client's, counted once; everything generated counts, discarded or not."""
        if not self.usage.prompt_tokens:
            self.usage.prompt_tokens, self.usage.cached_tokens = progress.prompt_tokens, progress.cached_tokens
        self.usage.completion_tokens += progress.generated_tokens

    @property
    def _tokens_left(self) -> int:
        return max(self._max_tokens - self.usage.completion_tokens, 0)

    def _note(self, kind: str, message: str, text: str = "", offset: int | None = None) -> None:
        self.diagnostics.append(Diagnostic(kind, message, text, offset))
