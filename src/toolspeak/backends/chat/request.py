"""Builds the requests to an upstream, and changes them when the upstream refuses one.

Providers disagree on what a request must and must not hold, and say so only by refusing. A refusal costs nothing, so if
it names something that toolspeak is free to change, the request is sent again. What helped is remembered.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

from toolspeak.backends.chat.fields import LIMITS, fields_of
from toolspeak.backends.chat.history import HistoryWriter
from toolspeak.backends.chat.protocol import Json, Upstream, UpstreamRefusedError
from toolspeak.backends.chat.providers import Quirks, UpstreamProfile
from toolspeak.conversation import ChatMessage, Request
from toolspeak.events import Diagnostic
from toolspeak.prompt.history import normalize
from toolspeak.prompt.images import with_images_settled
from toolspeak.turns.settings import TurnSettings

_MOST_CHANGES = 8
_NAMES_REASONING = re.compile(r"reasoning_content|'reasoning'|\"reasoning\"")
_WANTS_IT = re.compile(r"(?i)missing|must be|required|passed back")
_HAS_NO_VISION = re.compile(r"(?i)(?=.*(image|vision|multimodal))(?=.*(support|unknown variant|mmproj))", re.DOTALL)
_DATA_URL = re.compile(r'"data:[\w/]+;base64,[\w+/=]*"')


class ChatRequestBuilder:
    def __init__(
        self, model: UpstreamProfile, upstream: Upstream, quirks: Quirks, request: Request, settings: TurnSettings
    ) -> None:
        self.quirks = quirks
        self.fields = fields_of(request, settings, model.provider)
        self.notes: list[Diagnostic] = []
        """The diagnostics of the first attempt's request, as it was last sent."""
        self.prompt = ""
        """The first attempt's tools and messages for the journal, one to a line, with a hash in place of each image."""
        self._model = model
        self._request = request
        self._upstream = upstream
        self._no_vision_reason = model.no_vision_reason
        self._changes = 0

    def body(self, later: Sequence[ChatMessage], spent: int) -> Json:
        """Build a request.

        `later` holds the faulty attempts and their faults, and `spent` counts the tokens they used.
        """
        request, model, notes = self._request, self._model, list(self._request.diagnostics)
        settled = with_images_settled(request.history, self._no_vision_reason, notes, model.provider.takes_image_urls)
        history = normalize(settled)
        messages = HistoryWriter(self.quirks, model.is_kimi, notes).messages([*history.entries, *later])
        if (prefill := history.prefill) and not later:
            flag = model.provider.prefill_fields
            thought = {"reasoning_content": prefill.reasoning} if prefill.reasoning else {}
            speaker = {"name": prefill.speaker} if prefill.speaker else {}
            messages.append({"role": "assistant", "content": prefill.content, **thought, **speaker, **flag})
        choice = request.tool_choice
        is_narrowed = len(choice.names) > 1 or (choice.names and choice.mode == "auto")
        offered = choice.among(request.tools) if is_narrowed else request.tools
        tools = [{"type": "function", "function": tool.function} for tool in offered]

        fields = self._optional() | self.fields.needed
        # Providers refuse a limit of 0, or take it for no limit. The turn discards the one token that it gets instead.
        fields |= {name: max(fields[name] - spent, 1) for name in LIMITS if name in fields}
        if ignored := [*(self.fields.optional.keys() - fields.keys()), *self._upstream.ignored(fields)]:
            names = ", ".join(sorted(name[:100] for name in ignored)[:50])
            notes.append(Diagnostic("field-ignored", f"left out fields that the upstream does not take: {names}"))
        if not later:
            self.notes = [*notes, *history.diagnostics]
            lines = "".join(json.dumps(part, ensure_ascii=False) + "\n" for part in (*tools, *messages))
            self.prompt = _DATA_URL.sub(lambda url: f'"sha256:{sha256(url[0].encode()).hexdigest()}"', lines)
        return {**fields, "model": model.id, "messages": messages, **({"tools": tools} if tools else {})}

    def adapt_to(self, refusal: UpstreamRefusedError) -> bool:
        """Change what the refusal complains of, and return whether the next body will differ."""
        quirks, said = self.quirks, refusal.said
        before = quirks, self._no_vision_reason
        if _NAMES_REASONING.search(said) and _WANTS_IT.search(said):
            self.quirks = replace(quirks, needs_reasoning=True, needs_words=quirks.needs_reasoning)
        elif named := [item for item in self._optional().items() if re.search(rf"\b{re.escape(item[0])}\b", said)]:
            self.quirks = replace(quirks, refused=quirks.refused | {(name, repr(value)) for name, value in named})
        elif _NAMES_REASONING.search(said):
            self.quirks = replace(quirks, reasoning_field=None, needs_reasoning=False)
        elif _HAS_NO_VISION.match(said) and '"image_url"' in self.prompt:
            self._no_vision_reason = "the upstream refused it"
        self._changes += 1
        return (self.quirks, self._no_vision_reason) != before and self._changes <= _MOST_CHANGES

    def _optional(self) -> Json:
        optional = self.fields.optional
        return {name: value for name, value in optional.items() if (name, repr(value)) not in self.quirks.refused}
