"""The grammar of a turn as an xgrammar structural tag, for vLLM and SGLang."""

from dataclasses import replace

import msgspec

from toolspeak.grammar.constraint import Constraint
from toolspeak.grammar.rules import GAP


def structural_tag(constraint: Constraint) -> str | None:
    """Return the structural tag as JSON, or None if there is nothing to constrain."""
    if not (constraint.tools or constraint.answer is not None or constraint.start == "stalled"):
        return None
    # xgrammar would compute masks for each gap anew, so gaps share a rule. It also reads any number of hex digits after
    # \x.
    rules = replace(constraint, lean=True).gbnf().replace(GAP, "gap").replace("\\x", "\\u00")
    turn = {"type": "grammar", "grammar": f"{rules}gap ::= {GAP}\n"}
    return msgspec.json.encode({"type": "structural_tag", "format": turn}).decode()
