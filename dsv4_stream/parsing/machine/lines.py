"""Where prose stands in its line, and whether it is inside Markdown code."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._support.mypyc import mypyc_attr

# How far a line has got. A run is of backticks or tildes, and may be a fence.
_COLUMN_ZERO: Final = 0
_INDENT: Final = 1
_BULLET: Final = 2
_IN_RUN: Final = 3
_AFTER_RUN: Final = 4
_TEXT: Final = 5

_SHORTEST_FENCE: Final = 3
_IN_A_BULLET: Final = "-+*0123456789.) \t"  # a fence may open on the first line of a list item


@final
@mypyc_attr(serializable=True, acyclic=True)
class Line:
    """Sees prose only. Fences open and close as in CommonMark, at any indent."""

    def __init__(self) -> None:
        self._phase = _COLUMN_ZERO
        self._backticks = 0
        self._run_character = ""
        self._run_length = 0
        self._fence_character = ""
        self._fence_length = 0

    def copy(self) -> Line:
        twin: Line = Line()
        twin._phase, twin._backticks = self._phase, self._backticks
        twin._run_character, twin._run_length = self._run_character, self._run_length
        twin._fence_character, twin._fence_length = self._fence_character, self._fence_length
        return twin

    def at_column_zero(self) -> bool:
        return self._phase == _COLUMN_ZERO

    def is_blank(self) -> bool:
        return self._phase <= _INDENT

    def is_under_way(self) -> bool:
        """Whether only a backtick or a line break can change anything."""
        return self._phase == _TEXT

    def in_fence(self) -> bool:
        return self._fence_length > 0 or self._opens_fence()

    def in_code(self) -> bool:
        return self._backticks % 2 == 1 or self.in_fence()

    def see(self, text: str) -> None:
        if "\n" not in text:
            self._extend(text)
            return
        if self._run_length or "`" in text or "~" in text:
            for line in text.split("\n")[:-1]:
                self._extend(line)
                self._end_line()
        else:
            self._end_line()  # none of the lines that end here can be a fence
        self._extend(text[text.rfind("\n") + 1 :])

    def _extend(self, text: str) -> None:
        if "`" in text:
            self._backticks += text.count("`")
        if self._phase == _TEXT or not text:
            return
        if text[0].isalpha():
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

    def _skip_margin(self, text: str) -> str:
        """Pass the indent and any bullet. Return what is left, if it may be a fence."""
        if self._phase <= _INDENT:
            text = text.lstrip()
            self._phase = _INDENT
        if text and self._fence_length == 0:
            text = text.lstrip(_IN_A_BULLET)
            self._phase = _BULLET
        if not text:
            return ""
        if text[0] not in "`~":
            self._phase = _TEXT
            return ""
        self._phase = _IN_RUN
        self._run_character = text[0]
        return text

    def _opens_fence(self) -> bool:
        # More backticks after a run of them make a code span: ```like this```.
        return self._run_length >= _SHORTEST_FENCE and (
            self._run_character == "~" or self._backticks == self._run_length
        )

    def _end_line(self) -> None:
        if self._run_length:
            self._end_run()
        self._phase = _COLUMN_ZERO
        self._backticks = 0

    def _end_run(self) -> None:
        if self._fence_length == 0:
            if self._opens_fence():
                self._fence_character = self._run_character
                self._fence_length = self._run_length
        elif (
            self._run_length >= self._fence_length
            and self._run_character == self._fence_character
            and self._phase != _TEXT
        ):
            self._fence_length = 0
        self._run_length = 0
