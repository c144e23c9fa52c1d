"""A strict Chat Completions client. It reports the faults that the usual SDKs would hide."""

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from toolspeak.errors import SetupError

_PATIENCE = 1800


class ServerFaultError(Exception):
    """The server broke the API's contract."""


class ModelChoiceError(Exception):
    """The server did its part, but the model did not do what the check needs."""


@dataclass
class CheckedCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class CheckedReply:
    reasoning: str = ""
    content: str = ""
    calls: list[CheckedCall] = field(default_factory=list)
    finish_reason: str = ""
    prompt_tokens: int = 0
    """This is read only from a whole reply, and is 0 if the server does not say."""

    def as_message(self) -> dict[str, Any]:
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in self.calls
        ]
        thought = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return {"role": "assistant", "content": self.content, "tool_calls": calls, **thought}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, because a redirect would take the key along to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Endpoint:
    def __init__(self, url: str, api_key: str | None, max_tokens: int, option_prefix: str = "--") -> None:
        url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/chat/completions")
        if not url.startswith(("http://", "https://")):
            raise SetupError(f"{url} is not an http or https address")
        self.url = url if "/" in url.partition("://")[2] else f"{url}/v1"
        self.model = ""
        self.answers: list[CheckedReply] = []
        """All replies so far, for the checks that compare them."""
        self._max_tokens = max_tokens
        self._option_prefix = option_prefix
        self._headers = {
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {api_key}"} if api_key else {}),
        }

    def choose_model(self, name: str | None) -> None:
        try:
            if not name:
                with self._open("/models", None) as response:
                    name = str(json.load(response)["data"][0]["id"])
        except (ServerFaultError, ValueError, LookupError, TypeError) as error:
            cure = f"name one with {self._option_prefix}model"
            raise SetupError(f"cannot list the models at {self.url} ({error}); {cure}") from error
        self.model = name

    def ask(self, messages: list[dict[str, Any]], stream: bool = False, **fields: Any) -> CheckedReply:
        body = {"model": self.model, "messages": messages, "max_tokens": self._max_tokens, "stream": stream, **fields}
        try:
            with self._open("/chat/completions", body) as response:
                answer = _folded(response) if stream else _whole(json.load(response))
        except (OSError, http.client.HTTPException) as error:
            raise ServerFaultError(f"the reply broke off: {error!r}") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ServerFaultError(f"the reply is not in the shape of a chat completion: {error!r}") from error
        self.answers.append(answer)
        if not answer.finish_reason:
            raise ServerFaultError(f"the {'stream' if stream else 'reply'} has no finish_reason")
        return answer

    def _open(self, path: str, body: Any) -> Any:
        try:
            request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), self._headers)
            return urllib.request.build_opener(_NoRedirects).open(request, timeout=_PATIENCE)
        except urllib.error.HTTPError as error:
            if error.code in (401, 403):
                cure = f"pass its key with {self._option_prefix}api-key"
                raise SetupError(f"{self.url} answered {error.code}; {cure}") from error
            raise _failure(f"HTTP {error.code}", error.read(2000).decode(errors="replace")) from error
        except (urllib.error.URLError, http.client.InvalidURL) as error:
            reason = f"cannot reach {self.url}: {getattr(error, 'reason', error)}"
            raise (ServerFaultError(reason) if self.answers else SetupError(reason)) from error


def _failure(what: str, body: str) -> Exception:
    if "invalid_model_output" in body:
        return ModelChoiceError("the server refused to deliver what the model wrote")
    if "context_length_exceeded" in body or "exceed_context_size" in body:
        return ModelChoiceError("the model's context is too small for this")
    return ServerFaultError(f"{what}: {' '.join(body.split())[:200]}")


def _whole(body: dict[str, Any]) -> CheckedReply:
    if body.get("error"):
        raise _failure("an error with status 200", json.dumps(body["error"]))
    choice, answer = body["choices"][0], CheckedReply()
    _add(answer, choice["message"], choice)
    answer.prompt_tokens = int((body.get("usage") or {}).get("prompt_tokens") or 0)
    for call in choice["message"].get("tool_calls") or ():
        answer.calls.append(CheckedCall())
        _add_call(answer.calls[-1], call)
    return answer


def _folded(lines: Iterable[bytes]) -> CheckedReply:
    answer, calls = CheckedReply(), dict[int, CheckedCall]()
    for line in lines:
        if not line.startswith(b"data:") or line[5:].strip() == b"[DONE]":
            continue
        chunk = json.loads(line[5:])
        if chunk.get("error"):
            raise _failure("an error event", json.dumps(chunk["error"]))
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            _add(answer, delta, choice)
            for part in delta.get("tool_calls") or ():
                if not isinstance(part.get("index"), int):
                    raise ServerFaultError("a streamed call has no index")
                _add_call(calls.setdefault(part["index"], CheckedCall()), part)
    answer.calls = list(calls.values())
    return answer


def _add(answer: CheckedReply, said: dict[str, Any], choice: dict[str, Any]) -> None:
    answer.reasoning += said.get("reasoning_content") or said.get("reasoning") or ""
    answer.content += said.get("content") or ""
    answer.finish_reason = choice.get("finish_reason") or answer.finish_reason


def _add_call(call: CheckedCall, part: dict[str, Any]) -> None:
    function = part.get("function") or {}
    call.id, call.name = call.id or str(part.get("id") or ""), call.name or str(function.get("name") or "")
    if not isinstance(arguments := function.get("arguments") or "", str):
        raise ServerFaultError("a call's arguments are not a string")
    call.arguments += arguments
