"""A request and its reply, in terms that belong to no API, model or engine."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct, field, structs

from toolspeak.errors import RequestError
from toolspeak.events import CallEvent, Channel, ContentDelta, Diagnostic, Message, ReasoningDelta, ToolCall, new_id
from toolspeak.schemas.document import TidySchema, tidy

Role = Literal["system", "user", "assistant", "tool"]
Effort = Literal["low", "medium", "high", "max"]

MAX_TOOLS = 1024
MAX_HISTORY = 40_000
ANY_OBJECT = {"type": "object"}


class Tool(Struct, frozen=True, dict=True):
    name: str
    parameters: dict[str, Any]
    function: dict[str, Any]
    """The OpenAI function object that templates print, with the client's own keys and order."""
    strict: bool = False
    deferred: bool = False
    """The tool is described where the history loaded it, not at the top, so loading it keeps the prompt's prefix."""
    may_stream: bool = True
    """Whether the client's API has a way to send a call to it in pieces."""

    @cached_property
    def schema(self) -> TidySchema:
        return tidy(self.parameters)


def read_tools(tools: Iterable[Mapping[str, Any]] | None) -> tuple[Tool, ...]:
    """Read OpenAI tool objects."""
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable | None):
        raise RequestError("tools must be a list of tool objects")
    by_name: dict[str, Tool] = {}
    for index, tool in enumerate(tools or ()):
        function = tool.get("function", tool) if isinstance(tool, Mapping) else None
        name = function.get("name") if isinstance(function, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(name, str) or not name:
            raise RequestError(f"tools[{index}] has no function name")
        if name in by_name:
            raise RequestError(f"duplicate tool name {name!r}: each tool needs a name of its own")
        parameters = function.get("parameters")
        by_name[name] = Tool(
            name=name,
            parameters=parameters if isinstance(parameters, dict) else {},
            function={key: value for key, value in function.items() if value is not None and key != "type"},
            strict=function.get("strict") is True,
        )
    return tuple(by_name.values())


class OwnCall(Struct):
    """The parts of a call, as the model wrote it, that no client sends back."""

    spellings: dict[str, str] = {}
    """The exact text of each argument that a template might write differently, by its key."""
    id: str = ""
    """The call's id, if the model or the upstream made one up."""
    fields: dict[str, Any] = {}
    """Any other fields that an upstream put in the call."""


class Image(Struct, frozen=True, dict=True):
    media_type: str
    data: bytes

    @cached_property
    def digest(self) -> str:
        return sha256(self.data).hexdigest()


class UnusableImage(Struct, frozen=True):
    """An image that could not be read. That is an error only if the model could have been shown it."""

    reason: str
    url: str = ""
    """The image's address, if it is on the web."""


class LoadedTools(Struct, frozen=True):
    """Tools that may be called from this place in the history on."""

    tools: tuple[Tool, ...]


ContentPart = str | Image | UnusableImage | LoadedTools
Content = tuple[ContentPart, ...]


class ChatMessage(Struct, frozen=True):
    """One message of the history."""

    role: Role
    content: Content = ()
    """An assistant's content is only ever text."""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """For a tool result: the call that it answers."""
    turn_id: str = ""
    """For an assistant message: the turn that wrote it, where the API carries that back."""
    own_calls: dict[str, OwnCall] = {}
    """The calls whose arguments are known to be exactly what the model wrote, by their ids."""
    own_fields: dict[str, Any] = {}
    """For an assistant message: an upstream's own fields, as it sent them."""
    reasoning_details: tuple[dict[str, Any], ...] = ()
    """For an assistant message: OpenRouter's records of the reasoning, as the client sent them back."""
    own_text: str = ""
    """For an assistant message that the client has not changed: the whole turn, as the model wrote it to an engine."""
    had_loop_break: bool = False
    """For an assistant message: toolspeak tried to break a loop in the turn that wrote it."""
    is_finished: bool = False
    """The client has marked the message as finished, so the model does not continue it even if it is the last."""
    speaker: str = ""
    """For a message that the model is to continue: whose name it speaks under."""

    @property
    def text(self) -> str:
        return "".join([part for part in self.content if isinstance(part, str)])


class ToolChoice(Struct, frozen=True):
    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] = ()
    """The only tools that may be called; empty means all of them."""
    parallel: bool = True

    def among(self, tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        """Return those of the tools that may be called."""
        return () if self.mode == "none" else tuple(tool for tool in tools if not self.names or tool.name in self.names)


class Thinking(Struct, frozen=True):
    """How the model should think. Each field is a hint, which is mapped to the nearest setting that the model has."""

    enabled: bool | None = None
    effort: Effort | None = None
    budget: int | None = None
    """After this many tokens the reasoning is closed, and the model goes on to its answer."""


class AnswerFormat(Struct, frozen=True):
    """The content must be one JSON value."""

    schema: dict[str, Any]
    strict: bool = False


class Sampling(Struct, frozen=True):
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    logit_bias: tuple[tuple[int | str, float], ...] | None = None
    """Each bias is for a token id, or for all the tokens of a text."""

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: value for name, value in structs.asdict(self).items() if value is not None}


class Reporting(Struct, frozen=True):
    """What the client wants to be told beside the reply."""

    logprobs: int | None = None
    """The number of other tokens to score at each token of the text."""
    prompt_progress: bool = False
    timings_per_token: bool = False
    stream: bool = False
    whole_calls: bool = False
    """The client must get each call in one piece, even where the operator has turned on live arguments."""
    token_ids: bool = False


class Request(Struct, frozen=True):
    history: tuple[ChatMessage, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking = Thinking()
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    """With 0 the engine only reads the prompt, into its cache."""
    stop: tuple[str, ...] = ()
    answer_format: AnswerFormat | None = None
    answer_grammar: str = ""
    """GBNF that the content must match."""
    ignore_eos: bool = False
    reporting: Reporting = Reporting()
    template_variables: dict[str, Any] = {}
    other_fields: dict[str, Any] = {}
    """The request's fields that mean nothing to toolspeak, but may mean something to the engine."""
    chat_fields: dict[str, Any] = {}
    """For a Chat request, all its fields except the messages and tools, as the client spelled them."""
    diagnostics: tuple[Diagnostic, ...] = ()
    """What was left out while the request was read."""
    api: str = ""
    """The name of the API that it came by, for the record."""
    id: str = field(default_factory=new_id)
    """The id of the turn that answers this."""

    def __post_init__(self) -> None:
        if len(self.tools) > MAX_TOOLS:
            raise RequestError(f"the request has {len(self.tools)} tools, and the limit is {MAX_TOOLS}")
        if len(self.history) + sum(len(entry.calls) for entry in self.history) > MAX_HISTORY:
            raise RequestError(f"the history has more than the limit of {MAX_HISTORY:,} messages and calls")
        declared = [tool.name for tool in self.tools]
        for name in self.tool_choice.names:
            if name not in declared:
                raise RequestError(f"tool_choice names {name!r}, which is not among the tools: {declared}")
        if self.tool_choice.mode == "required" and not declared:
            raise RequestError("tool_choice is 'required', but the request has no tools")
        may_call = bool(self.tool_choice.among(self.tools))
        if self.answer_grammar and (may_call or self.answer_format):
            raise RequestError("a grammar applies to the whole answer, so it cannot go with tools or a JSON format")
        if self.ignore_eos and (may_call or self.answer_format or self.answer_grammar):
            raise RequestError(
                "ignore_eos cannot be used with tools, a JSON format or a grammar, since they end the turn"
            )

    @property
    def allowed_tools(self) -> dict[str, Tool]:
        """The tools that may be called, by name."""
        return {tool.name: tool for tool in self.tool_choice.among(self.tools)}

    @property
    def recognized_tools(self) -> tuple[Tool, ...]:
        """The tools whose calls the parser looks for. With `tool_choice: none`, call markup is ordinary text."""
        return () if self.tool_choice.mode == "none" else self.tools


class Usage(Struct):
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0


class Planned(Struct, frozen=True):
    """The request is sound, and goes to the engine."""

    begins_with: Channel | Literal["call"]
    """What the reply is expected to begin with."""


class Started(Struct, frozen=True):
    """The engine has accepted the prompt."""

    usage: Usage
    prompt_token_ids: Sequence[int] | None = None


class PromptProgress(Struct, frozen=True):
    """How much of the prompt the engine has read, in tokens. The fields are those of llama-server."""

    total: int = 0
    cache: int = 0
    processed: int = 0
    time_ms: float = 0


Timings = dict[str, float]
"""The timings of a turn, under the names that llama-server uses."""


class Progress(Struct, frozen=True, omit_defaults=True):
    timings: Timings | None = None
    prompt_progress: PromptProgress | None = None


IMPOSSIBLE = -9999.0
"""The logprob that stands for minus infinity, which JSON lacks."""


class TokenScore(Struct, frozen=True):
    token: str
    logprob: float
    utf8: tuple[int, ...] | None = None
    """The token's bytes, if the engine gives them. A token may be only a part of a character."""
    alternatives: tuple["TokenScore", ...] = ()


class ScoredDelta(ContentDelta, frozen=True):
    """Content, with the tokens that begin in it."""

    scores: tuple[TokenScore, ...] = ()


class CallBegun(Struct, frozen=True):
    """A call that goes out as it is written. Unless `CallEnded` follows, it must not be run."""

    id: str
    name: str
    arguments: str = "{"
    """The beginning of the arguments. It is never empty, because some clients would take that for an empty object."""


class ArgumentsDelta(Struct, frozen=True, gc=False):
    text: str


class CallEnded(Struct, frozen=True):
    """A live call has passed the check, and its deltas have added up to its arguments."""

    call: ToolCall


class Finished(Struct, frozen=True):
    message: Message
    """Exactly what the events before this one delivered."""
    usage: Usage
    stop_string: str | None = None
    timings: Timings = {}
    scores: tuple[TokenScore, ...] | None = None
    """The logprobs of the content, if the client asked for them."""
    is_context_full: bool = False
    """The turn was cut short by a full context, and not by the output limit."""
    is_runaway: bool = False
    """The turn was cut short because it repeated itself, and not by any limit."""
    prompt_token_ids: Sequence[int] | None = None
    token_ids: Sequence[int] | None = None
    """If the client asked for them, the ids of the turn as the engine last had it after the prompt."""


LiveEvent = CallBegun | ArgumentsDelta | CallEnded
ReplyEvent = Planned | Started | Progress | ReasoningDelta | ContentDelta | CallEvent | LiveEvent | Finished


def read_answer_format(given: Mapping[str, Any] | None) -> AnswerFormat | None:
    """Read a request's response format. Chat nests the schema under `json_schema`, and the other APIs do not."""
    if not given or given.get("type") == "text":
        return None
    if given.get("type") not in ("json_object", "json_schema"):
        raise RequestError(f"the response format must be text, json_object or json_schema, not {given.get('type')!r}")
    fields = given["json_schema"] if isinstance(given.get("json_schema"), dict) else given
    if isinstance(fields.get("schema"), dict):
        return AnswerFormat(fields["schema"], fields.get("strict") is True)
    if given["type"] == "json_schema":
        raise RequestError("the response format is json_schema, but it has no `schema` object")
    return AnswerFormat(ANY_OBJECT)
