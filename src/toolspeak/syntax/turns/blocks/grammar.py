"""The grammar of a turn made of blocks.

A grammar that masks what the model meant to write does harm, so this one constrains little. Reasoning is free, drafts
included, but the turn may end there only after a call. Content is free until a call begins, as `Markup.binding` says,
and a list that holds a call goes on only with another call or its closer.
"""

from collections.abc import Mapping

from toolspeak.grammar.free_text import free_text
from toolspeak.grammar.phases import Fork, Leave, Phase
from toolspeak.grammar.rules import GAP, SPACE, Rules, Symbols, literal
from toolspeak.grammar.turn_shape import TurnShape
from toolspeak.syntax.part import stripped
from toolspeak.syntax.turns.blocks.markers import BlockMarkers
from toolspeak.syntax.turns.markup import Markup


class BlockGrammar:
    def __init__(self, turn: BlockMarkers, markup: Markup, rules: Rules, shape: TurnShape) -> None:
        self._framing = turn.framing
        self._turn = turn
        self._markup = markup
        self._rules = rules
        self._shape = shape
        self._text = free_text(rules, {**self._reasoning_phases(), **self._content_phases()})

    def define(self) -> None:
        rules, shape = self._rules, self._shape
        if shape.start in ("call", "calls"):
            rules.define("root", [self._only_calls(in_open_list=shape.start == "call")])
        elif shape.calls == "required" or shape.answer:
            self._define_bound_content()
        else:
            self._define_free_content()

    def _define_bound_content(self) -> None:
        """Define a turn whose content must be nothing but calls, or one answer in a given format."""
        rules, shape = self._rules, self._shape
        content = [self._only_calls(in_open_list=False)] if shape.has_calls else []
        if shape.answer == "exact":
            content.append((*self._exact_lead(), "answer"))
        elif shape.calls != "required":
            content.append(
                (*self._lead(), *self._optional(self._markup.reasoning.answer_marker), "answer", self._layout())
            )
        rules.define("content", content)
        if shape.start == "reasoning":
            rules.define("root", [(self._text.rule("reasoning"),)])
        elif shape.start == "opening":
            thought = (GAP, literal(self._markup.reasoning.opener), self._text.rule("reasoning"))
            rules.define("root", [("content",), thought])
        else:
            rules.define("root", [("content",)])

    def _define_free_content(self) -> None:
        rules, shape, text = self._rules, self._shape, self._text
        call, call_list = self._markup.call, self._markup.call_list
        phase = {"content": "opening", "answer": "content"}.get(shape.start, shape.start)
        if phase == "unfinished":
            rules.define("root", [(text.rule("stalled"),), (SPACE, text.rule("content"))])
        else:
            rules.define("root", self._message(phase) if phase in ("opening", "stalled") else [(text.rule(phase),)])
        rules.define("content", self._message("opening"))
        if not shape.has_calls:
            return
        if self._markup.bare_binding:
            after = "content" if shape.parallel else text.rule("no more calls", unless=self._markup.bare_binding)
            rest = call_list.rest_rule(rules, call, shape.parallel, (after,), True) if call_list.bracketed else after
            rules.define("list", [(*call_list.after_opener_rule(), "call", rest)])
            return
        prose = text.rule("content" if shape.parallel else "no more calls", after_a_call=True)
        rules.define("unlisted-call", [("call", prose)])
        if call_list.openers:
            has_an_end = bool(call_list.closing_rule(rules))
            rest = call_list.rest_rule(rules, call, shape.parallel, (prose,), may_end=True) if has_an_end else prose
            rules.define("listed-call", [("call", rest)])
            rules.define("list", [(*call_list.after_opener_rule(), *self._call_opener(), "listed-call")])

    def _message(self, phase: str) -> list[Symbols]:
        """Return the alternatives for the start of a message, where a call may need no marker."""
        binding, opener = self._markup.bare_binding, self._markup.reasoning.answer_marker
        if not binding or self._shape.calls == "free":
            return [(self._text.rule(phase),)]
        options: list[Symbols] = [(self._text.rule(phase, unless=binding),)]
        if opener:
            options.append((GAP, literal(opener), self._text.rule("content")))
        return [*options, ("list",)] if self._shape.has_calls else options

    def _reasoning_phases(self) -> dict[str, Phase]:
        markup = self._markup

        def phase(markers: Mapping[str, str | Leave], may_end: bool = False, on_text: str = "") -> Phase:
            leaving = dict.fromkeys(markup.reasoning.closers, Leave("content"))
            return Phase({**markers, **leaving}, may_end, on_text, "inline")

        if not self._shape.has_calls:
            return {"reasoning": phase({})}
        drafts = tuple(call.opener for call in markup.calls if call.opener) or markup.call_list.openers
        openers, closers = dict.fromkeys(drafts, "drafting"), dict.fromkeys(markup.closers, "drafted")
        framing = dict.fromkeys(self._framing, "drafted")
        return {
            "reasoning": phase(openers),
            "drafting": phase(closers, may_end=not closers),
            "drafted": phase({**framing, **openers, **closers}, may_end=True, on_text="reasoning"),
        }

    def _content_phases(self) -> dict[str, Phase]:
        markup, call_list = self._markup, self._markup.call_list
        forbidden: dict[str, Fork | None] = dict.fromkeys(markup.openers)
        openers = {} if self._shape.calls == "free" else dict(forbidden)
        listed = {}
        if self._shape.has_calls:
            openers |= dict.fromkeys(markup.openers, Fork("unlisted-call", "content", "quoted call", markup.binding))
            after_opener = "listed" if call_list.stray_text else "content"
            openers |= dict.fromkeys(call_list.openers, Fork("list", after_opener, "quoted call", markup.binding))
            listed = (
                {markup.call.opener: Fork("listed-call", "content", "quoted call", markup.binding)}
                if markup.call.opener
                else {}
            )

        # Wherever a new message starts, a call that has no marker may start too.
        starts = stripped(*self._framing, self._turn.separator) if markup.bare_binding else ()

        def phase(markers: Mapping[str, str | Fork | None], may_end: bool = True, on_text: str = "") -> Phase:
            watched = {**markers, **dict.fromkeys(starts, Leave("content"))}
            return Phase(watched, may_end, on_text, "all")

        closers = dict.fromkeys(markup.closers, "after a quoted call")
        reopening = markup.reasoning.opener
        no_answer = (*self._framing, reopening, *markup.reasoning.closers, *markup.turn_ends)
        at_first = {**openers, **dict.fromkeys(self._framing, "opening"), reopening: "reasoning"}
        after_a_stall: dict[str, str | Fork | None] = {**openers, **dict.fromkeys(no_answer)}
        if answer_marker := markup.reasoning.answer_marker:
            at_first[answer_marker], after_a_stall[answer_marker] = "content", "stalled"
        return {
            "opening": phase(at_first, on_text="content"),
            "stalled": phase(after_a_stall, may_end=False, on_text="content"),
            "content": phase(openers),
            "listed": phase({**openers, **listed}),
            "no more calls": phase(forbidden),
            "quoted call": Phase(closers or {"\n": "content"}, may_end=True),
            "after a quoted call": phase(
                {**closers, **dict.fromkeys(markup.openers, "quoted call")}, on_text="content"
            ),
        }

    def _only_calls(self, in_open_list: bool) -> Symbols:
        rules, call_list = self._rules, self._markup.call_list
        most = self._markup.most_forced_calls if self._shape.parallel else 1
        call = (*self._call_opener(), "call", GAP)
        closing, opening = call_list.closing_rule(rules), call_list.opening_rule(rules)
        first: Symbols = ()
        if not in_open_list:
            is_optional = call_list.openers and self._markup.call.opener
            first = (
                *self._lead(),
                *self._empty_answer(),
                *self._header(),
                *((rules.add(opening, ()),) if is_optional else opening),
            )
        betweens = [call_list.between_rule()]
        if separator := self._turn.separator:
            betweens.append((*closing, GAP, literal(separator), GAP, *self._header(), *opening))
        elif closing and call_list.openers:
            betweens.append((*closing, GAP, *opening))
        end = rules.add((*closing, self._layout()), ())
        return *first, *call, rules.repeat((rules.add(*betweens), *call), 0, most and most - 1, (end,))

    def _header(self) -> Symbols:
        """Return the grammar of a call's recipient.

        Only the name in the call itself counts, so this name is unconstrained.
        """
        if not self._turn.recipient:
            return ()
        before, after = map(literal, self._turn.recipient.strip().split("{name}"))
        return (self._rules.add((before, "[0-9A-Za-z_.:/\\x2d]{1,128}", after, GAP), ()),)

    def _call_opener(self) -> Symbols:
        opener = self._markup.call.opener
        return (literal(opener),) if opener else ()

    def _layout(self) -> str:
        """Return the rule for the whitespace and framing that may stand around the content."""
        if not self._framing:
            return GAP
        framing = self._rules.literals(dict.fromkeys(self._framing, ()))
        return self._rules.add((GAP, self._rules.repeat((framing, GAP), 0, 2, ())))

    def _lead(self) -> Symbols:
        reasoning = self._markup.reasoning
        return self._layout(), *self._optional(reasoning.closer if reasoning.lone_closer else "")

    def _exact_lead(self) -> Symbols:
        """Return the grammar of the markup before an answer, with no whitespace except what belongs to that markup."""
        reasoning = self._markup.reasoning
        texts = [(reasoning.closer if reasoning.lone_closer else ""), reasoning.after_closer, reasoning.answer_opener]
        return tuple(self._rules.add((literal(text),), ()) for text in texts if text)

    def _empty_answer(self) -> Symbols:
        opener, closers = self._markup.reasoning.answer_marker, stripped(self._turn.answer_closer, self._turn.separator)
        return self._optional(opener, *closers) if opener and closers else ()

    def _optional(self, *texts: str) -> Symbols:
        symbols = tuple(symbol for text in texts if text for symbol in (literal(text), GAP))
        return (self._rules.add(symbols, ()),) if symbols else ()
