"""Errors, each of which says whose fault it is so that every API can choose its own status and body."""

from typing import ClassVar, Literal

Blame = Literal["client", "engine", "model", "gateway"]


class ToolspeakError(Exception):
    fault: ClassVar[Blame]
    code: ClassVar[str]
    retry_after: str = ""
    """The value for the HTTP header `Retry-After`, if there is one."""


class RequestError(ToolspeakError, ValueError):
    """The caller asked for something malformed, contradictory or past a limit."""

    fault = "client"
    code = "invalid_request"


class ContextOverflowError(RequestError):
    code = "context_length_exceeded"

    def __init__(self, tokens: int | None, limit: int | None, cure: str = "") -> None:
        self.tokens, self.limit = tokens, limit
        sizes = f": {tokens} tokens > {limit} maximum" if tokens and limit else ""
        # Agents match on this wording to decide that they should compact their history.
        super().__init__(f"prompt is too long{sizes} (context length exceeded){cure and f'; {cure}'}")


class AuthenticationError(RequestError):
    code = "invalid_api_key"


class ForbiddenError(RequestError):
    code = "forbidden"


class UpstreamForbiddenError(ForbiddenError):
    """A provider does not allow a request, although it accepts the key."""


class NotFoundError(RequestError):
    code = "not_found"


class ModelNotFoundError(NotFoundError):
    code = "model_not_found"


class PreviousResponseNotFoundError(RequestError):
    code = "previous_response_not_found"


class TooLargeError(RequestError):
    code = "request_too_large"


class EngineError(ToolspeakError):
    """The engine failed, or answered with something that is not its protocol."""

    fault = "engine"
    code = "engine_error"


class EngineUnavailableError(EngineError):
    """The engine is down or still loading; the same request may succeed later."""

    code = "engine_unavailable"


class UnreachableError(EngineUnavailableError):
    """No connection to the engine or upstream could be made."""


class EngineDiedError(EngineError):
    """The engine's reply broke off before it was complete."""


class MovedError(EngineDiedError):
    """The engine is gone, and the turn's next attempt will go to another replica."""


class UpstreamKeyError(EngineError):
    code = "invalid_api_key"


class RateLimitError(EngineError):
    code = "rate_limit_exceeded"


class NoCreditError(EngineError):
    code = "insufficient_quota"


class UpstreamStalledError(EngineError):
    code = "upstream_timeout"


class ModelError(ToolspeakError):
    """The model did not write a turn that can be delivered."""

    fault = "model"
    code = "invalid_model_output"


class StalledError(ModelError):
    """The model ended its turn with no answer and no call, however often it was made to go on."""


class LiveCallError(ModelError):
    """A call that had begun to go out proved faulty."""


class SetupError(ToolspeakError):
    """The model, template or engine that the operator chose cannot be used."""

    fault = "gateway"
    code = "setup_error"


class OptionError(SetupError, ValueError):
    """An option has a wrong value or contradicts another. The message names the option."""


class UnknownOptionError(OptionError, TypeError):
    """There is no option of that name. Python programs expect a `TypeError` for an unknown keyword."""


class DescriptionError(SetupError, ValueError):
    """A format's description is malformed or contradicts itself. The message names the field."""


class JournalUnavailableError(ToolspeakError):
    """The journal's database cannot be reached. Only a request that needs a stored response fails for that."""

    fault = "gateway"
    code = "journal_unavailable"


class InternalError(ToolspeakError):
    """A bug in toolspeak."""

    fault = "gateway"
    code = "internal_error"
