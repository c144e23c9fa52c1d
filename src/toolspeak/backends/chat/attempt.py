"""One request to an upstream: lets its plain text through as it comes, and reads its calls when it has ended."""

import re
from collections.abc import Sequence
from dataclasses import replace

from toolspeak.backends.chat.extraction import Rescue, Rescued, is_json
from toolspeak.backends.chat.gate import Gate, markers_of
from toolspeak.backends.chat.native_calls import NativeCall, NativeCalls, read_call
from toolspeak.backends.chat.protocol import CONTEXT_IS_FULL, CallFragment, ChatOutput, Json, Stopped
from toolspeak.backends.chat.response import ChatResponse
from toolspeak.conversation import ChatMessage, OwnCall, Request
from toolspeak.errors import ContextOverflowError
from toolspeak.events import CallEvent, ContentDelta, Diagnostic, ReasoningDelta, TextDelta, ToolCall, new_id
from toolspeak.formats import FORMATS
from toolspeak.parsing.calls import BrokenCallError
from toolspeak.turns import review
from toolspeak.turns.loop_guard import MOST_IDENTICAL_CALLS, LoopGuard, Runaway
from toolspeak.turns.repetition import are_alike
from toolspeak.turns.verdict import Finding

_BUILT_IN = tuple(FORMATS.values())
_NO_ANSWER = "(no answer)"
_FENCED = re.compile(r"\s*(`{3,}|~{3,})(?i:json\w?)?(.*)\1\s*", re.DOTALL)


class ChatAttempt:
    def __init__(self, request: Request, rescue: Rescue, guard: LoopGuard | None) -> None:
        self.response = ChatResponse()
        self.is_listening = True
        self.text: Rescued | None = None
        """The reasoning and the answer, without any markup. This is set by `output`."""
        self.own_calls: dict[str, OwnCall] = {}
        self.diagnostics: list[Diagnostic] = []
        self._request = request
        self._tools = {tool.name: tool for tool in request.tools}
        self._rescue = rescue
        self._guard = guard
        self._findings: list[Finding] = []
        formats = (rescue.format,) if rescue.format else _BUILT_IN
        self._reasoning_gate = Gate(markers_of(formats, False), "reasoning")
        self._content_gate = Gate(markers_of(formats, rescue.bare_calls), "content", rescue.bare_calls)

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
        self.response.calls = NativeCalls()
        self._findings.append(review.broken_call(f"the upstream could not read it ({reason})", 0))

    def output(self) -> review.AttemptOutput:
        """Read the whole answer and describe it for its review. This may be slow.

        The calls have no place in a text, so their offsets only put them in order.
        """
        ending, last = self.response.ending, self._request.history[-1]
        assert ending
        if ending.reason == CONTEXT_IS_FULL and not self.response.has_tokens:
            raise ContextOverflowError(None, None)
        text = self.text = self._without_fence(self._read_text())
        self.diagnostics += text.notes
        end = len("".join([*self.response.reasoning, *self.response.content]))
        native = self._read_native_calls(end)
        # An upstream may parse a call and leave its markup in the text as well.
        rescued = [event for event in text.calls if not any(are_alike(event.call, other.call) for other in native)]
        for event in rescued:
            self.diagnostics.append(Diagnostic("rescued", f"the upstream left a call to {event.call.name} in its text"))
        has_no_call = not (self.response.calls.all or text.calls or text.findings)
        if ending.reason == "tool_calls" and has_no_call and self._request.allowed_tools:
            self._findings.append(review.broken_call("the upstream said that it made one, but sent none", 0))
        is_empty = ending.stop == "eos" and not text.content.strip()
        if is_empty and has_no_call and self._request.stop and ending.reason and ending.may_be_a_stop_string:
            self.diagnostics.append(Diagnostic("empty-turn", "the answer is empty, perhaps because of a stop string"))
            is_empty = False
        return review.AttemptOutput(
            ending.stop,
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
        last = self.response.calls.all[-MOST_IDENTICAL_CALLS:]
        is_long = len(last) == MOST_IDENTICAL_CALLS and last[-1].arguments.rstrip().endswith("}")
        return is_long and all((call.name, call.arguments) == (last[-1].name, last[-1].arguments) for call in last)

    def _hang_up(self) -> None:
        self.is_listening = False
        self.response.add(Stopped("eos", may_be_a_stop_string=False))

    def _read_text(self) -> Rescued:
        response = self.response
        assert response.stop
        reasoning, content = "".join(response.reasoning), "".join(response.content)
        has_markup = self._content_gate.saw_markup or (self._reasoning_gate.saw_markup and not content.strip())
        plain = Rescued(reasoning, content, is_plain=True)
        if not (has_markup or response.stop == "length"):
            return plain
        read = self._rescue.read(reasoning, content, response.stop, bool(response.calls.all))
        return replace(read, is_plain=(read.reasoning, read.content) == (reasoning, content))

    def _without_fence(self, text: Rescued) -> Rescued:
        """Take a JSON answer out of the code fence that models put around it when nothing constrains them."""
        fenced = _FENCED.fullmatch(text.content) if self._request.answer_format else None
        if not (fenced and is_json(fenced[2])):
            return text
        self.diagnostics.append(Diagnostic("repair", "took the JSON answer out of its code fence", text.content))
        return replace(text, content=fenced[2].strip())

    def _read_native_calls(self, first_offset: int) -> list[CallEvent]:
        calls = self.response.calls.distinct
        if len(calls) < len(self.response.calls.all):
            self.diagnostics.append(Diagnostic("repair", "left out a call that the upstream sent again under its id"))
        return [event for index, call in enumerate(calls) if (event := self._read_call(call, first_offset + index))]

    def _read_call(self, native: NativeCall, offset: int) -> CallEvent | None:
        ending, repairs = self.response.ending, list[str]()
        assert ending
        is_cut = ending.stop == "length"
        try:
            name, arguments = read_call(native, self._tools, bool(ending.reason) and not is_cut, repairs)
        except BrokenCallError as fault:
            written = f"{native.name}({native.arguments})"
            if is_cut:
                message = "the token limit cut a call short, so it was not run"
                self.diagnostics.append(Diagnostic("cut-call", message, written))
            else:
                self.diagnostics.append(Diagnostic("broken-call", str(fault), written))
                self._findings.append(review.broken_call(f"{native.name or 'a call'}: {fault}", offset))
            return None
        self.diagnostics += [Diagnostic("repair", repair, native.arguments) for repair in dict.fromkeys(repairs)]
        call = ToolCall(new_id("call_"), name, arguments)
        self.own_calls[call.id] = OwnCall(id=native.id, fields=native.fields)
        return CallEvent(call, offset)
