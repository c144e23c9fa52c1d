"""The Responses API with its state: references to earlier responses, and the routes that read and delete them."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from toolspeak.apis.common.openai_replies import COUNT_FIELDS, error_body
from toolspeak.apis.common.wire import Api, ParsedRequest, StoreRoute
from toolspeak.apis.responses.reply import ResponsesReply
from toolspeak.apis.responses.request import input_items, read_responses, turn_of
from toolspeak.errors import NotFoundError, PreviousResponseNotFoundError, RequestError
from toolspeak.events import Diagnostic
from toolspeak.journal.protocol import Item, ResponseStore
from toolspeak.json_codec import JsonBudget, JsonSize, as_text, measure

_WHY_GONE = "it was never stored, was deleted, was evicted from the journal, or was lost in a restart without --journal"


def _read(decoded: dict[str, Any], model: str, store: ResponseStore) -> ParsedRequest:
    # An `input` that is malformed is left as it is, for the reader to refuse.
    if isinstance(given := decoded.get("input"), str | list | None):
        items = input_items(given)
        if _refers_to_the_store(decoded):
            items = whole_history(store, as_text(decoded.get("previous_response_id")), items)
        decoded = {**decoded, "input": items}
    request, body, tools = read_responses(decoded)
    if body.store is not False and not store.make_room(decoded["input"]):
        body.store = False
        note = Diagnostic(
            "field-ignored", "the response was not stored, because the journal has no room for its history"
        )
        request = replace(request, diagnostics=(*request.diagnostics, note))
    reply, history = ResponsesReply(request, body, decoded, tools, model), decoded["input"]

    def save() -> None:
        if response := reply.to_store():
            store.add(response, history)

    return ParsedRequest(request, reply, save)


def _refers_to_the_store(decoded: dict[str, Any]) -> bool:
    given, previous = decoded.get("input"), decoded.get("previous_response_id")
    has_references = isinstance(given, list) and any(map(_is_a_reference, given))
    return has_references or (isinstance(previous, str) and previous != "")


def whole_history(store: ResponseStore, previous: str, items: list[Item]) -> list[Item]:
    """Put the previous response's history before the items, and replace each reference by the item that it names."""
    if (history := store.history(previous) if previous else []) is None:
        raise PreviousResponseNotFoundError(
            f"previous_response_id {previous[:100]!r} was not found, so send the whole history: {_WHY_GONE}"
        )

    budget = JsonBudget("the request, with the stored items that it refers to,")
    budget.spend(measure(history))

    @cache
    def outputs_of(turn_id: str) -> dict[str, tuple[Item, JsonSize]]:
        return {item["id"]: (item, measure(item)) for item in store.output(f"resp_{turn_id}")}

    def resolved(item: Item) -> Item:
        size, item_id = measure(item), as_text(item.get("id")) if isinstance(item, dict) else ""
        if _is_a_reference(item):
            if item_id not in (outputs := outputs_of(turn_of(item))):
                raise NotFoundError(
                    f"the item_reference {item_id[:100]!r} was not found: {_WHY_GONE}. Send the item itself."
                )
            item, size = outputs[item_id]
        budget.spend(size)
        return item

    return [*history, *map(resolved, items)]


def _get(store: ResponseStore, response_id: str, query: Mapping[str, str]) -> Item:
    if query.get("stream") == "true":
        raise RequestError("a stored response cannot be streamed again; leave out `stream`")
    if response := store.response(response_id):
        return response
    raise _not_found(response_id)


def _delete(store: ResponseStore, response_id: str, _: Mapping[str, str]) -> Item:
    if store.delete(response_id):
        return {"id": response_id, "object": "response", "deleted": True}
    raise _not_found(response_id)


def _is_a_reference(item: Any) -> bool:
    """Whether an item is an `item_reference`. Clients may leave out the type of such an item."""
    if not isinstance(item, dict):
        return False
    return item.get("type") == "item_reference" or (not item.get("type") and item.keys() - {"type"} == {"id"})


def _not_found(response_id: str) -> NotFoundError:
    return NotFoundError(f"the response {response_id[:100]!r} was not found: {_WHY_GONE}")


RESPONSES = Api(
    "responses",
    "/responses",
    "/responses/input_tokens",
    COUNT_FIELDS,
    _read,
    error_body,
    _refers_to_the_store,
    [StoreRoute("GET", "/responses/{id}", _get), StoreRoute("DELETE", "/responses/{id}", _delete)],
)
