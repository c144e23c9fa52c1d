"""A call's head that is one JSON object, with the name and the arguments as its members."""

import json
import re
from collections.abc import Mapping
from functools import partial

from toolspeak.grammar.json_syntax import QUOTE
from toolspeak.grammar.rules import GAP, Rules, Symbols, literal
from toolspeak.parsing import json_text
from toolspeak.parsing.calls import BrokenCallError, CallContext, NotACallError
from toolspeak.parsing.scanner import Step, markers
from toolspeak.syntax.frame import Dialect, Frame
from toolspeak.syntax.heads.call_ids import opaque_id, written_id
from toolspeak.syntax.label import LAYOUT, any_of
from toolspeak.syntax.part import Part, stripped

_ID = f"{QUOTE} [0-9A-Za-z_.:\\x2d]{{0,64}} {QUOTE}"
_SOME_ARGUMENTS = '{"": 0}'
_OPENING_BRACES = re.compile(r"[\s{]*")
_FENCE_LANGUAGE = re.compile(r"\w*")


class MemberHead(Part, frozen=True, tag_field="kind", tag="members"):
    before: str = ""
    """The marker before the object. Calls that have none are recognised by the list around them."""
    name_key: str = "name"
    """The key of the tool's name. If this is empty, the name is itself the key of the arguments."""
    arguments_key: str = "arguments"
    other_arguments_keys: tuple[str, ...] = ("parameters", "arguments")
    id_key: str = ""
    """The member that holds an id of the model's own, which may be left out."""
    id_first: bool = False
    name_last: bool = False
    """The arguments come before the name."""
    bare_enclosures: tuple[tuple[str, str], ...] = ()
    """Pairs that may stand in for the markers when the object is the whole answer and names a declared tool."""

    def check(self) -> None:
        self.require_markers("arguments_key", "other_arguments_keys")
        self.require("name_key", self.name_key not in self._arguments_keys, "must not be a key of the arguments too")
        self.require(
            "id_key", self.id_key not in stripped(self.name_key, *self._arguments_keys), "must be a key of its own"
        )
        self.require("name_key", self.name_key or not self.id_key, "is needed beside an id")
        self.require("bare_enclosures", all(map(all, self.bare_enclosures)), "must not hold an empty text")

    @property
    def opener(self) -> str:
        return self.before.strip()

    @property
    def markers(self) -> tuple[str, ...]:
        return stripped(self.before)

    @property
    def _arguments_keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.arguments_key, *self.other_arguments_keys)))

    def label(self, arguments: Dialect, closer: str) -> None:
        return None

    def beginning(self, arguments: Dialect, closer: str) -> str:
        return (re.escape(self.opener) + LAYOUT if self.opener else "") + r"\{"

    def bare_beginning(self, arguments: Dialect) -> str:
        """An answer may be JSON too, so a call without markers is recognised only by its keys."""
        string, colon = r'"[^"\n]*"', f"{LAYOUT}:{LAYOUT}"
        if not self.name_key:
            return rf"\{{{LAYOUT}{string}{colon}\{{"
        other = f"(?:{string}{colon}{string}{LAYOUT},{LAYOUT})?"
        if self.name_last:
            return rf"\{{{LAYOUT}{other}{re.escape(_quoted(self.arguments_key))}{colon}\{{"
        named = f"{re.escape(_quoted(self.name_key))}{colon}{string}{LAYOUT},{LAYOUT}"
        return rf"\{{{LAYOUT}{other}{named}{any_of(map(_quoted, self._arguments_keys))}"

    def read(self, context: CallContext, arguments: Dialect, frame: Frame, begun: str) -> Step[tuple[str, str]]:
        """Read from the opener. `begun` is what matched the beginning, if anything did."""
        if not begun:
            raise NotACallError
        context.scanner.advance(len(self.opener))
        if (yield from context.scanner.run(_OPENING_BRACES)).count("{") > 1:
            context.repairs.append("removed a surplus opening brace")
        envelope = yield from json_text.read_object(context, opened=True, tool_of=partial(self._tool_of, context))
        name, values = self._name_and_arguments(json_text.members(envelope), context)
        if context.declared_only and name not in context.tools:
            raise NotACallError
        return name, values

    def _tool_of(self, context: CallContext, members_so_far: str) -> str:
        """Return the tool's name, if the members so far include it and the arguments come next."""
        try:
            fields = json_text.members(json_text.whole_object(f"{{{members_so_far}{_SOME_ARGUMENTS}}}", []))
            name, arguments = self._name_and_arguments(fields, CallContext(context.scanner))
        except BrokenCallError:
            return ""
        return name if arguments == _SOME_ARGUMENTS and (name in context.tools or not context.declared_only) else ""

    def read_bare(self, context: CallContext) -> Step[tuple[str, str]]:
        """Read an object that has no markers. It is a call only if there is nothing else in the answer."""
        scanner = context.scanner
        enclosures = dict(self.bare_enclosures)
        opener = yield from scanner.take(markers(*enclosures))
        if opener:
            yield from scanner.run(_FENCE_LANGUAGE, limit=16)
            yield from scanner.space()
        if not (yield from scanner.take(markers("{"))):
            raise NotACallError
        inside = scanner.offset
        yield from scanner.space()
        # Looking at the first key lets an ordinary JSON answer stream.
        if not (yield from scanner.peek(markers(*map(_quoted, (self.name_key, *self._arguments_keys))))):
            raise NotACallError
        scanner.rewind(inside)
        fields = json_text.members((yield from json_text.read_object(context, opened=True)))
        name, arguments = self._name_and_arguments(fields, context)
        yield from scanner.space()
        if len(fields) != 2 or name not in context.tools:
            raise NotACallError
        if opener and not (yield from scanner.take(markers(enclosures[opener]))):
            raise NotACallError
        yield from scanner.space()
        if (yield from scanner.next_character()) or scanner.stop != "eos":
            raise NotACallError
        context.repairs.append("read an answer that is only a name and arguments as a call")
        return name, arguments

    def _name_and_arguments(self, fields: dict[str, str], context: CallContext) -> tuple[str, str]:
        if not self.name_key:
            if len(fields) != 1:
                raise BrokenCallError("the call does not have exactly one name")
            ((key, value),) = fields.items()
            fields = {"": _quoted(key), self.arguments_key: value}
        written_name = fields.get(self.name_key, "")
        name = json.loads(written_name) if written_name.startswith('"') else ""
        if not name or not name.isprintable():
            raise BrokenCallError("the call has no name")
        if self.id_key and fields.get(self.id_key, "").startswith('"'):
            context.own.id = json.loads(fields[self.id_key])
        given = [key for key in self._arguments_keys if key in fields]
        others = sorted(fields.keys() - {self.name_key, *stripped(self.id_key), *given})
        if not given:
            if others:
                raise BrokenCallError(f"the call has the keys {others} but no arguments")
            context.repairs.append("read missing arguments as {}")
            return name, "{}"
        if len({fields[key] for key in given}) > 1:
            raise BrokenCallError("the call gives its arguments twice, with different values")
        if given[0] != self.arguments_key:
            context.repairs.append(f"read {given[0]!r} as the arguments")
        if others:
            context.repairs.append(f"ignored the keys {others} beside the name and arguments")
        arguments = fields[given[0]]
        if arguments.startswith('"'):
            return name, json_text.decode_once(arguments, context)
        if not arguments.startswith("{"):
            raise BrokenCallError("the arguments are not a JSON object")
        return name, arguments

    def rule(self, rules: Rules, dialect: Dialect, closer: str, arguments: Mapping[str, str]) -> Symbols:
        def key(name: str) -> Symbols:
            return "ws", literal(_quoted(name)), "ws", '":"', "ws"

        opening = (GAP, '"{"') if self.opener else ('"{"',)
        members: Symbols
        named: dict[str, Symbols]
        if not self.name_key:
            named = {_quoted(name): ("ws", '":"', "ws", rule) for name, rule in arguments.items()}
            members = ("ws", rules.literals(named), "ws")
        elif self.name_last:
            to_name = rules.add(("ws", '","', *key(self.name_key)))
            calls = [(rule, to_name, literal(_quoted(name))) for name, rule in arguments.items()]
            members = (*key(self.arguments_key), rules.add(*calls), "ws")
        else:
            to_arguments = rules.add(("ws", '","', *key(self.arguments_key)))
            named = {_quoted(name): (to_arguments, rule) for name, rule in arguments.items()}
            members = (*key(self.name_key), rules.literals(named), "ws")
        if self.id_key:
            own_id = (*key(self.id_key), _ID, "ws")
            members = (
                (rules.add((*own_id, '","'), ()), *members)
                if self.id_first
                else (*members, rules.add(('","', *own_id), ()))
            )
        return *opening, *members, '"}"'

    def write(self, name: str, arguments: str, index: int) -> str:
        if not self.name_key:
            return f"{self.before}{{{_quoted(name)}: {arguments}}}"
        members = [f"{_quoted(self.name_key)}: {_quoted(name)}", f"{_quoted(self.arguments_key)}: {arguments}"]
        if self.name_last:
            members.reverse()
        if self.id_key:
            members.insert(0 if self.id_first else 2, f'{_quoted(self.id_key)}: "{opaque_id(index)}"')
        return self.before + "{" + ", ".join(members) + "}"

    def call_id(self, name: str, index: int) -> str:
        return opaque_id(index) if self.id_key else written_id("", name, index)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
