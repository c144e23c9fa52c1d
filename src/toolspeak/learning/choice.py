"""Chooses a template's format: a built-in one that passes the proof, else the learned one, else `generic`."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Literal

from msgspec import structs

from toolspeak.errors import DescriptionError, RequestError, SetupError
from toolspeak.formats import FORMATS, GENERIC
from toolspeak.formats.description import Format, TemplateQuirks
from toolspeak.learning import proof
from toolspeak.learning.calls import Syntax, learn_calls
from toolspeak.learning.elements import TOKEN, elements
from toolspeak.learning.frame import TurnFrame, learn_frame
from toolspeak.learning.samples import Samples
from toolspeak.learning.stated import stated_syntax
from toolspeak.prompt.probes import require_usable
from toolspeak.prompt.template import ChatTemplate, probing
from toolspeak.prompt.traits import declares_tools
from toolspeak.syntax.arguments.python_arguments import PythonArguments
from toolspeak.syntax.arguments.quoted_arguments import QuotedArguments
from toolspeak.syntax.turns.blocks.part import Blocks
from toolspeak.syntax.turns.markup import Reasoning

_TAUGHT = Syntax(GENERIC.markup.call, GENERIC.call_list)


@dataclass(frozen=True)
class FormatChoice:
    format: Format
    origin: Literal["built in", "learned", "generic", "from a file"]
    assumed: tuple[str, ...] = ()
    """A sentence for each part of the format that the template did not show."""


@lru_cache(maxsize=32)
def choose_format(source: str) -> FormatChoice:
    with probing():
        require_usable(ChatTemplate(source))
        samples = Samples(source)
        try:
            frame = learn_frame(samples)
            choose = _with_calls_shown if samples.conventions.shows_calls else _as_stated
            choice = choose(samples, frame)
            return replace(choice, format=choice.format.with_end_tokens(frame.end_tokens))
        except DescriptionError as error:
            return FormatChoice(
                GENERIC, "generic", (f"nothing could be learned ({error}), so the model is taught a syntax",)
            )


def check_vocabulary(source: str, special_tokens: Collection[str]) -> None:
    """Refuse a known family's vocabulary with another family's template. Engines fall back to one without saying so."""
    owners = [f for f in FORMATS.values() if f.own_tokens and all(token in special_tokens for token in f.own_tokens)]
    if owners and not any(all(token in source for token in format.own_tokens) for format in owners):
        raise SetupError(
            f"the model has the {owners[0].name} vocabulary, but its chat template is some other model's. "
            "Pass the model's own with --template FILE, or --template with its Hugging Face repository."
        )


def _with_calls_shown(samples: Samples, frame: TurnFrame) -> FormatChoice:
    for format in _built_in(frame):
        fixed = format.fixed(samples.template.source)
        if not proof.first_fault(format, samples if fixed == samples.template.source else Samples(fixed), frame):
            return FormatChoice(format, "built in")
    fault = "they are of no kind that toolspeak knows"
    try:
        candidates = [(syntax, _described(frame, syntax)) for syntax in learn_calls(samples, frame)]
        for syntax, format in candidates:
            if not (found := proof.first_fault(format, samples, frame) or proof.fault_of_its_own(format)):
                return FormatChoice(format, "learned", (*_assumed_of(frame), *syntax.assumed))
            fault = found
        if garbled := _despite_garbled_values(samples, frame, [format for _, format in candidates]):
            return garbled
    except (DescriptionError, RequestError) as error:
        fault = str(error)
    unknown = f"the model's own calls could not be learned ({fault}), so it is taught another syntax"
    return _generic(samples, frame, unknown)


def _despite_garbled_values(samples: Samples, frame: TurnFrame, learned: list[Format]) -> FormatChoice | None:
    """Choose a format for a template that prints values in a way that cannot be read back and that no model writes."""
    if not learned or not isinstance(dialect := learned[0].markup.call.arguments, PythonArguments | QuotedArguments):
        return None
    garbled = "the template garbles values, so they are taken to be written as usual in that dialect"
    own = [format for format in _built_in(frame) if not set(format.end_tokens).isdisjoint(frame.end_tokens)]
    for format in (*own, learned[0]):
        is_that_dialect = type(format.markup.call.arguments) is type(dialect)
        if is_that_dialect and not proof.first_fault(format, samples, frame, proof.WITHOUT_VALUES):
            as_text = structs.replace(format, template=TemplateQuirks(calls_as_text=True))
            return FormatChoice(as_text, "built in" if format in own else "learned", (garbled,))
    return None


def _as_stated(samples: Samples, frame: TurnFrame) -> FormatChoice:
    if not declares_tools(samples.template):
        return _generic(samples, frame)
    prompt = samples.whole_prompt()
    unshown = "the template shows no call, so the syntax is the one that its declaration of tools"
    for format in _built_in(frame):
        is_stated = format.stated_by and all(text in prompt for text in format.stated_by)
        if is_stated and not proof.first_fault(format, samples, frame, proof.WITHOUT_CALLS):
            return FormatChoice(format, "built in", (f"{unshown} stands for",))
    if syntax := stated_syntax(prompt):
        format = _described(frame, syntax)
        return FormatChoice(format, "learned", (*_assumed_of(frame), f"{unshown} states", *syntax.assumed))
    taught = "the template declares tools but does not say how to call one, so the model is taught a syntax"
    format = structs.replace(_described(frame, _TAUGHT), template=TemplateQuirks(teach_calls=True))
    return FormatChoice(format, "learned", (*_assumed_of(frame), taught))


def _generic(samples: Samples, frame: TurnFrame, *assumed: str) -> FormatChoice:
    """Fall back to the generic syntax for calls, but keep the model's own markers for reasoning and for the answer."""
    is_usual = frame.reasoning.opener == GENERIC.reasoning.opener and frame.turn == Blocks()
    if not is_usual or proof.first_fault(GENERIC, samples, frame, proof.WITHOUT_CALLS):
        try:
            own = _described(frame, _TAUGHT)
        except DescriptionError:
            return FormatChoice(GENERIC, "generic", assumed)
        if not proof.first_fault(own, samples, frame, proof.WITHOUT_CALLS):
            tokens = (*own.other_tokens, *GENERIC.other_tokens)
            own = structs.replace(
                own, template=GENERIC.template, other_tokens=tokens, most_forced_calls=GENERIC.most_forced_calls
            )
            return FormatChoice(
                own, "learned", assumed or ("the template has no place for tools, so the model is taught a syntax",)
            )
    return FormatChoice(GENERIC, "generic", assumed)


def _built_in(frame: TurnFrame) -> list[Format]:
    """List the built-in formats whose reasoning markers fit this template, starting with any that has its end token."""
    fitting = [
        format
        for format in FORMATS.values()
        if format is not GENERIC and (not frame.knows_reasoning or format.reasoning.opener == frame.reasoning.opener)
    ]
    return sorted(fitting, key=lambda format: set(frame.end_tokens).isdisjoint(format.end_tokens))


def _described(frame: TurnFrame, syntax: Syntax) -> Format:
    turn = structs.replace(frame.turn, recipient=syntax.recipient)
    format = Format("learned", (syntax.call,), syntax.call_list, turn, frame.reasoning)
    written = "".join(proof.written_by(format, sample) for sample in (*proof.WITHOUT_CALLS, proof.SAMPLE_TURN))
    tokens = {token for token in TOKEN.findall(written) if not re.search(r"[\s=]|zone|count", token)}
    return structs.replace(
        format,
        end_tokens=frame.end_tokens,
        role_markers=tuple(islice(_role_markers(frame, written), 1)),
        other_tokens=tuple(sorted(tokens - {*format.markers, *frame.end_tokens})),
    )


def _role_markers(frame: TurnFrame, own_markup: str) -> Iterator[str]:
    """Yield the shortest beginning of a user's message that cannot occur in the model's own turn."""
    header = "".join(elements(frame.user_header)[:1]).strip()
    if token := TOKEN.match(header):
        yield from (marker for marker in (token[0], header) if marker not in own_markup)


def _assumed_of(frame: TurnFrame) -> tuple[str, ...]:
    usual = Reasoning()
    return (
        () if frame.knows_reasoning else (f"the template shows no reasoning, so any is taken to be in {usual.opener}",)
    )
