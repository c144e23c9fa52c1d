"""Keeps the responses of the Responses API, each with the whole history that led to it.

A history is a chain of links, each named by the hash of its item and of all before it. So histories share their common
beginning, whether a client names the previous response or sends everything again, and a response stays whole when
those before it are deleted. A link goes when nothing leads to it any more.
"""

import logging
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

from toolspeak.errors import JournalUnavailableError
from toolspeak.journal.protocol import Item
from toolspeak.journal.sql.database import Database
from toolspeak.json_codec import decode_json, encode

log = logging.getLogger("toolspeak")

ROW_SIZE = 160
"""About how many bytes a row and its index entries take beside its data."""
LIVE_FOR = 3600
"""A conversation is taken to be still going on for this many seconds after its last use."""
_FULL = 0.9
"""A long history leaves the rest of the space free, for its own output and its tools."""
_CHAIN = """
WITH RECURSIVE chain (place, link, parent) AS (
    SELECT 0, digest, parent FROM links WHERE digest = ?1
    UNION ALL SELECT place + 1, digest, links.parent FROM links JOIN chain ON digest = chain.parent
)
SELECT {} FROM chain JOIN links ON digest = link
"""
_IS_THE_TEAMS = "(?2 = '' OR EXISTS (SELECT 1 FROM response_teams WHERE response = id AND team = ?2))"
_REMOVE_IF_UNUSED = """
DELETE FROM links WHERE digest = ?1
    AND NOT EXISTS (SELECT 1 FROM links WHERE parent = ?1)
    AND NOT EXISTS (SELECT 1 FROM responses WHERE history = ?1 OR body = ?1)
"""


class _Link(NamedTuple):
    digest: bytes
    parent: bytes | None
    item: Any


class _Unwritten(NamedTuple):
    """A response that is waiting to be written. One that is waiting to be deleted has no chains."""

    team: str
    chains: dict[str, list[_Link]]


class StoredResponses:
    """Implements `ResponseStore`."""

    def __init__(self, database: Database, capacity: int) -> None:
        self._database = database
        self._capacity = capacity
        self._team = ""
        self._unwritten: dict[str, _Unwritten] = {}

    def of_team(self, team: str) -> "StoredResponses":
        view = copy(self)
        view._team = team
        return view

    def make_room(self, input_items: list[Item]) -> bool:
        if len(encode(input_items)) + len(input_items) * ROW_SIZE <= self._capacity // 2:
            return True
        links, stored, size = _chain(input_items), 0, 0
        with self._database.reading():
            if stored := self._count_stored(links):
                query = _CHAIN.format("sum(length(item))")
                size = int(self._database.execute(query, [links[stored - 1].digest]).fetchone()[0]) + stored * ROW_SIZE
        new = sum(len(_packed(link.item)) + ROW_SIZE for link in links[stored:])
        if size + new <= self._capacity // 2:
            return True
        # One long history must not push out all the others that are in use.
        if size + new <= self._capacity:
            self._database.change(partial(self._evict, self._capacity * _FULL - new, time.time() - LIVE_FOR))
            self._database.flush()
            with self._database.reading():
                if self._size() + new <= self._capacity * _FULL:
                    return True
        log.warning(
            "a response will not be stored, because the journal has no room for its history. Raise --journal-size."
        )
        return False

    def add(self, response: Item, input_items: list[Item]) -> None:
        history = _chain([*input_items, *response["output"]])
        # The tools are the same from turn to turn, and as a link of their own they are kept once.
        body = _chain([response["tools"], {**response, "tools": None}])
        execute, new = self._database.execute, []
        with self._database.reading():
            new = [link for links in (history, body) for link in links[self._count_stored(links) :]]
        # Packing is slow, so it is done outside the lock.
        packed = {link.digest: _packed(link.item) for link in new}

        def insert() -> None:
            for links in (history, body):
                for link in links[self._count_stored(links) :]:
                    row = link.digest, link.parent, packed.pop(link.digest, b"") or _packed(link.item)
                    execute("INSERT INTO links VALUES (?1, ?2, ?3)", row)
            ends, now = [history[-1].digest if history else None, body[-1].digest], time.time()
            execute("INSERT INTO responses VALUES (?1, ?2, ?3, ?4)", [response["id"], now, *ends])
            if self._team:
                execute("INSERT INTO response_teams VALUES (?1, ?2)", [response["id"], self._team])
            self._evict(self._capacity, now)

        self._change(response["id"], {"history": history, "body": body}, insert)

    def response(self, response_id: str) -> Item | None:
        parts = self._items(response_id, "body")
        return {**parts[1], "tools": parts[0]} if parts else None

    def output(self, response_id: str) -> list[Item]:
        return [item for body in self._items(response_id, "body", first=1) or () for item in body["output"]]

    def history(self, response_id: str) -> list[Item] | None:
        return self._items(response_id, "history")

    def delete(self, response_id: str) -> bool:
        if self.response(response_id) is None:
            return False
        self._change(response_id, {}, partial(self._remove, response_id))
        return True

    def _change(self, response_id: str, chains: dict[str, list[_Link]], write: Callable[[], object]) -> None:
        def forget(_: object) -> None:
            if self._unwritten.get(response_id) is waiting:
                self._unwritten.pop(response_id, None)

        waiting = self._unwritten[response_id] = _Unwritten(self._team, chains)
        self._database.change(write).add_done_callback(forget)
        self._database.flush()

    def _items(self, response_id: str, column: str, first: int = 0) -> list[Any] | None:
        """Read the items of a response's history or body. That counts as a use of the response."""
        if (waiting := self._unwritten.get(response_id)) and self._team in ("", waiting.team):
            return [link.item for link in waiting.chains[column][first:]] if waiting.chains else None
        execute, items = self._database.execute, None
        with self._database.reading():
            query = f"SELECT {column} FROM responses WHERE id = ?1 AND {_IS_THE_TEAMS}"
            if end := execute(query, [response_id, self._team]).fetchone():
                rows = execute(_CHAIN.format("item") + "ORDER BY place DESC", end).fetchall()
                # Another gateway may have evicted the response between the two queries.
                items = [_unpacked(item) for (item,) in rows[first:]] if rows or end[0] is None else None
        if items is not None:
            use = "UPDATE responses SET used = ?1 WHERE id = ?2"
            self._database.change(partial(execute, use, [time.time(), response_id]))
        elif self._database.outage:
            raise JournalUnavailableError(
                "the journal's database is down, so stored responses cannot be read; try again"
            )
        return items

    def _count_stored(self, links: list[_Link]) -> int:
        """Count the links of a chain that are stored. Those are always its first ones."""

        def is_missing(link: _Link) -> bool:
            return not self._database.execute("SELECT 1 FROM links WHERE digest = ?1", [link.digest]).fetchone()

        return bisect_left(links, True, key=is_missing)

    def _size(self) -> int:
        return int(self._database.execute("SELECT size FROM links_size").fetchone()[0])

    def _evict(self, size: float, used_before: float) -> None:
        """Remove the least recently used responses, until the rest have this size."""
        query, live = "SELECT id, used FROM responses WHERE used < ?1 ORDER BY used LIMIT 1", 0
        while self._size() > size and (oldest := self._database.execute(query, [used_before]).fetchone()):
            self._remove(oldest[0])
            live += time.time() - oldest[1] < LIVE_FOR
        if live:
            log.warning("the journal is full, so it forgot stored responses of the last hour. Raise --journal-size.")

    def _remove(self, response_id: str) -> None:
        execute = self._database.execute
        ends = execute("SELECT history, body FROM responses WHERE id = ?1", [response_id]).fetchone()
        execute("DELETE FROM responses WHERE id = ?1", [response_id])
        for digest in ends or ():
            while link := execute("SELECT parent FROM links WHERE digest = ?1", [digest]).fetchone():
                digest = link[0] if execute(_REMOVE_IF_UNUSED, [digest]).rowcount else None


def _chain(items: Iterable[Any]) -> list[_Link]:
    links: list[_Link] = []
    for item in items:
        parent = links[-1].digest if links else None
        links.append(_Link(blake2b(encode(item), digest_size=16, key=parent or b"").digest(), parent, item))
    return links


def _packed(item: Any) -> bytes:
    return zlib.compress(encode(item), 1)


def _unpacked(item: bytes) -> Any:
    return decode_json(zlib.decompress(item))
