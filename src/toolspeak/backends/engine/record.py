"""Puts the texts of a turn over an engine into the form that the journal keeps."""

from collections.abc import Sequence

from msgspec.structs import replace

from toolspeak.backends.engine.plan import Plan
from toolspeak.backends.engine.prefix_cache import opening_of
from toolspeak.backends.engine.transcript import Transcript
from toolspeak.events import CallEvent, Diagnostic, Event, Message, Stop, fold
from toolspeak.journal.record import AssistantTurn, Details, ImageNote, WrittenTurn
from toolspeak.parsing.parser import StreamParser
from toolspeak.prompt.inert import unmasked
from toolspeak.prompt.own_turns import cue_of
from toolspeak.turns.progress import TurnTexts


def texts_of(
    plan: Plan,
    transcript: Transcript,
    parser: StreamParser,
    sent_events: Sequence[Event],
    stop: Stop,
    diagnostics: Sequence[Diagnostic],
) -> TurnTexts:
    sent = fold(sent_events, stop)
    details = Details(
        format=plan.model.format_name,
        starts_in=plan.rendering.starts_in,
        stop=stop,
        output=unmasked(transcript.text),
        delivered=AssistantTurn(sent.reasoning, sent.content, sent.tool_calls),
        diagnostics=[replace(note, text=unmasked(note.text)) for note in diagnostics],
        sampling=plan.sampling,
        images=[ImageNote(image.digest, image.media_type, len(image.data)) for image in plan.rendering.images.values()],
        attempts=[unmasked(text) for text in transcript.before_each_cut],
        opening=opening_of(plan),
    )
    parsed = parser.message or sent
    own_calls = {event.call.id: parser.calls[event.offset].own for event in sent_events if isinstance(event, CallEvent)}
    written = WrittenTurn(
        unmasked(parsed.reasoning), unmasked(parsed.content), sent.tool_calls, own_calls, plan.model.author
    )
    written.had_loop_break = any(note.kind == "loop-break" for note in diagnostics)
    if parser.message and _may_be_replayed(plan, parser.message, sent):
        text = cue_of(plan.rendering.masked, plan.model.format.reasoning) + details.output
        written.around_reasoning = text.split(written.reasoning, 1) if written.reasoning else [text]
    return TurnTexts(details, written, unmasked(plan.rendering.masked))


def _may_be_replayed(plan: Plan, parsed: Message, sent: Message) -> bool:
    """Whether the model may be shown its text as it stands. It would learn from a slip, so that is shown repaired."""
    is_sound = all(note.kind in ("draft", "quoted-call", "undeclared-tool") for note in parsed.diagnostics)
    gap, text = plan.model.renderer.traits.content_padding[1], parsed.content
    must_be_exact = plan.model.format.template.exact_before_calls and parsed.tool_calls and text.strip()
    has_wrong_gap = must_be_exact and text != text.rstrip() + gap
    return is_sound and not has_wrong_gap and len(parsed.tool_calls) == len(sent.tool_calls)
