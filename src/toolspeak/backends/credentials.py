"""Keeps a server's key out of messages, logs and the journal. Servers quote it in their errors, in any spelling."""

import re
from base64 import b64encode

from yarl import URL

from toolspeak.errors import SetupError

_SHORTEST_SECRET = 6
"""A shorter key is no secret, and hiding it would garble every message."""


def server_address(kind: str, url: str, key: str | None) -> URL:
    """Read the address of an engine or an upstream. No error repeats a part of it that may be a key."""
    shown = re.sub(r"(?s)(?<=[?#]).*", "…", re.sub(r"(?s)^(\w+://)?.*@", r"\1…@", url))
    try:
        address = URL(url if "://" in url else f"http://{url}")
    except ValueError:
        address = URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise SetupError(f"{shown!r} is not an {kind}'s address; it should look like http://127.0.0.1:8080")
    if address.query_string or address.fragment:
        raise SetupError(f"the {kind}'s address {shown!r} must end with its path; pass a key with --{kind}-key")
    if key and (address.user or address.password):
        raise SetupError(f"the {kind} has a key, and its address {shown!r} has a user's name too; give only one")
    if key and not key.isprintable():
        raise SetupError(f"the {kind}'s key holds a line end or another character that cannot be sent")
    return address


def without_credentials(url: str) -> str:
    return str(URL(url).with_user(None))


class Secrets:
    def __init__(self, address: URL, key: str | None) -> None:
        user, password = address.user or "", address.password or ""
        basic = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        secrets = (text for text in (key or "", basic, password or user) if len(text) >= _SHORTEST_SECRET)
        self._pattern = re.compile("|".join("".join(map(_spellings, text)) for text in secrets).encode() or b"(?!)")

    def hidden(self, data: bytes) -> bytes:
        return self._pattern.sub(b"[the key]", data)


def _spellings(character: str) -> str:
    """Return a regular expression for a character as it is, escaped as in JSON any number of times, or as in a URL."""
    escaped = "" if character.isalnum() else r"\\{0,7}"
    return rf"(?:{escaped}{re.escape(character)}|(?i:\\{{1,4}}u{ord(character):04x}|%{ord(character):02x}))"
