"""One request to an upstream: lets its plain text through as it comes, and reads its calls when it has ended."""

import json
from collections.abc import Sequence

from toolspeak.backends.chat.extraction import Rescue, Rescued
from toolspeak.backends.chat.gate import Gate, markers_of
from toolspeak.backends.chat.protocol import CallFragment, ChatOutput, Json, Stopped
from toolspeak.backends.chat.response import ChatResponse, NativeCall
from toolspeak.conversation import ChatMessage, OwnCall, Request
from toolspeak.events import CallEvent, ContentDelta, Diagnostic, ReasoningDelta, TextDelta, ToolCall, new_id
from toolspeak.formats import FORMATS
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.parsing.json_text import whole_object
from toolspeak.syntax.heads.call_ids import named_tool
from toolspeak.text import well_formed
from toolspeak.turns import review
from toolspeak.turns.loop_guard import MOST_IDENTICAL_CALLS, LoopGuard, Runaway
from toolspeak.turns.repetition import are_alike
from toolspeak.turns.verdict import Finding

_BUILT_IN = tuple(FORMATS.values())
_NO_ANSWER = "(no answer)"


class ChatAttempt:
    def __init__(self, request: Request, rescue: Rescue, guard: LoopGuard | None) -> None:
        self.response = ChatResponse()
        self.is_listening = True
        self.text: Rescued | None = None
        """The reasoning and the answer, without any markup. This is set by `output`."""
        self.own_calls: dict[str, OwnCall] = {}
        self.diagnostics: list[Diagnostic] = []
        self._request = request
        self._rescue = rescue
        self._guard = guard
        self._findings: list[Finding] = []
        markers = markers_of((rescue.format,) if rescue.format else _BUILT_IN)
        self._reasoning_gate = Gate(markers, "reasoning")
        self._content_gate = Gate(markers, "content", rescue.bare_calls)

    @property
    def runaway(self) -> Runaway | None:
        """The repetition for which this attempt was ended, if it was."""
        return self._guard.runaway if self._guard else None

    def read(self, piece: ChatOutput) -> Sequence[TextDelta]:
        """Take one piece of the answer, and return the text that can go out now."""
        self.response.add(piece)
        if isinstance(piece, ContentDelta):
            passed = self._content_gate.passed(piece)
        elif isinstance(piece, ReasoningDelta):
            passed = self._reasoning_gate.passed(piece)
        else:
            if self._guard and isinstance(piece, CallFragment) and self._ends_in_runaway_calls():
                self._hang_up()
            return ()
        if self._guard:
            for delta in passed:
                self._guard.add(delta)
            if self._guard.runaway:
                self._hang_up()
        # An answer that must fit a format is held back, because it may have to be asked for again.
        if self._request.answer_format:
            return [delta for delta in passed if not isinstance(delta, ContentDelta)]
        return passed

    def end_on_an_unreadable_call(self, reason: str) -> None:
        self.response.add(Stopped("eos"))
        self.response.calls.clear()
        self._findings.append(review.broken_call(f"the upstream could not read it ({reason})", 0))

    def output(self) -> review.AttemptOutput:
        """Read the whole answer and describe it for its review. This may be slow.

        The calls have no place in a text, so their offsets only put them in order.
        """
        stop, last = self.response.stop, self._request.history[-1]
        assert stop
        text = self.text = self._read_text()
        self.diagnostics += text.notes
        end = len("".join([*self.response.reasoning, *self.response.content]))
        read = (self._read_call(call, end + index) for index, call in enumerate(self.response.calls))
        native = [event for event in read if event]
        # An upstream may parse a call and leave its markup in the text as well.
        rescued = [event for event in text.calls if not any(are_alike(event.call, other.call) for other in native)]
        for event in rescued:
            self.diagnostics.append(Diagnostic("rescued", f"the upstream left a call to {event.call.name} in its text"))
        is_empty = stop == "eos" and not text.content.strip()
        return review.AttemptOutput(
            stop,
            [*rescued, *native],
            self._findings if native and not rescued else [*text.findings, *self._findings],
            stall="the turn ended with no answer and no call" if is_empty else "",
            answer=None if last.role == "assistant" and not last.is_finished else text.content,
            runaway=self.runaway,
        )

    @property
    def own_fields(self) -> Json:
        """The message as it came, except for the markup of rescued calls, which go back as calls."""
        response, text = self.response, self.text
        if not text:
            return {}
        fields, reasoning = {"role": "assistant", **response.fields}, "".join(response.reasoning)
        if response.reasoning_field:
            fields[response.reasoning_field] = reasoning if reasoning in text.reasoning else text.reasoning
        elif text.reasoning and not reasoning:
            block = text.format.reasoning
            fields["content"] = block.opener + text.reasoning + block.closer + block.answer_opener + text.content
        return fields

    def as_history(self, calls: Sequence[ToolCall], fault: str) -> list[ChatMessage]:
        """Return this attempt as a message, followed by its fault in the place where an agent would report it."""
        assert self.text
        content = self.text.content if self.text.content.strip() or calls else _NO_ANSWER
        said = ChatMessage(
            "assistant",
            (content,),
            self.text.reasoning,
            tuple(calls),
            own_calls=self.own_calls,
            own_fields=self.own_fields,
        )
        if self.runaway and not calls:
            said = ChatMessage("assistant", (_NO_ANSWER,))  # Shown its own loop, a model would take it up again.
        if not calls:
            return [said, ChatMessage("user", (f"Your last turn could not be used: {fault}. Take that turn again.",))]
        result = f"No call of this turn was run, because {fault}. Make the calls again, corrected."
        return [said, *(ChatMessage("tool", (result,), call_id=call.id) for call in calls)]

    def _ends_in_runaway_calls(self) -> bool:
        last = self.response.calls[-MOST_IDENTICAL_CALLS:]
        is_long = len(last) == MOST_IDENTICAL_CALLS and last[-1].arguments.rstrip().endswith("}")
        return is_long and all((call.name, call.arguments) == (last[-1].name, last[-1].arguments) for call in last)

    def _hang_up(self) -> None:
        self.is_listening = False
        self.response.add(Stopped("eos"))

    def _read_text(self) -> Rescued:
        response = self.response
        assert response.stop
        reasoning, content = "".join(response.reasoning), "".join(response.content)
        has_markup = self._content_gate.saw_markup or (self._reasoning_gate.saw_markup and not content.strip())
        if has_markup or response.stop == "length":
            return self._rescue.read(reasoning, content, response.stop, bool(response.calls))
        return Rescued(reasoning, content)

    def _read_call(self, native: NativeCall, offset: int) -> CallEvent | None:
        repairs: list[str] = []
        is_cut = self.response.stop == "length"
        try:
            arguments = whole_object(_unquoted(native.arguments.strip(), repairs) or ("" if is_cut else "{}"), repairs)
            if not native.name:
                raise BrokenCallError("it names no tool")
        except BrokenCallError as fault:
            written = f"{native.name}({native.arguments})"
            if is_cut:
                message = "the token limit cut a call short, so it was not run"
                self.diagnostics.append(Diagnostic("cut-call", message, written))
            else:
                self.diagnostics.append(Diagnostic("broken-call", str(fault), written))
                self._findings.append(review.broken_call(f"{native.name or 'a call'}: {fault}", offset))
            return None
        if (name := self._declared_name(native.name)) != native.name:
            repairs.append(f"read the name {native.name!r} as {name}")
        self.diagnostics += [Diagnostic("repair", repair, native.arguments) for repair in dict.fromkeys(repairs)]
        call = ToolCall(new_id("call_"), name, arguments)
        self.own_calls[call.id] = OwnCall(id=native.id, fields=native.fields)
        return CallEvent(call, offset)

    def _declared_name(self, written: str) -> str:
        """Upstreams' parsers leave Kimi's prefix and number on a name, or the rest of a gpt-oss header."""
        tools = {tool.name: tool for tool in self._request.tools}
        name = named_tool(written.partition("<|")[0].strip(), "functions.{name}:{index}", "", tools)
        return name if name in tools and written not in tools else written


def _unquoted(arguments: str, repairs: list[str]) -> str:
    if not arguments.startswith('"'):
        return arguments
    try:
        inner = well_formed(json.loads(arguments))
    except ValueError:
        return arguments
    repairs.append("read arguments that were encoded twice")
    return inner
