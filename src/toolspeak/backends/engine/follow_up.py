"""The prompt that comes after an answer.

Most templates drop a run's reasoning once the user has spoken again. The engine's cache then differs from the prompt at
the run's first step, and everything after that is read again. But all except the user's words is known in advance.
"""

from msgspec.structs import replace

from toolspeak.backends.engine.plan import Plan
from toolspeak.backends.engine.protocol import Generation
from toolspeak.backends.engine.turn import EngineTurn
from toolspeak.conversation import ChatMessage, Sampling
from toolspeak.errors import RequestError
from toolspeak.events import new_id
from toolspeak.prompt.inert import segments_and_images, unmasked
from toolspeak.prompt.renderer import Rendering

LARGE_MISS = 1000
"""In tokens."""


def warming(turn: EngineTurn) -> Generation | None:
    """Reads all that a follow-up to this answer will begin with. None if the engine has that already."""
    plan, message, words = turn.plan, turn.parser.message, new_id()
    assert message
    history = plan.request.history[:-1] if plan.rendering.prefill else plan.request.history
    answer = ChatMessage("assistant", (unmasked(message.content),), unmasked(message.reasoning))
    if not (rendering := _rendered(plan, (*history, answer, ChatMessage("user", (words,))))):
        return None
    # A space would be part of the user's first token.
    known = rendering.masked.partition(words)[0].rstrip(" ")
    cached = plan.rendering.masked + turn.transcript.text[: turn.parser.turn_ended_at]
    if unmasked(known).startswith(unmasked(cached).rstrip()):
        return None
    return Generation(segments_and_images(known, rendering.images), Sampling(), 1, None, (), own_fields=plan.own_fields)


def template_rewrote(plan: Plan, earlier_prompt: str) -> bool:
    """Whether the history up to the last answer is what it was, so that only the user's new message changed it."""
    history = plan.request.history
    answers = [index for index, entry in enumerate(history) if entry.role == "assistant"]
    if not answers or not any(entry.role == "user" for entry in history[answers[-1] :]):
        return False
    before = _rendered(plan, history[: answers[-1]])
    return before is not None and unmasked(before.masked) == earlier_prompt


def _rendered(plan: Plan, history: tuple[ChatMessage, ...]) -> Rendering | None:
    try:
        request = replace(plan.request, history=history)
        return plan.model.renderer_for(request).render(request, plan.model.no_vision_reason)
    except RequestError:
        return None
