"""The form in which a template wants the assistant's messages, and which parts of them it shows."""

import re
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from toolspeak.prompt.probes import (
    KEY,
    LATER,
    NAME,
    OTHER_RESULT,
    PROBE_TOOL,
    QUESTION,
    RESULT,
    TEXT,
    THOUGHT,
    VALUE,
    TemplateMessage,
    probe_call,
    probe_result,
    said,
    try_render,
)
from toolspeak.prompt.template import ChatTemplate

AS_A_PART = "a part of the content"

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought", "reasoning_text", "tool_plan", AS_A_PART)
_NINE_CHARACTERS, _ANY_ID = re.compile("[0-9A-Za-z]{9}"), re.compile("[0-9A-Za-z_.:-]{1,64}")
_DUMPED_PART = re.compile("type.: .thinking")


@dataclass(frozen=True)
class Conventions:
    reasoning_field: str = "reasoning_content"
    arguments_as_text: bool = False
    null_content: bool = False
    """The template shows calls only if the message's content is null."""
    ids: re.Pattern[str] = _NINE_CHARACTERS
    """The call ids that the template accepts."""
    shows_reasoning: bool = False
    shows_calls: bool = False
    shows_results: bool = False
    results_in_call: bool = False
    """The template has no role for results, and reads them from `tool_responses` in the message with their calls."""
    shows_second_call: bool = False
    shows_second_result: bool = False
    shows_text_before_calls: bool = False

    def assistant(
        self, reasoning: str = "", content: str = "", calls: list[TemplateMessage] | None = None
    ) -> TemplateMessage:
        message = said("assistant", content)
        if reasoning and self.reasoning_field == AS_A_PART:
            text = [{"type": "text", "text": content}] if content else []
            message["content"] = [{"type": "thinking", "thinking": reasoning}, *text]
        elif reasoning:
            message[self.reasoning_field] = reasoning
        if calls:
            message["tool_calls"] = [_with_text(call) for call in calls] if self.arguments_as_text else calls
            if self.null_content:
                message["content"] = None
        return message


def probe_conventions(template: ChatTemplate, variables: dict[str, Any]) -> Conventions:
    """Find a template's conventions by trying it. `variables` are those that turn its thinking on."""
    call, second = probe_call({KEY: VALUE}), probe_call({KEY: LATER})

    def shown(*messages: TemplateMessage, **options: Any) -> str:
        conversation = [said("user", QUESTION), *messages]
        text = try_render(template, conversation, tools=[PROBE_TOOL], variables=variables, **options)
        return text.partition(QUESTION)[2]

    def step(form: Conventions, reasoning: str = "", content: str = "") -> str:
        return shown(form.assistant(reasoning, content, [call]), probe_result())

    forms = [Conventions(arguments_as_text=text, null_content=null) for text, null in product((False, True), repeat=2)]
    form = next((replace(form, shows_calls=True) for form in forms if VALUE in step(form)), Conventions())
    for field in _REASONING_FIELDS:
        reading = replace(form, reasoning_field=field, shows_reasoning=True)
        text = step(reading, THOUGHT) + shown(reading.assistant(THOUGHT, TEXT), generation_prompt=False)
        if THOUGHT in text and not _DUMPED_PART.search(text):
            form = reading
            break
    before_call, has_call, _ = step(form, THOUGHT, TEXT).partition(VALUE)
    called, other_result = form.assistant("", "" if form.shows_calls else TEXT, [call]), probe_result(OTHER_RESULT)
    two_steps = shown(called, probe_result(), called, other_result)
    two_calls = shown(form.assistant(calls=[call, second]), probe_result(), other_result)
    in_any_role = shown(called, probe_result() | {"role": LATER}).replace(LATER, "tool")
    with_the_call = shown(called | {"tool_responses": [{"name": NAME, "response": RESULT}]})
    return replace(
        form,
        ids=_ANY_ID if shown(form.assistant(calls=[probe_call({KEY: VALUE}, call_id="a-1")])) else _NINE_CHARACTERS,
        shows_results=RESULT in shown(called, probe_result()) and (not two_steps or _has_both_results(two_steps)),
        results_in_call=RESULT in with_the_call and in_any_role == shown(called, probe_result()),
        shows_second_call=LATER in two_calls,
        shows_second_result=_has_both_results(two_calls),
        shows_text_before_calls=bool(has_call) and TEXT in before_call,
    )


def _has_both_results(prompt: str) -> bool:
    return RESULT in prompt and OTHER_RESULT in prompt


def _with_text(call: TemplateMessage) -> TemplateMessage:
    return {**call, "function": {**call["function"], "arguments": str(call["function"]["arguments"])}}
