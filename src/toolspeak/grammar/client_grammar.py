"""Makes a client's own GBNF the rule `answer` of a turn's grammar, so that the reasoning before it stays free.

Its rules are renamed, since they share one namespace with ours. It is also checked as llama.cpp would check it: some
builds run the turn with no grammar at all, and say nothing, when they cannot load one.
"""

from graphlib import CycleError, TopologicalSorter

from toolspeak.errors import RequestError
from toolspeak.grammar.gbnf_reader import GbnfReader, Item

MAX_LENGTH = 1 << 20


def answer_rules(grammar: str) -> str:
    if len(grammar) > MAX_LENGTH:
        raise RequestError(f"the grammar is longer than the limit of {MAX_LENGTH:,} characters")
    try:
        reader = GbnfReader(grammar)
    except RecursionError:
        raise RequestError("the grammar's parentheses nest too deeply") from None
    rules = reader.rules
    used = ["root", *(item.rule for options in rules.values() for items in options for item in items)]
    if missing := [name for name in used if name and name not in rules]:
        raise RequestError(f"the grammar has no rule named {missing[0]!r}")
    _refuse_left_recursion(rules)
    return f"answer ::= {reader.renamed('root')}{' '.join(reader.written)}\n"


def _refuse_left_recursion(rules: dict[str, list[list[Item]]]) -> None:
    may_be_empty = _those_that_may_be_empty(rules)
    first: dict[str, set[str]] = {name: set() for name in rules}
    for name, options in rules.items():
        for items in options:
            for item in items:
                first[name].update(filter(None, [item.rule]))
                if not item.optional and item.rule not in may_be_empty:
                    break
    try:
        TopologicalSorter(first).prepare()
    except CycleError as error:
        name = next(name for name in error.args[1] if not name.startswith("("))
        raise RequestError(f"the grammar's rule {name!r} begins with itself, which engines cannot follow") from None


def _those_that_may_be_empty(rules: dict[str, list[list[Item]]]) -> set[str]:
    """Find the rules that can match the empty string.

    Each alternative counts how many of its rules are not yet known to be empty, so one pass is enough.
    """
    waiting: dict[str | None, list[tuple[str, set[str | None]]]] = {}
    found = []
    for name, options in rules.items():
        for items in options:
            needed = {item.rule for item in items if not item.optional}
            if not needed:
                found.append(name)
            for rule in needed:
                waiting.setdefault(rule, []).append((name, needed))
    for rule in found:
        for name, needed in waiting.pop(rule, ()):
            needed.remove(rule)
            if not needed:
                found.append(name)
    return set(found)
