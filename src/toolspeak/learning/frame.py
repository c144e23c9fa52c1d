"""Learns what stands around a turn's reasoning and answer, and how the turn ends. None of it depends on calls."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from toolspeak.learning.elements import (
    TOKEN,
    after_shared,
    before_any,
    between,
    elements,
    first_marker,
    leading_space,
    shared_length,
)
from toolspeak.learning.samples import EOS, Sample, Samples, SampleTurn
from toolspeak.prompt.probes import KEY, LATER, NAME, QUESTION, TEXT, THOUGHT, VALUE, said, try_render
from toolspeak.syntax.part import stripped
from toolspeak.syntax.turns.blocks.part import Blocks
from toolspeak.syntax.turns.markup import Reasoning

CALL = NAME, {KEY: VALUE}

_PAIR_OF_TAGS = re.compile(r"<([\w:|]+)>(?=.*</\1>)", re.DOTALL)


@dataclass(frozen=True)
class TurnFrame:
    reasoning: Reasoning
    knows_reasoning: bool
    """Whether the template showed its reasoning markers. If not, the usual ones are assumed."""
    turn: Blocks
    end_tokens: tuple[str, ...]
    message_opener: str
    """The first token of a conversation, which may well begin every message."""
    user_header: str

    def without_end(self, output: str, last_word: str) -> str:
        said_last = output.rindex(last_word)
        return output[:said_last] + before_any(output[said_last:], (*self.end_tokens, EOS, self.message_opener))

    def only_calls(self, output: str, last_word: str) -> str:
        """Return the calls of a rendered turn, without the empty reasoning and answer before them and the turn's
        closer.
        """
        block, turn = self.reasoning, self.turn
        empty_parts = (turn.separator, block.opener, block.closer, block.answer_marker, turn.answer_closer, turn.closer)
        text = _without_leading(self.without_end(output, last_word), empty_parts)
        return text.strip().removesuffix(turn.closer)


def learn_frame(samples: Samples) -> TurnFrame:
    answer = samples.of(SampleTurn(content=TEXT)) or Sample(TEXT, "")
    before_text, _, after_text = answer.output.partition(TEXT)
    separator = _separator(samples)
    stated_reasoning, stated_answer, *_ = [*_stated_tags(samples), "", ""]
    found = _shown_reasoning(samples, separator) or _prompted_reasoning(samples, answer.unrepeated)
    if not found and stated_reasoning:
        found = Reasoning(f"<{stated_reasoning}>", f"</{stated_reasoning}>")
    block = _with_answer_opener(found or Reasoning(), before_text, separator, samples.prompt())

    first_token = TOKEN.search(samples.whole_prompt(tools=False).partition(QUESTION)[0])
    message_opener = first_token[0] if first_token else ""
    conversation = [said("user", QUESTION), said("assistant", TEXT), said("user", LATER)]
    to_next_question = between(try_render(samples.template, conversation), TEXT, LATER)
    *closers, end_token = _ending(after_text, to_next_question, message_opener) or [""]
    after_calls, call_end_token = _after_calls(samples, end_token, message_opener, bool(after_text.strip()))

    # Markup that also follows calls closes the turn, and the rest closes only the answer.
    of_the_answer = len(closers) - shared_length(closers[::-1], after_calls[::-1])
    turn = Blocks("".join(closers[:of_the_answer]).strip(), "".join(closers[of_the_answer:]).strip(), (), separator)
    if stated_answer and not block.answer_opener:
        block = replace(block, answer_opener=f"<{stated_answer}>")
        turn = replace(turn, answer_closer=f"</{stated_answer}>")
    return TurnFrame(
        block,
        knows_reasoning=found is not None,
        turn=turn,
        end_tokens=tuple(token for token in stripped(end_token, call_end_token) if token != EOS),
        message_opener=message_opener,
        user_header=to_next_question.partition(end_token)[2].strip() if end_token else "",
    )


def _with_answer_opener(block: Reasoning, before_text: str, separator: str, prompt: str) -> Reasoning:
    """Add the answer's opener to the reasoning's markers.

    `before_text` stands before an answer that has no reasoning.
    """
    is_prompted = block.opener in prompt or block.closer in prompt
    return replace(
        block,
        answer_opener=_without_leading(before_text, (block.opener, block.closer, separator)),
        lone_closer=before_text.lstrip().startswith(block.closer) and not is_prompted,
    )


def _separator(samples: Samples) -> str:
    """Find the marker between the messages of one turn. It is the end of the generation prompt, written again."""
    header = "".join(elements(samples.prompt())[-1:]).strip()
    for turn, first, second in (
        (SampleTurn(THOUGHT, TEXT), THOUGHT, TEXT),
        (SampleTurn("", TEXT, (CALL,)), TEXT, NAME),
    ):
        if header and (sample := samples.of(turn)):
            gap, repeated, _ = between(sample.output, first, second).partition(header)
            if repeated and VALUE not in gap:
                return (gap + repeated).strip()
    return ""


def _shown_reasoning(samples: Samples, separator: str) -> Reasoning | None:
    sample = samples.of(SampleTurn(THOUGHT, TEXT)) or samples.of(SampleTurn(THOUGHT, calls=(CALL,)))
    if not sample:
        return None
    before, _, after = sample.output.partition(THOUGHT)
    # If the history has no opener before the reasoning, then the generation prompt opens it.
    opener = before.strip() or sample.unrepeated or "".join(elements(samples.prompt())[-1:]).strip()
    gap = before_any(after, (TEXT, NAME))
    closer = separator if separator and gap.lstrip().startswith(separator) else first_marker(gap)
    if not opener or not closer or opener == closer:
        return None
    layout = leading_space(gap.partition(closer)[2]) if TEXT in after else ""
    ending = leading_space(gap) + closer + (layout if closer != separator else "")
    return Reasoning(opener, closer, ending if ending != closer else "")


def _prompted_reasoning(samples: Samples, opened: str) -> Reasoning | None:
    """Find the reasoning's markers in the generation prompt, for a template whose history never shows reasoning."""
    turned_off = [element.strip() for element in elements(after_shared(samples.prompt(), samples.prompt(False))[1])]
    if not TOKEN.fullmatch(opened):
        is_a_pair = len(set(turned_off)) == len(turned_off) == 2 and all(map(TOKEN.fullmatch, turned_off))
        return Reasoning(turned_off[0], turned_off[1]) if is_a_pair else None
    closer = turned_off[-1] if turned_off and turned_off[-1] != opened else f"{opened[0]}/{opened[1:]}"
    return Reasoning(opened, closer)


def _stated_tags(samples: Samples) -> list[str]:
    """Return the names of the pairs of tags that the prompt mentions only when thinking is on."""
    on, off = (samples.whole_prompt(thinking, tools=False).partition(QUESTION)[0] for thinking in (True, False))
    return [name for name in dict.fromkeys(_PAIR_OF_TAGS.findall(on)) if f"<{name}>" not in off]


def _ending(as_last: str, to_next_question: str, message_opener: str) -> list[str]:
    """Return the elements after an answer, up to the token that ends the turn."""
    rest = after_shared(as_last, to_next_question)[0]
    for ending in (as_last.removesuffix(rest), as_last):
        before_eos, eos, _ = ending.partition(EOS)
        if found := elements(before_any(before_eos + eos, (message_opener,))):
            return [*found[:-1], found[-1].strip()]
    # Some models stop on the first token of the next message.
    token = TOKEN.match(to_next_question.lstrip())
    return [token[0]] if token else []


def _after_calls(samples: Samples, end_token: str, message_opener: str, ends_in_a_token: bool) -> tuple[list[str], str]:
    """Return the elements after a turn's last value, and any special token that ends a turn of calls."""
    sample = samples.of(SampleTurn(calls=(CALL, CALL))) or samples.of(SampleTurn(calls=(CALL,)))
    if not sample:
        return [], ""
    tail = sample.output.rpartition(VALUE)[2]
    ended = before_any(tail, (end_token, EOS, message_opener))
    tokens = TOKEN.findall(tail)
    if ended == tail and ends_in_a_token and tokens and sample.output.count(tokens[-1]) == 1:
        return _closing_elements(tail.rpartition(tokens[-1])[0]), tokens[-1]
    return _closing_elements(ended), ""


def _closing_elements(tail: str) -> list[str]:
    """Split the end of a call into elements, without the brackets that close the arguments."""
    return elements(tail.lstrip("\"'})] \n"))


def _without_leading(text: str, markers: tuple[str, ...]) -> str:
    while marker := next((marker for marker in markers if marker and text.lstrip().startswith(marker)), None):
        text = text.lstrip().removeprefix(marker)
    return text.lstrip()
