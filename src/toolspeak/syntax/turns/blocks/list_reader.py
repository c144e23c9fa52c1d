"""Reads a block: a run of calls and list markup with only whitespace between them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from toolspeak.events import Diagnostic, Event
from toolspeak.parsing.calls import BrokenCallError, CallContext, NotACallError, UnfinishedCallError
from toolspeak.parsing.markdown import QUOTATION_MARKS
from toolspeak.parsing.reading import Reading
from toolspeak.parsing.scanner import Step, markers
from toolspeak.schemas.patterns import automaton_of
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.member_head import MemberHead

_CLOSING_TAG = r"</(?:[｜|]+\w+[｜|]+ ?)?[\w:.-]+>"
_REST_OF_A_TAG = r" ?[\w-]{0,32}>"


class Surroundings(NamedTuple):
    """The turn's other markers, which the reader of a list must not consume."""

    reasoning_closers: tuple[str, ...]
    turn_ends: tuple[str, ...]
    framing: tuple[str, ...]
    all_markers: tuple[str, ...]


class ListReader:
    def __init__(self, call_list: CallList, calls: Sequence[Call], around: Surroundings, reading: Reading) -> None:
        self._list = call_list
        self._calls = calls
        self._around = around
        self._reading = reading
        self._scanner = reading.scanner
        self._output = reading.output
        self._call_openers = tuple(call.opener for call in calls if call.opener)
        self._call_closers = tuple(closer for call in calls for closer in (*call.arguments.closers, call.end))
        self._in_list = False
        self._after_call = False
        """Whether the block has had a whole call."""
        self._has_failed = False
        self.openers = (*self._call_openers, *call_list.openers, *call_list.opener_starts) if reading.tools else ()

    def read(self, bare: bool = False) -> Step[bool]:
        """Read the block at the cursor. If the opener there starts none, read nothing and return False.

        A `bare` block has no opener, and the caller has seen its beginning.
        """
        scanner, block_start = self._scanner, self._scanner.offset
        self._in_list, self._after_call, self._has_failed = bare, False, False
        if bare:
            yield from scanner.space()
            yield from scanner.take(markers("["))
            yield from scanner.space()
            if not (yield from self._call(block_start, [])):
                scanner.rewind(block_start)
                return False
        while not self._has_failed:
            start = scanner.offset
            yield from scanner.space()
            if self._after_call and (yield from self._after_a_call(start)):
                continue
            if not ((yield from self._call(start, [])) or (yield from self._opener(start))):
                self._end(start)
                break
        return scanner.offset > block_start

    def read_lone_object(self) -> Step[None]:
        """Read the whole answer as a call without markers, if the format has those and it is one."""
        head, reading = self._calls[0].head, self._reading
        if not (reading.tools and reading.bare_calls and isinstance(head, MemberHead) and head.bare_enclosures):
            return
        scanner, context, start = self._scanner, self._new_context(), self._scanner.offset
        yield from scanner.space()
        try:
            name, arguments = yield from head.read_bare(context)
        except (NotACallError, BrokenCallError, UnfinishedCallError):
            scanner.rewind(start)
        else:
            self._output.markup(scanner.since(start), reading.call_events(name, arguments, start, context))

    def _end(self, start: int) -> None:
        scanner = self._scanner
        is_half_written = not scanner.at_end and scanner.ends_before(markers(*self.openers, *self._list.closers))
        if is_half_written:
            scanner.skip_to_end()
            self._drop(start, "dropped a half-written marker")
            return
        scanner.rewind(start)
        if self._in_list and (self._list.closers or self._list.bracketed):
            self._output.markup("", [Diagnostic("repair", "the closer after the calls is missing", offset=start)])

    def _after_a_call(self, start: int) -> Step[bool]:
        """Read a comma or a closer. `start` is where the whitespace before it began."""
        scanner, call_list = self._scanner, self._list
        if self._in_list and call_list.bracketed and (mark := (yield from scanner.take(markers(",", "]")))):
            self._in_list = mark == ","
            self._output.markup(scanner.since(start), [])
            return True
        if self._in_list and not self._call_openers and (yield from scanner.take(markers(",", ";"))):
            self._output.markup(scanner.since(start), [])
            return True
        if closer := (yield from scanner.take(markers(*call_list.closers))):
            self._in_list = False
            self._output.markup(scanner.since(start), self._spelling_note(closer))
            return True
        surplus = yield from scanner.peek(markers(*self._call_closers))
        surplus = surplus or (yield from scanner.follows(automaton_of(_CLOSING_TAG))).text
        if not surplus or surplus in (*self._around.reasoning_closers, *self._around.turn_ends, *self._around.framing):
            return False
        scanner.advance(len(surplus))
        self._drop(start, "dropped a surplus closer")
        return True

    def _opener(self, start: int) -> Step[bool]:
        """Read a list's opener together with the call or the closer that makes it one."""
        scanner, call_list = self._scanner, self._list
        if not (opener := (yield from scanner.take(markers(*call_list.openers, *call_list.opener_starts)))):
            return False
        if opener not in call_list.openers:
            if not (rest := (yield from scanner.follows(automaton_of(_REST_OF_A_TAG))).text):
                return False
            scanner.advance(len(rest))
            opener += rest
        inside, before = scanner.offset, self._spelling_note(opener)
        yield from scanner.space()
        if call_list.bracketed and (yield from scanner.take(markers("["))):
            yield from scanner.space()
        if (yield from self._empty_list_ends()):
            self._in_list = False
            self._drop(start, "dropped an empty wrapper")
            return True
        inner = markers(*self._call_openers, *call_list.closers)
        if scanner.stop == "length" and scanner.ends_before(inner):
            self._cut(start, [])
            return True
        if call_list.stray_text and not (yield from scanner.peek(inner)):
            if not (yield from self._skip_stray_text()):
                return False
            stray = scanner.since(inside)
            before += [self._output.delta(stray), Diagnostic("repair", "text stood inside the wrapper", stray, inside)]
        was_in_list, self._in_list = self._in_list, True
        if (yield from self._call(start, before)):
            return True
        self._in_list = was_in_list
        return False

    def _empty_list_ends(self) -> Step[bool]:
        scanner = self._scanner
        bracket = self._list.bracketed and (yield from scanner.take(markers("]")))
        if bracket and self._list.closers:
            yield from scanner.space()
        return bool((yield from scanner.take(markers(*self._list.closers))) or bracket)

    def _skip_stray_text(self) -> Step[bool]:
        """Advance to the next marker, unless it is quoted or too far off."""
        scanner, start = self._scanner, self._scanner.offset
        while not (yield from scanner.peek(markers(*self._around.all_markers))):
            if scanner.offset - start >= self._list.stray_text or not (yield from scanner.next_character()):
                return False
            scanner.advance(1)
            yield from scanner.space()
        return not scanner.since(start).endswith(("`", *QUOTATION_MARKS))

    def _call(self, start: int, before: list[Event]) -> Step[bool]:
        """Read the call at the cursor, whole, cut or broken. `before` is what the markup from `start` stands for."""
        scanner, output, call_start = self._scanner, self._output, self._scanner.offset
        call, begun, ran_out = yield from self._longest_beginning()
        # After the last call of a list that nothing closes, what looks like a name may as well be a word.
        may_be_prose = not self._call_openers and not self._list.closers and not self._list.bracketed
        if ran_out and scanner.stop == "length" and not scanner.at_end and not may_be_prose:
            self._cut(start, before)
            return True
        if not call:
            return False
        context = output.open_call = self._new_context()
        context.declared_only = self._must_be_declared(call)
        try:
            name, arguments = yield from call.read(context, self._list.closers, begun, call is self._calls[0])
        except NotACallError:
            scanner.rewind(call_start)
            return False
        except UnfinishedCallError:
            if scanner.stop == "length":
                self._cut(start, before)
                return True
            context.unfinished = True
            scanner.skip_to_end()
            reason = "the turn ended inside the call"
        except BrokenCallError as fault:
            reason = str(fault)
        else:
            self._note_habits(call, context)
            self._after_call = True
            events = self._reading.call_events(name, arguments, call_start, context)
            output.markup(scanner.since(start), [*before, *events])
            return True
        finally:
            output.open_call = None
        yield from self._skip_broken(call, start)
        self._reading.report_broken(reason, call_start, context)
        return True

    def _longest_beginning(self) -> Step[tuple[Call | None, str, bool]]:
        """The syntax of the call at the cursor, what began it, and whether the output ended in a beginning.

        If nothing begins one, the first syntax with that opener is still returned, since its head may have a slip.
        """
        scanner = self._scanner
        opener = yield from scanner.peek(markers(*self._call_openers))
        candidates = [call for call in self._calls if call.opener == opener and (opener or self._in_list)]
        chosen = next(iter(candidates), None)
        begun, ran_out = "", False
        for call in candidates:
            found = yield from scanner.follows(call.begins, self._reading.longest_head)
            ran_out |= found.ran_out
            if len(found.text) > len(begun):
                chosen, begun = call, found.text
        return chosen, begun, ran_out

    def _must_be_declared(self, call: Call) -> bool:
        is_unlisted = not self._in_list and call.opener not in self._list.openers
        return call.declared_only or (is_unlisted and self._list.unlisted_calls_must_be_declared)

    def _note_habits(self, call: Call, context: CallContext) -> None:
        call_list = self._list
        if call is not self._calls[0]:
            context.repairs.append("the call is not in the format's usual syntax")
        if call.opener in call_list.openers:
            self._in_list = call.end not in call_list.closers
        elif call_list.openers and not self._in_list and not self._after_call:
            context.repairs.append("the opener before the calls is missing")

    def _cut(self, start: int, before: list[Event]) -> None:
        self._has_failed = True
        cut = self._reading.cut_call(start)
        self._output.markup(cut.text, [*before, cut])

    def _skip_broken(self, call: Call, start: int) -> Step[None]:
        """Emit a broken call as text, through the first closer after its fault."""
        scanner, output, list_closers = self._scanner, self._output, markers(*self._list.closers)
        self._has_failed = True
        emit = partial(output.text, broken=True)
        emit(scanner.since(start))
        closers = (call.end, *self._list.closers)
        # An example often has no closer, and must not swallow the end of its fence or span.
        fences = ("`", "~~~") if output.is_enclosed else ()
        next_call = () if call.end else self.openers
        ends = markers(*closers, *next_call, *fences, *self._interrupts(), *self._around.turn_ends)
        found = yield from scanner.until(ends, emit)
        if found and found in closers:
            emit((yield from scanner.take(ends)))
            after_closer = scanner.offset
            yield from scanner.space()
            if (yield from scanner.take(list_closers)):
                emit(scanner.since(after_closer))
            else:
                scanner.rewind(after_closer)

    def _drop(self, start: int, reason: str) -> None:
        written = self._scanner.since(start)
        self._output.markup(written, [Diagnostic("repair", reason, written, start)])

    def _spelling_note(self, marker: str) -> list[Event]:
        is_misspelled = marker not in (self._list.opener.strip(), self._list.closer.strip())
        return [Diagnostic("repair", "accepted a misspelled wrapper", marker)] if is_misspelled else []

    def _interrupts(self) -> tuple[str, ...]:
        return self._around.reasoning_closers if self._output.channel == "reasoning" else ()

    def _new_context(self) -> CallContext:
        context = self._reading.new_context(self._scanner.offset)
        context.interrupts, context.framing, context.in_list = self._interrupts(), self._around.framing, self._in_list
        context.followers = (*self.openers, *self._list.closers, *context.interrupts, *self._around.turn_ends)
        return context
