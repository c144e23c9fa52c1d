"""Free text for xgrammar, which would take a minute over the automaton of `free_text`.

Each phase is one of xgrammar's own dispatches, so it may end anywhere and knows nothing of code fences. An opener is a
mere mention only where a quotation begins directly before it, or where punctuation or a lower-case word follows it.
"""

from collections.abc import Iterable, Mapping

from toolspeak.grammar.phases import Fork, Leave, Phase
from toolspeak.grammar.rules import GAP, Rules, Symbols, character_class, literal
from toolspeak.schemas.automata import Dfa, all_but, characters_of

_SPACE = r"[ \t\r\n]"
_QUOTATIONS = {" `": "`", "\n`": "`", "``": "``", ' "': "\n\n", "\n> ": "\n\n", "\n    ": "\n\n"}
"""What may stand directly before a quoted opener, each with the text after which markers count again."""
_AFTER_A_MENTION = (character_class(characters_of("`.,;)!?")), '" " [a-z]')


class CoarseText:
    def __init__(self, rules: Rules, phases: Mapping[str, Phase]) -> None:
        self._rules = rules
        self._phases = phases
        self._names: dict[str, str] = {}

    def rule(self, phase: str, after_a_call: bool = False, unless: Dfa | None = None) -> str:
        """Make the rule for free text in a phase.

        `unless` is ignored, so calls that have no marker are unconstrained.
        """
        if phase not in self._names:
            name = self._names[phase] = self._rules.reserve()
            own = self._phases[phase]
            self._rules.define(name, self._until_text(own) if own.on_text else [(self._dispatch(own, name),)])
        return self._names[phase]

    def _dispatch(self, phase: Phase, own_rule: str) -> str:
        sequels = self._sequels(phase)
        forks = [marker for marker, target in phase.markers.items() if isinstance(target, Fork)]
        for before, closer in _QUOTATIONS.items() if forks else ():
            sequels |= dict.fromkeys((before + marker for marker in forks), self._rules.dispatch({closer: own_rule}))
        return self._rules.dispatch(sequels)

    def _until_text(self, phase: Phase) -> list[Symbols]:
        sequels, following = self._sequels(phase), self.rule(phase.on_text)
        options: list[Symbols] = [(GAP, literal(marker), rule) for marker, rule in sequels.items() if rule]
        if phase.may_end and all(sequels.values()):
            return [*options, (following,)]
        # Text that begins with a marker's first character must differ from every marker at its second character.
        firsts = sorted({marker[0] for marker in sequels})
        beginnings = [_other_than([*" \t\r\n", *firsts])]
        for first in firsts:
            if all(seconds := [marker[1:2] for marker in sequels if marker[0] == first]):
                beginnings.append(f"{literal(first)} {_other_than(seconds)}")
        # Most tokens begin with a space, so this gap is written into the rule. Where the turn may not end, the gap is
        # short, so that a model cannot write whitespace forever.
        gaps = [f"{_SPACE}*"] if phase.may_end else ["", _SPACE, f"{_SPACE} {_SPACE}"]
        text = self._run([f"{gap} {beginning}" for gap in gaps for beginning in beginnings], phase.on_text)
        return [*options, (text, following), (GAP,)] if phase.may_end else [*options, (text, following)]

    def _sequels(self, phase: Phase) -> dict[str, str | None]:
        return {marker: self._sequel(target) if target else None for marker, target in phase.markers.items()}

    def _sequel(self, target: str | Leave | Fork) -> str:
        if isinstance(target, Fork):
            return self._rules.add((target.rule,), (self._run(_AFTER_A_MENTION, target.phase), self.rule(target.phase)))
        return self.rule(target) if isinstance(target, str) else target.rule

    def _run(self, beginnings: Iterable[str], phase: str) -> str:
        """Make a rule for one of these beginnings and the plain text after it.

        xgrammar masks quickly only the tokens that end in the rule in which they began, so the rule has to go on for a
        while.
        """
        firsts = {marker[0] for marker in self._phases[phase].markers}
        return self._rules.add(*((beginning, f"{_other_than(firsts)}*") for beginning in beginnings))


def _other_than(characters: Iterable[str]) -> str:
    return character_class(all_but(characters_of(characters)))
