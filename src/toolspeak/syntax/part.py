"""What all parts of a description have in common."""

from functools import cache
from typing import Any, ClassVar

import msgspec
from msgspec import Struct, structs

from toolspeak.errors import DescriptionError


class Part(Struct, frozen=True, dict=True, cache_hash=True, omit_defaults=True, forbid_unknown_fields=True):
    """One part of a format's description. It is checked when it is built, whether from Python or from a file."""

    longest_text: ClassVar[int] = 200
    """Markers are limited in length, because each of their characters is a state of the grammar."""

    def __post_init__(self) -> None:
        for name, kind in _field_types(type(self)).items():
            try:
                structs.force_setattr(self, name, msgspec.convert(getattr(self, name), kind))
            except msgspec.ValidationError as error:
                raise DescriptionError(f"{type(self).__name__}.{name}: {error}") from None
            is_short = all(len(text) <= self.longest_text for text in _texts_in(getattr(self, name)))
            self.require(name, is_short, f"has a text of more than {self.longest_text} characters, the limit")
        self.check()

    def check(self) -> None:
        """Refuse values that the field types allow but that no reader could follow."""

    def require(self, field: str, holds: object, rule: str) -> None:
        if not holds:
            raise DescriptionError(f"{type(self).__name__}.{field} {rule}")

    def require_markers(self, *fields: str) -> None:
        """Require each of these fields to be a marker or a list of markers."""
        for field in fields:
            value = getattr(self, field)
            texts = [value] if isinstance(value, str) else value
            self.require(field, all(text.strip() for text in texts), "must hold more than whitespace")


@cache
def _field_types(part: type[Part]) -> dict[str, Any]:
    return {field.name: field.type for field in structs.fields(part)}


def _texts_in(value: object) -> list[str]:
    if isinstance(value, tuple):
        return [text for item in value for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []


def stripped(*texts: str) -> tuple[str, ...]:
    """Return the markers in these texts without their surrounding whitespace, leaving out empty ones and repeats."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, texts))))


def adjoined(*markup: str) -> str:
    """Join markers, with a space between any two words that would touch, such as `assistant` and `to=user`."""
    text = ""
    for part in markup:
        text += " " + part if text[-1:].isalnum() and part[:1].isalnum() else part
    return text
