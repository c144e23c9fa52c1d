"""What is sent to an upstream, and what is changed when it refuses that.

Providers disagree on what a request must and must not hold, and say so only by refusing. A refusal costs nothing, so
where it names something that toolspeak is free to change, the request is sent again. What helped is remembered.
"""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from hashlib import sha256

from toolspeak.backends.chat.fields import LIMITS, fields_of
from toolspeak.backends.chat.history import HistoryWriter
from toolspeak.backends.chat.protocol import Json, UpstreamRefusedError
from toolspeak.backends.chat.providers import UpstreamModel
from toolspeak.conversation import ChatMessage, Request
from toolspeak.events import Diagnostic
from toolspeak.prompt.history import normalize
from toolspeak.prompt.images import with_images_settled
from toolspeak.turns.settings import TurnSettings

_MOST_CHANGES = 8
_MOST_REMEMBERED = 100
_NAMES_REASONING = re.compile(r"reasoning_content|'reasoning'|\"reasoning\"")
_WANTS_IT = re.compile(r"(?i)missing|must be|required|passed back")
_IS_BLIND = re.compile(r"(?i)(?=.*(image|vision|multimodal))(?=.*(support|unknown variant|mmproj))", re.DOTALL)
_DATA_URL = re.compile(r'"data:[\w/]+;base64,[\w+/=]*"')


class ChatRequestBuilder:
    def __init__(self, model: UpstreamModel, request: Request, settings: TurnSettings) -> None:
        self.fields = fields_of(request, settings, model.provider)
        self.notes: list[Diagnostic] = []
        """Of the request as it was last sent."""
        self.prompt = ""
        """The first attempt's tools and messages, one to a line, and with a hash for each image."""
        self._model = model
        self._request = request
        self._habits = deepcopy(model.habits)
        self._no_vision_reason = model.no_vision_reason
        self._changes = 0

    def body(self, later: Sequence[ChatMessage], spent: int) -> Json:
        """`later` are the faulty attempts and what the model was told of them."""
        request, model, notes = self._request, self._model, list(self._request.diagnostics)
        settled = with_images_settled(request.history, self._no_vision_reason, notes, model.upstream.takes_image_urls)
        history = normalize(settled)
        messages = HistoryWriter(self._habits, model.is_kimi, notes).messages([*history.entries, *later])
        if (prefill := history.prefill) and not later:
            flag = {"moonshot": {"partial": True}, "deepseek": {"prefix": True}}.get(model.provider, {})
            thought = {"reasoning_content": prefill.reasoning} if prefill.reasoning else {}
            speaker = {"name": prefill.speaker} if prefill.speaker else {}
            messages.append({"role": "assistant", "content": prefill.content, **thought, **speaker, **flag})
        choice = request.tool_choice
        is_narrowed = len(choice.names) > 1 or (choice.names and choice.mode == "auto")
        offered = choice.among(request.tools) if is_narrowed else request.tools
        tools = [{"type": "function", "function": tool.function} for tool in offered]

        fields = self._optional() | self.fields.needed
        fields |= {name: max(fields[name] - spent, 1) for name in LIMITS if name in fields}
        if ignored := [*(self.fields.optional.keys() - fields.keys()), *model.upstream.ignored(fields)]:
            names = ", ".join(sorted(name[:100] for name in ignored)[:50])
            notes.append(Diagnostic("field-ignored", f"left out fields that the upstream does not take: {names}"))
        if not later:
            self.notes = [*notes, *history.diagnostics]
            lines = "".join(json.dumps(part, ensure_ascii=False) + "\n" for part in (*tools, *messages))
            self.prompt = _DATA_URL.sub(lambda url: f'"sha256:{sha256(url[0].encode()).hexdigest()}"', lines)
        return {**fields, "model": model.id, "messages": messages, **({"tools": tools} if tools else {})}

    def can_do_otherwise(self, refusal: UpstreamRefusedError) -> bool:
        """If so, the next body is another."""
        habits, said = self._habits, refusal.said
        before = deepcopy(habits), self._no_vision_reason
        if _NAMES_REASONING.search(said) and _WANTS_IT.search(said):
            habits.needs_reasoning, habits.needs_words = True, habits.needs_reasoning
        elif named := [item for item in self._optional().items() if re.search(rf"\b{re.escape(item[0])}\b", said)]:
            habits.refused |= {(name, repr(value)) for name, value in named}
        elif _NAMES_REASONING.search(said):
            habits.reasoning_field, habits.needs_reasoning = None, False
        elif _IS_BLIND.match(said) and '"image_url"' in self.prompt:
            self._no_vision_reason = "the upstream refused it"
        self._changes += 1
        return (habits, self._no_vision_reason) != before and self._changes <= _MOST_CHANGES

    def was_accepted(self) -> None:
        if self._changes and len(self._habits.refused) <= _MOST_REMEMBERED:
            vars(self._model.habits).update(vars(deepcopy(self._habits)))

    def _optional(self) -> Json:
        optional = self.fields.optional
        return {name: value for name, value in optional.items() if (name, repr(value)) not in self._habits.refused}
