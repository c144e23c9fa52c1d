"""Turns a repaired history into Chat messages, giving the model's own messages back as its provider wants them."""

import json
from base64 import b64encode
from collections import deque
from collections.abc import Sequence
from itertools import count

from toolspeak.backends.chat.protocol import REASONING_FIELDS, Json
from toolspeak.backends.chat.providers import Quirks, UpstreamProfile
from toolspeak.conversation import ChatMessage, ContentPart, Image, LoadedTools, OwnCall, UnusableImage
from toolspeak.events import Diagnostic, ToolCall
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.prompt.arguments import read_arguments
from toolspeak.prompt.loaded_tools import announcement
from toolspeak.syntax.heads.call_ids import opaque_id

NO_REASONING = "(not kept)"
_SIGNED_FORMATS = ("anthropic", "google-gemini")


class HistoryWriter:
    """Writes the messages of one request."""

    def __init__(self, quirks: Quirks, model: UpstreamProfile, notes: list[Diagnostic]) -> None:
        self._quirks = quirks
        self._is_kimi = model.is_kimi
        self._takes_details = model.provider.takes_reasoning_details
        self._notes = notes
        self._numbers = count()
        self._kimi_ids: set[str] = set()
        self._detail_ids: set[str] = set()

    def messages(self, entries: Sequence[ChatMessage]) -> list[Json]:
        messages: list[Json] = []
        unanswered: deque[str] = deque()
        images: list[Json] = []
        for entry in entries:
            if entry.role == "assistant":
                messages.append(self._assistant(entry))
                unanswered += (call["id"] for call in messages[-1].get("tool_calls", ()))
                continue
            parts = [_part(part) for part in entry.content if part]
            text = "".join(part.get("text", "") for part in parts)
            own_images = [part for part in parts if "image_url" in part]
            if entry.role == "tool":
                messages.append({"role": "tool", "tool_call_id": unanswered.popleft(), "content": text})
            else:
                messages.append({"role": entry.role, "content": parts if own_images and entry.role == "user" else text})
            # Chat APIs take images only from the user, so other images go in an extra user message after the step's
            # results.
            images += own_images if entry.role != "user" else ()
            if images and not unanswered:
                messages.append({"role": "user", "content": [_part("The images of the above:"), *images]})
                images = []
        return messages

    def _assistant(self, entry: ChatMessage) -> Json:
        quirks = self._quirks
        message = {"role": "assistant", "content": entry.text, **entry.own_fields}
        if not entry.own_fields and entry.reasoning and quirks.reasoning_field:
            message[quirks.reasoning_field] = entry.reasoning
        if not entry.own_fields and entry.reasoning_details and self._takes_details:
            message["reasoning_details"] = entry.reasoning_details
        if "reasoning_details" in message:
            self._settle_details(message)
        if quirks.needs_reasoning and not message.get("reasoning_content"):
            message["reasoning_content"] = entry.reasoning or (NO_REASONING if quirks.needs_words else "")
        elif not quirks.reasoning_field and "reasoning_details" not in message:
            message = {name: value for name, value in message.items() if name not in REASONING_FIELDS}
        if entry.calls:
            taken: set[str] = set()
            message["tool_calls"] = [
                self._call(call, entry.own_calls.get(call.id, OwnCall()), taken) for call in entry.calls
            ]
        return message

    def _settle_details(self, message: Json) -> None:
        """Apply OpenRouter's rules: no id twice, no text without its signature, and no reasoning without details."""
        given = message["reasoning_details"]
        kept = [detail for detail in given if str(detail.get("id") or "") not in self._detail_ids and _is_whole(detail)]
        self._detail_ids |= {str(detail["id"]) for detail in kept if detail.get("id")}
        message["reasoning_details"] = kept
        if len(kept) < len(given):
            self._notes.append(Diagnostic("history", "left out reasoning details that were unsigned or sent before"))
        if not kept:
            message.pop("reasoning", None)

    def _call(self, call: ToolCall, own: OwnCall, taken: set[str]) -> Json:
        try:
            arguments = read_arguments(call.arguments.strip() or "{}")[0]
        except (BrokenCallError, ValueError):
            message = f"the arguments of {call.id!r} are not a JSON object, so a placeholder stands in"
            self._notes.append(Diagnostic("history", message, call.arguments))
            arguments = json.dumps({"unparsed_arguments": call.arguments}, ensure_ascii=False)
        function = {"name": call.name, "arguments": arguments}
        return {**own.fields, "id": self._id(call.name, own.id, taken), "type": "function", "function": function}

    def _id(self, name: str, own: str, taken: set[str]) -> str:
        """Choose a call's id. Kimi imitates the ids that it sees, and omits the tool's name if they are not of its own
        form.
        """
        number, taken = next(self._numbers), self._kimi_ids if self._is_kimi else taken
        prefix, _, index = own.rpartition(":")
        call_id = own if not self._is_kimi or (prefix == f"functions.{name}" and index.isdecimal()) else ""
        while not call_id or call_id in taken:
            call_id, number = f"functions.{name}:{number}" if self._is_kimi else opaque_id(number), number + 1
        taken.add(call_id)
        return call_id


def _is_whole(detail: Json) -> bool:
    is_signed_text = detail.get("type") == "reasoning.text" and str(detail.get("format")).startswith(_SIGNED_FORMATS)
    return not is_signed_text or bool(detail.get("signature"))


def _part(part: ContentPart) -> Json:
    if isinstance(part, Image):
        url = f"data:{part.media_type};base64,{b64encode(part.data).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}
    if isinstance(part, UnusableImage):
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "text", "text": f"\n{announcement(part)}\n" if isinstance(part, LoadedTools) else part}
