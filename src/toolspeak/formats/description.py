"""The terms in which a model family is described. One description drives its parser, grammar and prompt."""

from dataclasses import dataclass
from functools import cached_property

from toolspeak.conversation import Sampling


@dataclass(frozen=True)
class ReasoningBlock:
    opener: str = "<think>"
    closer: str = "</think>"
    ending: str = "</think>"
    """What the model writes between its last thought and its answer."""


@dataclass(frozen=True)
class Wrapper:
    """The marker pair around one or more calls. The first spelling of each is the canonical one."""

    openers: tuple[str, ...]
    closers: tuple[str, ...]
    stray_text: int = 0
    """How many characters of text may stand between the opener and its call."""


@dataclass(frozen=True)
class HeaderCall:
    """An opener, a header that names the tool, a separator, one JSON object of arguments and a closer."""

    opener: str
    separator: str
    closer: str
    id_prefix: str = ""
    """When set, the header is an id: this prefix, the name, a colon and a running number."""
    foreign_id: str = ""
    """A pattern for ids that name no tool, which a model picks up from histories kept by other servers."""
    separator_optional: bool = False

    @property
    def markers(self) -> tuple[str, ...]:
        return self.opener, self.separator, self.closer


@dataclass(frozen=True)
class EnvelopeCall:
    """An opener, one JSON object that holds both the name and the arguments, and a closer."""

    opener: str = "<tool_call>"
    closer: str = "</tool_call>"
    argument_keys: tuple[str, ...] = ("arguments", "parameters")
    bare_enclosures: tuple[tuple[str, str], ...] = ()
    """Pairs that may stand in for the markers when the object is the whole answer and names a declared tool."""

    @property
    def markers(self) -> tuple[str, ...]:
        return self.opener, self.closer


CallSyntax = HeaderCall | EnvelopeCall


@dataclass(frozen=True)
class TemplateFix:
    """A replacement in the template's source, for a fault that no arrangement of the history avoids."""

    faulty: str
    fixed: str


@dataclass(frozen=True)
class SamplingAdvice:
    """The vendor's sampling values. The first row whose conditions hold is used."""

    sampling: Sampling
    template_has: str = ""
    thinking: bool | None = None


@dataclass(frozen=True)
class History:
    """How a family's templates want the conversation."""

    result_names: bool = True
    """Whether a tool result may carry its tool's name."""
    keep_reasoning_variable: str = ""
    """When set, reasoning up to the last answer is left out unless the client sets this template variable."""
    typescript_variable: str = ""
    """The template variable, if the template reads it, that declares the tools as TypeScript."""
    tools_as_text: bool = False
    """The template knows nothing of tools, so their descriptions, calls and results are written as messages."""


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    calls: tuple[CallSyntax, ...]
    """The first syntax is the one the model was trained on; the rest are habits that the parser accepts."""
    wrapper: Wrapper = Wrapper((), ())
    reasoning: ReasoningBlock = ReasoningBlock()
    end_tokens: tuple[str, ...] = ()
    role_markers: tuple[str, ...] = ()
    """Markers that begin another message, and so end the model's turn."""
    other_tokens: tuple[str, ...] = ()
    """Further text that must stay inert in a prompt."""
    signature: tuple[str, ...] = ()
    """Text that all of the family's templates contain."""
    own_tokens: tuple[str, ...] = ()
    """Tokens that together occur in no other family's vocabulary."""
    template_fixes: tuple[TemplateFix, ...] = ()
    history: History = History()
    sampling: tuple[SamplingAdvice, ...] = ()

    @cached_property
    def call_markers(self) -> tuple[str, ...]:
        of_calls = (marker for syntax in self.calls for marker in syntax.markers)
        return tuple(dict.fromkeys((*self.wrapper.openers, *of_calls, *self.wrapper.closers)))

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Everything that has a meaning in the model's output."""
        block = self.reasoning
        return block.opener, block.closer, *self.call_markers, *self.role_markers, *self.end_tokens
