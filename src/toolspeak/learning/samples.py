"""Renders single turns, and cuts out what the model would have written for each."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from toolspeak.learning.elements import TOKEN, after_shared, before_any
from toolspeak.prompt.conventions import probe_conventions
from toolspeak.prompt.probes import CALL_ID, PROBE_TOOL, QUESTION, probe_call, said, try_render
from toolspeak.prompt.template import ChatTemplate
from toolspeak.prompt.thinking import probe_controls

EOS = "<|end of probe|>"
"""This stands in for the model's own end token, so that what is learned holds for any end token."""


@dataclass(frozen=True)
class SampleTurn:
    reasoning: str = ""
    content: str = ""
    calls: tuple[tuple[str, dict[str, Any]], ...] = ()

    @property
    def traces(self) -> list[str]:
        """Return words that any rendering of the whole turn must have.

        For a call that is its last key, or else its name.
        """
        of_calls = ([name, *arguments][-1] for name, arguments in self.calls)
        return [word for word in (self.reasoning, self.content, *of_calls) if word]


class Sample(NamedTuple):
    output: str
    """The rendering from the end of the generation prompt on, which is what the model would have written."""
    unrepeated: str
    """The end of the generation prompt that the history does not have."""


class Samples:
    def __init__(self, source: str) -> None:
        self.template = ChatTemplate(source, eos_token=EOS)
        self.controls = probe_controls(self.template)
        self.conventions = probe_conventions(self.template, self.controls.on)

    def whole_prompt(self, thinking: bool = True, tools: bool = True) -> str:
        variables = self.controls.on if thinking else self.controls.off
        return try_render(
            self.template, [said("user", QUESTION)], tools=[PROBE_TOOL] if tools else [], variables=variables
        )

    def prompt(self, thinking: bool = True) -> str:
        """Return the generation prompt, which is the text that follows the user's question."""
        return self.whole_prompt(thinking).partition(QUESTION)[2]

    def of(
        self, turn: SampleTurn, thinking: bool = True, call_id: Callable[[str, int], str] | None = None
    ) -> Sample | None:
        """Render a turn as a sample, or return None if the template does not show all of it."""
        calls = [
            probe_call(arguments, name, call_id(name, index) if call_id else CALL_ID)
            for index, (name, arguments) in enumerate(turn.calls)
        ]
        messages = [said("user", QUESTION), self.conventions.assistant(turn.reasoning, turn.content, calls)]
        variables = self.controls.on if thinking else self.controls.off
        text = try_render(self.template, messages, tools=[PROBE_TOOL], variables=variables, generation_prompt=False)
        unrepeated, output = after_shared(self.prompt(thinking), text.partition(QUESTION)[2])
        if not all(output.count(trace) >= turn.traces.count(trace) for trace in turn.traces):
            return None
        # The prompt may have another header than the history, or a message of its own before the header.
        for token in islice(TOKEN.finditer(before_any(output, tuple(turn.traces))), 2):
            if (again := unrepeated.lstrip().rfind(token[0])) > 0:
                unrepeated, output = after_shared(unrepeated.lstrip()[again:], output[token.start() :])
                break
        return Sample(output.removeprefix(unrepeated) if unrepeated.isspace() else output, unrepeated.strip())
