"""Finds the variables with which a template is told how to think, and sets them for a request.

The template's own names and words only suggest what to try. A variable counts if the prompt changes with it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from toolspeak.conversation import Effort, Thinking
from toolspeak.prompt.conventions import Conventions
from toolspeak.prompt.probes import (
    KEY,
    PROBE_TOOL,
    QUESTION,
    TEXT,
    THOUGHT,
    VALUE,
    probe_call,
    probe_result,
    said,
    try_render,
)
from toolspeak.prompt.template import ChatTemplate

Variables = dict[str, Any]
_Prompt = Callable[[Variables], str]

_ABOUT_THINKING = re.compile("think|reason|effort|budget")
_USUAL_SWITCHES = ("thinking", "enable_thinking")
_ON_AND_OFF = (("enabled", "disabled"), ("thinking", "chat"), ("on", "off"), ("high", "no_think"), ("high", "none"))
_LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
_NONSENSE, _SOME_BUDGET = "Kkkkk", 4171
_KEEPS_REASONING_WHEN = {
    "preserve_thinking": True,
    "keep_past_thinking": True,
    "clear_thinking": False,
    "drop_thinking": False,
    "truncate_history_thinking": False,
}


@dataclass(frozen=True)
class Controls:
    on: Variables
    off: Variables
    has_switch: bool
    effort_variable: str = ""
    efforts: Mapping[str, str] = field(default_factory=dict)
    """The template's nearest word for each effort. One for "off" means that reasoning cannot be turned off."""
    budget_variable: str = ""
    own_words: frozenset[tuple[str, str]] = frozenset()
    """Pairs of a variable and a value that the template knows for it. If a client sets one of these, it is kept."""

    def variables(self, thinking: Thinking, given: Variables) -> Variables:
        """Return the client's own template variables, together with those that express the request's thinking."""
        ours = {} if thinking.enabled is None else dict(self.on if thinking.enabled else self.off)
        if word := self.efforts.get("off" if thinking.enabled is False else thinking.effort or ""):
            ours[self.effort_variable] = word
        if thinking.budget and self.budget_variable and thinking.enabled is not False:
            ours[self.budget_variable] = thinking.budget
        meant = {name: value for name, value in given.items() if (name, str(value)) in self.own_words}
        # An effort word that the template does not know would make it raise, so it is dropped. A number is kept.
        others = {name: value for name, value in given.items() if name != self.effort_variable or type(value) is int}
        return others | ours | meant


def probe_controls(template: ChatTemplate) -> Controls:
    def prompt(variables: Variables) -> str:
        return try_render(template, [said("user", QUESTION)], variables=variables)

    names = sorted(filter(_ABOUT_THINKING.search, template.names))
    words = {text.strip("'\"") for text in template.literals}
    on, off = (dict.fromkeys(_USUAL_SWITCHES, enabled) for enabled in (True, False))
    budget = next(
        (name for name in names if "budget" in name and str(_SOME_BUDGET) in prompt({name: _SOME_BUDGET})), ""
    )
    own_words: set[tuple[str, str]] = set()
    if prompt(on) == prompt(off):
        other_on, other_off = _other_switch(prompt, names, words) or ({}, {budget: 0} if budget else {})
        on, off = on | other_on, off | other_off
        plain_words = list(filter(str.isidentifier, words))
        own_words |= {(name, word) for name in other_on for word in plain_words if prompt({name: word})}
    variable = ""
    efforts: dict[str, str] = {}
    for name in names:
        if not efforts and (efforts := _efforts(prompt, on, name, words)):
            variable = name
            own_words |= {(name, word) for word in words.intersection(_LEVELS) if prompt(on | {name: word})}
    return Controls(on, off, prompt(on) != prompt(off), variable, efforts, budget, frozenset(own_words))


def _other_switch(prompt: _Prompt, names: list[str], words: set[str]) -> tuple[Variables, Variables] | None:
    for name in names:
        if _NONSENSE in prompt({name: _NONSENSE}):
            continue
        pairs = [pair for pair in _ON_AND_OFF if pair[1] in words]
        for on, off in (*pairs, (True, False)):
            prompts = {prompt({name: on}), prompt({name: off})}
            if len(prompts) == 2 and all(prompts) and "budget" not in name:
                return {name: on}, {name: off}
    return None


def _efforts(prompt: _Prompt, on: Variables, name: str, words: set[str]) -> dict[str, str]:
    """Return the template's word for each effort, if this variable takes such words."""
    otherwise = prompt(on | {name: _NONSENSE})
    prints_any_word = _NONSENSE.lower() in otherwise.lower()
    if not prints_any_word:
        known = [word for word in _LEVELS if prompt(on | {name: word}) not in ("", otherwise)]
    elif "effort" in name or words.intersection(_LEVELS):
        # Apart from the words in the template, a model can be expected to know only the usual three.
        known = [word for word in _LEVELS if word in words or word in ("low", "medium", "high")]
    else:
        known = []
    has_a_default = bool(otherwise) and not prints_any_word
    return {effort: _word_for(effort, known, has_a_default) for effort in get_args(Effort) if known}


def _word_for(effort: str, known: list[str], has_a_default: bool) -> str:
    """Return the template's nearest word for an effort.

    If the template's default is nearer, return the effort's own word, which the template does not know and so ignores.
    """
    level, lowest, highest = (_LEVELS.index(word) for word in (effort, known[0], known[-1]))
    nearest = min(reversed(known), key=lambda word: abs(_LEVELS.index(word) - level))
    if not has_a_default:
        return nearest
    if known[-1] in ("xhigh", "max"):
        default_serves = level < highest  # The template's words all ask for more effort than its default.
    elif known[-1] == "high" and "low" in known:
        default_serves = lowest < level < highest  # The template's default lies between its words.
    else:
        default_serves = level > lowest  # The template's words all ask for less effort than its default.
    return effort if default_serves else nearest


def probe_keeping(template: ChatTemplate, conventions: Conventions, on: Variables) -> tuple[str, bool] | None:
    """Find the variable and the value with which the template keeps the reasoning of earlier questions."""
    question, answer = said("user", QUESTION), conventions.assistant(THOUGHT, TEXT)
    step = [conventions.assistant(THOUGHT, calls=[probe_call({KEY: VALUE})]), probe_result()]
    for name in sorted(filter(_ABOUT_THINKING.search, template.names - on.keys())):
        for history, tools in (([answer], None), ([*step, answer], [PROBE_TOOL])):
            conversation = [question, *history, question]
            if_true, if_false = (
                try_render(template, conversation, tools=tools, variables=on | {name: value}) for value in (True, False)
            )
            if if_true and if_false and (THOUGHT in if_true) != (THOUGHT in if_false):
                return name, THOUGHT in if_true
    return None


def wants_old_reasoning(given: Variables) -> bool | None:
    """Whether the client asks to keep earlier reasoning.

    Clients use the variable of the model that they were made for.
    """
    said = (name for name in _KEEPS_REASONING_WHEN if isinstance(given.get(name), bool))
    return next((given[name] == _KEEPS_REASONING_WHEN[name] for name in said), None)


def keeping(own: tuple[str, bool] | None, given: Variables) -> Variables:
    wish = wants_old_reasoning(given)
    return {own[0]: wish == own[1]} if own and wish is not None and own[0] not in given else {}
