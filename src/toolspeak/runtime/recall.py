"""Gives the model back what it wrote, where a client has dropped its reasoning or respelled its text or arguments.

That keeps the model's train of thought and the engine's prefix cache. What the client really changed stays changed.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain
from typing import Any

from msgspec.structs import replace

from toolspeak.conversation import ChatMessage, Image, OwnCall, Request, Tool, UnusableImage
from toolspeak.events import Diagnostic, ToolCall
from toolspeak.journal.protocol import RecallStore
from toolspeak.journal.record import Author, InputMessage, RecalledTurn, TurnInput, WrittenTurn
from toolspeak.prompt.history import split_thought
from toolspeak.text import counted

_OUR_CALL_ID = re.compile("call_[0-9a-f]{24}")


def answer_keys(history: Sequence[ChatMessage], content: str, team: str, client: str) -> tuple[str, str]:
    """Make keys for a plain answer, for which Chat sends back no id. They find its conversation, but restore nothing.

    The first covers the client's name and all that it has said. The second covers only its last message, and so still
    matches if the client rewrites its system prompt. Earlier releases stored only the second.
    """
    said = [entry.text for entry in history if entry.role != "assistant"] or [""]

    def key(*texts: str) -> str:
        return f"{team}answer " + blake2b("\0".join([*texts, content.strip()]).encode(), digest_size=12).hexdigest()

    return key(client, *said), key(said[-1])


def retry_key(history: Sequence[ChatMessage], team: str) -> str:
    """Make a key from a whole history. It joins a client's next try to a first step that failed and so has no id."""
    digest = blake2b(digest_size=12)
    for entry in history:
        digest.update(entry.text.encode() + b"\0")
    return f"{team}request " + digest.hexdigest()


@dataclass(frozen=True)
class Recollection:
    """What the journal knows about a request's history."""

    conversation: str
    retry_key: str
    """This is set only if nothing in the history says which conversation it is."""
    turns: Mapping[str, RecalledTurn]
    """The earlier turns, by the ids that the history has for them."""
    input: TurnInput
    home: str = ""
    """The address of the backend that wrote the conversation's latest turn."""


def recall(request: Request, journal: RecallStore, team: str, client: str, busy: Collection[str] = ()) -> Recollection:
    """Look up the history's turns and its conversation. This blocks.

    `busy` holds the ids of the turns that running requests are going on from.
    """
    history = request.history
    said = [index for index, entry in enumerate(history) if entry.role == "assistant"]
    found = journal.find({key for index in said for key in _ids(history[index])}) if said else {}
    known = {index: turn for index in said if (turn := _turn_of(history[index], found))}
    if said and said[-1] not in known:
        keys = answer_keys(history[: said[-1]], history[said[-1]].text, team, client)
        answer = _find_answer(journal, keys, busy)
        # Ids cannot match by chance, so they decide which conversation this is.
        if answer and (not known or answer.conversation == known[max(known)].conversation):
            known[said[-1]] = answer
    if known:
        latest = known[max(known)]
        # Some clients split one turn into several messages, with a result after each.
        parts = [index for index, turn in known.items() if turn.turn_id == latest.turn_id]
        added = [entry for index, entry in enumerate(history) if index > parts[0] and index not in parts]
        return Recollection(latest.conversation, "", found, _input(latest.turn_id, added), latest.written.server)
    key = retry_key(history, team)
    failed = journal.find([key]).get(key)
    return Recollection(failed.conversation if failed else request.id, key, found, _input("", history))


def _find_answer(journal: RecallStore, keys: Sequence[str], busy: Collection[str]) -> RecalledTurn | None:
    """Two conversations may have begun alike, word for word. Each then goes on from an answer of its own."""
    found = journal.find(keys)
    free = (turn for turn in journal.unanswered(keys[0]) if turn.turn_id not in busy)
    return next(chain(free, (found[key] for key in keys if key in found)), None)


def _input(parent: str, entries: Sequence[ChatMessage]) -> TurnInput:
    def kept(entry: ChatMessage) -> InputMessage:
        images = sum(isinstance(part, Image | UnusableImage) for part in entry.content)
        return InputMessage(entry.role, entry.text, entry.reasoning, entry.calls, entry.call_id, images)

    return TurnInput(parent, tuple(map(kept, entries)))


def losses(request: Request, recollection: Recollection, outage: str) -> list[Diagnostic]:
    """Report the turns of the history that toolspeak seems to have written, and that the journal did not give."""
    steps = [entry for entry in request.history if any(_OUR_CALL_ID.fullmatch(call.id) for call in entry.calls)]
    if not (missing := [entry for entry in steps if not _turn_of(entry, recollection.turns)]):
        return []
    cause = "its database is down" if outage else "they were evicted, lost in a restart, or kept in another journal"
    lacking = counted(len(missing), "earlier turn")
    message = f"the journal lacks {lacking}, so the model sees only what the client kept: {cause}"
    ids = " ".join(entry.calls[0].id[:40] for entry in missing[:10])
    return [Diagnostic("recall-miss", message, ids), *([Diagnostic("journal-down", cause)] if outage else ())]


def restore(request: Request, recollection: Recollection, model: Author, replicas: Collection[str] = ()) -> Request:
    """Return the request with the turns that this model wrote put back as it wrote them.

    `replicas` holds the addresses of other engines, which may have other names of their own for this model.
    """

    def is_its_own(written: WrittenTurn) -> bool:
        author = written.author
        author = replace(author, engines_name=None) if author and written.server in replicas else author
        return author is not None and author.is_same(model)

    tools = {tool.name: tool for tool in request.tools}
    history, restored = list(request.history), set[str]()
    for index, entry in enumerate(history):
        turn = _turn_of(entry, recollection.turns) if entry.role == "assistant" else None
        if turn and is_its_own(turn.written):
            entry = split_thought(entry, may_be_open=False)
            history[index] = _restored(entry, turn.written, tools, is_first_part=turn.turn_id not in restored)
            restored.add(turn.turn_id)
    return replace(request, history=tuple(history))


def _turn_of(entry: ChatMessage, turns: Mapping[str, RecalledTurn]) -> RecalledTurn | None:
    return next((turns[key] for key in _ids(entry) if key in turns), None)


def _ids(entry: ChatMessage) -> list[str]:
    return [key for key in (*(call.id for call in entry.calls), entry.turn_id) if key and " " not in key]


def _restored(entry: ChatMessage, written: WrittenTurn, tools: dict[str, Tool], is_first_part: bool) -> ChatMessage:
    own = {call.id: call for call in written.tool_calls}
    calls = tuple(_own_if_same(call, own.get(call.id), tools.get(call.name)) for call in entry.calls)
    changed = {call.id for call in calls if call != own.get(call.id)}
    own_calls = {call.id: written.own_calls.get(call.id, OwnCall()) for call in calls if call.id not in changed}
    # An upstream recognises its call by the id and the signature, so those are restored even if the arguments changed.
    own_calls |= {key: written.own_calls[key] for key in changed & written.own_calls.keys() if written.own_fields}
    entry = replace(entry, calls=calls, own_calls=own_calls, had_loop_break=written.had_loop_break)
    if not is_first_part:
        return entry
    # Clients that show only the start or the end of the reasoning replay that much of it.
    reasoning = written.reasoning if entry.reasoning.strip() in written.reasoning else entry.reasoning
    # Text that went out in several blocks comes back with line ends between them.
    is_unchanged = "".join(entry.text.split()) == "".join(written.content.split())
    content = (written.content,) if is_unchanged else entry.content
    own_fields = {name: value for name, value in written.own_fields.items() if is_unchanged or name != "content"}
    is_whole = is_unchanged and reasoning == written.reasoning and list(calls) == written.tool_calls
    own_text = written.reasoning.join(written.around_reasoning) if is_whole else ""
    return replace(entry, reasoning=reasoning, content=content, own_fields=own_fields, own_text=own_text)


def _own_if_same(replayed: ToolCall, own: ToolCall | None, tool: Tool | None) -> ToolCall:
    if own is None or own.name != replayed.name or own.arguments == replayed.arguments:
        return replayed
    try:
        same = _same(json.loads(own.arguments), json.loads(replayed.arguments), tool.parameters if tool else None)
    except (ValueError, RecursionError):
        return replayed
    return own if same else replayed


def _same(own: Any, replayed: Any, schema: Any) -> bool:
    """Whether two JSON values are equal, apart from defaults that the client filled in from the schema."""
    if isinstance(own, dict) and isinstance(replayed, dict):
        properties = _member(schema, "properties")
        return own.keys() <= replayed.keys() and all(
            _same(own[key], value, _member(properties, key))
            if key in own
            else _same(_member(_member(properties, key), "default", missing=object()), value, None)
            for key, value in replayed.items()
        )
    if isinstance(own, list) and isinstance(replayed, list):
        items = _member(schema, "items")
        return len(own) == len(replayed) and all(_same(a, b, items) for a, b in zip(own, replayed, strict=True))
    return bool(own == replayed) and isinstance(own, bool) == isinstance(replayed, bool)


def _member(value: Any, key: str, missing: object = None) -> Any:
    return value.get(key, missing) if isinstance(value, dict) else missing
