"""Makes the transport to an upstream, and reads the upstream's errors.

An upstream judges the client's own request, so its errors keep their meaning on the way to the client.
"""

import re
from collections.abc import Mapping
from typing import Any

from yarl import URL

from toolspeak.backends.chat.protocol import (
    RefusalError,
    TemplateFailedError,
    UnreadableCallError,
    UpstreamOverflowError,
    UpstreamRefusedError,
)
from toolspeak.backends.chat.refusals import ABOUT_THE_ORDER, BAD_KEY, NO_CREDIT
from toolspeak.backends.overflow import overflow_in
from toolspeak.backends.transport import Transport
from toolspeak.errors import (
    EngineError,
    EngineUnavailableError,
    NoCreditError,
    NotFoundError,
    RateLimitError,
    TooLargeError,
    ToolspeakError,
    UpstreamForbiddenError,
    UpstreamKeyError,
)

_ERRORS: dict[int, type[ToolspeakError]] = {
    402: NoCreditError,
    403: UpstreamForbiddenError,
    404: NotFoundError,
    405: NotFoundError,
    413: TooLargeError,
    429: RateLimitError,
    503: EngineUnavailableError,
    529: EngineUnavailableError,
}
_UNREADABLE_CALL = re.compile(r"(?i)error parsing tool call|tool_use_failed|failed to parse (tool call|input at)")
_PARSER_FAILED = re.compile(
    r"(?i)XML syntax error|expected element type|failed to parse (XML|JSON)|tool call parsing failed"
)
"""These are Ollama's words for a call that it cannot read. With a status of 400 they would be about the request."""


def upstream_transport(url: str, key: str | None, idle_timeout: float, places: Mapping[str, str]) -> Transport:
    url = url.rstrip("/").removesuffix("/chat/completions")
    transport = Transport("upstream", url, key, _read_error, places, idle_timeout)
    # Any other path, such as /api/paas/v4, is the API's base as it stands.
    transport.has_v1 = is_at_the_root(transport) or url.endswith("/v1")
    return transport


def is_at_the_root(transport: Transport) -> bool:
    return URL(transport.url).path == "/"


def _read_error(transport: Transport, status: int, message: str, fields: Mapping[str, Any]) -> ToolspeakError:
    # OpenRouter puts the provider's own words in `metadata`, and the status of an error in a stream in `code`.
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        message += f": {str(metadata['raw'])[:500]}"
    if status == 200:
        status = code if isinstance(code := fields.get("code"), int) else 500
    said = f"{transport.name} answered {status}: {message}"
    words = f"{fields.get('type')} {fields.get('code')} {message}"
    refusal: RefusalError
    if status != 429 and (overflow := overflow_in(message, fields)):
        refusal = UpstreamOverflowError(overflow.tokens, overflow.limit)
    elif _UNREADABLE_CALL.search(words) or (status == 500 and _PARSER_FAILED.search(message)):
        return UnreadableCallError(message)
    elif status in (400, 401, 403, 429) and NO_CREDIT.search(words):
        return NoCreditError(said)
    elif status == 401 or (status in (400, 403) and BAD_KEY.search(words)):
        reason = "" if status == 401 else f" ({message.rstrip('.')})"
        place = transport.place_of("--upstream-key")
        return UpstreamKeyError(f"{transport.name} refused the gateway's key{reason}; set the right one with {place}")
    elif status in (400, 422):
        refusal = UpstreamRefusedError(said)
    elif status == 500 and ABOUT_THE_ORDER.search(message):
        refusal = TemplateFailedError(said)
    else:
        return _ERRORS.get(status, EngineError)(said)
    refusal.said = f"{message} {fields.get('param') or ''}"
    return refusal
