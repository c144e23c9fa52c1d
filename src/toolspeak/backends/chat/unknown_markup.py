"""Recognises call markup in a syntax that toolspeak cannot read, so that it does not pass for an answer.

Nothing is guessed from such markup, and the model is asked again. It counts only if it is not quoted, begins with a
control token or with a tag that speaks of a call, names a declared tool, and runs to the end of the turn.
"""

import re
from collections.abc import Iterable

from toolspeak.parsing.markdown import Markdown

_CONTROL_TOKEN = r"<[|｜][^<>\s]{1,64}[|｜]>"
OPENER = re.compile(rf"{_CONTROL_TOKEN}|<(?!/)[^<>\s]{{0,32}}?(?i:tool|function|invoke|action|call)[^<>\s]{{0,32}}[ >]")
UNFINISHED_OPENER = re.compile(r"<[^<>\s]{0,72}\Z")
_ENDS_IN_MARKUP = re.compile(r"(?:<[^<>\s][^<>\n]{0,72}>|[}\])])\s*\Z")
_SPEAKS_OF_CALLS = re.compile(
    rf"(?i){_CONTROL_TOKEN}|(?<![a-z])(?:tools?(?:call)?|functions?|invoke|action|calls?)(?![a-z])"
)


def start_of_unknown_call(content: str, names: Iterable[str]) -> int | None:
    if not _ENDS_IN_MARKUP.search(content[-200:]):
        return None
    text, read = Markdown(), 0
    for opener in OPENER.finditer(content):
        text.read(content[read : opener.start()])
        read = opener.start()
        is_enclosed = text.fence or text.span or text.closing_mark or text.is_block_quote or text.is_indented_code
        if _SPEAKS_OF_CALLS.search(opener[0]) and not (is_enclosed or (text.is_in_a_sentence and text.is_after_a_gap)):
            head = content[read : read + 300]
            return read if any(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", head) for name in names) else None
    return None
