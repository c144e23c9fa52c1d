"""Turns a repaired history into the masked message objects that a template reads."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise

from toolspeak.conversation import ChatMessage, Image, LoadedTools
from toolspeak.events import Diagnostic
from toolspeak.formats.description import Format
from toolspeak.prompt import layouts
from toolspeak.prompt.arguments import replayed_arguments, restore_spellings
from toolspeak.prompt.inert import Mask, image_label
from toolspeak.prompt.loaded_tools import announcement, tools_in, without_tools
from toolspeak.prompt.own_turns import labelled, labelled_turns
from toolspeak.prompt.probes import TemplateMessage, said
from toolspeak.prompt.tools_as_text import how_to_call
from toolspeak.prompt.traits import Traits


@dataclass
class _Step:
    """An assistant's message, with the results of its calls."""

    reasoning: str
    content: str
    calls: list[TemplateMessage]
    results: list[TemplateMessage] = field(default_factory=list)


class MessageWriter:
    def __init__(self, format: Format, traits: Traits, mask: Mask) -> None:
        self._format = format
        self._traits = traits
        self._conventions = traits.conventions
        self._mask = mask

    def messages(
        self, entries: Sequence[ChatMessage], keep_reasoning: bool, has_tools: bool, notes: list[Diagnostic]
    ) -> list[TemplateMessage]:
        """Make the messages for the template.

        `has_tools` says whether the template will declare tools, and so show how to call.
        """
        lesson = "" if has_tools or self._traits.declares_tools_in_messages else f"\n{how_to_call(self._format)}"
        answers = [index for index, entry in enumerate(entries) if entry.role == "assistant" and not entry.calls]
        reasoning_from = 0 if keep_reasoning or not answers else answers[-1] + 1
        numbers, messages = count(), []
        labels = labelled_turns(entries)

        def content_of(index: int) -> str:
            content = self._content(entries[index], lesson)
            return labelled(content, labels[index]) if index in labels else content

        results = deque(content_of(index) for index, entry in enumerate(entries) if entry.role == "tool")
        for index, entry in enumerate(entries):
            if entry.role == "assistant":
                step = self._step(entry, index >= reasoning_from, numbers, notes)
                step.results = [self._result(call, results.popleft()) for call in step.calls]
                messages += self._as_messages(step) if self._conventions.shows_calls else self._as_text(step)
            elif entry.role != "tool":
                declares = entry.role == "system" and self._traits.declares_tools_in_messages and tools_in(entry)
                messages += self._declaration(entry) if declares else [said(entry.role, content_of(index))]
        return layouts.results_in_calls(messages, self._mask) if self._conventions.results_in_call else messages

    def _declaration(self, entry: ChatMessage) -> list[TemplateMessage]:
        functions = [{"type": "function", "function": self._mask.value(tool.function)} for tool in tools_in(entry)]
        declaration, text = {**said("system", ""), "tools": functions}, self._content(without_tools(entry), "")
        return [said("system", text), declaration] if text else [declaration]

    def _content(self, entry: ChatMessage, lesson: str) -> str:
        """Return a message's masked content. Its texts are joined first, because a marker could span two of them."""
        masked, text = "", ""
        for previous, part in pairwise(("", *entry.content)):
            if isinstance(part, Image):
                masked, text = masked + self._mask.text(text) + image_label(part), ""
            elif isinstance(part, LoadedTools):
                text += f"\n{announcement(part)}" if text[-1:].strip() else announcement(part)
            elif isinstance(part, str):
                text += f"\n{part}" if isinstance(previous, LoadedTools) else part
        return masked + self._mask.text(text) + (lesson if lesson and tools_in(entry) else "")

    def _step(self, entry: ChatMessage, with_reasoning: bool, numbers: Iterator[int], notes: list[Diagnostic]) -> _Step:
        mask, traits = self._mask, self._traits
        calls: list[TemplateMessage] = []
        for replayed in entry.calls:
            own, name = entry.own_calls.get(replayed.id), mask.name(replayed.name)
            arguments = replayed_arguments(replayed, own is not None, mask, notes)
            # The model imitates the ids it sees, so it never sees the client's.
            call_id = self._format.markup.call.head.call_id(name, next(numbers))
            if own:
                restore_spellings(arguments, own.spellings, traits.spelling_form, mask)
                is_usable = traits.conventions.ids.fullmatch(own.id) and all(own.id != call["id"] for call in calls)
                call_id = own.id if is_usable else call_id
            calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}})
        before, after = traits.reasoning_padding
        reasoning = mask.text(entry.reasoning).removeprefix(before).removesuffix(after) if with_reasoning else ""
        # Whitespace beside a call is layout, which comes back with the model's own text. It is no answer to be shown.
        text = "" if entry.own_text and entry.text.isspace() else entry.text
        content = mask.text(text).removeprefix(traits.content_padding[0])
        return _Step(reasoning, content.removesuffix(traits.content_padding[1]) if calls else content, calls)

    def _result(self, call: TemplateMessage, content: str) -> TemplateMessage:
        name = {"name": call["function"]["name"]} if self._format.template.result_names else {}
        return {**said("tool", content), "tool_call_id": call["id"], **name}

    def _as_messages(self, step: _Step) -> list[TemplateMessage]:
        conventions, reasoning, content = self._conventions, step.reasoning, step.content
        if step.calls and not conventions.shows_text_before_calls:
            # The template shows no text beside a call, so the text is moved into the reasoning.
            reasoning, content = "\n".join(filter(None, (reasoning, content))), ""
        shows_both = conventions.shows_second_result or not conventions.shows_results
        if (conventions.shows_second_call and shows_both) or not step.calls:
            return [conventions.assistant(reasoning, content, step.calls), *self._shown(step.results)]
        messages = []
        for call, result in zip(step.calls, step.results, strict=True):
            messages += [conventions.assistant(reasoning, content, [call]), *self._shown([result])]
            reasoning = content = ""
        return messages

    def _as_text(self, step: _Step) -> list[TemplateMessage]:
        """Write a step as plain messages, for a template that expects calls to be part of the content already."""
        conventions, format = self._conventions, self._format
        if not step.calls:
            return [conventions.assistant(step.reasoning, step.content)]
        written = [(call["function"]["name"], str(call["function"]["arguments"])) for call in step.calls]
        is_inline = self._traits.reasons and not conventions.shows_reasoning and not format.template.tools_as_text
        if is_inline and step.reasoning:
            content = step.content.removeprefix(format.reasoning.closing.partition(format.reasoning.closer)[2])
            reasoning = step.reasoning.removesuffix(format.reasoning.closing.partition(format.reasoning.closer)[0])
            return [said("assistant", format.write_turn(reasoning, content, written)), *self._shown(step.results)]
        message = conventions.assistant(step.reasoning, format.write_turn(content=step.content, calls=written))
        return [message, *self._shown(step.results)]

    def _shown(self, results: list[TemplateMessage]) -> list[TemplateMessage]:
        if not results or (self._conventions.shows_results and not self._format.template.tools_as_text):
            return results
        return [
            said("user", "\n".join(f"<tool_response>\n{result['content']}\n</tool_response>" for result in results))
        ]
