"""Checks values against schemas, for all that a grammar could not or did not enforce."""

from itertools import islice
from typing import Any

import jsonschema_rs


class Validator:
    def __init__(self, tidy_schema: dict[str, Any]) -> None:
        self._validator = jsonschema_rs.Draft202012Validator(
            tidy_schema,
            validate_formats=True,
            retriever=_refuse_to_fetch,
            pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000),
        )

    def accepts(self, value: Any) -> bool:
        try:
            return self._validator.is_valid(value)
        except ValueError:  # A lone surrogate, which the validator cannot take in.
            return False

    def faults(self, value: Any) -> list[str]:
        if self.accepts(value):
            return []
        try:
            errors = list(islice(self._validator.iter_errors(value), 3))
        except ValueError as error:
            return [str(error)]
        return [f"/{'/'.join(map(str, error.instance_path))}: {error.message[:300]}" for error in errors]


def _refuse_to_fetch(uri: str) -> Any:
    raise LookupError(f"remote references are never fetched: {uri}")
