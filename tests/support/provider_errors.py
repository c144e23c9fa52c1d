"""Providers' error bodies, as quoted in public bug reports, each with the kind of problem that it is.

Account names, keys and links are replaced or left out. Google's wrong key and OpenRouter's last two are written from
memory of such reports.
"""

from tests.support.scripted_provider import Error


def _error(status, message, **fields):
    return Error(status, {"error": {"message": message, **fields}})


def _google(status, name, message):
    return Error(status, [{"error": {"code": status, "message": message, "status": name}}])


_QUOTA = "You exceeded your current quota, please check your plan and billing details."
_SUSPENDED = "Your account org-1 <ak-1> is suspended due to insufficient balance, please recharge your account"
_DISABLED = "The API key xai-...KwZn is disabled and cannot be used to perform requests."
ERRORS = {
    "xAI, disabled key": ("upstream-key", Error(403, {"code": "permission-denied", "error": _DISABLED})),
    "Google, suspended key": (
        "upstream-key",
        _google(403, "PERMISSION_DENIED", "Permission denied: Consumer 'api_key:AIza1' has been suspended."),
    ),
    "Google, wrong key": (
        "upstream-key",
        _google(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    ),
    "Moonshot, empty balance": ("no-credit", _error(429, _SUSPENDED, type="exceeded_current_quota_error")),
    "Moonshot behind a router": (
        "no-credit",
        _error(429, "Provider returned error", code=429, metadata={"raw": f'{{"error":{{"message":"{_SUSPENDED}"}}}}'}),
    ),
    "OpenAI, empty balance": ("no-credit", _error(429, _QUOTA, type="insufficient_quota", param=None, code=None)),
    "z.ai, empty balance": (
        "no-credit",
        _error(429, "Insufficient balance or no resource package. Please recharge.", code="1113"),
    ),
    "SiliconFlow, empty balance": (
        "no-credit",
        Error(403, {"code": 30001, "message": "Sorry, your account balance is insufficient", "data": None}),
    ),
    "OpenRouter, spent key": ("no-credit", _error(403, "Key limit exceeded (total limit). Manage it", code=403)),
    # The rest are the nearest errors that mean something else.
    "Google, rate limit": ("rate-limit", _google(429, "RESOURCE_EXHAUSTED", _QUOTA)),
    "Moonshot, rate limit": (
        "rate-limit",
        _error(
            429,
            "Your account org-1 request reached max request: 3, please try again after 1 seconds",
            type="rate_limit_reached_error",
        ),
    ),
    "OpenRouter, daily limit": (
        "rate-limit",
        _error(429, "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock 1000 free model requests"),
    ),
    "OpenRouter, moderation": (
        "forbidden",
        _error(403, 'The model requires moderation. Your input was flagged for "harassment"', code=403),
    ),
}
