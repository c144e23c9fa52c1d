"""Everything that a request fixes about its turn, and how each attempt at the turn is put to the engine."""

import random
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import structs

from toolspeak.backends.engine.adapters.request_fields import own_fields
from toolspeak.backends.engine.defaults import advised_sampling, choose_sampling, output_limit, with_thinking_defaults
from toolspeak.backends.engine.delivery.filters import Layout, StopStrings
from toolspeak.backends.engine.profile import ModelProfile
from toolspeak.backends.engine.protocol import Generation
from toolspeak.backends.engine.transcript import Transcript
from toolspeak.conversation import Planned, Request, Sampling, ToolChoice
from toolspeak.errors import RequestError
from toolspeak.events import Diagnostic
from toolspeak.grammar.constraint import Constraint
from toolspeak.grammar.structural_tag import structural_tag
from toolspeak.grammar.turn_shape import Start
from toolspeak.parsing.calls import Guess
from toolspeak.parsing.parser import StreamParser
from toolspeak.turns.repetition import next_calls_of_a_stuck_run
from toolspeak.turns.settings import TurnSettings

_KEPT_FOR_A_REQUIRED_CALL = 4096
_RETRY_TEMPERATURE = 0.7
"""The least temperature of a retry, for a model whose vendor advises none."""


@dataclass(frozen=True)
class AttemptOptions:
    start: Start | None
    """Where in the turn the grammar begins. With None, no grammar is used."""
    tight: bool = False
    resample: bool = False
    """The model has failed at this point before, and would fail again with the same seed and a low temperature."""
    least_temperature: float = 0
    nudge: bool = False
    """Ask for just one token, which is not allowed to end the turn."""
    after_a_runaway: bool = False
    """The answer has repeated itself and has been cut back. What follows is held, in case it does so again."""
    barred_tools: tuple[str, ...] = ()
    alone: bool = False
    may_use_cache: bool = True
    """These two are passed on in the `Generation`."""


class Plan:
    def __init__(self, model: ModelProfile, request: Request, settings: TurnSettings) -> None:
        """Render the prompt and compile the schemas.

        This is the slow part, and it raises what is wrong with the request.
        """
        StopStrings(request.stop)
        self.model = model
        self.request = request = with_thinking_defaults(request, model, settings)
        self.settings = settings
        self.loop_calls = next_calls_of_a_stuck_run(request.history) if settings.break_loops else ()
        """The calls that would continue a loop. They may have to be taken back, so no call of this turn is live."""
        may_be_live = request.reporting.stream and not (request.reporting.whole_calls or self.loop_calls)
        self.is_live = settings.live_arguments and may_be_live
        self.guards_loops = settings.guards_loops(request)
        self.rendering = model.renderer_for(request).render(request, model.no_vision_reason)
        if request.reporting.token_ids and self.rendering.images:
            raise RequestError("return_token_ids cannot be exact for a prompt with images, which are not tokens")
        self.max_tokens = output_limit(model, settings) if request.max_tokens is None else request.max_tokens
        self.sampling = choose_sampling(model, settings, request.sampling, self.rendering.may_reason)
        self.own_fields = own_fields(request.other_fields, model.facts.request_fields)
        self.diagnostics = list(self.rendering.diagnostics)
        if ignored := [name[:100] for name in request.other_fields if name not in self.own_fields]:
            message = f"ignored fields that toolspeak has no use for and does not pass on: {', '.join(ignored[:50])}"
            self.diagnostics.append(Diagnostic("field-ignored", message))

        parser = self.new_parser()
        parser.feed(self.rendering.prefill)
        parser.finish("length")
        assert parser.message
        self.prefilled = parser.message
        if request.answer_grammar and self.prefilled.content.strip():
            raise RequestError(
                "a grammar applies to the whole answer, so it cannot continue a last message from the assistant"
            )
        self.first_attempt = AttemptOptions(
            "reasoning" if parser.channel == "reasoning" else self._start_outside_reasoning()
        )
        compiled = self._constraint(AttemptOptions(self.first_attempt.start or "content")).schema_rules()
        self.shortfalls = compiled.tools
        # An answer can be rewritten only if it has not gone out, so it is held when the grammar cannot vouch for it.
        self.holds_answer = bool(compiled.answer) and not self.prefilled.content.strip()

    @property
    def planned(self) -> Planned:
        if self.first_attempt.start in ("opening", "reasoning"):
            return Planned("reasoning")
        return Planned("call" if self.request.tool_choice.mode == "required" else "content")

    @property
    def limit_of(self) -> Literal["client", "gateway", "engine"]:
        """Who set the output limit."""
        if self.request.max_tokens is not None:
            return "client"
        return "engine" if self.model.facts.defaults.max_tokens and not self.settings.max_tokens else "gateway"

    @property
    def reasoning_budget(self) -> int:
        budget = self.request.thinking.budget or self.max_tokens
        if self.request.tool_choice.mode == "required":
            return min(budget, self.max_tokens - min(self.max_tokens // 2, _KEPT_FOR_A_REQUIRED_CALL))
        return budget

    @property
    def has_fields_for_the_engine(self) -> bool:
        """Whether the client has set a field that only the engine can find fault with."""
        request = self.request
        return bool(self.own_fields or request.sampling.chosen or request.reporting.logprobs is not None)

    def new_parser(self, confirmed: Collection[Guess] = ()) -> StreamParser:
        request, rendering = self.request, self.rendering
        tools = request.recognized_tools
        bare_calls = not (request.answer_format or request.answer_grammar or rendering.prefill)
        return StreamParser(self.model.format, tools, rendering.starts_in, bare_calls, confirmed, self.is_live)

    def new_layout(self) -> Layout:
        if not self.rendering.may_reason:
            return Layout(self.prefilled)
        traits, block = self.model.renderer_for(self.request).traits, self.model.format.reasoning
        around_reasoning = "\n" in "".join(traits.reasoning_padding) or block.closing.startswith("\n")
        after_closer = block.after_closer if block.after_closer.isspace() else ""
        return Layout(self.prefilled, around_reasoning, traits.content_padding[0] or after_closer)

    def generation(self, transcript: Transcript, attempt: AttemptOptions, spent: int, with_grammar: bool) -> Generation:
        return Generation(
            self.rendering.parts(transcript.for_prompt(self.model.renderer.token_mask)),
            self._sampling(attempt, spent),
            1 if attempt.nudge else max(self.max_tokens - spent, 1),
            self._grammar(attempt) if attempt.start and with_grammar and not self.request.ignore_eos else None,
            self.model.format.spelled_out,
            first_token_may_end=not attempt.nudge,
            ignore_eos=self.request.ignore_eos,
            logprobs=self.request.reporting.logprobs,
            own_fields=self.own_fields,
            alone=attempt.alone,
            may_use_cache=attempt.may_use_cache,
            wants_ids=self.request.reporting.token_ids,
        )

    def _start_outside_reasoning(self) -> Start | None:
        if self.prefilled.content.strip():
            # No grammar can start in the middle of a JSON answer; it is checked at the end.
            return None if self.request.answer_format and self.request.tool_choice.mode != "required" else "answer"
        return "opening" if self.rendering.may_reason and not self.rendering.prefill else "content"

    def _grammar(self, attempt: AttemptOptions) -> str | None:
        constraint = self._constraint(attempt)
        return structural_tag(constraint) if constraint.lean else constraint.gbnf()

    def _constraint(self, attempt: AttemptOptions) -> Constraint:
        assert attempt.start
        request = self.request
        answer = request.answer_format.schema if request.answer_format else request.answer_grammar or None
        format, lean = self.model.format, self.model.facts.grammar_language == "structural_tag"
        choice = request.tool_choice
        if attempt.barred_tools:
            others = tuple(name for name in request.allowed_tools if name not in attempt.barred_tools)
            choice = structs.replace(choice, names=others) if others else ToolChoice("none")
        if choice.mode == "auto" and not answer and attempt.start not in ("call", "calls"):
            # A model that is denied the marker of a second call writes the rest of it as its answer.
            choice = structs.replace(choice, parallel=True)
        return Constraint(format, request.tools, choice, attempt.start, answer, attempt.tight, lean)

    def _sampling(self, attempt: AttemptOptions, spent: int) -> Sampling:
        told: dict[str, Any] = {
            name: chosen.value for name, chosen in self.sampling.items() if chosen.source != "neutral"
        }
        sampling = Sampling(**told, logit_bias=self.request.sampling.logit_bias)
        if not attempt.resample:
            return sampling
        # A seeded request stays repeatable, though each attempt has a seed of its own.
        seeds = random.Random(None if sampling.seed is None else f"{sampling.seed} {spent}")
        advised = advised_sampling(self.model, self.rendering.may_reason).temperature or _RETRY_TEMPERATURE
        temperature = max(self.sampling["temperature"].value, advised, attempt.least_temperature)
        return structs.replace(sampling, temperature=temperature, seed=seeds.randrange(2**31))
