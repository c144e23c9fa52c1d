"""Reads arguments that have one tag each.

Nothing is escaped, so a value ends only at a closer that the rest of the call follows, and never while it is quoting
a call of its own. Slips are read only after a declared name, and only where a declared key or the end of the call makes
their meaning certain.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from toolspeak.parsing import json_text
from toolspeak.parsing.calls import BrokenCallError, CallContext, Guess, UnfinishedCallError
from toolspeak.parsing.literals import as_object
from toolspeak.parsing.markdown import opens_a_span
from toolspeak.parsing.scanner import Emit, Step, markers
from toolspeak.syntax.arguments.tags.markers import TagMarkers
from toolspeak.syntax.arguments.values import CertainText, argument_types, readings
from toolspeak.syntax.frame import Frame
from toolspeak.syntax.part import stripped

KEY_CHARACTERS = r"[\w.$@:/-]"
_KEY = re.compile(f"{KEY_CHARACTERS}*")
_LONGEST_SLIPPED_KEY = 128
_ESCAPED_NEWLINE = markers("\\n")

LabelSlots = dict[str, str]


class TagReader:
    def __init__(self, dialect: TagMarkers, context: CallContext, frame: Frame, name: str) -> None:
        self._dialect = dialect
        self._context = context
        self._scanner = context.scanner
        self._frame = frame
        self._name = name
        self._types = argument_types(context.tools.get(name))
        self._may_slip = name in context.tools
        self._ends = markers(*frame.ends, *context.interrupts)
        self._followers = markers(dialect.label.opener, *frame.ends, *context.interrupts)
        self._readings: dict[str, tuple[str, ...]] = {}
        self._texts: dict[str, str] = {}
        self._escapes_newlines = False

    def read(self) -> Step[str]:
        """Read from just after the call's head."""
        scanner, opener = self._scanner, markers(self._dialect.label.opener)
        yield from self._after_name()
        if (yield from self._json_begins()):
            return (yield from self._json())
        self._context.live.open()
        while fields := (yield from self._key()):
            yield from self._argument(fields["name"], fields.get("type"))
            yield from self._layout()
        if scanner.ends_before(self._followers) and (scanner.stop == "length" or not self._readings):
            raise UnfinishedCallError
        if scanner.ends_before(opener):
            scanner.skip_to_end()
        chosen = self._types.choose({key: options for key, options in self._readings.items() if options})
        self._context.own.spellings = {key: self._texts[key] for key, value in chosen.items() if value[0] != '"'}
        return as_object(chosen)

    def begins(self) -> Step[bool]:
        with self._looking_ahead():
            yield from self._after_name()
            if (yield from self._scanner.peek(markers(self._dialect.label.opener, *self._frame.ends))):
                return True
            if self._scanner.stop == "length" and self._scanner.ends_before(self._followers):
                return True
            return (yield from self._json_begins()) or (yield from self._key_without_opener()) is not None

    @contextmanager
    def _looking_ahead(self) -> Iterator[None]:
        start, repairs, escapes_newlines = self._scanner.offset, len(self._context.repairs), self._escapes_newlines
        yield
        self._scanner.rewind(start)
        del self._context.repairs[repairs:]
        self._escapes_newlines = escapes_newlines

    def _layout(self) -> Step[None]:
        yield from self._scanner.space()
        while self._may_slip and (yield from self._scanner.take(_ESCAPED_NEWLINE)):
            self._escapes_newlines = True
            self._context.repairs.append("read a backslash and an n between tags as a newline")
            yield from self._scanner.space()

    def _after_name(self) -> Step[None]:
        dialect = self._dialect
        strays = markers(dialect.closer, dialect.label.end if dialect.label.ends_in_a_marker else "")
        yield from self._layout()
        while self._may_slip and (yield from self._scanner.take(strays)):
            self._context.repairs.append("dropped a stray closer after the name")
            yield from self._layout()

    def _json_begins(self) -> Step[bool]:
        scanner = self._scanner
        with self._looking_ahead():
            if (yield from scanner.take(markers("("))):
                yield from scanner.space()
            if not self._may_slip or not (yield from scanner.take(markers("{"))):
                return False
            yield from scanner.space()
            following = yield from scanner.next_character()
            return following in ('"', "}") or (not following and scanner.stop == "length")

    def _json(self) -> Step[str]:
        scanner, context = self._scanner, self._context
        context.repairs.append("read a JSON object in place of the tags")
        in_parentheses = yield from scanner.take(markers("("))
        yield from scanner.space()
        arguments = yield from json_text.read_object(context)
        yield from self._layout()
        if in_parentheses and not (yield from scanner.take(markers(")"))):
            raise context.fault("a parenthesis is missing after the arguments", ")")
        yield from self._layout()
        return arguments

    def _key(self) -> Step[LabelSlots | None]:
        """Read the next argument's label, if there is one."""
        scanner, own = self._scanner, self._dialect.label
        if not (yield from scanner.peek(markers(own.opener))):
            return (yield from self._key_without_opener())
        if fields := (yield from self._label()):
            return fields
        if (yield from scanner.follows(own.automaton)).ran_out:
            raise UnfinishedCallError
        raise BrokenCallError("an argument has no name")

    def _label(self) -> Step[LabelSlots | None]:
        scanner, own = self._scanner, self._dialect.label
        if written := (yield from scanner.follows(own.automaton)).text:
            fields = own.fields(written)
            if "name" not in fields:
                return None
        else:
            written = (yield from scanner.follows(own.unended)).text
            fields = own.fields(written)
            if fields.get("name") not in self._types.declared:
                return None
            self._context.repairs.append("the end of a key's tag is missing")
            written = written.rstrip("\r\n") if self._dialect.padding else written
        scanner.advance(len(written))
        return fields

    def _key_without_opener(self) -> Step[LabelSlots | None]:
        """Read a declared key and the end of its label, where the marker before them is wrong or missing."""
        scanner, dialect, start = self._scanner, self._dialect, self._scanner.offset
        if not self._may_slip or not dialect.label.ends_in_a_marker or (yield from scanner.peek(self._ends)):
            return None
        yield from scanner.take(markers(self._call_opener, *dialect.markers))
        yield from scanner.space()
        key = yield from scanner.run(_KEY, _LONGEST_SLIPPED_KEY)
        yield from scanner.space()
        if key in self._types.declared and (yield from scanner.take(markers(dialect.label.end))):
            self._context.repairs.append("the opener of a key is wrong or missing")
            return {"name": key}
        scanner.rewind(start)
        return None

    @property
    def _call_opener(self) -> str:
        return self._frame.head.opener if self._frame.head else ""

    def _argument(self, key: str, stated_type: str | None) -> Step[None]:
        scanner, repairs = self._scanner, self._context.repairs
        if opener := self._dialect.value_opener.strip():
            with self._looking_ahead():
                yield from self._layout()
                has_opener = yield from scanner.peek(markers(opener))
            if has_opener:
                yield from self._layout()
                scanner.advance(len(opener))
            else:
                repairs.append("the opener of a value is missing")
        start, is_string = (
            scanner.offset,
            None if stated_type is None else stated_type == self._dialect.type_word("string"),
        )
        live, allowed = self._context.live, self._allowed(key, is_string)
        if key in self._readings:
            live.pause()
        live.member(key, is_first=not any(self._readings.values()))
        options: tuple[str, ...]
        if (text := (yield from self._quoted_string(allowed))) is not None:
            options = readings(self._types, key, text, is_string)
        else:
            emit = live.string(scanner, CertainText(allowed, self._dialect.closer, self._padding_of))
            end = yield from self._value_end(key, emit)
            text, options = self._settled(key, scanner.between(start, end), is_string)
        if len(options) > 1:
            live.pause()  # The value's type depends on the other arguments, so it cannot be reported yet.
        elif options:
            live.value(options[0])
        if key in self._readings:
            if self._readings[key][:1] != options[:1]:
                raise BrokenCallError(f"the key {key!r} has two different values")
            repairs.append(f"the argument {key!r} was written twice")
        elif not options:
            repairs.append(f"left out the empty argument {key!r}")
        self._readings[key], self._texts[key] = options, text

    def _allowed(self, key: str, is_string: bool | None) -> set[str] | None:
        """Return the types that the value may have. This is used only to report a string while it is read."""
        if is_string is None and self._context.live.is_wanted:
            return self._types.allowed(key)
        return {"string"} if is_string else set()

    def _quoted_string(self, allowed: set[str] | None) -> Step[str | None]:
        """Read a value that is wholly inside the dialect's string markers, and its closer."""
        scanner, dialect = self._scanner, self._dialect
        if not dialect.string_quotes or not (
            yield from scanner.take(markers(dialect.padding + dialect.string_quotes[0]))
        ):
            return None
        start, end = scanner.offset, dialect.string_quotes[1] + dialect.padding + dialect.closer
        interrupts = self._context.interrupts
        emit = self._context.live.string(scanner, CertainText(allowed))
        found = yield from scanner.until(markers(end, *interrupts), emit, wakes_on="" if interrupts else end[-1])
        if found != end:
            raise BrokenCallError("the reasoning ended inside a value") if found else UnfinishedCallError()
        text = scanner.since(start)
        scanner.advance(len(end))
        return text

    def _settled(self, key: str, written: str, is_string: bool | None) -> tuple[str, tuple[str, ...]]:
        """Return a value's text and its readings.

        A value that ends in its own closer may be XML, or have a doubled closer.
        """
        dialect, context = self._dialect, self._context

        def read_as(padded: str) -> tuple[str, tuple[str, ...]]:
            padding = self._padding_of(padded)
            text = padded.removeprefix(padding).removesuffix(padding)
            return text, readings(self._types, key, text, is_string)

        def fits(options: tuple[str, ...]) -> bool:
            return not options or any(self._types.fits(key, option) for option in options)

        whole = read_as(written)
        if not written.rstrip().endswith(dialect.closer):
            return whole
        element = re.split("[ =]", dialect.value_opener.strip() or dialect.label.opener)[0]
        if written.count(element) >= written.count(dialect.closer):
            return whole
        trimmed = read_as(written.rstrip().removesuffix(dialect.closer))
        guess = Guess(context.ordinal, self._name, key)
        if fits(whole[1]) != fits(trimmed[1]):
            if fits(whole[1]):
                return whole
            context.repairs.append("dropped a doubled closer")
            return trimmed
        context.guesses.append(guess)
        is_likely_doubled = dialect.doubles_value_closers and element not in written
        return trimmed if is_likely_doubled and guess not in context.confirmed else whole

    def _padding_of(self, text: str) -> str:
        padding = self._dialect.padding
        if padding == "\n" and text.startswith("\r\n"):
            # Output that has been through a Windows editor has its line ends everywhere, the padding included.
            return "\r\n"
        if padding == "\n" and self._escapes_newlines and text.startswith("\\n"):
            return "\\n"
        return padding

    def _value_end(self, key: str, emit: Emit | None) -> Step[int]:
        """Advance past the value and its closer, and return where its text ends."""
        dialect, scanner, interrupts = self._dialect, self._scanner, self._context.interrupts
        closers = (dialect.closer, *dialect.other_value_closers)
        wanted = markers(*closers, self._call_opener, dialect.label.opener, self._frame.closer, *interrupts)
        # Neither the call nor the reasoning can end before one of these characters has come.
        last_characters = {marker[-1] for marker in (*self._frame.ends, *interrupts)}
        wakes_on = last_characters.pop() if len(last_characters) == 1 else ""
        start, holds_a_key = scanner.offset, False
        while marker := (yield from scanner.until(wanted, emit, wakes_on)):
            end = scanner.offset
            if marker in interrupts:
                raise BrokenCallError("the reasoning ended inside a value")
            if marker == self._call_opener:
                yield from self._skip_quoted_call()
                continue
            if marker not in closers and (yield from self._ends_unclosed(marker, key, start)):
                self._context.repairs.append("the closer of a value is missing")
                return end
            scanner.advance(len(marker))
            holds_a_key |= marker == dialect.label.opener
            if marker in closers and (yield from self._call_goes_on(key, holds_a_key)):
                if marker != dialect.closer:
                    self._context.repairs.append(f"read {marker} as the closer of a value")
                return end
        raise UnfinishedCallError

    def _call_goes_on(self, key: str, holds_a_key: bool) -> Step[bool]:
        """Whether the closer before the cursor is followed by the rest of the call."""
        scanner, has_escaped_newlines = self._scanner, self._escapes_newlines
        with self._looking_ahead():
            yield from (self._layout() if has_escaped_newlines else scanner.space())
            if (yield from scanner.peek(self._followers)) or scanner.ends_before(self._followers):
                return True
            # Source code that quotes these tags may have a written `\n` between them in place of a line end.
            if holds_a_key:
                return False
            yield from self._layout()
            if (yield from scanner.peek(markers(self._frame.closer))):
                return (yield from self._closers_end_the_output())
            fields = (yield from self._label()) or (yield from self._key_without_opener())
            return self._is_next_key(fields, key)

    def _ends_unclosed(self, marker: str, key: str, value_start: int) -> Step[bool]:
        """Whether a value that has no closer ends at this marker, which is a key's opener or the call's closer."""
        dialect, scanner, end = self._dialect, self._scanner, self._scanner.offset
        may_be_lost = dialect.loses_value_closers and scanner.between(end - 1, end) == "\n"
        with self._looking_ahead():
            if marker != self._frame.closer:
                return may_be_lost and self._is_next_key((yield from self._label()), key)
            if (yield from self._closers_end_the_output()):
                return may_be_lost or (self._may_slip and not self._holds_markup(scanner.between(value_start, end)))
            scanner.rewind(end + len(marker))
            yield from scanner.space()
            return may_be_lost and bool((yield from scanner.peek(markers(*self._frame.list_closers))))

    def _holds_markup(self, value: str) -> bool:
        """Whether a value contains markup.

        One that also lacks its closer may have run on into other arguments or calls.
        """
        dialect = self._dialect
        half_closers = tuple(start for start in markers(dialect.closer).beginnings if len(start) > 2)
        whole = stripped(*dialect.markers, self._call_opener, self._frame.closer)
        return value.rstrip().endswith(half_closers) or any(marker in value for marker in whole)

    def _is_next_key(self, fields: LabelSlots | None, key: str) -> bool:
        name = fields["name"] if fields else None
        return name in self._types.declared and name != key and name not in self._readings

    def _closers_end_the_output(self) -> Step[bool]:
        """Whether only closers stand between the cursor, which is at the call's closer, and the end of the output."""
        scanner, outer = self._scanner, markers(*self._frame.list_closers, *self._context.framing)
        scanner.advance(len(self._frame.closer))
        yield from self._layout()
        while (yield from scanner.take(outer)):
            yield from self._layout()
        return scanner.stop == "eos" and scanner.ends_before(outer)

    def _skip_quoted_call(self) -> Step[None]:
        """Skip a call that a value quotes.

        The cursor is at its opener, and it is skipped only if a head and a key follow.
        """
        scanner, opener, interrupts = self._scanner, self._call_opener, self._context.interrupts
        if (yield from self._skip_quoted_beginning()):
            return
        wanted, depth = markers(opener, self._frame.closer, *interrupts), 0
        while (marker := (yield from scanner.until(wanted))) and marker not in interrupts:
            depth += (yield from self._quotes_a_call()) if marker == opener else -1
            scanner.advance(len(marker))
            if not depth:
                return

    def _skip_quoted_beginning(self) -> Step[bool]:
        """Skip a code span that shows only the beginning of a call. No later closer belongs to that call."""
        scanner, start = self._scanner, self._scanner.offset
        if scanner.between(start - 1, start) != "`":
            return False
        if (yield from scanner.until(markers("`", "\n", self._frame.closer, *self._context.interrupts))) == "`":
            scanner.advance(1)
            # A backtick before a word opens a span inside one of the quoted call's values.
            if not opens_a_span(
                scanner.between(scanner.offset - 2, scanner.offset - 1), (yield from scanner.next_character())
            ):
                return True
        scanner.rewind(start)
        return False

    def _quotes_a_call(self) -> Step[bool]:
        scanner, head = self._scanner, self._frame.head
        with self._looking_ahead():
            if not head or not (written := (yield from scanner.follows(head.automaton)).text):
                return False
            scanner.advance(len(written))
            yield from scanner.space()
            return bool((yield from scanner.peek(markers(self._dialect.label.opener))))
