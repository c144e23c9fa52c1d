"""Renders requests for one model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from toolspeak.conversation import AnswerFormat, ChatMessage, Image, Request, Tool
from toolspeak.errors import RequestError
from toolspeak.events import Channel, Diagnostic
from toolspeak.formats.description import Format
from toolspeak.prompt import layouts, loaded_tools, tools_as_text, typescript
from toolspeak.prompt.declarations import Declarations, Declared, Function, as_json
from toolspeak.prompt.history import Prefill, normalize
from toolspeak.prompt.images import with_images_settled
from toolspeak.prompt.inert import Mask, segments_and_images
from toolspeak.prompt.losses import losses_of
from toolspeak.prompt.messages import MessageWriter
from toolspeak.prompt.own_turns import OwnTurns
from toolspeak.prompt.probes import NAME, QUESTION, require_usable, try_render
from toolspeak.prompt.template import BUILT_IN_NAMES, ChatTemplate, TemplateRefusedError, probing
from toolspeak.prompt.thinking import keeping, wants_old_reasoning
from toolspeak.prompt.traits import probe_traits, token_shaped_text
from toolspeak.schemas.document import digest, tidy
from toolspeak.syntax.part import adjoined, stripped
from toolspeak.syntax.turns.blocks.part import Blocks

_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class Rendering:
    masked: str
    """The prompt up to where the model's turn begins."""
    starts_in: Channel
    prefill: str
    """The beginning of the turn, masked, if the client supplied one."""
    may_reason: bool
    diagnostics: list[Diagnostic]
    images: dict[str, Image]
    """The prompt's images, by their digests."""

    def parts(self, turn_so_far: str) -> list[str | Image]:
        """Return the prompt for an engine, followed by the masked text of the turn so far."""
        return segments_and_images(self.masked + turn_so_far, self.images)


class Renderer:
    def __init__(
        self,
        source: str,
        format: Format,
        bos_token: str = "",
        eos_token: str = "",
        special_tokens: Iterable[str] | None = None,
    ) -> None:
        """If no vocabulary lists the `special_tokens`, everything in the template that looks like a token counts as
        one.
        """
        self.format = format
        self.template = ChatTemplate(format.fixed(source), bos_token, eos_token)
        with probing():
            require_usable(self.template)
            self.traits = probe_traits(self.template, format)
            tokens = token_shaped_text(self.template) if special_tokens is None else special_tokens
        tokens = [*tokens, bos_token, eos_token]
        self.mask = Mask([*format.markers, *format.other_tokens, *tokens], self.traits.brackets_keys)
        self.token_mask = Mask(tokens)
        """This masks text that passes through no template. There only a real token can do harm."""
        self.losses = list(losses_of(self.traits))
        self._writer = MessageWriter(format, self.traits, self.mask)
        self._own_turns = OwnTurns(format, [token for token in tokens if token in self.traits.between_turns[:64]])
        variable = format.template.typescript_variable
        self._typescript_variable = variable if variable in self.template.source else ""
        # The TypeScript must stay exactly what the vendor's encoder writes.
        self._declarations = Declarations(self._declaration_of, keep_descriptions=bool(self._typescript_variable))

    def render(self, request: Request, no_vision_reason: str = "the prompt is only text") -> Rendering:
        """`no_vision_reason` is empty for a model that sees images."""
        format, block = self.format, self.format.reasoning
        diagnostics = list(request.diagnostics)
        history = normalize(with_images_settled(request.history, no_vision_reason, diagnostics))
        diagnostics += history.diagnostics
        entries, at_the_top = loaded_tools.arranged(history.entries, request.tools, self.traits)
        variables = self._variables(request)
        keep_variable = format.template.keep_reasoning_variable
        keep_reasoning = not keep_variable or bool(variables.get(keep_variable))
        messages = self._writer.messages(entries, keep_reasoning, bool(at_the_top), diagnostics)
        diagnostics += [
            Diagnostic("template", loss.message) for loss in self.losses if loss.concerns(entries, at_the_top)
        ]
        declared = self._declare(at_the_top)
        diagnostics += declared.diagnostics
        instructions = declared.instructions
        if request.answer_format and not format.template.states_demands:
            instructions.append(self.mask.text(_answer_instruction(request.answer_format)))
        if instructions:
            messages = tools_as_text.with_instructions(messages, "\n\n".join(instructions))
        tools = [{"type": "function", "function": function} for function in declared.functions]
        if tools and self._typescript_variable:
            tools = typescript.sort_keys(tools)
            variables[self._typescript_variable] = typescript.declare_tools(tool["function"] for tool in tools)

        is_prompted = self.traits.prompts_after_results[request.thinking.enabled]
        prompt = self._in_first_layout_accepted(messages, tools, variables, is_prompted)
        prompt = self._own_turns.restored(prompt, entries)
        if history.prefill and history.prefill.speaker:
            prompt = self._spoken_by(history.prefill.speaker, prompt, diagnostics)
        if wants_old_reasoning(request.template_variables):
            diagnostics += self._lost_reasoning(entries, prompt)
        after_result = bool(messages) and messages[-1]["role"] == "tool"
        reasons = self.traits.reasons and (block.after_results or not after_result)
        has_switch = self.traits.controls.has_switch or "off" in dict(format.template.efforts)
        if request.thinking.enabled is False and reasons and not has_switch:
            if not self._ends_with(prompt, block.opener):
                prompt = adjoined(prompt, block.opener)
            prompt += block.closing
        starts_in: Channel = "reasoning" if self._ends_with(prompt, block.opener) else "content"
        may_reason = starts_in == "reasoning" or (reasons and not self._closes_reasoning(prompt))
        prefill = self._prefill(history.prefill, prompt, may_reason) if history.prefill else ""
        if history.prefill and history.prefill.reasoning.strip() and not may_reason:
            message = "left out the last message's reasoning, since the model does not reason in this turn"
            diagnostics.append(Diagnostic("history", message, history.prefill.reasoning))
        images = {part.digest: part for entry in entries for part in entry.content if isinstance(part, Image)}
        return Rendering(prompt, starts_in, prefill, may_reason, diagnostics, images)

    def _spoken_by(self, speaker: str, prompt: str, notes: list[Diagnostic]) -> str:
        plain, named = self.traits.speaker or ("", "")
        if not plain or plain not in prompt[-256:]:
            notes.append(
                Diagnostic("history", "left out the last message's name, which this template has no place for")
            )
            return prompt
        before, _, after = prompt.rpartition(plain)
        return before + named.replace(NAME, self.mask.name(speaker)) + after

    def _lost_reasoning(self, entries: list[ChatMessage], prompt: str) -> list[Diagnostic]:
        oldest = next((entry.reasoning.strip() for entry in entries if entry.reasoning.strip()), "")
        message = "the request asks to keep earlier reasoning, but this model's template has no way to"
        return [] if self.mask.text(oldest) in prompt else [Diagnostic("history", message)]

    def _declare(self, tools: list[Tool]) -> Declared:
        """Return the masked declarations of the tools."""
        # This refuses schemas that are too large, before any of them is tried on the template.
        digest([tool.parameters for tool in tools])
        if tools and (self.format.template.tools_as_text or not self.traits.declares_tools):
            functions = [self.mask.value(tool.function) for tool in tools]
            return Declared(instructions=[tools_as_text.describe_tools(functions, self.format)])
        declared = self._declarations.declare(tools)
        instructions = self.mask.value(declared.instructions)
        if tools and self.format.template.teach_calls:
            instructions.append(tools_as_text.how_to_call(self.format))
        return Declared(self.mask.value(declared.functions), instructions, declared.diagnostics)

    def _declaration_of(self, function: Function) -> str:
        if self._typescript_variable:
            return typescript.declare_tools([typescript.sort_keys(function)]) or ""
        tools = [{"type": "function", "function": function}]
        return try_render(self.template, [{"role": "user", "content": QUESTION}], tools=tools)

    def _variables(self, request: Request) -> dict[str, Any]:
        quirks, traits = self.format.template, self.traits
        ours = {*BUILT_IN_NAMES, quirks.typescript_variable}
        given = {name: value for name, value in request.template_variables.items() if name not in ours}
        variables = dict(quirks.default_variables) | keeping(traits.keeps_reasoning_when, given)
        variables |= traits.controls.variables(request.thinking, given)
        if quirks.states_demands:
            if request.tools:
                variables["tool_choice"] = request.tool_choice.mode
            if wanted := request.answer_format:
                kind = "json_object" if wanted.schema == _ANY_OBJECT else "json_schema"
                variables["response_format"] = {"type": kind, "json_schema": {"schema": wanted.schema}}
        return {name: self.mask.value(value) for name, value in variables.items()}

    def _in_first_layout_accepted(
        self, messages: list[dict[str, Any]], tools: list[Any], variables: dict[str, Any], prompts_after_results: bool
    ) -> str:
        if not self.traits.keeps_system_message:
            messages = layouts.no_system_message(messages)
        elif not self.traits.keeps_later_system_messages:
            messages = layouts.one_system_message(messages)
        refusals, follows_a_result = [], bool(messages) and messages[-1]["role"] == "tool"
        is_prompted = prompts_after_results or not follows_a_result
        for layout in layouts.IN_THE_ORDER_TRIED:
            try:
                if prompt := self.template.render(layout(messages), tools, variables, is_prompted):
                    return prompt
            except TemplateRefusedError as refusal:
                refusals.append(refusal)
        raise RequestError(f"the model's chat template refused this request: {next(iter(refusals), 'it is empty')}")

    def _closes_reasoning(self, prompt: str) -> bool:
        block, turn = self.format.reasoning, self.format.turn
        # If the reasoning's closer also separates all messages, it counts only after an open reasoning block.
        is_also_a_separator = isinstance(turn, Blocks) and turn.separator == block.closer
        closers = (block.opener + block.closer,) if is_also_a_separator else block.closers
        return self._ends_with(prompt, stripped(*closers, block.answer_opener))

    def _prefill(self, prefill: Prefill, prompt: str, may_reason: bool) -> str:
        block, content = self.format.reasoning, self.mask.text(prefill.content)
        has_answer, is_open = bool(content.strip()), self._ends_with(prompt, block.opener)
        if not (has_answer or prefill.reasoning or prefill.closes_reasoning):
            return ""

        def after(text: str, marker: str) -> str:
            return "" if self._ends_with(text, marker.strip()) else adjoined(text[-1:], marker)[1:]

        if not may_reason or (block.answer_opener and has_answer and not prefill.reasoning and not is_open):
            return after(prompt, block.answer_opener) + content if has_answer else content
        # An opener that ends in a word needs its whitespace, or the reasoning would run into it.
        layout = self.traits.reasoning_padding[0] if block.opener[-1].isalnum() else ""
        thought = after(prompt, block.opener + layout) + self.mask.text(prefill.reasoning).removeprefix(layout)
        if not has_answer and not prefill.closes_reasoning:
            return thought
        closed = thought.removesuffix(self.traits.reasoning_padding[1]) + block.closing
        if not has_answer:
            return closed
        return closed + after(closed, block.answer_opener) + content.removeprefix(self.traits.content_padding[0])

    @staticmethod
    def _ends_with(prompt: str, marker: str | tuple[str, ...]) -> bool:
        return prompt[-256:].rstrip().endswith(marker)


def _answer_instruction(wanted: AnswerFormat) -> str:
    if wanted.schema == _ANY_OBJECT:
        return "Give your final answer as one JSON object, with nothing around it."
    schema = as_json(tidy(wanted.schema))
    return f"Give your final answer as JSON, with nothing around it. It must fit this JSON Schema: {schema}"
