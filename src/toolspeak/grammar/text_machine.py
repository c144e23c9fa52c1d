"""The state machine of free text. It mirrors the parser, and `free_text` turns each of its states into a rule.

A state says which phase of the turn the text is in, how much of a marker has been read, and whether that marker may be
quoted. Where the machine and the parser could disagree, the machine errs toward freedom, since validation catches a
call that was not constrained but nothing undoes a masked token.

An opener may begin a call or only be mentioned, and which it is shows later. So the machine forks there. One way is the
call, held to a tool and its schema. The other stays free text, but carries the automaton of what would make the parser
see a call. If that ever matches, the free text dies, and the call is the only way left. In the middle of a sentence it
does not die, because the call may be a quotation.

Inside a fence, a span or quotation marks, markers mean nothing. But a phase in which the turn cannot end still watches
for the markers that lead out of it, so that a quotation that never closes cannot trap the model.
"""

from collections.abc import Mapping
from string import ascii_letters
from typing import Literal, NamedTuple

from cachetools import cachedmethod

from toolspeak.grammar.phases import Fork, Leave, Phase
from toolspeak.parsing.markdown import SENTENCE_ENDS
from toolspeak.schemas.automata import Dfa, all_but

_LAYOUT = " \t\r\n"
_BEFORE_A_WORD = _LAYOUT + "([{="
_PAUSES = ":：,"
_ASCII_MARKS = {mark: mark for mark in "\"'"}
_MARKS = {**_ASCII_MARKS, "“": "”"}
_PARAGRAPH_END = "\n"
_CODE_INDENT = 4
_ENDLESS_FENCES = ("`````", "~~~~")
"""Backticks and tildes are counted only this far. A fence that is as long is taken never to close."""


class Pending(NamedTuple):
    """A call that may be beginning."""

    binding: Dfa
    state: int
    quoted_phase: str | None
    """The phase that a match leads to. With None, a match ends the free text."""
    may_end: bool


class State(NamedTuple):
    phase: str
    after: Literal["line", "gap", "sentence", "pause", "word", "call", "abbreviation"] = "line"
    """What the text ends with, before any `partial` or `run`. A "sentence" is one that has ended.

    After a "call", the rest of the line is no sentence that could quote another one.
    """
    pending: Pending | None = None
    indent: int = 0
    partial: str = ""
    """The beginning of a marker."""
    run: str = ""
    """The backticks or tildes that have just been read."""
    closer: str = ""
    """What ends the fence, span or quotation that the text is in."""
    is_fence: bool = False
    must_close: bool = False
    """The text has quoted a marker that leads out of the phase.

    That holds only if a quotation mark closes at once, and if a span closes on this line.
    """

    @property
    def is_in_a_gap(self) -> bool:
        """Whether markup that began here could be a quotation, in a sentence or in indented code."""
        return self.after == "gap" or self.indent == _CODE_INDENT

    @property
    def plain(self) -> "State":
        return State(self.phase, "word", self.pending)


Targets = tuple[State | Leave, ...]


class TextMachine:
    def __init__(self, phases: Mapping[str, Phase]) -> None:
        self._phases = phases
        self._read_before: dict[object, Targets] = {}
        self._watched_before: dict[object, frozenset[str]] = {}

    def may_end(self, state: State) -> bool:
        phase = self._phases[state.phase]
        if state.pending and not state.pending.may_end:
            return False
        if state.partial and phase.on_text:
            return self._phases[phase.on_text].may_end
        return phase.may_end

    def telling_characters(self, state: State) -> set[str]:
        """Return the characters that this state may treat differently from all others."""
        phase, telling = self._phases[state.phase], {*_LAYOUT, *state.closer[:1]}
        if state.run or not state.closer:
            telling.update(
                "`~>ge" if state.after == "sentence" else "`~>", _BEFORE_A_WORD, _PAUSES, _MARKS, SENTENCE_ENDS
            )
        if state.is_fence and state.run:
            telling.update(ascii_letters)
        tails = [state.partial[start:] for start in range(len(state.partial) + 1)]
        for marker in (*phase.markers, *self._phases.get(phase.on_text, phase).markers):
            telling.update(marker[len(tail) : len(tail) + 1] for tail in tails if marker.startswith(tail))
        if state.pending:
            for characters, _ in state.pending.binding.edges[state.pending.state]:
                listed = all_but(characters) if characters[0][0] == 0 else characters
                telling.update(chr(code) for low, high in listed for code in range(low, high + 1))
        return telling - {""}

    def step(self, state: State, character: str) -> Targets:
        if pending := state.pending:
            following = pending.binding.step(pending.state, character)
            if following in pending.binding.accepting:
                return (State(pending.quoted_phase, "word"),) if pending.quoted_phase else ()
            state = state._replace(pending=None if following is None else pending._replace(state=following))
        return self._read(state, character)

    def _read(self, state: State, character: str) -> Targets:
        phase = self._phases[state.phase]
        if state.must_close and state.closer[0] != "`":
            return (state.plain,) if character == state.closer else ()
        if state.run and character != state.run[0]:
            names_a_language = state.is_fence and character in ascii_letters
            return self._read(state._replace(run="") if names_a_language else self._after_run(state), character)
        if state.must_close and character == "\n":
            return ()
        read = state.partial + character
        if read in self._watched(state.phase, bool(state.closer)):
            return self._after_marker(state, read) if read in phase.markers else (self._with_partial(state, read),)
        if phase.on_text and (state.partial or character not in _LAYOUT):
            return self._read_again(state._replace(phase=phase.on_text, partial=""), read)
        if state.partial:
            # What was read is text after all, but its end may begin another marker.
            return self._read_again(self._after_text(state._replace(partial=""), read[0]), read[1:])
        return (self._after_text(state, character),)

    @cachedmethod(lambda self: self._read_before)
    def _read_again(self, state: State, text: str) -> Targets:
        if not text:
            return (state,)
        before = (target for target in self._read_again(state, text[:-1]) if isinstance(target, State))
        return tuple(following for target in before for following in self._read(target, text[-1]))

    @cachedmethod(lambda self: self._watched_before)
    def _watched(self, name: str, is_in_a_quotation: bool) -> frozenset[str]:
        """Return the markers that have a meaning, together with all their beginnings."""
        phase = self._phases[name]
        exits = [marker for marker, target in phase.markers.items() if isinstance(target, Leave) and not phase.may_end]
        markers = exits if is_in_a_quotation else phase.markers
        return frozenset(marker[:length] for marker in markers for length in range(1, len(marker) + 1))

    def _with_partial(self, state: State, partial: str) -> State:
        """Note a partly read marker. States are merged where it does not matter what stood before the marker."""
        phase = self._phases[state.phase]
        targets = (target for marker, target in phase.markers.items() if marker.startswith(partial))
        may_fork = phase.quoting == "all" and any(isinstance(target, Fork | Leave) for target in targets)
        is_gap = state.is_in_a_gap and (phase.quoting == "inline" if state.closer else may_fork)
        return state._replace(after="gap" if is_gap else "word", indent=0, partial=partial)

    def _after_marker(self, state: State, marker: str) -> Targets:
        phase = self._phases[state.phase]
        target = phase.markers[marker]
        if isinstance(target, Leave) and state.closer:
            # In reasoning, quotation marks count only if they stand directly around the closer.
            if phase.quoting == "inline" and state.closer[0] != "`" and not state.is_in_a_gap:
                return (target,)
            quoted = state._replace(partial="", after="word", must_close=phase.quoting == "inline")
            return (quoted,) if state.must_close else (target, quoted)
        if isinstance(target, Leave):
            return (target, State(state.phase, "gap")) if state.is_in_a_gap and phase.quoting == "all" else (target,)
        if not isinstance(target, Fork):
            return () if target is None else (State(target),)
        # An opener may be the second marker of what an earlier one began, and then it stands where that one did.
        may_be_quoted = state.is_in_a_gap or bool(state.pending and state.pending.quoted_phase)
        binding = target.binding(may_be_quoted)
        reached, quoted_phase = binding.after(marker), target.quoted_phase if may_be_quoted else None
        pending = None if reached is None else Pending(binding, reached, quoted_phase, may_end=may_be_quoted)
        return Leave(target.rule), State(target.phase, "word", pending)

    def _after_text(self, state: State, character: str) -> State:
        quoting, plain = self._phases[state.phase].quoting, state.plain
        if state.closer:
            return self._in_a_quotation(state, character)
        if not quoting:
            return plain._replace(after="line")
        has_blocks = quoting == "all"
        starts_line = has_blocks and state.after == "line"
        if state.pending:  # No quotation opens within the beginning of a call, which would multiply the states.
            is_a_gap = character in _BEFORE_A_WORD or character in _MARKS
            return plain._replace(after="line" if character == "\n" else "gap" if is_a_gap else "word")
        if character == "`" and not starts_line:
            return plain._replace(after="word" if state.after == "word" else "gap", run=(state.run + character)[:2])
        if character in "`~" and starts_line:
            return plain._replace(
                after="line", run=state.run if state.run in _ENDLESS_FENCES else state.run + character
            )
        if character == "\n" and has_blocks:
            return plain._replace(after="line")
        if character in " \t" and starts_line:
            return state._replace(indent=min(state.indent + (1 if character == " " else _CODE_INDENT), _CODE_INDENT))
        if character == ">" and starts_line:
            return plain._replace(closer=_PARAGRAPH_END)
        marks = _MARKS if has_blocks else _ASCII_MARKS
        if character in marks and (state.after != "word" or not character.isascii()):
            return plain._replace(closer=marks[character], after="word" if has_blocks else "gap")
        if state.after == "call":
            return plain._replace(after="call")
        if state.after == "sentence" and character in "ge":  # This may be "e.g." or "i.e.", which end no sentence.
            return plain._replace(after="abbreviation")
        if state.after == "abbreviation" and character == ".":
            return plain
        if has_blocks and (character in SENTENCE_ENDS or (state.after == "sentence" and character in _LAYOUT)):
            return plain._replace(after="sentence")
        if has_blocks and character in _PAUSES:
            return plain._replace(after="pause")
        # Some scripts have no spaces, so in the answer any of their characters may come before a quotation.
        may_be_a_gap = self._phases[state.phase].may_end and (character in _MARKS or not character.isascii())
        is_a_gap = character in _BEFORE_A_WORD or may_be_a_gap
        return plain._replace(after="gap") if is_a_gap else plain

    def _after_run(self, state: State) -> State:
        if state.closer:
            return state.plain if state.run == state.closer else state._replace(run="", after="word")
        if len(state.run) >= 3 and state.after == "line":
            return state.plain._replace(closer=state.run, is_fence=True)
        opens_a_span = state.run[0] == "`" and state.after != "word"
        return state.plain._replace(closer=state.run) if opens_a_span else state.plain

    def _in_a_quotation(self, state: State, character: str) -> State:
        if character == "\n" and self._phases[state.phase].quoting == "inline":
            return state.plain._replace(after="gap")
        if character == "\n":
            # A quoted call takes several lines, so any quotation but a fence lasts to the end of its paragraph.
            ends_paragraph = state.after == "line" and not state.is_fence
            return (state.plain if ends_paragraph else state)._replace(after="line")
        if character == state.closer[0] and character in "`~":
            if state.is_fence and (state.after != "line" or state.closer in _ENDLESS_FENCES):
                return state._replace(after="word")
            # A longer run closes a fence too, but not a span.
            longest = len(state.closer) if state.is_fence else len(state.closer) + 1
            return state._replace(after="line" if state.is_fence else "word", run=(state.run + character)[:longest])
        if character == state.closer:
            return state.plain._replace(after="gap" if self._phases[state.phase].may_end else "word")
        return state if state.after == "line" and character in _LAYOUT else state._replace(after="word")
