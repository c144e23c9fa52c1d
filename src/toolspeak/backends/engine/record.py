"""A turn over an engine, as the recorder sees it."""

from msgspec.structs import replace

from toolspeak.backends.engine.prefix_cache import PreviousPrompt
from toolspeak.backends.engine.turn import EngineTurn
from toolspeak.conversation import Request
from toolspeak.events import CallEvent, Diagnostic, fold
from toolspeak.journal.record import AssistantTurn, Details, ImageNote, Problem, WrittenTurn
from toolspeak.prompt.inert import unmasked
from toolspeak.turns import repetition
from toolspeak.turns.progress import TurnProgress, TurnTexts, readable_tools


class TurnAccount:
    def __init__(self, turn: EngineTurn, precedent: PreviousPrompt | None) -> None:
        self._turn = turn
        self._precedent = precedent

    @property
    def request(self) -> Request:
        return self._turn.plan.request

    def standing(self) -> TurnProgress:
        turn, plan = self._turn, self._turn.plan
        was_cut_in_a_call = any(note.kind == "cut-call" for note in turn.diagnostics)
        is_in_a_call = was_cut_in_a_call or (not turn.finished and (turn.parser.holds_markup or turn.delivery.held))
        is_the_engines = not plan.settings.max_tokens and plan.model.facts.defaults.max_tokens
        return TurnProgress(
            usage=replace(turn.usage),
            writing="" if not turn.first_token_at else "call" if is_in_a_call else turn.parser.channel,
            first_token_at=turn.first_token_at,
            progress=turn.progress,
            knows_cache=turn.knows_cache,
            diagnostics=turn.diagnostics,
            finished=turn.finished,
            limit=plan.max_tokens,
            limit_of="client" if plan.request.max_tokens is not None else "engine" if is_the_engines else "gateway",
            context=plan.model.facts.context,
            temperature=plan.sampling["temperature"].value,
            cache_miss=self._cache_miss(),
        )

    def texts(self) -> TurnTexts:
        turn, plan = self._turn, self._turn.plan
        sent = turn.finished.message if turn.finished else fold(turn.delivery.sent, turn.stop)
        parsed, images = turn.parser.message or sent, plan.rendering.images.values()
        details = Details(
            format=plan.model.format_name,
            starts_in=plan.rendering.starts_in,
            stop=turn.stop,
            output=unmasked(turn.transcript.text),
            delivered=AssistantTurn(sent.reasoning, sent.content, sent.tool_calls),
            diagnostics=[replace(note, text=unmasked(note.text)) for note in turn.diagnostics],
            sampling=plan.sampling,
            images=[ImageNote(image.digest, image.media_type, len(image.data)) for image in images],
            attempts=[unmasked(text) for text in turn.transcript.before_each_cut],
        )
        calls = [event for event in turn.delivery.sent if isinstance(event, CallEvent)]
        own_calls = {event.call.id: turn.parser.calls[event.offset].own for event in calls}
        written = WrittenTurn(
            unmasked(parsed.reasoning), unmasked(parsed.content), sent.tool_calls, own_calls, plan.model.author
        )
        return TurnTexts(details, written, unmasked(plan.rendering.masked), readable_tools(plan.request))

    def close(self) -> None:
        turn = self._turn
        if not turn.parser.message:
            turn.diagnostics += turn.delivery.diagnostics
        if not any(note.kind == "loop" and note.text for note in turn.diagnostics):
            turn.diagnostics += repetition.repeated_text(turn.transcript.generated)
        if (miss := self._cache_miss()) and miss.kind == "run-rewritten":
            turn.diagnostics.append(Diagnostic("cache-miss", miss.cause))

    def _cache_miss(self) -> Problem | None:
        return self._precedent.miss(self._turn.usage) if self._precedent and self._turn.knows_cache else None
