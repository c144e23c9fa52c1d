"""The state of the Responses API: references to earlier responses, and the routes that read and delete them."""

import asyncio
from collections.abc import Iterator
from functools import cache
from typing import Any

from aiohttp import web

from toolspeak.apis.responses.reply import ResponsesReply
from toolspeak.apis.responses.request import input_items, turn_of
from toolspeak.errors import NotFoundError, PreviousResponseNotFoundError, RequestError
from toolspeak.journal.protocol import Item
from toolspeak.journal.sqlite.responses import StoredResponses
from toolspeak.json_codec import as_text
from toolspeak.server.streaming import json_response

_WHY_GONE = "it was never stored, was deleted, was evicted from the journal, or was lost in a restart without --journal"


class ResponseState:
    def __init__(self, stored: StoredResponses) -> None:
        self._stored = stored

    def routes(self, prefix: str) -> Iterator[web.RouteDef]:
        yield web.get(prefix + "/responses/{id}", self._get)
        yield web.delete(prefix + "/responses/{id}", self._delete)

    async def resolved(self, body: dict[str, Any]) -> dict[str, Any]:
        """The request with its whole history in `input`. One that is malformed is left for its reader to refuse."""
        given, previous = body.get("input"), body.get("previous_response_id")
        if not isinstance(given, str | list | None):
            return body
        items = input_items(given)
        if (previous and isinstance(previous, str)) or any(map(_is_a_reference, items)):
            items = await asyncio.to_thread(self._resolved, as_text(previous), items)
        return {**body, "input": items}

    async def keep(self, reply: ResponsesReply, items: list[Item]) -> None:
        if response := reply.to_store():
            await asyncio.to_thread(self._stored.add, response, items)

    def _resolved(self, previous: str, items: list[Item]) -> list[Item]:
        if (history := self._stored.history(previous) if previous else []) is None:
            raise PreviousResponseNotFoundError(
                f"previous_response_id {previous[:100]!r} was not found, so send the whole history: {_WHY_GONE}"
            )

        @cache
        def outputs_of(turn_id: str) -> dict[str, Item]:
            return {item["id"]: item for item in self._stored.output(f"resp_{turn_id}")}

        def meant(reference: Item) -> Item:
            item_id = as_text(reference.get("id"))
            if item := outputs_of(turn_of(reference)).get(item_id):
                return item
            raise NotFoundError(
                f"the item_reference {item_id[:100]!r} was not found: {_WHY_GONE}. Send the item itself."
            )

        return [*history, *(meant(item) if _is_a_reference(item) else item for item in items)]

    async def _get(self, request: web.Request) -> web.Response:
        if request.query.get("stream") == "true":
            raise RequestError("a stored response cannot be streamed again; leave out `stream`")
        if response := await asyncio.to_thread(self._stored.response, request.match_info["id"]):
            return json_response(response)
        raise _not_found(request)

    async def _delete(self, request: web.Request) -> web.Response:
        if await asyncio.to_thread(self._stored.delete, request.match_info["id"]):
            return json_response({"id": request.match_info["id"], "object": "response", "deleted": True})
        raise _not_found(request)


def _is_a_reference(item: Any) -> bool:
    """Its type may be left out."""
    if not isinstance(item, dict):
        return False
    return item.get("type") == "item_reference" or (not item.get("type") and item.keys() - {"type"} == {"id"})


def _not_found(request: web.Request) -> NotFoundError:
    return NotFoundError(f"the response {request.match_info['id'][:100]!r} was not found: {_WHY_GONE}")
