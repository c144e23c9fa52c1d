"""Calls that are a header and then one JSON object. Each reader starts just after the opener."""

import json
import re

from toolspeak.formats.description import EnvelopeCall, HeaderCall
from toolspeak.parsing import json_text
from toolspeak.parsing.calls import BrokenCallError, CallContext, NotACallError, UnfinishedCallError
from toolspeak.parsing.names import tool_name
from toolspeak.parsing.scanner import Step, markers

_HEADER = re.compile(r"[^\s<{]*")
_NAME = re.compile(r"[\w.-]*")
_OPENING_BRACES = re.compile(r"[\s{]*")
_FENCE_LANGUAGE = re.compile(r"\w*")


def read_header_call(syntax: HeaderCall, context: CallContext) -> Step[tuple[str, str]]:
    scanner = context.scanner
    yield from scanner.space()
    header = yield from scanner.run(_HEADER, context.longest_header)
    if len(header) > context.longest_header:
        raise NotACallError
    yield from scanner.space()
    if not header:
        raise context.no_header()
    header_ends = (syntax.separator, "{", syntax.closer) if syntax.separator_optional else (syntax.separator,)
    if not (yield from scanner.peek(markers(*header_ends))):
        raise context.no_header(*header_ends)
    if not (yield from scanner.take(markers(syntax.separator))):
        context.repairs.append("the marker before the arguments is missing")

    yield from scanner.space()
    if (yield from scanner.peek(markers(syntax.closer))):
        context.repairs.append("read missing arguments as {}")
        arguments = "{}"
    elif scanner.ends_before(markers(syntax.closer)):
        raise context.fault("the arguments are missing", syntax.closer)
    elif header == syntax.type_word and (name := (yield from scanner.run(_NAME, context.longest_header))):
        header, arguments = name, (yield from _fenced_object(context))
    else:
        arguments = yield from json_text.read_arguments(context)
    name = tool_name(header, arguments, syntax, context)
    yield from close_call(syntax.closer, context)
    return name, arguments


def read_envelope_call(syntax: EnvelopeCall, context: CallContext) -> Step[tuple[str, str]]:
    scanner = context.scanner
    yield from scanner.space()
    if (yield from scanner.next_character()) != "{":
        raise context.no_header()
    if (yield from scanner.run(_OPENING_BRACES)).count("{") > 1:
        context.repairs.append("removed a surplus opening brace")
    envelope = yield from json_text.read_object(context, opened=True)
    call = _open_envelope(json_text.members(envelope), syntax, context)
    yield from close_call(syntax.closer, context)
    return call


def read_bare_call(syntax: EnvelopeCall, context: CallContext) -> Step[tuple[str, str]]:
    """An envelope with no markers of its own, which is a call only when nothing else is in the answer."""
    scanner = context.scanner
    enclosures = dict(syntax.bare_enclosures)
    opener = yield from scanner.take(markers(*enclosures))
    if opener:
        yield from scanner.run(_FENCE_LANGUAGE, limit=16)
        yield from scanner.space()
    if not (yield from scanner.take(markers("{"))):
        raise NotACallError
    inside = scanner.offset
    yield from scanner.space()
    # Looking at the first key lets an ordinary JSON answer stream.
    if not (yield from scanner.peek(markers('"name"', *map(json.dumps, syntax.argument_keys)))):
        raise NotACallError
    scanner.rewind(inside)
    fields = json_text.members((yield from json_text.read_object(context, opened=True)))
    name, arguments = _open_envelope(fields, syntax, context)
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


def _fenced_object(context: CallContext) -> Step[str]:
    scanner = context.scanner
    context.repairs.append("read the name after the separator, and the arguments from a code fence")
    yield from scanner.space()
    if fence := (yield from scanner.take(markers("```"))):
        yield from scanner.run(_FENCE_LANGUAGE, limit=16)
        yield from scanner.space()
    elif scanner.ends_before(markers("```")):
        raise UnfinishedCallError
    arguments = yield from json_text.read_object(context)
    yield from scanner.space()
    if fence and not (yield from scanner.take(markers(fence))) and scanner.ends_before(markers(fence)):
        scanner.skip_to_end()
    return arguments


def _open_envelope(fields: dict[str, str], syntax: EnvelopeCall, context: CallContext) -> tuple[str, str]:
    name = json.loads(fields["name"]) if fields.get("name", "").startswith('"') else ""
    if not name or not name.isprintable():
        raise BrokenCallError("the call has no name")
    given = [key for key in syntax.argument_keys if key in fields]
    others = sorted(fields.keys() - {"name", *given})
    if not given:
        if others:
            raise BrokenCallError(f"the call has the keys {others} but no arguments")
        context.repairs.append("read missing arguments as {}")
        return name, "{}"
    if len({fields[key] for key in given}) > 1:
        raise BrokenCallError("the call gives its arguments twice, with different values")
    if given[0] != syntax.argument_keys[0]:
        context.repairs.append(f"read {given[0]!r} as the arguments")
    if others:
        context.repairs.append(f"ignored the keys {others} beside the name and arguments")
    arguments = fields[given[0]]
    if arguments.startswith('"'):
        return name, json_text.decode_once(arguments, context)
    if not arguments.startswith("{"):
        raise BrokenCallError("the arguments are not a JSON object")
    return name, arguments


def close_call(closer: str, context: CallContext, optional: bool = False) -> Step[None]:
    scanner = context.scanner
    yield from json_text.skip_surplus_braces(context)
    endings = markers(closer, *context.followers)
    ending = yield from scanner.peek(endings)
    if ending == closer:
        scanner.position += len(closer)
        return
    if not ending:
        if not scanner.ends_before(endings):
            raise BrokenCallError("text follows the arguments")
        scanner.skip_to_end()
    if not optional:
        context.repairs.append("the call's closer is missing")
