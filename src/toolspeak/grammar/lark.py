"""Rewrites GBNF as a Lark grammar that means the same to llguidance.

llguidance's own converter joins characters into greedy lexemes, where llama.cpp tries every way to read them.
So here each character is a lexeme.

And toolspeak writes free text as a state machine, with each state's rule ending in the next state's. llguidance has
an Earley parser, in which such right recursion costs more with every character. So each such machine is turned around:

    a ::= "x" b | "z"               a:       a_to_a "z"
    b ::= "y" a             ─►      a_to_a:  "" | a_to_b "y"
                                    a_to_b:  a_to_a "x"
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from toolspeak.grammar.gbnf_reader import GbnfReader, Item

_CHARACTER = re.compile(r"\\x..|\\u....|\\U........|\\.|.", re.DOTALL)
_ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t"}


def as_lark(gbnf: str) -> str:
    rules = GbnfReader(gbnf).rules
    names = {name: f"r{number}" for number, name in enumerate(rules)}
    in_cycles = _in_cycles({name: set(filter(None, map(_last_rule, options))) for name, options in rules.items()})
    written: dict[str, list[str]] = defaultdict(list)
    wanted = ["root"]

    def sequence(items: Iterable[Item]) -> str:
        parts = []
        for item in items:
            wanted.extend(filter(None, [item.rule]))
            part = names[item.rule] if item.rule else _lexemes(item.text)
            for suffix in item.suffixes:
                part = f"({part}){suffix}"
            parts.append(part)
        return " ".join(parts) or '""'

    def write_machine(entry: str) -> None:
        def way_to(state: str) -> str:
            return f"{names[entry]}_to_{names[state]}"

        written[way_to(entry)].append('""')
        states = [entry]
        for state in states:
            for items in rules[state]:
                if (target := _last_rule(items)) and target in in_cycles:
                    states += [] if way_to(target) in written else [target]
                    written[way_to(target)].append(f"{way_to(state)} {sequence(items[:-1])}")
                else:
                    written[names[entry]].append(f"{way_to(state)} {sequence(items)}")

    done = set()
    for name in wanted:
        if name not in done:
            done.add(name)
            if name in in_cycles:
                write_machine(name)
            else:
                written[names[name]] = [sequence(items) for items in rules[name]]
    lines = (f"{name}: {' | '.join(options)}" for name, options in written.items())
    # Forcing would admit only one way of cutting a text into tokens, which need not be the model's.
    return "\n".join(['%llguidance {"no_forcing": true}', f"start: {names['root']}", *lines])


def _last_rule(items: list[Item]) -> str | None:
    return items[-1].rule if items and not items[-1].suffixes else None


def _in_cycles(edges: Mapping[str, set[str]]) -> set[str]:
    """Return the nodes that lie on a cycle or between two."""

    def leading_to_a_cycle(graph: Mapping[str, set[str]]) -> set[str]:
        sorter, left = TopologicalSorter(graph), set(graph)
        with suppress(CycleError):  # The nodes that no cycle holds up can still be taken.
            sorter.prepare()
        while ready := sorter.get_ready():
            left.difference_update(ready)
            sorter.done(*ready)
        return left

    backwards: dict[str, set[str]] = {name: set() for name in edges}
    for name, targets in edges.items():
        for target in targets:
            backwards[target].add(name)
    return leading_to_a_cycle(edges) & leading_to_a_cycle(backwards)


@lru_cache(maxsize=4096)
def _lexemes(text: str) -> str:
    characters = _CHARACTER.findall(text[1:-1])
    if text.startswith('"'):
        return " ".join(f"/{_escaped(character)}/" for character in characters) or '""'
    last = len(characters) - 1
    marks = [
        (character == "^" and not place) or (character == "-" and 0 < place < last)
        for place, character in enumerate(characters)
    ]
    return (
        f"/[{''.join(each if is_mark else _escaped(each) for each, is_mark in zip(characters, marks, strict=True))}]/"
    )


def _escaped(character: str) -> str:
    code = int(character[2:], 16) if len(character) > 2 else ord(_ESCAPES.get(character, character[-1]))
    return f"\\x{{{code:x}}}"
