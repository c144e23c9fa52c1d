"""What is kept of a turn. These are stored as JSON, so a new field needs a default and none may change its meaning."""

from typing import Any

from msgspec import Struct

from toolspeak.conversation import OwnCall, PromptProgress, Role, Usage
from toolspeak.events import Channel, Diagnostic, FinishReason, Stop, ToolCall


class AssistantTurn(Struct):
    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = []


class Author(Struct, frozen=True):
    """The model that wrote a turn."""

    name: str
    format: str
    engines_name: str | None = None
    """The engine's own name for the model. This is None in a turn that was stored before the field existed."""

    def is_same(self, other: "Author") -> bool:
        return (self.name, self.format) == (other.name, other.format) and self.engines_name in (
            None,
            other.engines_name,
        )


class Setting(Struct, frozen=True):
    value: int | float
    source: str


class ImageNote(Struct, frozen=True):
    sha256: str
    media_type: str
    size: int


class WrittenTurn(AssistantTurn):
    """A turn as it goes back into a prompt."""

    own_calls: dict[str, OwnCall] = {}
    """What the model wrote in each call that no client sends back, by the call's id."""
    author: Author | None = None
    own_fields: dict[str, Any] = {}
    """The fields of an upstream's message, except its calls. `content` is among them only if the client got other text.
    """
    around_reasoning: list[str] = []
    """The turn in the model's own layout, from the prompt's cue on, or nothing if that must not be replayed.

    It is split at the reasoning, so that the reasoning is not stored once more.
    """
    had_loop_break: bool = False
    server: str = ""
    """The address of the backend that finished the turn, and so has the conversation in its cache."""


class Problem(Struct, frozen=True):
    kind: str
    cause: str
    cure: str
    is_failure: bool
    """If this is false, the turn was only slower or less well guarded than it should have been."""


class Summary(Struct):
    id: str
    conversation: str
    api: str
    model: str
    started: float
    seconds: float
    seconds_to_first_token: float
    usage: Usage
    calls: list[str]
    finish_reason: FinishReason | None
    """None if the turn failed or its client left."""
    outcome: str
    """The finish reason, or the kind of failure."""
    ending: str
    """Why the turn ended, as a sentence."""
    repairs: list[str]
    """The kinds of its diagnostics."""
    task: str = ""
    client: str = ""
    gist: str = ""
    problems: list[Problem] | None = None
    """This is None in a turn that was stored before the field existed."""
    tally: dict[str, int] = {}
    """How many of its diagnostics are retries, repairs and notes."""
    progress: PromptProgress | None = None
    """How far the engine has read the prompt. This is set only while it is reading."""
    knows_cache: bool = True
    team: str = ""
    replica: str = ""
    """The address of the engine that finished the turn, if its model has several."""
    request_id: str = ""
    traceparent: str = ""
    """These two are the request's headers `X-Request-Id` and `traceparent`."""
    is_small_talk: bool = False
    """`task` is only a greeting or a few letters, so a later turn may have a better name for the run."""

    @property
    def tokens_per_second(self) -> float:
        writing = self.seconds - self.seconds_to_first_token
        return self.usage.completion_tokens / writing if writing > 0 else 0


class Details(Struct):
    format: str
    """A built-in format's name, or any other with its description, as `toolspeak.formats` says."""
    starts_in: Channel
    stop: Stop
    output: str
    delivered: AssistantTurn
    diagnostics: list[Diagnostic]
    sampling: dict[str, Setting] = {}
    images: list[ImageNote] = []
    """The images that the model was shown."""
    attempts: list[str] = []
    """The output as it stood each time that it was found faulty."""
    opening: list[int] = []
    """For a conversation's first turn, the lengths of the prompt's segments up to the user's own words."""


class InputMessage(Struct, frozen=True, omit_defaults=True):
    role: Role
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """For a tool result: the call that it answers."""
    images: int = 0
    """How many images the message had. The images themselves are not kept."""


class TurnInput(Struct, frozen=True):
    """What a request adds to its run. Keeping only that makes the journal grow linearly with the run."""

    parent: str = ""
    """The id of the latest turn of the request's history that the journal knew."""
    messages: tuple[InputMessage, ...] = ()
    """The messages after that turn, or all messages if there is none."""


class TurnRecord(Struct):
    summary: Summary
    details: Details
    written: WrittenTurn
    prompt: str
    tools: list[dict[str, Any]]
    input: TurnInput | None = None
    """This is None if the request could not be read, or if an earlier release stored the turn."""
    answer_key: str = ""
    """For a plain answer, a hash of the answer and of all that led to it."""


class RecalledTurn(Struct, frozen=True):
    """An earlier turn that was found by one of the ids in a request's history."""

    turn_id: str
    conversation: str
    written: WrittenTurn


class StoredPrompt(Struct, frozen=True):
    text: str
    tools: bytes
    """The request's tools, as JSON."""


class StoredTurn(Struct, frozen=True):
    summary: Summary
    details: Details
    prompt: StoredPrompt | None
    """This is None once the prompt has been evicted."""


class StoredStep(Struct, frozen=True):
    """A turn with what is needed to write its run out again."""

    summary: Summary
    format: str
    delivered: AssistantTurn
    written: WrittenTurn
    parent: str | None
    """This is None if an earlier release stored the turn."""
    messages: tuple[InputMessage, ...] | None
    """This is None if the messages were evicted or never stored."""


class StoredRun(Struct, frozen=True):
    steps: list[StoredStep]
    """Its turns, in the order in which they ended."""
    tools: list[dict[str, Any]]
    """Every tool that any of them was offered, as far as their prompts are still stored."""


class News(Struct, frozen=True):
    """The turns that have ended since the inspector last asked."""

    edition: str
    """A value that changes when turns are evicted or lost, so that the reader must start again."""
    last: int
    """The number of the newest turn, which the reader sends with its next question."""
    turns: list[Summary]


NO_DETAILS = Details("", "content", "eos", "", AssistantTurn(), [])
"""The details of a request that never reached the engine, or whose output was lost."""
