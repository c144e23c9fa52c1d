"""The parsing rules at their edges, beyond the cases."""

import json
import subprocess
import sys

import pytest

import toolspeak
from tests.support.parsing import kinds, parse_every_way
from tests.support.samples import (
    ARGUMENTS,
    CALL,
    CALL_END,
    SECTION,
    SECTION_END,
    TOOLS,
    hermes_call,
    kimi_call,
    kimi_section,
    tool,
)

GOOD, BLOCK = kimi_call(), kimi_section()
BROKEN = kimi_call("shell", "{'command': 'ls'}")


@pytest.mark.parametrize(
    ("text", "reasoning", "content", "calls"),
    [
        (" \n<think>a</think>b", "a", "b", 0),
        ("b<think>a</think>", "", "b<think>a</think>", 0),
        ("</think>b", "", "b", 0),
        ("<think>a</think>\n</think>b</think>", "a", "\nb</think>", 0),
        ("<think>it ends at `</think>`.</think>b", "it ends at `</think>`.", "b", 0),
        ("<think>`x`</think>b", "`x`", "b", 0),
        (f'<think>{CALL}tides{ARGUMENTS}{{"harbor": "</think>b', f'{CALL}tides{ARGUMENTS}{{"harbor": "', "b", 0),
        (f"<think>a{BLOCK}\n</think>\n", "a\n", "\n", 1),
        (f"<think>a{BLOCK}</think>b", f"a{BLOCK}", "b", 0),
        (f"<think>a{BLOCK} no {BLOCK}", f"a{BLOCK} no ", "", 1),
        (f"<think>{kimi_section(GOOD, BROKEN)}", kimi_section(GOOD, BROKEN), "", 0),
        (f"A. {BLOCK} b {BLOCK} c", "", "A.  b  c", 2),
        (f"a{SECTION} {SECTION_END}b", "", "ab", 0),
        (f"a{SECTION_END}b", "", f"a{SECTION_END}b", 0),
        (f"a{SECTION}", "", f"a{SECTION}", 0),
        (kimi_section(GOOD, BROKEN), "", BROKEN + SECTION_END, 1),
        (kimi_section(BROKEN, GOOD), "", SECTION + BROKEN, 1),
        (f"{SECTION}{'x' * 80}{GOOD}", "", "x" * 80, 1),
        (f"{SECTION}{'x' * 81}{GOOD}", "", SECTION + "x" * 81, 1),
        (f"{SECTION}if a < b, `tides` {GOOD}", "", "if a < b, `tides` ", 1),
        (f"{CALL}tides <arg>{GOOD}", "", f"{CALL}tides <arg>", 1),
        (f"{CALL}{'x' * 129}{ARGUMENTS}{{}}", "", f"{CALL}{'x' * 129}{ARGUMENTS}{{}}", 0),
        (GOOD[:-4], "", "", 1),
        (BLOCK[:-4], "", "", 1),
        (f"like (`{kimi_section(GOOD, GOOD)}`)", "", f"like (`{kimi_section(GOOD, GOOD)}`)", 0),
        (f"run `ls`{BLOCK}", "", "run `ls`", 1),
        (f"```\n{BLOCK}\n```\n{BLOCK}", "", f"```\n{BLOCK}\n```\n", 1),
        (f"````\n```\n{BLOCK}\n```\n````", "", f"````\n```\n{BLOCK}\n```\n````", 0),
        (f"```\n{BLOCK} b", "", "```\n b", 1),
        (f"```\n{CALL}x{{...\n```\n{BLOCK}", "", f"```\n{CALL}x{{...\n```\n", 1),
        ("```\n" + kimi_call("shell", '{"command": "\n```\n"}'), "", "```\n", 1),
        (f"Done.<|im_user|>user<|im_middle|>Thanks{BLOCK}", "", "Done.", 0),
        (f"<think>a{BLOCK}<|im_system|>tool<|im_middle|>invented", "a", "", 1),
        ("A user turn opens with `<|im_user|>`.", "", "A user turn opens with `<|im_user|>`.", 0),
    ],
)
def test_where_text_goes(text, reasoning, content, calls):
    message = parse_every_way(text)
    assert (message.reasoning, message.content, len(message.tool_calls)) == (reasoning, content, calls)


@pytest.mark.parametrize("fragment", [SECTION, SECTION + CALL[:7], CALL, GOOD[:30], GOOD[:45], GOOD[:-18]])
def test_a_cut_call_is_in_the_diagnostics_and_not_in_the_content(fragment):
    message = parse_every_way("a" + fragment, stop="length")
    assert (message.content, message.tool_calls) == ("a", [])
    assert [(d.kind, d.text) for d in message.diagnostics] == [("cut-call", fragment)]


def test_a_block_in_reasoning_is_a_draft_when_the_limit_follows():
    message = parse_every_way(BLOCK, starts_in="reasoning", stop="length")
    assert (message.reasoning, message.tool_calls, kinds(message)) == (BLOCK, [], ["draft"])


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ('{"a":[1,2,],}', '{"a":[1,2]}'),
        ('{"a": ",}"}} }', '{"a": ",}"}'),
        ('{\n"a": "x\ty"}', '{\n"a": "x\\ty"}'),
        ('{"a": 1, "a": 1}', '{"a": 1, "a": 1}'),
        ('{"a": 1.50, "b": "\\u00e9"}', '{"a": 1.50, "b": "\\u00e9"}'),
        ('{"a": ' + "9" * 5000 + "}", '{"a": ' + "9" * 5000 + "}"),
        (json.dumps('{"a": "\ud83d"}'), '{"a": "\\ud83d"}'),
        (json.dumps('{"a": "x\ny"}'), '{"a": "x\\ny"}'),
    ],
    ids=lambda text: text[:20],
)
def test_arguments_keep_their_bytes_apart_from_safe_repairs(written, read):
    message = parse_every_way(kimi_section(kimi_call(arguments=written)))
    assert [call.arguments for call in message.tool_calls] == [read]
    assert ("repair" in kinds(message)) == (written != read)


@pytest.mark.parametrize(
    "written",
    [
        *("{a: 1}", '{"a": "\\d"}', '{"a": 1', '{"a": NaN}', '{"a": 01}', '{"a": True}', '{"a" 1}', "{,}", '{"a":}'),
        *("[1]", '"text"', json.dumps(json.dumps("{}")), '{"a": 1} {"b": 2}', '{"a": 1, "a": true}', '{"a": [1}'),
        '{"a": {"b": 1, "b": 2}}',
        '{"a": ' + "[" * 3000 + "]" * 3000 + "}",
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_call_is_text_and_the_next_call_still_runs(written):
    broken = kimi_call(arguments=written)
    message = parse_every_way(broken + GOOD)
    assert (message.content, len(message.tool_calls)) == (broken, 1)
    assert [d.text for d in message.diagnostics if d.kind == "broken-call"] == [broken]


@pytest.mark.parametrize(
    ("call_id", "name"),
    [
        ("functions.get2:0", "get2"),
        ("functions_get2_7", "get2"),
        ("functions-get-7", "get"),
        ("get27", "get2"),
        ("functions.call_me:1", "call_me"),
        ("call_me", "call_me"),
        ("call_7:1", "call_7"),
        ("call00003", "get2"),
        ("toolu_01AbC", "get2"),
        ("chatcmpl-tool-9f", "get2"),
        ("0b9c1f1e-59d4-4c4f-9a57-0d5e7c1b2a3f", "get2"),
        ("functions.gett:0", "gett"),
    ],
)
def test_names_from_ids(call_id, name):
    tools = [tool("get", {"x": {}}), tool("get2", {"y": {}})]
    message = parse_every_way(f'{CALL}{call_id}{ARGUMENTS}{{"y": 1}}{CALL_END}', tools=tools)
    assert [call.name for call in message.tool_calls] == [name]


BARE = '{"name": "tides", "arguments": {"harbor": "E"}}'


@pytest.mark.parametrize("family", ["hermes", "generic"])
@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (f"```json\n{BARE}\n```\n", '{"harbor": "E"}'),
        (f"<think>a</think>\n\n{BARE}", '{"harbor": "E"}'),
        ('<tool_call>{"name": "tides"}</tool_call>', "{}"),
        (hermes_call(arguments=json.dumps('{"a":1}')), '{"a":1}'),
        ('<tool_call>{"name": "tides", "harbor": "E"}</tool_call>', None),
        ('<tool_call>{"arguments": {}}</tool_call>', None),
        (BARE + " is how", None),
        (BARE.replace("tides", "other"), None),
        (BARE[:-1] + ', "id": 1}', None),
        ("Calls open with <tool_call> and a brace.", None),
    ],
)
def test_envelopes(family, text, arguments):
    message = parse_every_way(text, family)
    assert [call.arguments for call in message.tool_calls] == ([arguments] if arguments else [])
    assert arguments or message.content == text


@pytest.mark.parametrize(
    ("family", "starts_in", "text"),
    [
        ("kimi-k2", "content", "a < b and `c`"),
        ("kimi-k2", "content", f"And {CALL} is a marker"),
        ("kimi-k2", "content", f"{CALL} is a marker\nof Kimi's"),
        ("kimi-k2", "reasoning", f"{BLOCK} but no"),
        ("kimi-k2", "reasoning", f"{CALL}tides{ARGUMENTS}{{...}} and so on"),
        ("hermes", "content", '{"answer": 4'),
        ("hermes", "content", "```python\nprint(1)"),
    ],
)
def test_text_is_not_held_once_it_is_certain(family, starts_in, text):
    parser = toolspeak.Parser(family, tools=TOOLS, starts_in=starts_in)
    events = [event for character in text for event in parser.feed(character)]
    assert "".join(event.text for event in events if not isinstance(event, toolspeak.Diagnostic)) == text


def test_a_call_is_reported_as_soon_as_it_closes():
    events = toolspeak.Parser("kimi-k2", tools=TOOLS).feed(SECTION + GOOD)
    assert [event.call.name for event in events] == ["tides"]


def test_stalls_are_reported():
    assert kinds(parse_every_way("<think>a</think> ")) == ["reasoning-only"]
    assert kinds(parse_every_way("")) == ["empty-turn"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"format": "kimi"}, "unknown format 'kimi'"),
        ({"starts_in": "think"}, "starts_in"),
        ({"stop": "limit"}, "stop must be"),
        ({"tools": [{"type": "function"}]}, r"tools\[0\] has no function name"),
        ({"tools": TOOLS[0]}, "must be a list"),
    ],
)
def test_misuse_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        toolspeak.parse("", **{"format": "kimi-k2", **arguments})


def test_importing_the_library_loads_neither_the_server_nor_templates():
    code = "import sys, toolspeak; print(sorted({'aiohttp', 'jinja2', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
