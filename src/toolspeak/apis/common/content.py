"""Reads a message's content, in the spelling of any API, as typed parts. Nothing is ever fetched or opened."""

import re
from binascii import a2b_base64
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from toolspeak.apis.common.wire import would_run_together
from toolspeak.conversation import Content, ContentPart, Image, UnusableImage
from toolspeak.events import Diagnostic
from toolspeak.json_codec import as_text

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_ADDRESS = re.compile(r"[^:.\\]{0,300}[:.\\]")
# Clients mislabel images, so an image's type is taken from its first bytes.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "image/bmp": re.compile(rb"BM....\0\0\0\0", re.DOTALL),
}
_ELSEWHERE = UnusableImage(
    "it is a URL, a path or a file id, and toolspeak fetches and opens nothing; send its data inline, as base64"
)


def parts_of(content: Any) -> list[dict[str, Any]]:
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [
        part if isinstance(part, dict) and part.keys() & {"type", "text"} else {"type": "text", "text": as_text(part)}
        for part in parts
    ]


def content_of(content: Any, notes: list[Diagnostic]) -> Content:
    if isinstance(content, str):
        return (content,) if content else ()
    return on_lines(found for part in parts_of(content) for found in _read(part, notes))


def text_of(content: Any, notes: list[Diagnostic]) -> str:
    """Read content as plain text. This is for assistant messages, where no template has a place for an image."""
    parts = content_of(content, notes)
    texts = on_lines(part if isinstance(part, str) else _left_out("image", notes) for part in parts)
    return "".join(map(str, texts))


def on_lines(parts: Iterable[ContentPart]) -> Content:
    """Put a line end between texts that would otherwise run together."""
    content: list[ContentPart] = []
    for part in parts:
        if content and isinstance(content[-1], str) and isinstance(part, str) and would_run_together(content[-1], part):
            content.append("\n")
        if part != "":
            content.append(part)
    return tuple(content)


def _read(part: dict[str, Any], notes: list[Diagnostic]) -> Iterator[ContentPart]:
    kind = as_text(part.get("type"))
    if "text" in part or kind == "refusal":
        yield as_text(part.get("text", part.get("refusal")))
    elif "image" in kind or kind == "computer_screenshot":
        yield _image(part)
    elif "file" in kind or "document" in kind:
        yield from _document(part["file"] if isinstance(part.get("file"), dict) else part, kind, notes)
    elif "audio" in kind or "video" in kind:
        yield _left_out(kind, notes)
    else:
        yield as_text({key: value for key, value in part.items() if key != "cache_control"})


def _image(part: dict[str, Any]) -> Image | UnusableImage:
    match part:
        case {"source": {"data": str(data)} | {"url": str(data)}} | {"image_url": str(data) | {"url": str(data)}}:
            return _image_in(data)
        case {"data": str(data)} | {"image": str(data)} | {"url": str(data)}:
            return _image_in(data)
        case {"file_id": str()} | {"source": {"file_id": str()}}:
            return _ELSEWHERE
    return UnusableImage("it has no data")


def _image_in(data: str) -> Image | UnusableImage:
    if image := _as_image(_decoded(data)):
        return image
    if data[:5].lower() != "data:" and (_ADDRESS.match(data) or data.startswith("/")):
        return replace(_ELSEWHERE, url=data) if data.startswith(("http://", "https://")) else _ELSEWHERE
    return UnusableImage("it is not a PNG, JPEG, GIF, WebP or BMP file in base64")


def _document(file: dict[str, Any], kind: str, notes: list[Diagnostic]) -> Iterator[ContentPart]:
    yield from (as_text(file.get(key)) for key in ("title", "filename", "context"))
    match file:
        case {"source": {"type": "text", "data": str(text)}}:
            yield text
        case {"source": {"type": "content", "content": content}}:
            yield from content_of(content, notes)
        case {"source": {"data": str(data)}} | {"file_data": str(data)}:
            decoded = _decoded(data)
            yield _as_image(decoded) or _as_plain_text(decoded) or _left_out(kind, notes)
        case _:
            yield _left_out(kind, notes)


def _decoded(data: str) -> bytes:
    """Decode base64, whether it is bare or in a data URL."""
    header = _DATA_URL.match(data)
    try:
        return a2b_base64(data[header.end() if header else 0 :] + "==") if header or not _ADDRESS.match(data) else b""
    except ValueError:
        return b""


def _as_image(data: bytes) -> Image | None:
    return next((Image(kind, data) for kind, signature in _SIGNATURES.items() if signature.match(data)), None)


def _as_plain_text(data: bytes) -> str:
    try:
        return "" if data.startswith(b"%PDF") or b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return ""


def _left_out(kind: str, notes: list[Diagnostic]) -> str:
    notes.append(Diagnostic("history", f"left out a part of type {kind!r}, which cannot be shown to the model"))
    return f"[{kind.removeprefix('input_').removesuffix('_url')} not shown: this model cannot read it]"
