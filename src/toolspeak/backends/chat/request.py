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
from toolspeak.backends.chat.protocol import Json, RefusalError, Upstream, UpstreamOverflowError
from toolspeak.backends.chat.providers import Quirks, UpstreamProfile
from toolspeak.backends.chat.refusals import ABOUT_THE_ORDER, most_images, most_output, room_for_output
from toolspeak.conversation import ChatMessage, Image, Request, UnusableImage
from toolspeak.events import Diagnostic
from toolspeak.prompt import layouts
from toolspeak.prompt.history import normalize
from toolspeak.prompt.images import with_images_settled
from toolspeak.turns.settings import TurnSettings

LAYOUTS = (list, layouts.one_system_message, layouts.alternating, layouts.no_system_message)
"""The arrangements of a history that engines' templates get too, from the least to the most changed."""
_MOST_CHANGES = 8
_EMPTY = {"role": "user", "content": ""}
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
        self._room: int | None = None
        """The output limit that fits beside this prompt, if the upstream has refused a higher one."""
        self._messages: list[Json] = []
        self._sent_images = self._sent_limit = 0

    def body(self, later: Sequence[ChatMessage], spent: int) -> Json:
        """Build a request.

        `later` holds the faulty attempts and their faults, and `spent` counts the tokens they used.
        """
        request, model, notes = self._request, self._model, list(self._request.diagnostics)
        quirks, takes_urls = self.quirks, model.provider.takes_image_urls
        settled = with_images_settled(request.history, self._no_vision_reason, notes, takes_urls, quirks.most_images)
        self._sent_images = sum(isinstance(part, Image | UnusableImage) for entry in settled for part in entry.content)
        history = normalize(settled)
        self._messages = HistoryWriter(quirks, model, notes).messages([*history.entries, *later])
        if (messages := _laid_out(self._messages, quirks.layout)) != self._messages:
            notes.append(Diagnostic("history", "rearranged the messages, since the upstream refuses them as they were"))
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
        fields |= self._limits(fields, spent, notes)
        if ignored := [*(self.fields.optional.keys() - fields.keys()), *self._upstream.ignored(fields)]:
            names = ", ".join(sorted(name[:100] for name in ignored)[:50])
            notes.append(Diagnostic("field-ignored", f"left out fields that the upstream does not take: {names}"))
        if not later:
            self.notes = [*notes, *history.diagnostics]
            lines = "".join(json.dumps(part, ensure_ascii=False) + "\n" for part in (*tools, *messages))
            self.prompt = _DATA_URL.sub(lambda url: f'"sha256:{sha256(url[0].encode()).hexdigest()}"', lines)
        return {**fields, "model": model.id, "messages": messages, **({"tools": tools} if tools else {})}

    def adapt_to(self, refusal: RefusalError) -> bool:
        """Change what the refusal complains of, and return whether the next body will differ."""
        before = self.quirks, self._no_vision_reason, self._room
        if isinstance(refusal, UpstreamOverflowError):
            self._room = room_for_output(refusal.said, self._sent_limit) or self._room
        else:
            self.quirks = self._quirks_after(refusal.said)
            if self.quirks == before[0] and _HAS_NO_VISION.match(refusal.said) and self._sent_images:
                self._no_vision_reason = "the upstream refused it"
        self._changes += 1
        return (self.quirks, self._no_vision_reason, self._room) != before and self._changes <= _MOST_CHANGES

    def _quirks_after(self, said: str) -> Quirks:
        quirks = self.quirks
        if (images := most_images(said, self._sent_images)) is not None:
            return replace(quirks, most_images=images)
        if limit := most_output(said, self._sent_limit):
            return replace(quirks, most_output=limit)
        if _NAMES_REASONING.search(said) and _WANTS_IT.search(said):
            return replace(quirks, needs_reasoning=True, needs_words=quirks.needs_reasoning)
        if named := [item for item in self._optional().items() if re.search(rf"\b{re.escape(item[0])}\b", said)]:
            return replace(quirks, refused=quirks.refused | {(name, repr(value)) for name, value in named})
        if _NAMES_REASONING.search(said):
            return replace(quirks, reasoning_field=None, needs_reasoning=False)
        if ABOUT_THE_ORDER.search(said) and not (_HAS_NO_VISION.match(said) and self._sent_images):
            sent, later = _laid_out(self._messages, quirks.layout), range(quirks.layout + 1, len(LAYOUTS))
            return replace(
                quirks, layout=next((n for n in later if _laid_out(self._messages, n) != sent), quirks.layout)
            )
        return quirks

    def _limits(self, fields: Json, spent: int, notes: list[Diagnostic]) -> Json:
        names = [name for name in LIMITS if name in fields]
        # Providers refuse a limit of 0, or take it for no limit. The turn discards the one token that it gets instead.
        wanted = max(fields[names[0]] - spent, 1) if names else 0
        self._sent_limit = min(wanted, self._room or wanted, self.quirks.most_output or wanted)
        if self._sent_limit < wanted:
            notes.append(
                Diagnostic("field-ignored", f"lowered the output limit to {self._sent_limit}, to fit the upstream")
            )
        return dict.fromkeys(names, self._sent_limit)

    def _optional(self) -> Json:
        optional = self.fields.optional
        return {name: value for name, value in optional.items() if (name, repr(value)) not in self.quirks.refused}


def _laid_out(messages: list[Json], layout: int) -> list[Json]:
    arranged = LAYOUTS[layout](messages)
    # Providers refuse an empty message more often than templates do.
    return [{**each, "content": layouts.SILENCE} if layout and each == _EMPTY else each for each in arranged]
