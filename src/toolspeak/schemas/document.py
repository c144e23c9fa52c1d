"""A client's schema in its normal form, which the grammar, the typing of values, the check and the prompt all read."""

from functools import cached_property
from hashlib import blake2b
from threading import Lock
from typing import Any

import msgspec
from cachetools import LRUCache, cached

from toolspeak.errors import RequestError
from toolspeak.schemas.argument_types import ArgumentTypes
from toolspeak.schemas.tidy import HOLD_LIST, HOLD_NAMED, HOLD_ONE, Schema, Tidier
from toolspeak.schemas.validation import Validator

MAX_SCHEMA_BYTES = 4 << 20


class TidySchema:
    def __init__(self, schema: Any, size: int) -> None:
        tidier = Tidier(schema)
        self.root = tidier.root
        self.left_out = tidier.left_out
        self.size = size
        """The size of the client's schema, in bytes."""
        self._annotations = tidier.annotations

    @cached_property
    def validator(self) -> Validator:
        return Validator(self.root)

    @cached_property
    def argument_types(self) -> ArgumentTypes:
        return ArgumentTypes(self.root, self.validator)

    def for_reading(self, schema: Schema) -> Any:
        """Return a part of this schema as a model should see it, with its descriptions, and with a single type not in a
        list.
        """
        if isinstance(schema, bool):
            return schema
        shown = {}
        for keyword, value in schema.items():
            if keyword in HOLD_ONE:
                value = self.for_reading(value)
            elif keyword in HOLD_LIST:
                value = [self.for_reading(item) for item in value]
            elif keyword in HOLD_NAMED or keyword == "$defs":
                value = {name: self.for_reading(item) for name, item in value.items()}
            elif keyword == "type" and len(value) == 1:
                value = value[0]
            shown[keyword] = value
        return self._annotations.get(id(schema), {}) | shown


def tidy(schema: Any) -> TidySchema:
    """Put a schema in its normal form. Agents send the same tools at every step, so recent results are cached."""
    return _tidied(schema, *digest(schema))


def digest(schemas: object) -> tuple[bytes, int]:
    """Return a cache key for schemas, and their size in bytes.

    Schemas that are too large are refused before any work.
    """
    try:
        encoded = msgspec.json.encode(schemas)
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        raise RequestError(f"a schema is not JSON: {error}") from None
    if len(encoded) > MAX_SCHEMA_BYTES:
        raise RequestError(f"the schemas take {len(encoded):,} bytes, and the limit is {MAX_SCHEMA_BYTES:,}")
    return blake2b(encoded, digest_size=16).digest(), len(encoded)


@cached(
    LRUCache(MAX_SCHEMA_BYTES, getsizeof=lambda schema: schema.size + 1024),
    key=lambda schema, key, size: key,
    lock=Lock(),
)
def _tidied(schema: Any, key: bytes, size: int) -> TidySchema:
    return TidySchema(schema, size)
