"""The settings that a response repeats from its request. The Open Responses specification requires all of them."""

from typing import Any

from toolspeak.apis.responses.request import ResponsesBody
from toolspeak.conversation import Request

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SUMMARIES = ("auto", "concise", "detailed")


def echoed_settings(request: Request, body: ResponsesBody, given: dict[str, Any]) -> dict[str, Any]:
    """A setting that the request left out is null. Where the specification allows no null, it has its default."""
    reasoning = body.reasoning if isinstance(body.reasoning, dict) else {}
    known = (("effort", _EFFORTS), ("summary", _SUMMARIES))
    wanted = (body.text.format if body.text else None) or {"type": "text"}
    unset = {"description": None, "strict": False} if wanted.get("type") == "json_schema" else {}
    return {
        "truncation": "disabled",
        "text": {"format": unset | wanted},
        "temperature": 1.0 if body.temperature is None else body.temperature,
        "top_p": 1.0 if body.top_p is None else body.top_p,
        "presence_penalty": body.presence_penalty or 0.0,
        "frequency_penalty": body.frequency_penalty or 0.0,
        "top_logprobs": body.top_logprobs or 0,
        "reasoning": {name: reasoning.get(name) if reasoning.get(name) in words else None for name, words in known}
        if reasoning
        else None,
        "max_output_tokens": request.max_tokens,
        "max_tool_calls": body.max_tool_calls,
        "background": False,
        "service_tier": "default",
        "metadata": given["metadata"] if isinstance(given.get("metadata"), dict) else {},
        **{
            name: text if isinstance(text := given.get(name), str) else None
            for name in ("safety_identifier", "prompt_cache_key")
        },
    }


def echoed_tool(tool: dict[str, Any]) -> dict[str, Any]:
    return {"description": None, "parameters": None, "strict": None, **tool} if tool.get("type") == "function" else tool
