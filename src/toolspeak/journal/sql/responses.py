"""Keeps the responses of the Responses API, each with the whole history that led to it.

A history is a chain of links, each named by the hash of its item and of all before it. So histories share their common
beginning, whether a client names the previous response or sends everything again, and a response stays whole when
those before it are deleted. A link goes when nothing leads to it any more.
"""

import logging
import time
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import blake2b
from itertools import filterfalse
from typing import Any, NamedTuple

from toolspeak.journal.protocol import Item
from toolspeak.journal.sql.database import Database
from toolspeak.json_codec import decode_json, encode

log = logging.getLogger("toolspeak")

_ROW_SIZE = 160
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS links (
    digest BLOB NOT NULL UNIQUE,
    parent BLOB REFERENCES links (digest),
    item BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS links_by_parent ON links (parent);
CREATE TABLE IF NOT EXISTS responses (
    id TEXT PRIMARY KEY,
    used REAL NOT NULL,
    history BLOB REFERENCES links (digest),
    body BLOB NOT NULL REFERENCES links (digest)
);
CREATE INDEX IF NOT EXISTS responses_by_use ON responses (used);
CREATE INDEX IF NOT EXISTS responses_by_history ON responses (history);
CREATE INDEX IF NOT EXISTS responses_by_body ON responses (body);
CREATE TABLE IF NOT EXISTS links_size AS SELECT 0 AS size;
CREATE TRIGGER IF NOT EXISTS link_added AFTER INSERT ON links
    BEGIN UPDATE links_size SET size = size + length(new.item) + {_ROW_SIZE}; END;
CREATE TRIGGER IF NOT EXISTS link_removed AFTER DELETE ON links
    BEGIN UPDATE links_size SET size = size - length(old.item) - {_ROW_SIZE}; END;
"""
_CHAIN = """
WITH RECURSIVE chain (place, number, parent) AS (
    SELECT 0, rowid, parent FROM links WHERE digest = ?
    UNION ALL SELECT place + 1, links.rowid, links.parent FROM links JOIN chain ON digest = chain.parent
)
SELECT item FROM chain JOIN links ON links.rowid = number ORDER BY place DESC
"""
_REMOVE_IF_UNUSED = """
DELETE FROM links WHERE digest = ?1
    AND NOT EXISTS (SELECT 1 FROM links WHERE parent = ?1)
    AND NOT EXISTS (SELECT 1 FROM responses WHERE history = ?1 OR body = ?1)
"""


class _Link(NamedTuple):
    digest: bytes
    parent: bytes | None
    item: Any


class StoredResponses:
    """Implements `ResponseStore`."""

    def __init__(self, database: Database, capacity: int) -> None:
        self._database = database
        self._capacity = capacity
        self._unwritten: dict[str, dict[str, list[_Link]]] = {}
        """The chains of each response that is waiting to be written, by its id.

        One that is to be deleted has no chains.
        """

    def add(self, response: Item, input_items: list[Item]) -> None:
        history = _chain([*input_items, *response["output"]])
        # The tools are the same from turn to turn, and as a link of their own they are kept once.
        body = _chain([response["tools"], {**response, "tools": None}])
        links = [*history, *body]
        new = []
        with self._database.reading():
            new = [link for link in links if not self._has(link)]
        # Packing is slow, so it is done outside the lock.
        packed = {link.digest: _packed(link.item) for link in new}
        if sum(map(len, packed.values())) > self._capacity:
            log.warning("%s was not stored: it is larger than half of the journal", response["id"])
            return

        def insert() -> None:
            for link in filterfalse(self._has, links):
                row = link.digest, link.parent, packed.pop(link.digest, b"") or _packed(link.item)
                self._database.execute("INSERT INTO links VALUES (?, ?, ?)", row)
            ends = [history[-1].digest if history else None, body[-1].digest]
            self._database.execute("INSERT INTO responses VALUES (?, ?, ?, ?)", [response["id"], time.time(), *ends])
            while self._database.execute("SELECT size FROM links_size").fetchone()[0] > self._capacity:
                self._remove(self._database.execute("SELECT id FROM responses ORDER BY used LIMIT 1").fetchone()[0])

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
            if self._unwritten.get(response_id) is chains:
                self._unwritten.pop(response_id, None)

        self._unwritten[response_id] = chains
        self._database.change(write).add_done_callback(forget)
        self._database.flush()

    def _items(self, response_id: str, column: str, first: int = 0) -> list[Any] | None:
        """Read the items of a response's history or body. That counts as a use of the response."""
        if (chains := self._unwritten.get(response_id)) is not None:
            return [link.item for link in chains[column][first:]] if chains else None
        execute, items = self._database.execute, None
        with self._database.reading():
            if end := execute(f"SELECT {column} FROM responses WHERE id = ?", [response_id]).fetchone():
                items = [_unpacked(item) for (item,) in execute(_CHAIN, end).fetchall()[first:]]
        if items is not None:
            use = "UPDATE responses SET used = ? WHERE id = ?"
            self._database.change(partial(execute, use, [time.time(), response_id]))
        return items

    def _has(self, link: _Link) -> bool:
        return bool(self._database.execute("SELECT 1 FROM links WHERE digest = ?", [link.digest]).fetchone())

    def _remove(self, response_id: str) -> None:
        execute = self._database.execute
        ends = execute("SELECT history, body FROM responses WHERE id = ?", [response_id]).fetchone()
        execute("DELETE FROM responses WHERE id = ?", [response_id])
        for digest in ends or ():
            while link := execute("SELECT parent FROM links WHERE digest = ?", [digest]).fetchone():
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
