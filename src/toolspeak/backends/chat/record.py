"""Puts the texts of a turn over an upstream into the form that the journal keeps."""

import json
from collections.abc import Sequence

from toolspeak.backends.chat.attempt import ChatAttempt
from toolspeak.backends.chat.fields import RequestFields
from toolspeak.backends.chat.providers import UpstreamProfile
from toolspeak.backends.chat.response import ChatResponse
from toolspeak.conversation import Request
from toolspeak.events import Diagnostic, Message
from toolspeak.formats import GENERIC, is_built_in, name_of
from toolspeak.formats.description import Format
from toolspeak.journal.record import AssistantTurn, Details, Setting

_SAMPLERS = ("temperature", "top_p", "top_k", "min_p", "seed")


def details_of(
    model: UpstreamProfile,
    attempts: Sequence[ChatAttempt],
    sent: Message,
    diagnostics: list[Diagnostic],
    sampling: dict[str, Setting],
) -> Details:
    response, text = attempts[-1].response, attempts[-1].text
    has_native_calls = any(attempt.response.calls.all for attempt in attempts)
    format = GENERIC if has_native_calls else text.format if text else model.format or GENERIC
    *earlier, last = [_as_one_text(attempt.response, format) for attempt in attempts]
    has_lone_closer = text and text.starts_in == "reasoning" and not response.reasoning
    return Details(
        format=format.name if is_built_in(format) else name_of(format),
        starts_in="reasoning" if has_lone_closer else "content",
        stop=response.stop or "length",
        output=last,
        delivered=AssistantTurn(sent.reasoning, sent.content, sent.tool_calls),
        diagnostics=diagnostics,
        sampling=sampling,
        attempts=earlier,
    )


def sampling_of(fields: RequestFields, request: Request) -> dict[str, Setting]:
    """Return the sampler settings that the upstream is sent, each with its source."""
    asked = request.sampling.chosen
    sent = {name: value for name, value in (fields.optional | fields.needed).items() if name in _SAMPLERS}
    return {name: Setting(value, "request" if asked.get(name) == value else "option") for name, value in sent.items()}


def _as_one_text(response: ChatResponse, format: Format) -> str:
    """Put the parts of an answer back into this format's markup, for people to read and for saved cases."""
    block, reasoning, content = format.reasoning, "".join(response.reasoning), "".join(response.content)
    closer = block.closing if content or response.calls.all else ""
    calls = (
        f'<tool_call>\n{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}\n</tool_call>'
        for call in response.calls.all
    )
    return (reasoning and block.opener + reasoning + closer) + content + "\n".join(calls)
