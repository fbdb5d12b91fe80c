"""Where prose stands in its section and its line, and whether that is inside Markdown code."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._support.mypyc import mypyc_attr

# How far a line has got. A run is of backticks or tildes, and may be a fence.
_INDENT: Final = 0
_BULLET: Final = 1
_IN_RUN: Final = 2
_AFTER_RUN: Final = 3
_TEXT: Final = 4

_SHORTEST_FENCE: Final = 3
_CODE_INDENT: Final = 4
_IN_A_BULLET: Final = "-+*0123456789.) \t"  # a fence may open on the first line of a list item
# Each opening mark, and its partner.
QUOTATION_MARKS: Final = dict(zip("\"'“‘「『([（【", "\"'”’」』)]）】", strict=True))


@final
@mypyc_attr(serializable=True, acyclic=True)
class Line:
    """Code is a fence, a span, a block quotation, or an indented block after a blank line.

    Only plain fences are read. Models also open them in mid-line and nest them, so after any other
    run of three backticks that might open or close one, it is unknown what is code.
    """

    def __init__(self) -> None:
        self._phase = _INDENT
        self._indent = 0
        self._may_be_indented_code = True
        self._is_quotation = False
        self._ticks = 0  # of the run of backticks under way
        self._span = 0  # of the run that opened a span
        self._long_runs = 0  # of backticks, on this line
        self._run = ""  # that begins this line
        self._fence = ""  # the run that opened it
        self.has_odd_fence = False
        self.follows_fence = False  # the last line with text opened or closed one

    def copy(self) -> Line:
        twin: Line = Line()
        twin._phase, twin._indent = self._phase, self._indent
        twin._is_quotation = self._is_quotation
        twin._may_be_indented_code = self._may_be_indented_code
        twin._ticks, twin._span, twin._long_runs = self._ticks, self._span, self._long_runs
        twin._run, twin._fence = self._run, self._fence
        twin.has_odd_fence, twin.follows_fence = self.has_odd_fence, self.follows_fence
        return twin

    def at_column_zero(self) -> bool:
        return self._phase == _INDENT and self._indent == 0

    def is_blank(self) -> bool:
        return self._phase == _INDENT

    def is_under_way(self) -> bool:
        """Whether only a backtick or a line break can change anything."""
        return self._phase == _TEXT and self._ticks == 0

    def in_span(self) -> bool:
        return self._span != self._ticks

    def in_fence(self) -> bool:
        return self._fence != "" or len(self._run) >= _SHORTEST_FENCE

    def in_code(self) -> bool:
        return self.in_span() or self.in_fence() or self._is_quotation or self._is_indented_code()

    def see(self, text: str) -> None:
        start, end = 0, text.find("\n")
        while end >= 0:
            if end > start:
                self._extend(text[start:end])
            self._end_line()
            start, end = end + 1, text.find("\n", end + 1)
        self._extend(text[start:])

    def _extend(self, text: str) -> None:
        if not text:
            return
        if self._ticks or "`" in text:
            self._count_ticks(text)
        if self._phase == _TEXT or text[0].isalpha():
            self._phase = _TEXT
            return
        if self._phase == _INDENT:
            text = self._skip_indent(text)
        if self._phase == _BULLET and (text := text if self._fence else text.lstrip(_IN_A_BULLET)):
            self._phase = _IN_RUN if text[0] in "`~" else _TEXT
        if self._phase == _IN_RUN:
            rest = text.lstrip((self._run or text)[0])
            self._run += text[: len(text) - len(rest)]
            text = rest
        if text:
            self._phase = _AFTER_RUN if text.isspace() else _TEXT

    def _count_ticks(self, text: str) -> None:
        for index, between in enumerate(text.split("`")):
            if index:
                self._ticks += 1
                self._long_runs += self._ticks == _SHORTEST_FENCE
            if between and self._ticks:
                self._span = 0 if self._span == self._ticks else self._span or self._ticks
                self._ticks = 0

    def _skip_indent(self, text: str) -> str:
        words = text.lstrip()
        if len(words) < len(text):
            self._indent += len(text.removesuffix(words).replace("\t", " " * _CODE_INDENT))
        if words:
            self._phase, self._is_quotation = _BULLET, words[0] == ">"
        return words

    def _is_indented_code(self) -> bool:
        return self._may_be_indented_code and self._indent >= _CODE_INDENT

    def _end_line(self) -> None:
        self.follows_fence = self.follows_fence and self._phase == _INDENT
        if self._long_runs or self._run:
            self._see_fence()
        self._may_be_indented_code = self.is_blank() or self._is_indented_code()
        self._phase, self._is_quotation = _INDENT, False
        self._indent = self._ticks = self._span = 0

    def _see_fence(self) -> None:
        run, fence = self._run, self._fence
        is_plain = len(run) >= _SHORTEST_FENCE and self._long_runs == run.startswith("`")
        if is_plain and not fence:
            self._fence, self.follows_fence = run, True
        elif is_plain and run.startswith(fence) and self._phase != _TEXT:
            self._fence, self.follows_fence = "", True
        else:
            is_odd = self._long_runs > 0 and self.in_span() and fence in ("", "```")
            self.has_odd_fence |= is_odd or (is_plain and run.startswith(fence))
        self._run, self._long_runs = "", 0


def is_in_code_span(text: str, position: int) -> bool:
    """Whether a span that opens and closes on its line holds the character at `position`."""
    line = Line()
    line.see(text[text.rfind("\n", 0, position) + 1 : position])
    return line.in_span() and "`" in text[position:].partition("\n")[0]


@final
@mypyc_attr(serializable=True)
class Prose:
    """One section, the reasoning or the content, as far as it has been shown."""

    def __init__(self, is_reasoning: bool, line: Line) -> None:
        self.is_reasoning = is_reasoning
        self.line = line
        self.last_text = ""  # empty while the section is
        self.has_shown_opener = False  # from then on, a closer may be part of a quotation
        self.has_doubtful_block = False  # one that was shown, and may have been a call
        self.is_json = False  # a grammar holds it to JSON, so a tag can only be in a string
        self.only_drafts = False  # a block may be a quotation, wherever it stands

    def copy(self) -> Prose:
        twin = Prose(self.is_reasoning, self.line.copy())
        twin.last_text, twin.has_shown_opener = self.last_text, self.has_shown_opener
        twin.has_doubtful_block, twin.is_json = self.has_doubtful_block, self.is_json
        twin.only_drafts = self.only_drafts
        return twin

    def see(self, text: str) -> None:
        self.line.see(text)
        self.last_text = text

    def in_code(self) -> bool:
        return self.line.in_code() or (self.is_json and not self.line.is_blank())

    def may_be_code(self) -> bool:
        return self.in_code() or self.line.has_odd_fence

    def in_sentence(self) -> bool:
        return self.last_text.endswith(" ") and not self.line.is_blank()

    def may_mention(self) -> bool:
        """Whether a tag here may be spoken of, if the right text follows it."""
        return self.in_sentence() or self.last_text[-1:] in QUOTATION_MARKS

    def quotes(self, line_breaks: str, tag: str, is_wrapper: bool) -> bool:
        """Whether a tag is code. A model that forgets to close a fence still sets its block off."""
        if is_wrapper and line_breaks == "\n\n":
            return False
        if not tag.startswith("<"):  # the sign before a bare marker is rather a damaged bracket
            return self.in_code() and not self.last_text.endswith((">", "`"))
        return self.in_code()

    def has_only_drafts(self) -> bool:
        """Whether even a block that begins a line runs only if it ends the turn."""
        return self.is_reasoning or self.only_drafts or self.may_be_code()

    def may_open_block(self, line_breaks: str) -> bool:
        """Whether a wrapper after these line breaks is where the format puts one."""
        is_under_fence = self.line.follows_fence and line_breaks.count("\n") < 2
        return self.line.at_column_zero() and not (is_under_fence or self.has_only_drafts())
