"""One description per model family."""

from toolspeak.errors import RequestError
from toolspeak.formats.description import Format
from toolspeak.formats.generic import GENERIC
from toolspeak.formats.hermes import HERMES
from toolspeak.formats.kimi_k2 import KIMI_K2

__all__ = ["FORMATS", "GENERIC", "format_named"]

FORMATS = {family.name: family for family in (KIMI_K2, HERMES, GENERIC)}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise RequestError(f"unknown format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]
