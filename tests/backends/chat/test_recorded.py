"""Real traffic, from the test suites of other projects, does what its model-made labels say.

The recordings are not this project's, so they are read from `../shared/recorded` if that is there.
"""

import json
import re
from pathlib import Path

import pytest

import toolspeak
from tests.support.exchanges import Played
from tests.support.scripted_provider import Error, Finish, ScriptedProvider, gateway_over

FILE = Path(__file__).parents[4] / "shared" / "recorded" / "recorded.jsonl"
LINES = [json.loads(line) for line in FILE.read_text("utf-8").split("\n") if line] if FILE.is_file() else []
pytestmark = pytest.mark.skipif(not LINES, reason="the recorded traffic is not in ../shared/recorded")

MARKUP = re.compile(r"</?think>|<channel\|>|<\|?tool_call>")
ASKED_AGAIN = "The model was asked again."


def lines_of(kind):
    return [pytest.param(line, id=f"line {n}") for n, line in enumerate(LINES, 1) if line["kind"] == kind]


def trimmed(reasoning="", content="", calls=()):
    return reasoning.strip(), content.strip(), [tuple(call) for call in calls]


@pytest.mark.parametrize("line", lines_of("raw"))
def test_raw_output_is_parsed(line):
    message = toolspeak.parse(line["text"], line["format"], tools=line["tools"])
    calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
    read = dict(zip(("reasoning", "content", "calls"), trimmed(message.reasoning, message.content, calls), strict=True))
    assert trimmed(**{name: read[name] for name in line["want"]}) == trimmed(**line["want"])


def squeezed(text):
    return "".join(text.split())


def chunks_of(body):
    """A whole reply is played as one chunk."""
    if not body.lstrip().startswith("{"):
        return [
            json.loads(row[5:]) for row in body.split("\n") if row.startswith("data:") and row[5:].strip() != "[DONE]"
        ]
    reply = json.loads(body)
    return [reply | {"choices": [{**choice, "delta": choice["message"]} for choice in reply["choices"]]}]


def plainly_read(chunks):
    """Return the reasoning, the content, the calls and the finish reason, as a client of the server alone has them."""
    reasoning, content, calls, reason = "", "", {}, None
    for choice in (choice for chunk in chunks for choice in chunk.get("choices") or ()):
        delta, reason = choice.get("delta") or {}, choice.get("finish_reason") or reason
        parts = given if isinstance(given := delta.get("content") or "", list) else [{"text": given}]
        thoughts = [thought["text"] for part in parts for thought in part.get("thinking", ())]
        reasoning += delta.get("reasoning_content") or delta.get("reasoning") or "".join(thoughts)
        content += "".join(part.get("text", "") for part in parts)
        for place, piece in enumerate(delta.get("tool_calls") or ()):
            call = calls.setdefault(piece.get("index", place) if "message" not in choice else place, ["", ""])
            call[:] = call[0] or piece["function"].get("name"), call[1] + (piece["function"].get("arguments") or "")
    whole = [call for call in calls.values() if reason != "length" or is_json(call[1])]
    return reasoning, content, [(name, json.loads(arguments or "{}")) for name, arguments in whole], reason


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("line", lines_of("chat"))
@pytest.mark.slow
def test_an_exchange_does_what_its_label_says(line):
    provider, request = ScriptedProvider(), line["request"]
    chunks = chunks_of(line["body"]) if line["status"] == 200 else []
    played = [*(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks), b"data: [DONE]\n\n", Finish("")]
    recorded = played if chunks else Error(line["status"], json.loads(line["body"]))
    provider.script_for = lambda _: recorded if len(provider.requests) == 1 or not chunks else ASKED_AGAIN
    with gateway_over(provider) as gateway:
        answer = Played(gateway.http("/v1/chat/completions", request), provider.requests, {})
    if line["expect"] == "faulty":
        assert len(provider.requests) > 1
    elif not chunks:
        assert answer.answer.status == (502 if line["status"] == 500 else line["status"]) or not provider.requests
    elif errors := [chunk["error"]["message"] for chunk in chunks if chunk.get("error")]:
        assert errors[0] in answer.answer.text
    else:
        reasoning, content, calls, reason = plainly_read(chunks)
        got = answer.reasoning, answer.content, answer.calls
        if "want" in line:
            assert trimmed(*got) == trimmed(**{"reasoning": reasoning, **line["want"]})
        elif MARKUP.search(content):
            text, *leaked = re.split(r"<\|?tool_call>", content)
            assert squeezed(answer.reasoning + answer.content) == squeezed(MARKUP.sub("", reasoning + text))
            assert len(answer.calls) == len(calls) + sum(
                call.endswith(("tool_call|>", "</tool_call>")) for call in leaked
            )
        else:
            assert got == (reasoning, content if content.strip() or not calls else answer.content, calls)
        assert len(provider.requests) == 1 and (reason == "length") == (
            '"finish_reason":"length"' in answer.answer.text
        )
