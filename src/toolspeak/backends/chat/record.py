"""A turn over an upstream, as the recorder sees it."""

import json

from toolspeak.backends.chat.protocol import ChatResponse
from toolspeak.backends.chat.turn import ChatTurn
from toolspeak.conversation import Request
from toolspeak.events import fold
from toolspeak.formats import GENERIC, is_built_in, name_of
from toolspeak.formats.description import Format
from toolspeak.journal.record import AssistantTurn, Details, Setting, WrittenTurn
from toolspeak.turns.progress import TurnProgress, TurnTexts, readable_tools

_SAMPLERS = ("temperature", "top_p", "top_k", "min_p", "seed")


class UpstreamAccount:
    def __init__(self, turn: ChatTurn) -> None:
        self._turn = turn

    @property
    def request(self) -> Request:
        return self._turn.request

    def standing(self) -> TurnProgress:
        turn = self._turn
        answer = turn.answers[-1] if turn.answers else ChatResponse()
        is_in_a_call = answer.calls or any(note.kind == "cut-call" for note in turn.notes)
        has_reached_the_limit = turn.limit and turn.usage.completion_tokens >= turn.limit * 0.9
        temperature = self._sampling().get("temperature")
        return TurnProgress(
            usage=turn.usage,
            writing="call"
            if is_in_a_call
            else "content"
            if any(answer.content)
            else "reasoning"
            if answer.reasoning
            else "",
            first_token_at=turn.first_token_at,
            knows_cache=answer.knows_cache,
            diagnostics=turn.diagnostics,
            finished=turn.finished,
            limit=turn.limit,
            limit_of="engine" if not has_reached_the_limit else "client" if turn.request.max_tokens else "gateway",
            context=turn.model.context,
            temperature=temperature.value if temperature else None,
        )

    def texts(self) -> TurnTexts:
        turn, attempt = self._turn, self._turn.attempt
        sent = turn.finished.message if turn.finished else fold(turn.outgoing.sent, "eos")
        has_native_calls = any(answer.calls for answer in turn.answers)
        format = GENERIC if has_native_calls else attempt.text.format if attempt else turn.model.format or GENERIC
        *earlier, last = [_as_one_text(answer, format) for answer in turn.answers] or [""]
        has_lone_closer = attempt and attempt.text.starts_in == "reasoning" and not turn.answer.reasoning
        details = Details(
            format=format.name if is_built_in(format) else name_of(format),
            starts_in="reasoning" if has_lone_closer else "content",
            stop=attempt.stop if attempt else "length",
            output=last,
            delivered=AssistantTurn(sent.reasoning, sent.content, sent.tool_calls),
            diagnostics=turn.diagnostics,
            sampling=self._sampling(),
            attempts=earlier,
        )
        own_calls, own_fields = (attempt.own_calls, attempt.own_fields) if attempt else ({}, {})
        written = WrittenTurn(sent.reasoning, sent.content, sent.tool_calls, own_calls, turn.model.author, own_fields)
        return TurnTexts(details, written, turn.question.prompt, readable_tools(turn.request))

    def close(self) -> None:
        """Its diagnostics are whole at all times."""

    def _sampling(self) -> dict[str, Setting]:
        fields, asked = self._turn.question.fields, self.request.sampling.chosen
        sent = {name: value for name, value in (fields.optional | fields.needed).items() if name in _SAMPLERS}
        return {
            name: Setting(value, "request" if asked.get(name) == value else "option") for name, value in sent.items()
        }


def _as_one_text(answer: ChatResponse, format: Format) -> str:
    """For people and for cases: what the upstream took apart is put back into this format's markup."""
    block, reasoning, content = format.reasoning, "".join(answer.reasoning), "".join(answer.content)
    closer = block.closing if content or answer.calls else ""
    calls = (
        f'<tool_call>\n{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}\n</tool_call>'
        for call in answer.calls
    )
    return (reasoning and block.opener + reasoning + closer) + content + "\n".join(calls)
