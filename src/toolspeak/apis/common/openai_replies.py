"""The parts of a reply that OpenAI's two APIs write alike."""

from collections.abc import Sequence
from typing import Any

from toolspeak.conversation import TokenScore
from toolspeak.errors import ToolspeakError

COUNT_FIELDS = {"object": "response.input_tokens"}


def error_body(error: ToolspeakError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.fault == "client" else "server_error"
    return {"type": "error", "error": {"type": kind, "code": error.code, "message": str(error), "param": None}}


def logprobs(scores: Sequence[TokenScore]) -> list[dict[str, Any]]:
    def entry(score: TokenScore) -> dict[str, Any]:
        return {"token": score.token, "logprob": score.logprob, "bytes": score.utf8 or list(score.token.encode())}

    return [{**entry(score), "top_logprobs": list(map(entry, score.alternatives))} for score in scores]
