"""Keeps the journal within its size.

Prompts and clients' messages serve only people, so they go first, down to a quarter of the whole.
After them go whole conversations, least recently used first: losing just the start of a live one would change its
prompt, and force a full prefill, at every step. Stored responses may take up to half of the whole.
"""

import logging
import time

import msgspec

from toolspeak.journal.record import Summary
from toolspeak.journal.sql.database import Connection
from toolspeak.journal.sql.prompts import StoredPrompts
from toolspeak.journal.sql.responses import LIVE_FOR
from toolspeak.journal.sql.steps import StoredSteps

log = logging.getLogger("toolspeak")


class Eviction:
    def __init__(self, connection: Connection, capacity: int, prompts: StoredPrompts, steps: StoredSteps) -> None:
        self._connection = connection
        self._execute = connection.execute
        self._capacity = capacity
        self._prompts = prompts
        self._steps = steps

    def make_room(self) -> None:
        while self._connection.size() > self._capacity:
            has_spare_texts = self._prompts.size() + self._steps.size_of_the_inputs() > self._capacity // 4
            if not ((has_spare_texts and self._evict_texts()) or self._evict_conversation()):
                return

    def _evict_texts(self) -> bool:
        """Drop the prompts and inputs of the least recently used conversation that has any, but never the newest."""
        oldest = self._execute(
            "SELECT id FROM conversations WHERE id != (SELECT conversation FROM turns ORDER BY number DESC LIMIT 1) "
            "AND (EXISTS (SELECT 1 FROM prompts WHERE conversation = id) "
            "OR EXISTS (SELECT 1 FROM inputs WHERE conversation = id)) ORDER BY used LIMIT 1"
        ).fetchone()
        if oldest:
            self._prompts.drop(oldest[0])
            self._steps.drop_inputs(oldest[0])
        return bool(oldest) or self._prompts.keep_only_the_newest() or self._steps.keep_only_the_newest_input()

    def _evict_conversation(self) -> bool:
        execute = self._execute
        newest = execute("SELECT number, conversation FROM turns ORDER BY number DESC LIMIT 1").fetchone()
        if not newest:
            return False
        oldest = execute("SELECT id, used FROM conversations WHERE id != ?1 ORDER BY used LIMIT 1", newest[1:])
        if other := oldest.fetchone():
            conversation, used = other
            is_live = time.time() - used < LIVE_FOR and self._has_steps(conversation)
            execute("DELETE FROM conversations WHERE id = ?1", [conversation])
        else:
            # One conversation has filled the journal alone. Starting it afresh costs one prefill, not one at each step.
            conversation, is_live = newest[1], True
            self._prompts.keep_only_the_newest()
            if not execute("DELETE FROM turns WHERE number < ?1", newest[:1]).rowcount:
                return False
        if is_live:
            log.warning(
                "the journal is full, so it forgot the conversation %s, which may still be going on: the model loses "
                "the reasoning that its client does not replay. Raise --journal-size.",
                conversation,
            )
        return True

    def _has_steps(self, conversation: str) -> bool:
        """Whether a conversation is more than a single answer, such as a title, whose loss would not matter."""
        rows = self._execute("SELECT summary FROM turns WHERE conversation = ?1 LIMIT 2", [conversation]).fetchall()
        return len(rows) > 1 or any(msgspec.json.decode(data, type=Summary).outcome == "tool_calls" for (data,) in rows)
