"""Finds the syntax of a template that declares tools but shows no call, in what its declaration says."""

import re

from toolspeak.learning.calls import Syntax
from toolspeak.learning.elements import TOKEN
from toolspeak.syntax.call import Call
from toolspeak.syntax.call_list import CallList
from toolspeak.syntax.heads.member_head import MemberHead

_MARKER = f"({TOKEN.pattern})"
_A_LIST_IN_WORDS = re.compile(rf"{_MARKER}[\w ,]{{0,40}}JSON (?:list|array)", re.IGNORECASE)
_AN_EXAMPLE = re.compile(
    rf'{_MARKER}(\s*)(\[?)\s*\{{\s*"(\w*name)"\s*:[^{{}}\n]*"(arguments|parameters|args)"\s*:\s*[<\w][^\n]*?\}}[^<\[\n]*(\s*){_MARKER}?'
)


def stated_syntax(prompt: str) -> Syntax | None:
    if example := _AN_EXAMPLE.search(prompt):
        opener, layout, bracket, name_key, arguments_key, last_layout, closer = example.groups("")
        closer = last_layout + closer if "/" in closer else ""
        if bracket:
            call = Call(MemberHead("", name_key, arguments_key))
            return Syntax(call, CallList(opener + layout, closer, bracketed=True, between=" "))
        return Syntax(Call(MemberHead(opener + layout, name_key, arguments_key), closer=closer), CallList(between="\n"))
    if words := _A_LIST_IN_WORDS.search(prompt):
        assumed = ("each call in the list is taken to have the keys `name` and `arguments`",)
        return Syntax(Call(MemberHead()), CallList(words[1], bracketed=True, between=" "), assumed=assumed)
    return None
