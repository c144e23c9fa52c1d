"""A turn that is a series of messages, each with a header that says whom or which channel it is for.

A message to a tool is a call on any channel, so nothing here is a draft. The grammar holds the headers to their form
and leaves the bodies free.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from toolspeak.events import CallEvent, Channel, Diagnostic, ToolCall
from toolspeak.grammar.free_text import free_text
from toolspeak.grammar.phases import Leave, Phase
from toolspeak.grammar.rules import GAP, SPACE, Rules, Symbols, literal
from toolspeak.grammar.turn_shape import TurnShape
from toolspeak.parsing.calls import BrokenCallError, CallContext, UnfinishedCallError
from toolspeak.parsing.quotations import MarkerKinds, Quotations
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Step, markers
from toolspeak.schemas.patterns import automaton_of
from toolspeak.syntax.frame import close
from toolspeak.syntax.heads.label_head import LabelHead
from toolspeak.syntax.label import any_of, label
from toolspeak.syntax.part import Part
from toolspeak.syntax.turns.markup import Markup


class Messages(Part, frozen=True, tag_field="kind", tag="messages"):
    """A call's head is the recipient, such as `to=functions.{name}`."""

    opener: str
    channel: str
    constraint: str
    separator: str
    closer: str
    role: str
    recipient: str
    reasoning_channel: str
    call_channel: str
    answer_channel: str

    def check(self) -> None:
        self.require_markers(*self.__struct_fields__)

    @property
    def own_markers(self) -> tuple[str, ...]:
        return self.opener, self.channel, self.constraint, self.separator, self.closer

    def check_parts(self, format: Part, markup: Markup) -> None:
        head = markup.call.head
        rule = f"in a turn of messages must be one call whose head is {self.recipient}…{{name}}"
        format.require("calls", len(markup.calls) == 1, rule)
        recipient = rf"{re.escape(self.recipient)}[^\s{{}}]*\{{name\}}"
        format.require("calls", isinstance(head, LabelHead) and re.fullmatch(recipient, head.pattern), rule)
        format.require("call_list", not markup.call_list.openers, "has no place in a turn of messages")

    def markers(self, markup: Markup) -> tuple[str, ...]:
        """Everything that has a meaning in the model's output."""
        of_the_body = markup.call.markers[1:]
        own = (markup.reasoning.opener, *markup.reasoning.closers, *self.own_markers, *of_the_body, *markup.turn_ends)
        return tuple(dict.fromkeys(own))

    def read(self, markup: Markup, reading: Reading) -> Step[None]:
        return _Reader(self, markup, reading).read()

    def call_rule(self, markup: Markup, rules: Rules, arguments: Mapping[str, str]) -> list[Symbols]:
        """The recipient comes before or after the channel, and the turn's end token closes the call."""
        call = markup.call
        assert isinstance(call.head, LabelHead)
        call.head.check_names(label(call.head.pattern, followers=self.own_markers), arguments)
        channel = rules.literals({self.channel + name: () for name in (self.call_channel, self.reasoning_channel)})
        kinds = ("", " json", f" {self.constraint}json", f"{self.constraint}json")
        to_body = rules.literals({kind + self.separator: (GAP,) for kind in kinds})
        end = (GAP, literal(call.end), GAP) if call.end else (GAP,)

        def named(*between: str) -> Symbols:
            sequels = {name: (*between, to_body, rule, *end) for name, rule in arguments.items()}
            return literal(f" {call.opener}"), rules.literals(sequels)

        return [named(channel), (channel, *named())]

    def define(self, markup: Markup, rules: Rules, shape: TurnShape) -> None:
        def ending_in(closed: str) -> dict[str, Leave]:
            return {self.closer: Leave(closed), self.opener: Leave("opened")}

        def header(channel: str, kind: str = "") -> str:
            return literal(self._header(channel, kind))

        text = free_text(
            rules,
            {
                "thought": Phase(ending_in("closed"), quoting="all"),
                "said": Phase(ending_in("said-all"), may_end=True, quoting="all"),
                "unsaid": Phase(dict.fromkeys(ending_in("")), on_text="said", quoting="all"),
            },
        )
        replies: list[Symbols] = [("call",)] if shape.has_calls else []
        if shape.calls != "required":
            bound: dict[str, Symbols] = {"json": (GAP, "answer", GAP), "exact": ("answer",)}
            body = bound.get(shape.answer) or (text.rule("unsaid"),)
            replies += [(header(self.answer_channel, kind), *body) for kind in ("", f" {self.constraint}json")]
            if not shape.answer:
                replies.append((header(self.call_channel), *body))
        rules.define("reply", replies)
        rules.define("header", [(header(self.reasoning_channel), text.rule("thought")), ("reply",)])
        rules.define("opened", [(literal(self.role), "header")])
        rules.define("closed", [(literal(self.opener), "opened")])
        rules.define("said-all", [("closed",), ()])
        in_answer = text.rule("said") if shape.calls != "required" else rules.add((literal(self.closer), "closed"))
        starts = {"opening": "header", "reasoning": text.rule("thought"), "answer": in_answer}
        if shape.start == "unfinished":
            more = (literal(self.closer), "closed"), (text.rule("unsaid"),), (SPACE, in_answer)
            starts[shape.start] = rules.add(*more)
        is_rewriting = shape.start in ("call", "calls")
        rules.define("root", [("call" if is_rewriting else starts.get(shape.start, "reply"),)])

    def write(self, markup: Markup, reasoning: str, content: str, calls: Sequence[tuple[str, str]]) -> str:
        call = markup.call
        messages = [self._header(self.reasoning_channel) + reasoning] if reasoning else []
        if content:
            messages.append(self._header(self.call_channel if calls else self.answer_channel) + content)
        for name, arguments in calls:
            header = f" {call.opener}{name}{self._header(self.call_channel, f' {self.constraint}json')}"
            messages.append(header + call.arguments.write(arguments) + call.closer)
        return (self.closer + self.opener + self.role).join(messages)

    def _header(self, channel: str, kind: str = "") -> str:
        return self.channel + channel + kind + self.separator


class _Reader:
    def __init__(self, turn: Messages, markup: Markup, reading: Reading) -> None:
        self._turn = turn
        self._call = markup.call
        self._reading = reading
        self._scanner = reading.scanner
        self._output = reading.output
        self._turn_ends = markup.turn_ends
        self._message_ends = (turn.closer, turn.opener, *markup.turn_ends)
        openers = (turn.opener, turn.channel, turn.recipient) if reading.tools else ()
        kinds = MarkerKinds(turn.markers(markup), openers, (turn.closer,), markup.turn_ends)
        self._quotes = Quotations(reading, kinds, self._read_quoted_call)
        self._word = "[^\\s" + re.escape("".join({marker[0] for marker in turn.own_markers})) + "]*"
        self._written: set[Channel] = set()
        self._needs_newline = False

    def read(self) -> Step[None]:
        turn, scanner = self._turn, self._scanner
        if self._output.channel == "reasoning":
            yield from self._body("reasoning")
        beginnings = markers(*turn.own_markers, turn.recipient, turn.role + turn.channel, *self._turn_ends)
        while True:
            start = scanner.offset
            yield from scanner.space()
            marker = yield from scanner.peek(beginnings)
            if marker in self._turn_ends or not (yield from scanner.next_character()):
                return
            # An answer such as `<` is text, unless the token limit or an earlier message says otherwise.
            is_half_written = scanner.ends_before(markers(*turn.own_markers)) and (start or scanner.stop == "length")
            if marker == turn.closer:
                scanner.advance(len(marker))
            elif marker or is_half_written:
                if (yield from scanner.take(markers(turn.opener))):
                    yield from scanner.take(markers(turn.role))
                    start = scanner.offset
                yield from self._message(start)
            else:
                scanner.rewind(start)
                self._output.note(Diagnostic("repair", "read text that has no header as content", offset=start))
                yield from self._body("content", has_header=False)

    def _message(self, start: int) -> Step[None]:
        turn, scanner, output = self._turn, self._scanner, self._output
        has_body = (yield from scanner.until(markers(turn.separator, *self._message_ends))) == turn.separator
        header = scanner.since(start)
        if has_body:
            scanner.advance(len(turn.separator))
        recipients = re.findall(rf"{re.escape(turn.recipient)}({self._word})", header)
        recipient = next((name for name in recipients if name != turn.role), None)
        if recipient is not None:
            yield from self._addressed(recipient, start, has_body)
        elif has_body:
            channels = re.findall(rf"{re.escape(turn.channel)}\s*({self._word})", header)
            thinks = bool(channels) and channels[-1].startswith(turn.reasoning_channel)
            if not thinks and "content" not in self._written:
                output.content_offset = start
            yield from self._body("reasoning" if thinks else "content")
        elif header.strip():
            output.note(Diagnostic("repair", "a header ended without a body", header, start))
            answer = header.partition(turn.answer_channel)[2]
            is_cut_separator = scanner.stop == "length" and turn.separator.startswith(answer)
            if answer and not is_cut_separator:
                self._enter("content")
                self._text(answer)

    def _addressed(self, recipient: str, start: int, has_body: bool) -> Step[None]:
        scanner, tools = self._scanner, self._reading.tools
        namespace = self._call.opener.removeprefix(self._turn.recipient)
        is_built_in = not recipient.startswith(namespace) and recipient not in tools
        if tools:
            self._enter("content")
            yield from self._read_call(recipient.removeprefix(namespace), start, has_body, is_built_in)
        elif has_body and not is_built_in:
            yield from self._body("content")
        else:
            yield from scanner.until(markers(*self._message_ends))
            message = f"left out a message to {recipient!r}, which is not among the request's tools"
            self._output.note(Diagnostic("undeclared-tool", message, scanner.since(start), start))

    def _read_call(self, name: str, start: int, has_body: bool, is_built_in: bool) -> Step[None]:
        scanner, output, body_start = self._scanner, self._output, self._scanner.offset
        context = output.open_call = self._reading.new_context(start)
        context.live.name = name
        context.followers = self._message_ends
        try:
            if not has_body or not name:
                raise context.fault("the call has no name" if has_body else "the call has no body")
            arguments = yield from self._arguments(name, context)
        except UnfinishedCallError:
            if scanner.stop == "length":
                output.note(self._reading.cut_call(start))
                return
            context.unfinished = True
            scanner.skip_to_end()
            reason = "the turn ended inside the call"
        except BrokenCallError as fault:
            reason = str(fault)
        else:
            output.markup(scanner.since(start), self._reading.call_events(name, arguments, start, context))
            return
        finally:
            output.open_call = None
        # Code for a built-in tool that nobody offered is no answer. The diagnostic keeps it.
        emit = None if is_built_in else partial(self._text, broken=True)
        if emit:
            emit(scanner.since(body_start))
        yield from scanner.until(markers(*self._message_ends), emit)
        self._reading.report_broken(reason, start, context)

    def _arguments(self, name: str, context: CallContext) -> Step[str]:
        scanner, call, ends = self._scanner, self._call, markers(*self._message_ends)
        yield from scanner.space()
        if (yield from scanner.peek(ends)) or (scanner.stop == "eos" and scanner.ends_before(ends)):
            context.repairs.append("read missing arguments as {}")
            arguments = "{}"
        else:
            arguments = yield from call.arguments.read(context, call.frame(self._message_ends), name)
        yield from close(call.end, context)
        yield from scanner.space()
        # The end token that closes a call is not part of the output, so nothing is missing without it.
        if scanner.ends_before(ends):
            scanner.skip_to_end()
        elif not (yield from scanner.peek(ends)):
            raise BrokenCallError("text follows the arguments")
        return arguments

    def _body(self, channel: Channel, has_header: bool = True) -> Step[None]:
        turn, scanner, output = self._turn, self._scanner, self._output
        self._enter(channel)
        header_starts = () if has_header else (turn.channel, turn.recipient)
        wanted = markers(*self._message_ends, *header_starts)
        # If a fence in the reasoning is never closed, the answer's own fence must not be taken for its end.
        fence_needs_a_call = channel == "reasoning"
        while marker := (yield from scanner.until(wanted, self._text)):
            if not (yield from self._ends_a_body(marker)):
                scanner.advance(len(marker))
                self._text(marker)
            elif not (yield from self._quotes.read_if_quoted(marker, self._text, fence_needs_a_call)):
                if channel == "reasoning":
                    output.reasoning_end = scanner.offset
                output.enter("content")
                return

    def _read_quoted_call(self) -> Step[bool]:
        """Read a header and its arguments, for a trial. Unlike a call that is meant, this may have text after it."""
        turn, scanner, output, start = self._turn, self._scanner, self._output, self._scanner.offset
        yield from scanner.take(markers(turn.opener))
        has_body = (yield from scanner.until(markers(turn.separator, "\n", *self._message_ends))) == turn.separator
        if not (has_body and turn.recipient in scanner.since(start)):
            return False
        scanner.advance(len(turn.separator))
        yield from scanner.space()
        try:
            context = CallContext(scanner, self._reading.tools)
            arguments = yield from self._call.arguments.read(context, self._call.frame(self._message_ends), "")
        except (BrokenCallError, UnfinishedCallError):
            return False
        output.events.append(CallEvent(ToolCall("", "", arguments), start))
        return True

    def _ends_a_body(self, marker: str) -> Step[bool]:
        """The word for a recipient is common in text, so the rest of a header must follow it."""
        turn = self._turn
        if marker != turn.recipient:
            return True
        rest = any_of((turn.channel, turn.constraint, turn.separator))
        header = automaton_of(rf"{re.escape(marker)}{self._word}(?: json)? ?{rest}")
        return bool((yield from self._scanner.follows(header)).text)

    def _enter(self, channel: Channel) -> None:
        self._output.enter(channel)
        self._quotes.begin(has_fences=True)
        self._needs_newline = channel in self._written

    def _text(self, text: str, broken: bool = False) -> None:
        if broken and not text:
            return
        if self._needs_newline:
            self._needs_newline, text = False, "\n" + text
        self._written.add(self._output.channel)
        if text:
            self._output.text(text, broken)
