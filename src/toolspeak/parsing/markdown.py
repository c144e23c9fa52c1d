"""Follows as much of a text's Markdown as is needed to tell whether something at its end stands in a quotation.

It follows CommonMark for code fences, code spans, block quotes and indented code, and is more lenient where models are
sloppy: a fence may have any indent or open at the end of a sentence, and a stray backtick opens no span if the next one
plainly opens its own.
"""

import re

QUOTATION_MARKS = {'"': '"', "'": "'", "“": "”", "‘": "’", "„": "“", "«": "»", "「": "」", "『": "』"}
"""Each opening mark, with the mark that closes it."""
SENTENCE_ENDS = ".!?…。！？"

_KEPT = 80
"""How many characters are remembered of each end of a line."""
_RUNS = re.compile(r"`+|~{3,}")
_RUNS_AND_MARKS = re.compile(rf"{_RUNS.pattern}|\\.|[{''.join([*QUOTATION_MARKS, *QUOTATION_MARKS.values()])}]")
_BEFORE_A_FENCE = re.compile(r"[ \t>]*(?:(?:[-*+]|\d{1,3}[.)])[ \t]+)?")
_LANGUAGE = re.compile(r"[\w+-]*\s*")
_BLOCK_QUOTE = re.compile(r"[ \t]*(?:(?:[-*+]|\d{1,3}[.)])[ \t]+)?>")
_END_OF_A_SENTENCE = re.compile(rf"(?<!\be\.g)(?<!\bi\.e)[{SENTENCE_ENDS}][\"'”’)*_]*\s*\Z")
_LIST_NUMBER = re.compile(r"\s*\d+\.\s*")
_OPENING_BACKTICKS = re.compile(r"(?:^|[\s(])(`+)\Z")


class Markdown:
    def __init__(self, has_fences: bool = True) -> None:
        self.fence = ""
        """The run of backticks or tildes that opened the code fence that the text is in."""
        self.span = ""
        """The run of backticks that opened the code span that the text is in."""
        self.opened_on_this_line = False
        """Whether that fence or span began on the current line."""
        self.closing_mark = ""
        """The quotation mark that would close a quotation that began on the current line."""
        self.line = ""
        """The end of the current line."""
        self.has_real_call = self.has_quoted_call = False
        """What the current line has had so far."""
        self._has_fences = has_fences
        self._line_start = ""
        self._may_be_indented_code = True
        self._is_after_markup = False

    @property
    def is_block_quote(self) -> bool:
        return _BLOCK_QUOTE.match(self._line_start) is not None

    @property
    def is_indented_code(self) -> bool:
        return self._may_be_indented_code and self._line_start.startswith(("    ", "\t"))

    @property
    def is_line_start(self) -> bool:
        return not (self.line.strip() or self._line_start.strip())

    @property
    def is_in_a_sentence(self) -> bool:
        """Whether the line has prose that has not ended its sentence."""
        if self.is_line_start:
            return False
        return not _END_OF_A_SENTENCE.search(self.line) or _LIST_NUMBER.fullmatch(self.line) is not None

    @property
    def is_after_a_gap(self) -> bool:
        """Whether a word could begin here. A model that means a call writes it straight after a word or a colon."""
        last = self.line[-1:]
        return not (last.isascii() and (last.isalnum() or last in ":,;)]}`" + SENTENCE_ENDS))

    @property
    def is_after_opening_backticks(self) -> bool:
        found = None if self.fence else _OPENING_BACKTICKS.search(self.line)
        # A single backtick after a space opens a span even if a stray one came before it.
        return found is not None and (found[1] == self.span or found[0] in (" `", "(`"))

    @property
    def has_just_opened_a_quotation(self) -> bool:
        return QUOTATION_MARKS.get(self.line[-1:]) == self.closing_mark

    def read(self, text: str) -> None:
        """Take more text. It must not end in the middle of a run of backticks or tildes."""
        *lines, rest = text.split("\n")
        for line in lines:
            self._read_part(line, is_whole=True)
            self._end_line()
        self._read_part(rest, is_whole=False)

    def pass_over_markup(self) -> None:
        """Note a quoted marker or call. Backticks, quotation marks and line ends inside it do not count."""
        self._add_to_line("□")
        self._is_after_markup = True

    def _read_part(self, part: str, is_whole: bool) -> None:
        # Quotation marks count only on their own line, so they are skipped in a line that has ended.
        for found in (_RUNS if is_whole else _RUNS_AND_MARKS).finditer(part):
            start, end = found.span()
            before = (self.line + part[max(start - _KEPT, 0) : start])[-_KEPT:]
            if found[0][0] in "`~":
                ends_line = is_whole and _LANGUAGE.fullmatch(part, end) is not None
                self._read_run(found[0], before, part[end : end + 1], ends_line, self._is_after_markup and not start)
            elif not (self.fence or (self.span and self.opened_on_this_line)):
                self._read_mark(found[0], before[-1:], part[end : end + 1])
        if part:
            self._add_to_line(part)
            self._is_after_markup = False

    def _read_run(self, run: str, before: str, following: str, ends_line: bool, is_after_markup: bool) -> None:
        starts_line = _BEFORE_A_FENCE.fullmatch(before) is not None
        if self.fence:
            may_close = self.opened_on_this_line or is_after_markup or (starts_line and not is_word(following))
            if may_close and run.startswith(self.fence):
                self.fence = ""
        elif run == self.span and not opens_a_span(before[-1:], following):
            self.span = ""
        elif self._has_fences and len(run) >= 3 and (starts_line or (ends_line and run[0] == "`" and not self.span)):
            self.fence, self.span, self.opened_on_this_line = run, "", True
        elif run[0] == "`" and self.span in ("", run) and not (is_word(before[-1:]) and is_word(following)):
            self.span, self.opened_on_this_line = run, True

    def _read_mark(self, mark: str, before: str, following: str) -> None:
        if mark == self.closing_mark:
            is_an_apostrophe = mark in "'’" and is_word(before) and is_word(following)
            self.closing_mark = mark if is_an_apostrophe else ""
        elif not self.closing_mark and not (mark.isascii() and is_word(before)):
            self.closing_mark = QUOTATION_MARKS.get(mark, "")

    def _add_to_line(self, part: str) -> None:
        self._line_start += part[: _KEPT - len(self._line_start)]
        self.line = (self.line + part[-_KEPT:])[-_KEPT:]

    def _end_line(self) -> None:
        is_blank = self.is_line_start and not self.has_real_call
        self._may_be_indented_code = is_blank or self.is_indented_code
        self.span = "" if is_blank else self.span
        self.line = self._line_start = self.closing_mark = ""
        self.opened_on_this_line = self.has_real_call = self.has_quoted_call = self._is_after_markup = False


def is_word(character: str) -> bool:
    """Whether this is a letter or digit of a script that puts spaces between its words."""
    return character.isalnum() and character < "\u2e80"


def opens_a_span(before: str, following: str) -> bool:
    """Whether backticks between these two characters look like the start of a code span and not like its end."""
    return not before.strip() and bool(following.strip()) and following not in ".,;:!?)"
