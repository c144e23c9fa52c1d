"""Keeps how turns follow each other, what clients sent between them, and the text by which they are searched.

Each turn has a row in `steps`, which stays as long as the turn does. Its row in `inputs` holds the messages that its
request added, and is evicted together with the prompts. The searchable copy of the reasoning is there too, because it
is long and must not take room from recall. A tool's result arrives with the next request, so a search finds it in the
input of the turn after its call.

The searched columns are casefolded, because SQLite can ignore case only in ASCII. They are scanned and have no
full-text index: a scan finds any part of a word or a path, and deleting a row frees its pages at once.
"""

import json
import re
import zlib
from collections.abc import Iterable

import msgspec

from toolspeak.journal.record import AssistantTurn, InputMessage, TurnRecord
from toolspeak.journal.sql.database import Connection
from toolspeak.text import well_formed

HOLDS_THE_TEXT = """(
    instr(steps.words, ?1) > 0
    OR EXISTS (SELECT 1 FROM inputs WHERE inputs.turn = number AND instr(inputs.words, ?1) > 0)
    OR EXISTS (
        SELECT 1 FROM steps AS next JOIN inputs ON inputs.turn = next.turn
        WHERE next.parent = turns.id AND instr(inputs.results, ?1) > 0
    )
)"""
"""A condition on `turns` joined with `steps`, for queries whose first parameter is the text, made `searchable`."""
IS_UNANSWERED = """NOT EXISTS (
    SELECT 1 FROM steps AS next JOIN keys ON keys.turn = next.turn WHERE next.parent = turns.id
)"""
"""A condition on `turns`. A next turn that failed has no keys, and does not count, since its client will try again."""

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_messages = msgspec.json.Decoder(tuple[InputMessage, ...]).decode


def searchable(*texts: str) -> str:
    return well_formed("\n".join(texts)).casefold().replace("\0", " ")


def _words_of(turn: AssistantTurn) -> str:
    calls = (f"{call.id} {call.name} {_unescaped(call.arguments)}" for call in turn.tool_calls)
    return searchable(turn.content, *calls)


def holds(turn: AssistantTurn, text: str) -> bool:
    """Search a turn that has no row in `steps`, for a text that has been made `searchable`."""
    return text in _words_of(turn) or text in searchable(turn.reasoning)


def read_messages(data: bytes) -> tuple[InputMessage, ...]:
    return _messages(zlib.decompress(data))


class StoredSteps:
    def __init__(self, database: Connection, largest_input: int) -> None:
        self._execute = database.execute
        self._largest_input = largest_input

    def add(self, turn: int, record: TurnRecord) -> None:
        if not record.input:
            return
        parent, messages = record.input.parent, record.input.messages
        row = [turn, parent, record.answer_key, _words_of(record.details.delivered)]
        self._execute("INSERT INTO steps (turn, parent, answer_key, words) VALUES (?1, ?2, ?3, ?4)", row)
        if len(data := msgspec.json.encode(messages)) >= self._largest_input:
            return
        # A result that follows no known turn can only be found under this one.
        said = _texts(messages, ("user",) if parent else ("user", "tool"))
        words = searchable(*said, record.details.delivered.reasoning)
        results = searchable(*_texts(messages, ("tool",) if parent else ()))
        packed = zlib.compress(data, 1)
        size = len(packed) + len(words.encode()) + len(results.encode())
        self._execute(
            "INSERT INTO inputs (turn, conversation, size, words, results, messages) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            [turn, record.summary.conversation, size, words, results, packed],
        )

    def size_of_the_inputs(self) -> int:
        return int(self._execute("SELECT sum(size) FROM inputs").fetchone()[0] or 0)

    def drop_inputs(self, conversation: str) -> None:
        self._execute("DELETE FROM inputs WHERE conversation = ?1", [conversation])

    def keep_only_the_newest_input(self) -> bool:
        """Drop all inputs but the newest, and return whether there were any others."""
        return bool(self._execute("DELETE FROM inputs WHERE turn < (SELECT max(turn) FROM inputs)").rowcount)


def _texts(messages: Iterable[InputMessage], roles: tuple[str, ...]) -> list[str]:
    return [message.text for message in messages if message.role in roles]


def _unescaped(arguments: str) -> str:
    """Undo JSON's escapes, so that a value is found by the text that it stands for."""
    return _JSON_STRING.sub(lambda string: f'"{json.loads(string[0])}"', arguments) if "\\" in arguments else arguments
