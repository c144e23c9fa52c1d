"""The grammar of a turn.

A grammar that masks what the model meant to write does harm, so this one constrains little. Reasoning is free, drafts
included, but the turn may end there only after a call. Content is free until an unquoted opener, which commits the
model to a declared tool and arguments that fit it.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from toolspeak.formats.description import Format
from toolspeak.grammar.automata import all_but, characters_of, common
from toolspeak.grammar.calls import GAP, header_start
from toolspeak.grammar.free_text import FreeText, Leave, Phase
from toolspeak.grammar.rules import Rules, Symbols, character_class, literal

Start = Literal["opening", "reasoning", "content", "stalled", "call"]
"""Where generation begins: before an optional reasoning block, inside one, after it, after it with the turn not
allowed to end empty, or at a call to be rewritten."""


@dataclass(frozen=True)
class TurnRules:
    start: Start
    calls: Literal["free", "forbidden", "allowed", "required"]
    """With "free" there are no tools, and call markup is text like any other."""
    parallel: bool = True
    answer: bool = False
    """Whether the content must be one JSON value."""


@lru_cache(maxsize=128)
def turn_rules(family: Format, turn: TurnRules) -> str:
    """Defines `root`, in terms of `call` and `answer` where the turn has them."""
    rules = Rules("t")
    block, has_calls = family.reasoning, turn.calls in ("allowed", "required")
    if turn.start == "call":
        rules.define("root", [_only_calls(rules, family, turn.parallel)])
        return rules.text()

    free_content = turn.calls != "required" and not turn.answer
    text = FreeText(rules, {**_reasoning_phases(family, has_calls), **_content_phases(family, turn)})
    content: list[Symbols] = []
    if free_content:
        content.append((text.rule("content"),))
        if has_calls:
            _define_calls_in_content(rules, family, text, turn.parallel)
    elif has_calls:
        wrapper = rules.any_of(map(literal, family.wrapper.openers))
        opening = (rules.add((wrapper, GAP), ()),) if wrapper else ()
        content.append((GAP, *opening, *_only_calls(rules, family, turn.parallel)))
    if turn.answer and turn.calls != "required":
        content.append((GAP, "answer", GAP))
    rules.define("content", content)

    if turn.start == "opening" and not free_content:
        rules.define("root", [("content",), (GAP, literal(block.opener), text.rule("reasoning"))])
    elif turn.start == "reasoning" or free_content:
        rules.define("root", [(text.rule(turn.start),)])
    else:
        rules.define("root", [("content",)])
    return rules.text()


def _reasoning_phases(family: Format, has_calls: bool) -> dict[str, Phase]:
    leave: dict[str, str | Leave] = {family.reasoning.closer: Leave("content")}
    if not has_calls:
        return {"reasoning": Phase(leave)}
    syntax = family.calls[0]
    closers = dict.fromkeys((syntax.closer, *family.wrapper.closers), "drafted")
    return {
        "reasoning": Phase({**leave, syntax.opener: "drafting"}),
        "drafting": Phase({**leave, **closers}),
        "drafted": Phase({**leave, **closers, syntax.opener: "drafting"}, may_end=True, on_text="reasoning"),
    }


def _content_phases(family: Format, turn: TurnRules) -> dict[str, Phase]:
    openers: dict[str, Leave | None] = dict.fromkeys(family.wrapper.openers, Leave("wrapped"))
    openers[family.calls[0].opener] = Leave("opened")
    forbidden = dict.fromkeys(openers)
    markers = {"free": {}, "forbidden": forbidden}.get(turn.calls, openers)
    return {
        "opening": Phase({**markers, family.reasoning.opener: "reasoning"}, may_end=True, on_text="content"),
        "content": Phase(markers, may_end=True, on_fence="fence", quotes_spans=True),
        "stalled": Phase(markers, on_text="content"),
        "fence": Phase(may_end=True, on_fence="content"),
        "no more calls": Phase(forbidden, may_end=True, quotes_spans=True),
    }


def _define_calls_in_content(rules: Rules, family: Format, text: FreeText, parallel: bool) -> None:
    syntax, wrapper = family.calls[0], family.wrapper
    prose = text.rule("content", "word")
    # An opener in the middle of a sentence is only mentioned.
    mention: list[Symbols] = [(character_class(characters_of(".,;:)'")), prose)]
    if first := header_start(syntax):
        mention.append(
            ('" "', character_class(common(((0x21, 0x10FFFF),), all_but(characters_of(first + "<")))), prose)
        )
    call = ("call", prose if parallel else text.rule("no more calls", "word"))
    rules.define("opened", [call, *mention])
    if wrapper.openers:
        stray = f"{character_class(all_but(characters_of('<')))}{{0,{wrapper.stray_text}}}"
        empty = [(GAP, literal(closer), prose) for closer in wrapper.closers]
        rules.define(
            "wrapped", [(stray if wrapper.stray_text else GAP, literal(syntax.opener), *call), *empty, *mention]
        )


def _only_calls(rules: Rules, family: Format, parallel: bool) -> Symbols:
    call = (literal(family.calls[0].opener), "call", GAP)
    close = rules.add(*((literal(closer),) for closer in family.wrapper.closers), ())
    return (rules.repeat(call, 1, None if parallel else 1, (close,)),)
