"""What the rest of toolspeak needs from an engine."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from msgspec import Struct

from toolspeak.conversation import Image, PromptProgress, Sampling, Thinking, Timings, TokenScore
from toolspeak.errors import ContextOverflowError, EngineError, EngineUnavailableError
from toolspeak.events import Stop

IMPOSSIBLE = -9999.0
"""The logprob that stands for minus infinity, which JSON lacks."""
GrammarLanguage = Literal["gbnf", "structural_tag"]


def is_barred(token: str) -> bool:
    """For engines that do not say which special tokens are control tokens: those are, by convention, between bars."""
    return token.startswith(("<|", "<｜"))


class GrammarRefusedError(EngineError):
    """The engine could not load the grammar."""


class FieldRefusedError(EngineError):
    """The engine found fault with the request, which is the client's fault only if it supplied that part."""


class SharedContextFullError(EngineUnavailableError):
    """The generation would have fitted, had it been alone."""


@dataclass(frozen=True)
class EngineDefaults:
    """What the engine was told to do with requests that do not say, as far as that can be seen."""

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
    """The engine's option for a template of the operator's, where it gives only that."""
    weights_file: str = ""
    added_tokens: tuple[str, ...] = ()
    """Where the engine lists them."""
    defaults: EngineDefaults = EngineDefaults()
    request_fields: Mapping[str, Any] = field(default_factory=dict)
    """The engine's own fields that a client may set, each with its type."""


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
    """Some of the engine's `request_fields`."""
    alone: bool = False
    """It has been crowded out before."""
    may_use_cache: bool = True
    """After a full context, llama-server 6999 lists tokens in a slot's cache that it never read, and fails on them."""


class PromptRead(Struct, frozen=True):
    """The engine has accepted the prompt. It may say so several times."""

    tokens: int
    cached: int = 0
    progress: PromptProgress | None = None


class Piece(Struct, frozen=True, gc=False):
    text: str
    """Empty for a mere sign of life."""
    generated: int
    """The number of tokens so far."""
    token: Literal["", "special", "control"] = ""
    """Set if the text was one special token, not a spelling of it. No text is ever tokenized into a control token."""
    scores: tuple[TokenScore, ...] = ()


class Ended(Struct, frozen=True):
    stop: Stop
    generated: int
    cached: int | None = None
    timings: Timings | None = None


EngineOutput = PromptRead | Piece | Ended


class Engine(Protocol):
    kind: str

    async def identity(self) -> object:
        """Something quick to fetch that changes when the model does."""

    async def facts(self) -> ModelFacts: ...

    async def special_tokens(self, candidates: Iterable[str]) -> set[str]:
        """Those of the candidates that are single tokens, and whatever other special tokens can be found."""

    async def own_prompt(self, variables: Mapping[str, Any]) -> str | None:
        """What the engine itself would make of a question with these template variables, if it can be asked."""

    async def no_vision_reason(self, placeholder: str) -> str:
        """Nothing if prompts may have images. The template writes this `placeholder` for one."""

    async def count_tokens(self, segments: Sequence[str | Image]) -> int:
        """Without images this is cheap."""

    async def is_busy(self) -> bool:
        """For any client. False where the engine does not say."""

    def generate(self, generation: Generation) -> AsyncGenerator[EngineOutput, None]:
        """Yield what the engine says as it says it, with `Ended` last. Closing this stops the engine.

        A prompt that is too long is refused without waiting for the engine, and the output ends with the context.
        """


def images_in(segments: Sequence[str | Image]) -> list[Image]:
    return [part for part in segments if isinstance(part, Image)]


def texts_in(segments: Sequence[str | Image]) -> list[str]:
    return [part for part in segments if isinstance(part, str)]


async def tokens_read(outputs: AsyncGenerator[EngineOutput, None]) -> int:
    """The size of a prompt, from a generation that is stopped as soon as the engine has said it or refused it."""
    try:
        async with aclosing(outputs):
            async for output in outputs:
                if isinstance(output, PromptRead) and output.tokens:
                    return output.tokens
    except ContextOverflowError as overflow:
        if overflow.tokens:
            return overflow.tokens
    raise EngineError("the engine does not say how many tokens a prompt with images has")
