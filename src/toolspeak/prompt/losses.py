"""Says what a template would lose or garble, and what toolspeak does about it.

To its user, a template that drops the tools or a result looks like a model that cannot call tools.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from toolspeak.conversation import ChatMessage, Tool
from toolspeak.formats.description import Format
from toolspeak.prompt.probes import KEY, PROBE_TOOL, QUESTION, VALUE, probe_call, probe_result, said, try_render
from toolspeak.prompt.template import ChatTemplate
from toolspeak.prompt.traits import Traits
from toolspeak.syntax.arguments.python_arguments import PythonArguments

_ESCAPED_KEY = re.compile(rf'\\"{KEY}\\"')


class Loss(NamedTuple):
    message: str
    concerns: Callable[[Sequence[ChatMessage], Sequence[Tool]], bool]
    """Whether a request with this history and these tools would suffer the loss."""


def losses_of(traits: Traits) -> Iterator[Loss]:
    conventions = traits.conventions
    if not traits.keeps_system_message:
        message = "the template drops the system prompt, so that is shown in the user's message"
        yield Loss(message, lambda history, _: any(entry.role == "system" for entry in history))
    if not traits.declares_tools:
        message = "the template drops the tools, so they are described in the system prompt"
        yield Loss(message, lambda _, tools: bool(tools))
    if not conventions.shows_results:
        message = "the template drops a tool's result, so results are shown as the user's messages"
        yield Loss(message, lambda history, _: any(entry.role == "tool" for entry in history))
    elif conventions.shows_calls and not (conventions.shows_second_call and conventions.shows_second_result):
        message = "the template drops the second of two calls or results, so each call is shown as a step of its own"
        yield Loss(message, lambda history, _: any(len(entry.calls) > 1 for entry in history))


def flaws_of(template: ChatTemplate, format: Format, traits: Traits) -> Iterator[str]:
    """Yield a warning for each way in which a template spoils its prompts when it is given plain values."""
    call = probe_call({KEY: {KEY: VALUE}})
    arguments = call["function"]["arguments"]
    call["function"]["arguments"] = str(arguments) if traits.conventions.arguments_as_text else dict(arguments)
    messages = [said("user", QUESTION), traits.conventions.assistant(calls=[call]), probe_result()]
    prompt = try_render(template, messages, tools=[PROBE_TOOL])
    step = prompt.partition(QUESTION)[2]
    if _ESCAPED_KEY.search(step):
        yield "the template writes double-escaped arguments into the history, which a model may imitate"
    if f"'{KEY}':" in step and not isinstance(format.markup.call.arguments, PythonArguments):
        yield "the template spells arguments as Python prints them and not as JSON, which a model may imitate"
    if "strftime_now" in template.names and re.search(rf"{datetime.now():%Y}|\d\d:\d\d", prompt):
        yield "the template has a clock: when its date or time changes, the engine reads the whole prompt again"
