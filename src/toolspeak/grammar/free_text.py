"""Rules for free text that watches for markers. Each rule is one state of `text_machine`."""

from collections import defaultdict
from collections.abc import Mapping

from toolspeak.grammar.coarse_text import CoarseText
from toolspeak.grammar.phases import Leave, Phase
from toolspeak.grammar.rules import Rules, Symbols, character_class
from toolspeak.grammar.text_machine import Pending, State, TextMachine
from toolspeak.schemas.automata import ANY, CharSet, Dfa, all_but, characters_of, common, union

_NOT_ASCII = common(ANY, ((0x80, 0x10FFFF),))


class FreeText:
    def __init__(self, rules: Rules, phases: Mapping[str, Phase]) -> None:
        self._rules = rules
        self._machine = TextMachine(phases)
        self._names: dict[State, str] = {}
        self._undefined: list[State] = []

    def rule(self, phase: str, after_a_call: bool = False, unless: Dfa | None = None) -> str:
        """Text that begins in this phase, and does not begin with a match of `unless`."""
        pending = Pending(unless, 0, None, may_end=True) if unless else None
        name = self._name(State(phase, "call" if after_a_call else "line", pending=pending))
        while self._undefined:
            self._define(self._undefined.pop())
        return name

    def _name(self, state: State) -> str:
        if state not in self._names:
            self._names[state] = self._rules.reserve()
            self._undefined.append(state)
        return self._names[state]

    def _define(self, state: State) -> None:
        ranges: dict[State | Leave, list[tuple[int, int]]] = defaultdict(list)
        for example, characters in self._classes(state):
            for target in self._machine.step(state, example):
                ranges[target] += characters
        own: list[Symbols] = [()] if self._machine.may_end(state) else []
        shared: list[Symbols] = []
        for target, spans in ranges.items():
            rule = target.rule if isinstance(target, Leave) else self._name(target)
            # Within a marker, the ways out at a space or a punctuation mark are the same from state to state.
            is_a_way_out = state.partial and isinstance(target, State) and len(target.partial) <= 1
            is_for_all_others = min(spans)[0] == 0
            (shared if is_a_way_out and not is_for_all_others else own).append((self._class(union(spans)), rule))
        self._rules.define(self._names[state], [*own, (self._rules.add(*shared),)] if shared else own)

    def _class(self, characters: CharSet) -> str:
        """Return a character class, as a shared rule if it is long. Hundreds of states use the same few classes."""
        written = character_class(characters)
        return self._rules.add((written,)) if len(characters) > 1 else written

    def _classes(self, state: State) -> list[tuple[str, CharSet]]:
        """Split all characters into groups that this state treats alike, and give one example of each group."""
        telling = self._machine.telling_characters(state)
        others = all_but(characters_of(telling))
        groups = {"\x80": common(others, _NOT_ASCII), "\0": common(others, all_but(_NOT_ASCII))}
        return [*((character, characters_of(character)) for character in sorted(telling)), *groups.items()]


def free_text(rules: Rules, phases: Mapping[str, Phase]) -> FreeText | CoarseText:
    return CoarseText(rules, phases) if rules.lean else FreeText(rules, phases)
