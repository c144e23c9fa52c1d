"""Judges one whole answer of an upstream: what it says, which calls it makes, and what is wrong with it."""

import json
from dataclasses import dataclass, field

from toolspeak.backends.chat.extraction import Rescued
from toolspeak.backends.chat.protocol import ChatResponse, Json, NativeCall
from toolspeak.conversation import ChatMessage, OwnCall, Request
from toolspeak.events import Diagnostic, Stop, ToolCall, new_id
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.parsing.json_text import whole_object
from toolspeak.syntax.heads.call_ids import named_tool
from toolspeak.text import well_formed
from toolspeak.turns import review
from toolspeak.turns.review import Finding

_NO_ANSWER = "(no answer)"


@dataclass
class Attempt:
    text: Rescued
    stop: Stop
    own_fields: Json
    calls: list[ToolCall] = field(default_factory=list)
    own_calls: dict[str, OwnCall] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)

    @property
    def is_stalled(self) -> bool:
        return self.stop == "eos" and not (self.calls or self.findings or self.text.content.strip())

    def told(self, fault: str) -> list[ChatMessage]:
        """The attempt as history, and the fault where an agent would have put it."""
        content = self.text.content if self.text.content.strip() or self.calls else _NO_ANSWER
        said = ChatMessage(
            "assistant",
            (content,),
            self.text.reasoning,
            tuple(self.calls),
            own_calls=self.own_calls,
            own_fields=self.own_fields,
        )
        if not self.calls:
            return [said, ChatMessage("user", (f"Your last turn could not be used: {fault}. Take that turn again.",))]
        result = f"No call of this turn was run, because {fault}. Make the calls again, corrected."
        return [said, *(ChatMessage("tool", (result,), call_id=call.id) for call in self.calls)]


def judged(answer: ChatResponse, text: Rescued, request: Request) -> Attempt:
    assert answer.stop
    attempt = Attempt(text, answer.stop, _own_fields(answer, text), notes=list(text.notes))
    native = [call for call in (_read(call, request, attempt) for call in answer.calls) if call]
    # An upstream may parse a call and leave its markup in the text as well.
    rescued = [event.call for event in text.calls if not any(_are_alike(event.call, call) for call in native)]
    attempt.findings += [] if native and not rescued else text.findings
    attempt.notes += [Diagnostic("rescued", f"the upstream left a call to {call.name} in its text") for call in rescued]
    attempt.calls = [*rescued, *native]
    if not request.tool_choice.parallel:
        for extra in attempt.calls[1:]:
            message = f"left out a call to {extra.name}, because only one call was allowed"
            attempt.notes.append(Diagnostic("extra-call", message, extra.arguments))
        del attempt.calls[1:]
    allowed = {tool.name: tool for tool in request.tool_choice.among(request.tools)}
    attempt.findings += filter(None, (review.check_call(call, 0, allowed) for call in attempt.calls))
    if attempt.stop == "eos" and text.content.strip() and not (attempt.calls or attempt.findings):
        if request.tool_choice.mode == "required":
            names = ", ".join(list(allowed)[:20])
            attempt.findings.append(Finding("no-call", f"a call to a tool ({names}) was required", 0, fatal=True))
        elif request.answer_format and not _is_continued(request):
            attempt.findings += review.review_answer(text.content, 0, request.answer_format)
    return attempt


def _is_continued(request: Request) -> bool:
    return request.history[-1].role == "assistant" and not request.history[-1].is_finished


def _read(native: NativeCall, request: Request, attempt: Attempt) -> ToolCall | None:
    repairs: list[str] = []
    is_cut = attempt.stop == "length"
    try:
        arguments = whole_object(_unquoted(native.arguments.strip(), repairs) or ("" if is_cut else "{}"), repairs)
        if not native.name:
            raise BrokenCallError("it names no tool")
    except BrokenCallError as fault:
        written = f"{native.name}({native.arguments})"
        if is_cut:
            attempt.notes.append(Diagnostic("cut-call", "the token limit cut a call short, so it was not run", written))
        else:
            attempt.notes.append(Diagnostic("broken-call", str(fault), written))
            attempt.findings.append(review.broken_call(f"{native.name or 'a call'}: {fault}", 0))
        return None
    tools = {tool.name: tool for tool in request.tools}
    # Parsers leave Kimi's prefix and number on the name, or the rest of a gpt-oss header.
    name = named_tool(native.name.partition("<|")[0].strip(), "functions.{name}:{index}", "", tools)
    name = name if name in tools and native.name not in tools else native.name
    repairs += [f"read the name {native.name!r} as {name}"] * (name != native.name)
    attempt.notes += [Diagnostic("repair", repair, native.arguments) for repair in dict.fromkeys(repairs)]
    call = ToolCall(new_id("call_"), name, arguments)
    attempt.own_calls[call.id] = OwnCall(id=native.id, fields=native.fields)
    return call


def _unquoted(arguments: str, repairs: list[str]) -> str:
    if not arguments.startswith('"'):
        return arguments
    try:
        inner = well_formed(json.loads(arguments))
    except ValueError:
        return arguments
    repairs.append("read arguments that were encoded twice")
    return inner


def _are_alike(one: ToolCall, other: ToolCall) -> bool:
    return one.name == other.name and json.loads(one.arguments) == json.loads(other.arguments)


def _own_fields(answer: ChatResponse, text: Rescued) -> Json:
    """The message as it came, but for the markup of rescued calls, which go back as calls."""
    fields, reasoning = {"role": "assistant", **answer.fields}, "".join(answer.reasoning)
    if answer.reasoning_field:
        fields[answer.reasoning_field] = reasoning if reasoning in text.reasoning else text.reasoning
    elif text.reasoning and not reasoning:
        block = text.format.reasoning
        fields["content"] = block.opener + text.reasoning + block.closer + block.answer_opener + text.content
    return fields
