"""Rules for free text that watches for markers.

Each rule is one state of a small machine that mirrors the parser: which phase of the turn it is in, how much of a
marker it has read, and whether that marker would be quoted. Where the two could disagree, this one errs toward
freedom, since validation catches a call that was not constrained but nothing undoes a masked token.

An opener may begin a call or only be mentioned, and which it is shows later. So the rules fork there. One way is the
call, held to a tool and its schema. The other stays free text, but carries the automaton of what would make the parser
see a call, and dies if that ever matches. The call is then the only way left.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from cachetools import cachedmethod

from toolspeak.grammar.coarse_text import CoarseText
from toolspeak.grammar.phases import Fork, Leave, Phase
from toolspeak.grammar.rules import Rules, Symbols, character_class
from toolspeak.parsing.quotations import BEFORE_A_QUOTATION, QUOTATION_MARKS
from toolspeak.schemas.automata import ANY, CharSet, Dfa, all_but, characters_of, common, union

_LAYOUT = " \t\r\n"
_RARE_SPACE = "\v\f\x1c\x1d\x1e\x1f"
_NOT_ASCII = common(ANY, ((0x80, 0x10FFFF),))
_ANY_OTHER = "\0"
_ENDLESS_FENCE = 6
"""Backticks are counted up to this many. A fence of so many is taken never to close."""


class _Pending(NamedTuple):
    """A call that may be beginning."""

    binding: Dfa
    state: int
    mid_sentence: bool


class _State(NamedTuple):
    phase: str
    after: Literal["line", "space", "mark", "word"] = "line"
    """What the text ends with, before any `partial` or `backticks`."""
    partial: str = ""
    backticks: int = 0
    quoted: bool = False
    fence: int = 0
    pending: _Pending | None = None


_Targets = tuple[_State | Leave, ...]


class FreeText:
    def __init__(self, rules: Rules, phases: Mapping[str, Phase]) -> None:
        self._rules = rules
        self._phases = phases
        self._beginnings = {
            name: {marker[:length] for marker in phase.markers for length in range(1, len(marker))}
            for name, phase in phases.items()
        }
        self._names: dict[_State, str] = {}
        self._undefined: list[_State] = []
        self._read_before: dict[object, _Targets] = {}

    def rule(self, phase: str, at_line_start: bool = True, unless: Dfa | None = None) -> str:
        """Text that begins in this phase, and does not begin with a match of `unless`."""
        pending = _Pending(unless, 0, mid_sentence=True) if unless else None
        name = self._name(_State(phase, "line" if at_line_start else "word", pending=pending))
        while self._undefined:
            self._define(self._undefined.pop())
        return name

    def _name(self, state: _State) -> str:
        if state not in self._names:
            self._names[state] = self._rules.reserve()
            self._undefined.append(state)
        return self._names[state]

    def _define(self, state: _State) -> None:
        ranges: dict[_State | Leave, list[tuple[int, int]]] = defaultdict(list)
        for example, characters in self._classes(state):
            for target in self._step(state, example):
                ranges[target] += characters
        alternatives: list[Symbols] = [
            (self._class(union(characters)), target.rule if isinstance(target, Leave) else self._name(target))
            for target, characters in ranges.items()
        ]
        self._rules.define(self._names[state], [*alternatives, ()] if self._may_end(state) else alternatives)

    def _class(self, characters: CharSet) -> str:
        """Return a character class, as a shared rule if it is long. Hundreds of states use the same few classes."""
        written = character_class(characters)
        return self._rules.add((written,)) if len(characters) > 1 else written

    def _may_end(self, state: _State) -> bool:
        phase = self._phases[state.phase]
        if state.pending and not state.pending.mid_sentence:
            return False
        if state.partial and phase.on_text:
            return self._phases[phase.on_text].may_end
        return phase.may_end

    def _classes(self, state: _State) -> list[tuple[str, CharSet]]:
        """Split all characters into groups that this state treats alike, and give one example of each group."""
        phase = self._phases[state.phase]
        telling = {*_LAYOUT, "`", *BEFORE_A_QUOTATION, *QUOTATION_MARKS}
        tails = [state.partial[start:] for start in range(len(state.partial) + 1)]
        for watching in (phase, self._phases.get(phase.on_text, phase)):
            for marker in (*watching.markers, *watching.quotable):
                telling.update(marker[len(tail) : len(tail) + 1] for tail in tails if marker.startswith(tail))
        if state.pending:
            for characters, _ in state.pending.binding.edges[state.pending.state]:
                listed = all_but(characters) if characters[0][0] == 0 else characters
                telling.update(chr(code) for low, high in listed for code in range(low, high + 1))
        telling.discard("")
        others = all_but(characters_of(telling))
        groups = {_RARE_SPACE[0]: characters_of(_RARE_SPACE), chr(0x80): common(others, _NOT_ASCII)}
        groups[_ANY_OTHER] = common(others, all_but(union([*characters_of(_RARE_SPACE), *_NOT_ASCII])))
        return [*((character, characters_of(character)) for character in sorted(telling)), *groups.items()]

    def _step(self, state: _State, character: str) -> _Targets:
        if pending := state.pending:
            following = pending.binding.step(pending.state, character)
            if following in pending.binding.accepting:
                return ()
            state = state._replace(pending=None if following is None else pending._replace(state=following))
        return self._read(state, character)

    def _read(self, state: _State, character: str) -> _Targets:
        phase = self._phases[state.phase]
        if state.backticks and character != "`":
            return self._read(self._after_backticks(state, character), character)
        read = state.partial + character
        if not state.quoted and not state.fence:
            if read in phase.markers:
                return self._after_marker(state, read)
            if read in self._beginnings[state.phase]:
                return (self._with_partial(state, read),)
        if phase.on_text and (state.partial or character not in _LAYOUT):
            return self._read_again(state._replace(phase=phase.on_text, partial=""), read)
        if state.partial:
            # What was read is text after all, but its end may begin another marker.
            return self._read_again(self._after_text(state._replace(partial=""), read[0]), read[1:])
        return (self._after_text(state, character),)

    @cachedmethod(lambda self: self._read_before)
    def _read_again(self, state: _State, text: str) -> _Targets:
        if not text:
            return (state,)
        before = (target for target in self._read_again(state, text[:-1]) if isinstance(target, _State))
        return tuple(following for target in before for following in self._read(target, text[-1]))

    def _with_partial(self, state: _State, partial: str) -> _State:
        """Note a partly read marker. What stood before a marker matters only at a fork, so other states are merged."""
        markers = self._phases[state.phase].markers
        may_fork = any(isinstance(to, Fork) and marker.startswith(partial) for marker, to in markers.items())
        is_mid_sentence = may_fork and state.after in ("space", "mark")
        return state._replace(partial=partial, after="space" if is_mid_sentence else "word")

    def _after_marker(self, state: _State, marker: str) -> _Targets:
        target = self._phases[state.phase].markers[marker]
        if not isinstance(target, Fork):
            return () if target is None else (_State(target) if isinstance(target, str) else target,)
        mid_sentence = state.after in ("space", "mark")
        binding = target.binding(mid_sentence)
        reached = binding.after(marker)
        pending = None if reached is None else _Pending(binding, reached, mid_sentence)
        return Leave(target.rule), _State(target.phase, "word", pending=pending)

    def _after_text(self, state: _State, character: str) -> _State:
        phase = self._phases[state.phase]
        if not phase.quotable:
            return state._replace(after="line")
        if character == "`":
            most = _ENDLESS_FENCE if state.after == "line" and phase.has_fences else 2
            return state._replace(backticks=min(state.backticks + 1, most), quoted=False)
        if character == "\n" or (state.after == "line" and character in " \t"):
            return state._replace(after="line")
        if state.fence:
            return state._replace(after="word")
        # Some characters outside ASCII are whitespace. Where a quotation only makes the text freer, all of them are
        # treated as whitespace.
        frees_text = not phase.on_quote and not character.isascii()
        if character.isspace() or character in BEFORE_A_QUOTATION or frees_text:
            return state._replace(after="space")
        return state._replace(after="mark" if character in QUOTATION_MARKS and phase.has_fences else "word")

    def _after_backticks(self, state: _State, following: str) -> _State:
        phase, count = self._phases[state.phase], state.backticks
        plain = state._replace(backticks=0, after="word")
        if count >= 3 and not state.fence:
            return plain._replace(fence=count)
        if 0 < state.fence <= count and state.fence < _ENDLESS_FENCE:
            return plain._replace(fence=0)
        opens = count == 1 and state.after in ("line", "space") and not state.fence
        if opens and any(marker.startswith(following) for marker in phase.quotable):
            return plain._replace(phase=phase.on_quote) if phase.on_quote else plain._replace(quoted=True)
        return plain


def free_text(rules: Rules, phases: Mapping[str, Phase]) -> FreeText | CoarseText:
    return CoarseText(rules, phases) if rules.lean else FreeText(rules, phases)
