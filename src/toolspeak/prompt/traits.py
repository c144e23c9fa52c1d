"""The traits of a template that rendering depends on. All of them are found by trying the template."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from toolspeak.formats.description import Format
from toolspeak.prompt.arguments import SpellingForm, opaque
from toolspeak.prompt.conventions import Conventions, probe_conventions
from toolspeak.prompt.probes import (
    KEY,
    LATER,
    NAME,
    PROBE_TOOL,
    QUESTION,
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
from toolspeak.prompt.thinking import Controls, Variables, probe_controls, probe_keeping
from toolspeak.syntax.arguments.tags.part import TagArguments

_TOKEN_SHAPED = re.compile(r"<[^\s<>'\"{}]{1,64}>|\[/?[A-Za-z_]{3,32}\]|｜\w{1,32}｜")

_LOADS_A_TOOL: TemplateMessage = {**said("system", ""), "tools": [PROBE_TOOL]}

Padding = tuple[str, str]


@dataclass(frozen=True)
class Traits:
    conventions: Conventions
    controls: Controls
    keeps_reasoning_when: tuple[str, bool] | None
    reasons: bool
    declares_tools: bool
    declares_tools_in_messages: bool
    """The template declares the tools that are in the `tools` field of a system message."""
    keeps_system_message: bool
    keeps_later_system_messages: bool
    prompts_after_results: Mapping[bool | None, bool]
    """Whether the template writes a generation prompt after a tool's result, with thinking on, off and unset.

    If not, the model goes straight on to its next call.
    """
    brackets_keys: bool
    """The template writes a key of a schema or of the arguments as a tag, like `<key>`."""
    spelling_form: SpellingForm
    reasoning_padding: Padding
    """Whitespace that the template puts around reasoning, and that the model therefore wrote there too."""
    content_padding: Padding
    """Whitespace that the template puts around the content: after the reasoning, and before a call."""
    between_turns: str
    """The text that the template writes between an answer and the next question."""
    image_placeholder: str
    """The text that the template writes for an image, if it knows about images."""
    speaker: tuple[str, str] | None
    """If the assistant's header can hold a name, this is the header's end without a name and with `NAME`."""


def probe_traits(template: ChatTemplate, format: Format) -> Traits:
    question, answer = said("user", QUESTION), said("assistant", TEXT)
    controls, quirks, block = probe_controls(template), format.template, format.reasoning
    conventions = probe_conventions(template, controls.on)
    if quirks.efforts:
        controls = replace(
            controls, effort_variable=quirks.effort_variable, efforts=dict(quirks.efforts), own_words=frozenset()
        )
    if quirks.tools_as_text or quirks.calls_as_text:
        conventions = replace(conventions, shows_calls=False)

    def step(reasoning: str, content: str, value: Any = VALUE) -> str:
        call = probe_call({KEY: VALUE})
        call["function"]["arguments"][KEY] = value
        messages = [question, conventions.assistant(reasoning, content, [call]), probe_result()]
        return (
            try_render(template, messages, tools=[PROBE_TOOL], variables=controls.on) if conventions.shows_calls else ""
        )

    on = try_render(template, [question], variables=controls.on)
    keeps_later = _keeps_later_system_messages(template)
    # Mistral's older templates show the system message only while a question is the last message.
    a_step = [conventions.assistant(calls=[probe_call({KEY: VALUE})]), probe_result()]
    with_system = [
        try_render(template, [said("system", THOUGHT), question, *rest], tools=tools)
        for tools in (None, [PROBE_TOOL])
        for rest in ([], a_step)
    ]
    two_turns = try_render(template, [question, answer, said("user", LATER)])
    turn = step(THOUGHT, TEXT if conventions.shows_text_before_calls else "")
    after_opener = _space(rf"{re.escape(block.opener)}(\s*){THOUGHT}", turn)
    return Traits(
        conventions=conventions,
        controls=controls,
        keeps_reasoning_when=probe_keeping(template, conventions, controls.on),
        reasons=any(block.opener in text for text in (template.source, on, turn)),
        declares_tools=declares_tools(template) and _keeps_tools(template, conventions),
        declares_tools_in_messages=keeps_later and NAME in try_render(template, [question, _LOADS_A_TOOL]),
        keeps_system_message=all(THOUGHT in text for text in with_system if text) and bool(with_system[0]),
        keeps_later_system_messages=keeps_later,
        prompts_after_results={
            thinking: _prompts_after_results(template, conventions, format, variables)
            for thinking, variables in ((True, controls.on), (False, controls.off), (None, {}))
        },
        brackets_keys=f"<{KEY}>" in _with_stray_keys(template) + turn,
        spelling_form=_spelling_form(format, step("", "", opaque(LATER)).partition(QUESTION)[2]),
        reasoning_padding=("" if on.endswith(block.opener + after_opener) else after_opener, _space(THOUGHT, turn)),
        content_padding=(_space(rf"{re.escape(block.closer)}(\s*){TEXT}", turn), _space(TEXT, turn)),
        between_turns=two_turns.partition(TEXT)[2].partition(LATER)[0],
        image_placeholder=_image_placeholder(template),
        speaker=_speaker(template),
    )


def declares_tools(template: ChatTemplate) -> bool:
    return NAME in try_render(template, [said("user", QUESTION)], tools=[PROBE_TOOL])


def _keeps_tools(template: ChatTemplate, conventions: Conventions) -> bool:
    """Whether the tools are still declared after a step."""
    step = [conventions.assistant(calls=[probe_call({KEY: VALUE}, name="other")]), probe_result() | {"name": "other"}]
    prompt = try_render(template, [said("user", QUESTION), *step], tools=[PROBE_TOOL])
    return not prompt or NAME in prompt


def token_shaped_text(template: ChatTemplate) -> set[str]:
    """Return the texts that may be special tokens, whether the template spells them out or puts them together."""
    turns = [said(role, TEXT) for role in ("system", "user", "assistant", "user")]
    step: list[TemplateMessage] = [
        turns[1],
        Conventions().assistant(THOUGHT, "", [probe_call({KEY: VALUE})]),
        probe_result(),
    ]
    renderings = [try_render(template, messages, tools=[PROBE_TOOL]) for messages in (turns, turns[1:], step)]
    found = {token for text in (*template.literals, *renderings) for token in _TOKEN_SHAPED.findall(text)}
    return {token for token in found if NAME not in token and KEY not in token}


def _keeps_later_system_messages(template: ChatTemplate) -> bool:
    """Whether the template keeps a later system message in its place, without changing the prompt before it."""
    question, answer, system = said("user", QUESTION), said("assistant", TEXT), said("system", LATER)
    later = try_render(template, [said("system", THOUGHT), question, answer, system, question])
    beginnings = {
        try_render(template, [question, answer, *extra, question]).partition(QUESTION)[0] for extra in ([], [system])
    }
    return LATER in later.partition(TEXT)[2] and len(beginnings - {""}) == 1


def _prompts_after_results(
    template: ChatTemplate, conventions: Conventions, format: Format, variables: Variables
) -> bool:
    step = [conventions.assistant(calls=[probe_call({KEY: VALUE})]), probe_result()]
    question, options = said("user", QUESTION), {"tools": [PROBE_TOOL], "variables": variables}
    prompted, one, two = (
        try_render(template, [question, *step * count], generation_prompt=asked, **options)
        for count, asked in ((1, True), (1, False), (2, False))
    )
    goes_straight_on = bool(one) and two.removeprefix(one).startswith(format.markup.openers)
    return not goes_straight_on or format.reasoning.opener in prompted.removeprefix(one)


def _image_placeholder(template: ChatTemplate) -> str:
    def shown(*between: TemplateMessage) -> str:
        parts = [{"type": "text", "text": TEXT}, *between, {"type": "text", "text": LATER}]
        return try_render(template, [{"role": "user", "content": parts}])

    without, with_one = shown(), shown({"type": "image"})
    same_start = _shared_length(without, with_one)
    added = with_one[same_start : same_start + max(len(with_one) - len(without), 0)]
    return added if without and _TOKEN_SHAPED.search(added) else ""


def _speaker(template: ChatTemplate) -> tuple[str, str] | None:
    def header(**name: str) -> str:
        messages = [said("user", QUESTION), {**said("assistant", TEXT), **name}]
        return try_render(template, messages, generation_prompt=False).partition(QUESTION)[2].partition(TEXT)[0]

    plain, named = header(), header(name=NAME)
    same_end = _shared_length(plain[::-1], named[::-1])
    # One character of the text that follows is kept, so that the place can be found again.
    return (plain[: 1 - same_end], named[: 1 - same_end]) if NAME in named and same_end > 1 else None


def _shared_length(first: str, second: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, first, second)))


def _with_stray_keys(template: ChatTemplate) -> str:
    schema = {"type": "string", "description": TEXT, KEY: TEXT}
    parameters = {"type": "object", "properties": {KEY: schema}, "required": [], KEY: TEXT}
    function = {**PROBE_TOOL["function"], "parameters": parameters, KEY: TEXT}
    return try_render(template, [said("user", QUESTION)], tools=[{**PROBE_TOOL, "function": function}])


def _spelling_form(format: Format, with_an_opaque_value: str) -> SpellingForm:
    dialect = format.markup.call.arguments
    if isinstance(dialect, TagArguments):
        return "typed" if dialect.states_types else "string"
    # A number is written with nothing around it in every dialect.
    as_written = dialect.write(f'{{"{KEY}": 4171}}').replace("4171", LATER)
    return "opaque" if as_written in with_an_opaque_value else "none"


def _space(pattern: str, text: str) -> str:
    """Return the whitespace in the pattern's group, or else the whitespace after the match."""
    match = re.search(rf"{pattern}(\s*)", text)
    return match[1] if match else ""
