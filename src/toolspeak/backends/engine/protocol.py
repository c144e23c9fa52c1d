"""What the rest of toolspeak needs from an engine."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from msgspec import Struct

from toolspeak.conversation import Image, PromptProgress, Sampling, Thinking, Timings, TokenScore
from toolspeak.errors import ContextOverflowError, EngineError, EngineUnavailableError
from toolspeak.events import Stop

GrammarLanguage = Literal["gbnf", "structural_tag"]


def is_barred(token: str) -> bool:
    """Whether a token is written between bars. By convention those are control tokens, which not all engines mark."""
    return token.startswith(("<|", "<｜"))


class GrammarRefusedError(EngineError):
    """The engine could not load the grammar."""


class FieldRefusedError(EngineError):
    """The engine found fault with the request.

    That is the client's fault only if the client supplied the faulty field.
    """


class SharedContextFullError(EngineUnavailableError):
    """The engine's slots share one context and have filled it. The generation would have fitted if it had run alone."""


@dataclass(frozen=True)
class EngineDefaults:
    """The engine's own settings for requests that do not set them, as far as they can be found out."""

    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    thinking: Thinking = Thinking()
    template_variables: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelFacts:
    name: str
    template: str | None
    context: int | None
    """The most tokens that one conversation can hold."""
    grammar_language: GrammarLanguage = "gbnf"
    bos_token: str = ""
    eos_token: str = ""
    repository: str | None = None
    """Where to look for a template that the engine does not give."""
    tool_template: str | None = None
    """A second template, for conversations with tools."""
    template_file: str = ""
    """The path of a template that the engine was started with, if the engine reports only the path."""
    weights_file: str = ""
    added_tokens: tuple[str, ...] = ()
    """The vocabulary's special tokens, if the engine lists them."""
    defaults: EngineDefaults = EngineDefaults()
    request_fields: Mapping[str, Any] = field(default_factory=dict)
    """The engine's own fields that a client may set, each with its type."""
    first_tokens: str = ""
    """The text of the vocabulary's first tokens, where some vocabularies keep their special ones."""


@dataclass(frozen=True)
class Generation:
    segments: Sequence[str | Image]
    """The prompt. Each text is tokenized by itself, so no special token can span two."""
    sampling: Sampling
    max_tokens: int
    grammar: str | None
    markers: Sequence[str]
    """Special tokens that must be spelled out in the output."""
    first_token_may_end: bool = True
    ignore_eos: bool = False
    logprobs: int | None = None
    own_fields: Mapping[str, Any] = field(default_factory=dict)
    """The client's values for some of the engine's `request_fields`."""
    alone: bool = False
    """Run this generation with no others beside it, because it has already been crowded out of a shared context."""
    may_use_cache: bool = True
    """This is false after a full context, when llama-server 6999 lists tokens in its cache that it never read."""
    wants_ids: bool = False
    """Report the ids of the prompt and of the output."""


class PromptRead(Struct, frozen=True):
    """The engine has accepted the prompt. It may say so several times."""

    tokens: int
    cached: int = 0
    progress: PromptProgress | None = None
    ids: Sequence[int] | None = None


class Piece(Struct, frozen=True, gc=False):
    text: str
    """The text of one or more tokens. It is empty if the engine has only shown that it is alive."""
    generated: int
    """The number of tokens so far."""
    token: Literal["", "special", "control"] = ""
    """This is set if the text was one special token, and not ordinary tokens that spell it.

    Only the model can write a control token, since no text is ever tokenized into one.
    """
    scores: tuple[TokenScore, ...] = ()


class Ended(Struct, frozen=True):
    stop: Stop
    generated: int
    cached: int | None = None
    timings: Timings | None = None


class SampledIds(Struct, frozen=True):
    """The ids of the pieces that follow. An engine sends these only if the generation wants them."""

    ids: Sequence[int]


EngineOutput = PromptRead | SampledIds | Piece | Ended


class Engine(Protocol):
    kind: str

    async def identity(self) -> object:
        """Fetch something small that changes when the engine's model does."""

    async def facts(self) -> ModelFacts: ...

    async def special_tokens(self, candidates: Iterable[str]) -> set[str]:
        """Return those of the candidates that are single tokens, and whatever other special tokens can be found."""

    async def own_prompt(self, variables: Mapping[str, Any]) -> str | None:
        """Return the prompt that the engine itself renders with these template variables, or None if it cannot be
        asked.
        """

    async def no_vision_reason(self, placeholder: str) -> str:
        """Say why prompts cannot have images, or return an empty string.

        `placeholder` is the template's text for an image.
        """

    async def count_tokens(self, segments: Sequence[str | Image]) -> int:
        """Count the tokens of a prompt. This is cheap unless the prompt has images."""

    async def is_busy(self) -> bool:
        """Whether the engine is working for any client. This is false if the engine does not say."""

    def generate(self, generation: Generation) -> AsyncGenerator[EngineOutput, None]:
        """Yield what the engine says as it says it, with `Ended` last. Closing this stops the engine.

        A prompt that is too long is refused without waiting for the engine, and the output ends with the context.
        """


def images_in(segments: Sequence[str | Image]) -> list[Image]:
    return [part for part in segments if isinstance(part, Image)]


def texts_in(segments: Sequence[str | Image]) -> list[str]:
    return [part for part in segments if isinstance(part, str)]


async def tokens_read(outputs: AsyncGenerator[EngineOutput, None]) -> int:
    """Find the size of a prompt from a generation, which is stopped as soon as the engine reports or refuses it."""
    try:
        async with aclosing(outputs):
            async for output in outputs:
                if isinstance(output, PromptRead) and output.tokens:
                    return output.tokens
    except ContextOverflowError as overflow:
        if overflow.tokens:
            return overflow.tokens
    raise EngineError("the engine does not say how many tokens a prompt with images has")
