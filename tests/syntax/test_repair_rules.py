"""Every repair that the parser makes, with an output that needs it and the nearest output that it must leave alone.

The last test fails when the source gains a repair that has no row here.
"""

import ast
import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest

import toolspeak
from tests.support.parsing import parse_every_way
from tests.support.samples import (
    ARGUMENTS,
    CALL,
    CALL_END,
    SECTION,
    SECTION_END,
    hermes_call,
    kimi_call,
    kimi_section,
    tool,
)
from toolspeak.formats import FORMATS

TOOLS = [
    tool("shell", {"command": {"type": "string"}, "wait": {"type": "integer"}}, []),
    tool("shell_2", {"lines": {"type": "array", "items": {"type": "string"}}, "mode": {"enum": ["fast"]}}, []),
]
LS = '{"command": "ls"}'


class Alone(NamedTuple):
    """An output that must not be repaired, and what it is read as."""

    text: str
    content: str | None = ""
    calls: tuple = ()


def written(family, **arguments):
    return FORMATS[family].write_turn(calls=[("shell", json.dumps(arguments or {"command": "ls"}))])


def slip(family, sound, slipped, **arguments):
    text = written(family, **arguments)
    assert sound in text, text
    return text.replace(sound, slipped, 1)


def value(family, command):
    """The slip's text is a value here, which must keep every byte."""
    return Alone(written(family, command=command), calls=(("shell", {"command": command}),))


def answer(text):
    return Alone(text, text)


def no_call(text):
    """The meaning is not certain here, so nothing may run."""
    return Alone(text, None)


def calls_shell(text, content="", **arguments):
    return Alone(text, content, (("shell", arguments),))


def shell(arguments):
    return kimi_section(kimi_call("shell", arguments))


FINAL, TO_SHELL = "<|channel|>final<|message|>", "<|channel|>commentary to=functions.shell<|message|>"
QWEN, GLM = "qwen3-coder", "glm"

RULES = [
    # JSON arguments.
    ("removed a trailing comma", "kimi-k2", shell('{"command": "ls",}'), value("kimi-k2", '{"a": [1,],}')),
    ("removed a surplus closing brace", "kimi-k2", shell(LS + "}"), no_call(shell(LS + ', "wait": 1}'))),
    ("escaped raw control characters", "kimi-k2", shell('{"command": "a\nb"}'), value("kimi-k2", "a\\nb\n")),
    ("decoded arguments that were written as a string", "kimi-k2", shell(json.dumps(LS)), value("kimi-k2", LS)),
    (
        "read missing arguments as {}",
        "kimi-k2",
        shell(""),
        no_call(SECTION + CALL + "functions.shell:0" + ARGUMENTS + "{"),
    ),
    ("read missing arguments as {}", "gpt-oss", TO_SHELL, no_call(TO_SHELL + "ls")),
    (
        "read missing arguments as {}",
        "hermes",
        '<tool_call>{"name": "shell"}</tool_call>',
        no_call('<tool_call>{"name": "shell", "command": "ls"}</tool_call>'),
    ),
    (
        "read missing arguments as {}",
        "gemma-4",
        "<|tool_call>call:shell<tool_call|>",
        no_call("<|tool_call>call:shell ls<tool_call|>"),
    ),
    (
        "read a string in ordinary quotes",
        "gemma-4",
        '<|tool_call>call:shell{command:"ls"}<tool_call|>',
        value("gemma-4", '"ls"'),
    ),
    (
        "read arguments in parentheses",
        "gemma-4",
        "<|tool_call>call:shell(wait=1)<tool_call|>",
        value("gemma-4", "(wait=1)"),
    ),
    # Heads.
    ("the call's first token is missing", "gemma-4", "call:shell{wait:1}", answer("call:shell{wait:1} is the shape.")),
    (
        "read an empty element as a call",
        "minimax-m2",
        '<invoke name="shell"/>',
        answer('<invoke name="other"/> is XML.'),
    ),
    ("removed a surplus opening brace", "hermes", slip("hermes", '{"name"', '{{"name"'), value("hermes", "{{name}}")),
    (
        "read an answer that is only a name and arguments as a call",
        "hermes",
        f'{{"name": "shell", "arguments": {LS}}}',
        answer(f'{{"name": "shell", "arguments": {LS}}} is the shape.'),
    ),
    (
        "read 'parameters' as the arguments",
        "hermes",
        slip("hermes", "arguments", "parameters"),
        no_call(hermes_call("shell", LS + ', "parameters": {}')),
    ),
    (
        "ignored the keys ['type'] beside the name and arguments",
        "hermes",
        hermes_call("shell", LS + ', "type": "function"'),
        calls_shell(hermes_call("shell", '{"type": "a"}'), type="a"),
    ),
    (
        "read the id 'shell:0' as a call to shell",
        "kimi-k2",
        slip("kimi-k2", "functions.", ""),
        Alone(kimi_section(kimi_call("shell_2", "{}")), calls=(("shell_2", {}),)),
    ),
    (
        "the end of the name's tag is missing",
        QWEN,
        slip(QWEN, "=shell>", "=shell"),
        no_call(slip(QWEN, "=shell>", "=other")),
    ),
    (
        "the call's closer is missing",
        "kimi-k2",
        slip("kimi-k2", CALL_END, ""),
        no_call(SECTION + kimi_call("shell", LS)[: -len(CALL_END) - 2]),
    ),
    # Tags.
    (
        "read a backslash and an n between tags as a newline",
        GLM,
        slip(GLM, "<arg_key>", "\\n<arg_key>"),
        value(GLM, "\\nls\\n"),
    ),
    (
        "dropped a stray closer after the name",
        GLM,
        slip(GLM, "<arg_key>", "</arg_value><arg_key>"),
        value(GLM, "</arg_value> ls"),
    ),
    ("read a JSON object in place of the tags", GLM, f"<tool_call>shell{LS}</tool_call>", value(GLM, LS)),
    (
        "the end of a key's tag is missing",
        QWEN,
        slip(QWEN, "=command>", "=command"),
        no_call(slip(QWEN, "=command>", "=other")),
    ),
    (
        "the opener of a key is wrong or missing",
        GLM,
        slip(GLM, "<arg_key>", "<arg_value>"),
        value(GLM, "wait</arg_key>"),
    ),
    ("the opener of a value is missing", GLM, slip(GLM, "<arg_value>", ""), value(GLM, "<arg_value>ls")),
    (
        "the argument 'command' was written twice",
        GLM,
        slip(GLM, "</tool_call>", "<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>"),
        no_call(slip(GLM, "</tool_call>", "<arg_key>command</arg_key><arg_value>rm</arg_value></tool_call>")),
    ),
    ("left out the empty argument 'wait'", GLM, written(GLM, wait=""), value(GLM, "")),
    (
        "dropped a doubled closer",
        GLM,
        slip(GLM, "1</arg_value>", "1</arg_value></arg_value>", wait=1),
        value(GLM, "<arg_value>1</arg_value>"),
    ),
    (
        "the closer of a value is missing",
        QWEN,
        slip(QWEN, "</parameter>\n", "", command="ls", wait=1),
        value(QWEN, "a\n<parameter=other>\nb"),
    ),
    (
        "read </parameter1> as the closer of a value",
        QWEN,
        slip(QWEN, "</parameter>", "</parameter1>"),
        value(QWEN, "<parameter1>a</parameter1> b"),
    ),
    (
        "the closer of 'command' has another name",
        "minimax-m3",
        slip("minimax-m3", "</command>", "</cmd>"),
        value("minimax-m3", "<a>b</cmd>"),
    ),
    # Lists of calls.
    (
        "the opener before the calls is missing",
        "kimi-k2",
        slip("kimi-k2", SECTION, ""),
        answer(f"A call begins with {CALL} there."),
    ),
    (
        "the closer after the calls is missing",
        "kimi-k2",
        slip("kimi-k2", SECTION_END, ""),
        calls_shell(shell(LS) + "Done.", "Done.", command="ls"),
    ),
    (
        "accepted a misspelled wrapper",
        "kimi-k2",
        slip("kimi-k2", "calls_section_begin", "call_section_begin"),
        answer("Some write <|tool_call_section_begin|> there."),
    ),
    (
        "text stood inside the wrapper",
        "kimi-k2",
        slip("kimi-k2", CALL, "Now." + CALL),
        answer(f"Use {SECTION} and then `{CALL}` there."),
    ),
    (
        "dropped an empty wrapper",
        "kimi-k2",
        f"Done.{SECTION}{SECTION_END}",
        answer(f"It is `{SECTION}{SECTION_END}` then."),
    ),
    (
        "the call is not in the format's usual syntax",
        GLM,
        hermes_call("shell", LS),
        answer(f"Qwen writes `{hermes_call('shell', LS)}` there."),
    ),
    (
        "dropped a surplus closer",
        "hermes",
        written("hermes") + "</tool_call>",
        calls_shell(written("hermes") + "It ends in `</tool_call>`.", "It ends in `</tool_call>`.", command="ls"),
    ),
    # The turn.
    ("dropped a stray marker of the reasoning", "gemma-4", "Yes.<channel|>", answer("It ends with <channel|> there.")),
    (
        "the token that opens the reasoning is missing",
        "gemma-4",
        "thought\nHm.<channel|>Yes.",
        answer("thought\nbought"),
    ),
    ("dropped a closer that closed nothing", "hermes", "</think>Yes.", answer("It ends with </think> there.")),
    (
        "dropped a marker that stood alone on its line",
        "hermes",
        "<think>a</think>One.\n</think>\nTwo.",
        Alone("<think>a</think>```\n</think>\n```", "```\n</think>\n```"),
    ),
    ("dropped a half-written marker", "kimi-k3", "Yes.<|close|>resp", answer("It begins with <|")),
    (
        "dropped a half-written marker",
        "kimi-k2",
        shell(LS)[:-5],
        calls_shell(shell(LS) + "1 < 2", "1 < 2", command="ls"),
    ),
    ("read text that has no header as content", "gpt-oss", "Yes.", Alone(FINAL + "final words", "final words")),
    (
        "a header ended without a body",
        "gpt-oss",
        "<|channel|>finalYes.",
        Alone(FINAL + "Use `<|channel|>` there.", "Use `<|channel|>` there."),
    ),
]
IN_OPEN_REASONING = "dropped an opener that the prompt had already written"


def repairs(message):
    return [note.message for note in message.diagnostics if note.kind == "repair"]


@pytest.mark.parametrize(("says", "family", "faulty", "sound"), RULES, ids=[f"{row[0]} in {row[1]}" for row in RULES])
def test_a_repair_is_made_where_it_is_needed_and_not_in_the_nearest_other_output(says, family, faulty, sound):
    assert any(repair.startswith(says) for repair in repairs(parse_every_way(faulty, family, TOOLS)))
    message = parse_every_way(sound.text, family, TOOLS)
    assert tuple((call.name, json.loads(call.arguments)) for call in message.tool_calls) == sound.calls
    assert sound.content is None or (message.content, repairs(message)) == (sound.content, [])


def test_only_a_leading_opener_of_open_reasoning_is_dropped():
    assert repairs(parse_every_way("<think>a</think>b", "hermes", starts_in="reasoning")) == [IN_OPEN_REASONING]
    assert parse_every_way("a <think> b</think>c", "hermes", starts_in="reasoning").reasoning == "a <think> b"


def _messages_in_the_source():
    """Yield a regular expression for each text that the parser's code reports as a repair."""
    source = Path(toolspeak.__file__).parent
    for path in (*source.glob("parsing/**/*.py"), *source.glob("syntax/**/*.py")):
        for call in (node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Call)):
            head = ast.unparse(call)
            if re.match(r"[\w.]*repairs\.append\(|Diagnostic\('repair'|self\._drop\(", head):
                text = call.args[0 if "append" in ast.unparse(call.func) else 1]
                parts = text.values if isinstance(text, ast.JoinedStr) else [text]
                if not isinstance(text, ast.Name):
                    yield "".join(re.escape(part.value) if isinstance(part, ast.Constant) else ".+" for part in parts)


def test_every_repair_in_the_source_has_a_row():
    made = [
        repair for _, family, faulty, _ in RULES for repair in repairs(toolspeak.parse(faulty, family, tools=TOOLS))
    ]
    patterns = set(_messages_in_the_source())
    assert len(patterns) > 30
    assert [pattern for pattern in patterns if not any(re.fullmatch(pattern, repair) for repair in made)] == []
