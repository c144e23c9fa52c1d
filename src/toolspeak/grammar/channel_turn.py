"""The grammar of a turn that is a series of messages on channels. Headers are constrained, and bodies are free."""

from toolspeak.formats.description import ChannelCall
from toolspeak.grammar.free_text import FreeText, Leave, Phase
from toolspeak.grammar.rules import GAP, Rules, Symbols, literal
from toolspeak.grammar.turn_shape import TurnRules


def define_channel_turn(rules: Rules, syntax: ChannelCall, turn: TurnRules) -> None:
    def ending_in(closed: str) -> dict[str, Leave]:
        return {syntax.closer: Leave(closed), syntax.opener: Leave("opened")}

    text = FreeText(
        rules,
        {
            "thought": Phase(ending_in("closed")),
            "said": Phase(ending_in("said-all"), may_end=True, backtick_quotes="span"),
            "unsaid": Phase(dict.fromkeys(ending_in("")), on_text="said"),
        },
    )

    def header(channel: str, kind: str = "") -> str:
        return literal(syntax.channel + channel + kind + syntax.separator)

    replies: list[Symbols] = [("call",)] if turn.calls in ("allowed", "required") else []
    if turn.calls != "required":
        body = (GAP, "answer", GAP) if turn.answer else (text.rule("unsaid"),)
        replies += [(header(syntax.answer_channel, kind), *body) for kind in ("", f" {syntax.constraint}json")]
        if not turn.answer:
            replies.append((header(syntax.call_channel), *body))
    rules.define("reply", replies)
    rules.define("header", [(header(syntax.reasoning_channel), text.rule("thought")), ("reply",)])
    rules.define("opened", [(literal(syntax.role), "header")])
    rules.define("closed", [(literal(syntax.opener), "opened")])
    rules.define("said-all", [("closed",), ()])
    in_answer = text.rule("said") if turn.calls != "required" else rules.add((literal(syntax.closer), "closed"))
    starts = {"opening": "header", "reasoning": text.rule("thought"), "answer": in_answer, "call": "call"}
    rules.define("root", [(starts.get(turn.start, "reply"),)])
