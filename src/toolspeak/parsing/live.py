"""Reports a call's arguments while they are being read, as far as the JSON that they will become is certain.

The readers say what is settled, and whatever later text could still change is kept back: a comma that may prove to be
trailing, half an escape, whitespace that may be padding, or a value whose type is not known yet. The last brace is
never reported. So what has been reported is always a prefix of the final arguments, and is never valid JSON by itself.
"""

import json
import re
from collections.abc import Callable

from toolspeak.events import CallDelta, Parsed
from toolspeak.parsing.scanner import Emit, Scanner

Certain = Callable[[str], tuple[str, str | None]]
"""Splits raw text into the part that surely belongs to a string and the part that must wait.

The second is None if all further text must wait too.
"""

_CONTROL = re.compile(r"[\x00-\x1f]")


def as_string(text: str) -> str:
    """Write text as a JSON string. A lone surrogate becomes an escape, so that the result can be encoded."""
    written = json.dumps(text, ensure_ascii=False)
    return written if written.isascii() else written.encode(errors="backslashreplace").decode()


def with_controls_escaped(text: str) -> str:
    return _CONTROL.sub(lambda raw: json.dumps(raw[0])[1:-1], text)


class LiveArguments:
    def __init__(self, events: list[Parsed] | None = None, offset: int = 0) -> None:
        """If `events` is None, nothing is reported."""
        self.is_wanted = events is not None
        self.name = ""
        """A call's head sets this if the tool is certain before the arguments."""
        self._events = [] if events is None else events
        self._offset = offset
        self._is_on = False
        self._before_the_value = ""
        self._of_the_value: list[str] = []

    def open(self) -> bool:
        """Report that the arguments have begun, and return whether they are being reported."""
        self._is_on = self.is_wanted and bool(self.name)
        if self._is_on:
            self._events.append(CallDelta(self._offset, "{", self.name))
        return self._is_on

    def pause(self) -> None:
        """Stop reporting, because nothing more is certain until the call is whole."""
        self._is_on = False

    def add(self, text: str) -> None:
        if self._is_on and text:
            self._events.append(CallDelta(self._offset, self._before_the_value + text))
            self._before_the_value = ""

    def member(self, key: str, is_first: bool) -> None:
        """Note the next key. It goes out together with its value, because an argument with an empty value may be
        dropped.
        """
        if self._is_on:
            self._before_the_value = f"{'' if is_first else ', '}{as_string(key)}: "

    def value(self, whole: str) -> None:
        if self._is_on:
            begun, self._of_the_value = "".join(self._of_the_value), []
            self._is_on = whole.startswith(begun)
            self.add(whole[len(begun) :])

    def string(self, scanner: Scanner, certain: Certain) -> Emit | None:
        """Begin to report a string that starts at the cursor.

        Call the returned function whenever the cursor is inside it.
        """
        read_up_to = scanner.offset
        waiting: str | None = ""

        def catch_up(_: str) -> None:
            nonlocal read_up_to, waiting
            if waiting is None or scanner.offset <= read_up_to:
                return
            text, waiting = certain(waiting + scanner.since(read_up_to))
            read_up_to = scanner.offset
            if text:
                self._of_the_value.append(as_string(text)[bool(self._of_the_value) : -1])
                self.add(self._of_the_value[-1])

        return catch_up if self._is_on else None


class JsonCopy:
    """Reports arguments that are JSON already, exactly as they were written."""

    def __init__(self, live: LiveArguments, scanner: Scanner) -> None:
        self._live = live
        self._scanner = scanner
        self._copied = scanner.offset

    def between_strings(self) -> None:
        self._live.add(self._up_to(self._scanner.offset))

    def in_a_string(self, _: str = "") -> None:
        self._live.add(with_controls_escaped(self._up_to(self._scanner.offset)))

    def leave_out(self, comma: int) -> None:
        self._live.add(self._up_to(comma))
        self._copied += 1

    def _up_to(self, offset: int) -> str:
        start, self._copied = self._copied, offset
        return self._scanner.between(start, offset)
