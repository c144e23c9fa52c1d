"""What the readers of one turn share, and how each reports a call."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from toolspeak.conversation import Tool
from toolspeak.events import CallEvent, Diagnostic, Event, ToolCall, new_id
from toolspeak.parsing.calls import CallContext, Guess, longest_head
from toolspeak.parsing.live import LiveArguments
from toolspeak.parsing.output import Output
from toolspeak.parsing.scanner import Scanner


@dataclass(frozen=True)
class Reading:
    scanner: Scanner
    output: Output
    tools: Mapping[str, Tool]
    bare_calls: bool
    """Whether an answer that is only a name and arguments may be a call."""
    confirmed: Collection[Guess]
    live: bool
    """Whether to report arguments as they are read."""
    is_from_upstream: bool
    """The text comes from a server that has already looked for calls in it."""

    @cached_property
    def longest_head(self) -> int:
        return longest_head(self.tools)

    def new_context(self, start: int) -> CallContext:
        output = self.output
        return CallContext(
            self.scanner,
            self.tools,
            channel=output.channel,
            ordinal=len(output.calls),
            confirmed=self.confirmed,
            live=LiveArguments(output.events if self.live and output.channel == "content" else None, start),
        )

    def call_events(self, name: str, arguments: str, start: int, context: CallContext) -> list[Event]:
        """Return the events that a whole call stands for. The cursor must be at the call's end."""
        self.output.calls[start] = context
        written = self.scanner.since(start) if context.repairs or context.guesses else ""
        events: list[Event] = [Diagnostic("repair", text, written, start) for text in dict.fromkeys(context.repairs)]
        for guess in context.guesses:
            verdict = "as it did before, so that is part of it" if guess in self.confirmed else "which may be doubled"
            message = f"the value of {guess.key!r} ends in its own closer, {verdict}"
            events.append(Diagnostic("guess", message, written, start))
        if name not in self.tools:
            events.append(Diagnostic("undeclared-tool", f"{name!r} is not among the request's tools", offset=start))
        if context.channel == "reasoning":
            events.append(Diagnostic("call-in-reasoning", f"the call to {name} ended the reasoning", offset=start))
        return [*events, CallEvent(ToolCall(new_id("call_"), name, arguments), start, context.channel)]

    def report_broken(self, reason: str, start: int, context: CallContext) -> None:
        """Report a broken call. The cursor must be at the end of the call's text."""
        self.output.calls[start] = context
        self.output.note(Diagnostic("broken-call", reason, self.scanner.since(start), start))

    def cut_call(self, start: int) -> Diagnostic:
        """Read the rest of the output as a call that the token limit cut."""
        self.scanner.skip_to_end()
        message = "the token limit cut a call short, so it was not run"
        return Diagnostic("cut-call", message, self.scanner.since(start), start)
