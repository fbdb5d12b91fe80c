"""Where prose stands in its section and its line, and whether that is inside Markdown code."""

from __future__ import annotations

import re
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
_LANGUAGE: Final = re.compile(r"[A-Za-z0-9+#-]{0,16}\s*")  # all that may follow a fence's opener
_ENOUGH_OF_SPAN: Final = 24  # characters, to tell a language's name from a sentence
# Each opening mark, and its partner.
QUOTATION_MARKS: Final = dict(zip("\"'“‘「『([（【", "\"'”’」』)]）】", strict=True))


@final
@mypyc_attr(serializable=True, acyclic=True)
class Line:
    """Code is a fence, a span, a block quotation, or an indented block after a blank line."""

    def __init__(self) -> None:
        self._phase = _INDENT
        self._indent = 0
        self._may_be_indented_code = True
        self._is_quotation = False
        self._ticks = 0  # of the run of backticks under way
        self._span = 0  # of the run that opened a span
        self._span_text = ""  # how it begins
        self._run_character = ""
        self._run_length = 0
        self._fence_character = ""
        self._fence_length = 0
        self._is_mid_line_fence = False  # then its closer may be in mid-line too
        self._inner_fences = 0
        self.follows_fence = False  # the last line with text opened or closed one, or may have

    def copy(self) -> Line:
        twin: Line = Line()
        twin._phase, twin._indent = self._phase, self._indent
        twin._is_quotation = self._is_quotation
        twin._may_be_indented_code = self._may_be_indented_code
        twin._ticks, twin._span, twin._span_text = self._ticks, self._span, self._span_text
        twin._run_character, twin._run_length = self._run_character, self._run_length
        twin._fence_character, twin._fence_length = self._fence_character, self._fence_length
        twin._is_mid_line_fence = self._is_mid_line_fence
        twin._inner_fences, twin.follows_fence = self._inner_fences, self.follows_fence
        return twin

    def at_column_zero(self) -> bool:
        return self._phase == _INDENT and self._indent == 0

    def is_blank(self) -> bool:
        return self._phase == _INDENT

    def is_under_way(self) -> bool:
        """Whether only a backtick or a line break can change anything."""
        return self._phase == _TEXT and self._ticks == 0 and self._span < _SHORTEST_FENCE

    def in_span(self) -> bool:
        return self._span != self._ticks

    def in_fence(self) -> bool:
        return self._fence_length > 0 or self._opens_fence()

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
        if self._ticks or self._span >= _SHORTEST_FENCE or "`" in text:
            self._count_ticks(text)
        if self._phase == _TEXT or text[0].isalpha():
            self._phase = _TEXT
            return
        if self._phase < _IN_RUN:
            text = self._skip_margin(text)
        if self._phase == _IN_RUN:
            rest = text.lstrip(self._run_character)
            self._run_length += len(text) - len(rest)
            text = rest
        if text:
            self._phase = _AFTER_RUN if text.isspace() else _TEXT

    def _count_ticks(self, text: str) -> None:
        for index, between in enumerate(text.split("`")):
            self._ticks += 1 if index else 0
            if between and self._ticks:
                self._span_text = "`" if self._span else ""
                self._span = 0 if self._span == self._ticks else self._span or self._ticks
                self._ticks = 0
            if self._span >= _SHORTEST_FENCE:
                self._span_text = (self._span_text + between)[:_ENOUGH_OF_SPAN]

    def _skip_margin(self, text: str) -> str:
        """Pass the indent and any bullet. Return what is left, if it may be a fence."""
        if self._phase == _INDENT:
            words = text.lstrip()
            if len(words) < len(text):
                self._indent += len(text.removesuffix(words).replace("\t", " " * _CODE_INDENT))
            if not words:
                return ""
            text, self._is_quotation = words, words[0] == ">"
        self._phase = _BULLET
        if self._fence_length == 0:
            text = text.lstrip(_IN_A_BULLET)
        if text and text[0] in "`~":
            self._phase, self._run_character = _IN_RUN, text[0]
            return text
        if text:
            self._phase = _TEXT
        return ""

    def _is_indented_code(self) -> bool:
        return self._may_be_indented_code and self._indent >= _CODE_INDENT

    def _opens_fence(self) -> bool:
        if self._run_length < _SHORTEST_FENCE:
            return False
        if self._run_character == "`":
            return self.in_span()  # one that is closed on its line is no fence: ```like this```
        # Tildes also underline a heading, and the code in a traceback.
        is_underline = self._phase != _TEXT and self._run_length > _SHORTEST_FENCE
        return self._indent < _CODE_INDENT and not is_underline

    def _ends_in_opener(self) -> bool:
        """Markdown has no fence that opens in mid-line, but a model writes "So: ```xml"."""
        if self._is_quotation or self._is_indented_code():
            return False
        if self._span < _SHORTEST_FENCE:
            return self._span == 0 and self._ticks >= _SHORTEST_FENCE
        return self._ticks == 0 and _LANGUAGE.fullmatch(self._span_text) is not None

    def _end_line(self) -> None:
        self.follows_fence = self.follows_fence and self._phase == _INDENT
        if self._run_length or self._span != self._ticks:
            self._see_fence()
        self._may_be_indented_code = self.is_blank() or self._is_indented_code()
        self._phase, self._is_quotation = _INDENT, False
        self._indent = self._ticks = self._span = self._run_length = 0

    def _see_fence(self) -> None:
        self.follows_fence = max(self._span, self._ticks, self._run_length) >= _SHORTEST_FENCE
        if self._fence_length > 0:
            self._see_fence_in_fence()
        elif self._opens_fence():
            self._fence_character, self._fence_length = self._run_character, self._run_length
            self._is_mid_line_fence = False
        elif self._ends_in_opener():
            self._fence_character, self._fence_length = "`", self._span or self._ticks
            self._is_mid_line_fence = True

    def _see_fence_in_fence(self) -> None:
        """Unlike Markdown, a model nests fences of one length, and names each one's language."""
        ends_in_closer = self._ticks >= self._fence_length and self._span == 0
        if ends_in_closer and self._is_mid_line_fence and self._inner_fences == 0:
            self._fence_length = 0
        elif self._run_length < self._fence_length or self._run_character != self._fence_character:
            # This may be a closer glued to the code. Then the next fence is no inner one.
            if ends_in_closer:
                self._inner_fences = max(self._inner_fences - 1, -1)
        elif self._phase == _TEXT:
            if self._opens_fence() and self._indent != 1:  # one space in, it is a line of a diff
                self._inner_fences += 1
        elif self._inner_fences > 0:
            self._inner_fences -= 1
        else:
            self._fence_length = self._inner_fences = 0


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
        self.has_fenced_block = False  # one that may be a call, if its fence was left open
        self.is_json = False  # a grammar holds it to JSON, so a tag can only be in a string

    def copy(self) -> Prose:
        twin = Prose(self.is_reasoning, self.line.copy())
        twin.last_text, twin.has_shown_opener = self.last_text, self.has_shown_opener
        twin.has_fenced_block, twin.is_json = self.has_fenced_block, self.is_json
        return twin

    def see(self, text: str) -> None:
        self.line.see(text)
        self.last_text = text

    def in_code(self) -> bool:
        return self.line.in_code() or (self.is_json and not self.line.is_blank())

    def in_sentence(self) -> bool:
        return self.last_text.endswith(" ") and not self.line.is_blank()

    def may_mention(self) -> bool:
        """Whether a tag here may be spoken of, if the right text follows it."""
        return self.in_sentence() or self.last_text[-1:] in QUOTATION_MARKS

    def quotes(self, tag: str) -> bool:
        """Whether a tag here is code. The sign before a bare marker is rather a damaged bracket."""
        return self.in_code() and (tag.startswith("<") or not self.last_text.endswith((">", "`")))

    def may_open_block(self, lead: str) -> bool:
        """Whether a wrapper after these line breaks is where the format puts one."""
        line = self.line
        may_be_code = line.in_fence() or (line.follows_fence and lead.count("\n") < 2)
        return line.at_column_zero() and not (self.is_reasoning or may_be_code)
