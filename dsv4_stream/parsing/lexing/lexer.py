"""Text in any pieces to plain text and whole tags.

Each state of the machine names one of the `read_` methods. A method gives the next lexeme, or
None if that depends on text still to come. It never gives anything back to be read again.
"""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._support.characters import Characters
from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.format.dialects import ASSISTANT, BOS, DSML, EOS, THINK
from dsv4_stream.format.markup import PROSE_TAG
from dsv4_stream.format.tags import INVOKE_TAIL, JSON_TAIL, STRING_TAIL
from dsv4_stream.parsing.lexing.tags import (
    BY_WRAPPER,
    CONTROL_KINDS,
    UNEXPECTED,
    Spelling,
    Tag,
    TagKind,
)

_KINDS: Final = {**CONTROL_KINDS, **dict.fromkeys(BY_WRAPPER, TagKind.WRAPPER)}
_LONGEST_USUAL_TAG: Final = max(map(len, _KINDS))
_USUAL_STARTS: Final = frozenset([tag[:end] for tag in _KINDS for end in range(1, len(tag))])
_NOT_IN_A_NAME: Final = Characters('"<\r\n')
_INVOKE: Final = TagKind.INVOKE  # before Python 3.12, a member of an enum is slow to find
_PARAMETER: Final = TagKind.PARAMETER


@final
@mypyc_attr(serializable=True)
class Lexer:
    def __init__(self, spelling: Spelling, max_tag: int) -> None:
        self.spelling = spelling  # of the block being read
        self.max_tag = max_tag
        self.received = 0
        self.text = ""  # between two feeds, just what is held back
        self.position = 0
        self.is_last = False  # no more text will come, so nothing in prose is waited for
        self.is_hosted = self.only_calls = False  # see `StreamParser.hosted`
        self._bracket = -1  # of the next `<`, so that no stretch is searched twice

    def copy(self) -> Lexer:
        twin: Lexer = Lexer(self.spelling, self.max_tag)
        twin.received, twin.text = self.received, self.text
        twin.is_hosted, twin.only_calls = self.is_hosted, self.only_calls
        return twin

    def add(self, text: str) -> None:
        self.received += len(text)
        self.text += text
        self._bracket = -1

    def offset(self) -> int:
        """Where in the turn the next lexeme begins."""
        return self.received - len(self.text) + self.position

    def forget_what_was_read(self) -> None:
        if self.position:
            self.text, self.position = self.text[self.position :], 0

    def read_all(self) -> str:
        return self._text_to(len(self.text))

    def read_echo(self) -> Tag | None:
        """What a prompt ends in, which some models write again."""
        return self._read_one_of((THINK, BOS, ASSISTANT))

    def read_eos(self) -> Tag | None:
        is_blank_to_the_end = self.is_last and self.text[self.position :] in "\n\n"
        return None if is_blank_to_the_end else self._read_one_of((EOS,))

    def read_prose(self) -> str | Tag | None:
        """Text, or anything that may be a tag, with up to two line breaks before it."""
        text, position = self.text, self.position
        start = end = self._next_start(position)
        while start < len(text):
            end = self._end_of_tag(start)
            if end != start:
                break
            start = end = self._next_start(start + 1)
        is_text_to_the_end = start == len(text) and self.is_last
        cut = start if is_text_to_the_end else start_of_line_breaks(text, position, start)
        if cut > position:
            return self._text_to(cut)
        if end <= start:
            return None
        self.position, found = end, text[start:end]
        return Tag(_KINDS.get(found, TagKind.MARKUP), found, text[cut:start])

    def read_held(self) -> str | None:
        """Text in which no tag matters any more. One that is under way stays, to be seen whole."""
        text, position = self.text, self.position
        start = max(position, len(text) - 2 * _LONGEST_USUAL_TAG, text.rfind(">") + 1)
        bracket, bar = text.find("<", start), text.find("｜", start)
        end = max(bracket, bar) if bracket < 0 or bar < 0 else min(bracket, bar)
        end = len(text) if end < 0 or self.is_last else end
        return self._text_to(end) if end > position else None

    def read_tag(self) -> Tag | None:
        """The next tag of a block, if it and the line break before it are just as they must be."""
        text, start, spelling = self.text, self.position, self.spelling
        end = text.find(">", start, start + self.max_tag + 1) + 1
        if not end:
            return UNEXPECTED if len(text) - start > self.max_tag else None
        source = text[start:end]
        if source.endswith(STRING_TAIL):
            tag = _opener(_PARAMETER, source, spelling.parameter_head, STRING_TAIL, True)
        elif source.endswith(JSON_TAIL):
            tag = _opener(_PARAMETER, source, spelling.parameter_head, JSON_TAIL, False)
        elif source.endswith(INVOKE_TAIL):
            tag = _opener(_INVOKE, source, spelling.invoke_head, INVOKE_TAIL, False)
        else:
            tag = _closer(source, spelling)
        self.position += len(tag.text)
        return tag

    def read_value(self) -> str | Tag | None:
        """Text, the value's closer, or any other marker."""
        text, position, closer = self.text, self.position, self.spelling.parameter_end
        ahead = text[position : position + len(closer.text)]
        if ahead == closer.text:
            self.position += len(ahead)
            return closer
        marker = _find_marker(text, position)
        start, end = start_of_bracket(text, position, marker), marker + len(DSML)
        if start > position:
            return self._text_to(start)
        if end > len(text) or closer.text.startswith(ahead):
            return None
        return Tag(TagKind.MARKUP, self._text_to(end))

    def _text_to(self, end: int) -> str:
        start, self.position = self.position, end
        return self.text[start:end]

    def _read_one_of(self, tags: tuple[str, ...]) -> Tag | None:
        text, start = self.text, self.position
        while start < len(text) and start < self.position + 2 and text[start] == "\n":
            start += 1
        if start < len(text) and text[start] != "<":
            return UNEXPECTED
        for tag in tags:
            if text.startswith(tag, start):
                line_breaks = self._text_to(start)
                return Tag(_KINDS[tag], self._text_to(start + len(tag)), line_breaks)
            if not self.is_last and tag.startswith(text[start : start + len(tag)]):
                return None
        return UNEXPECTED

    def _next_start(self, position: int) -> int:
        text = self.text
        if self._bracket < position:
            found = text.find("<", position)
            self._bracket = len(text) if found < 0 else found
        bar = text.find("｜", position, self._bracket)
        return self._bracket if bar < 0 else bar

    def _end_of_tag(self, start: int) -> int:
        """Where the tag at `start` ends; `start` if there is none, -1 if that is not yet clear."""
        text = self.text
        ahead = text[start : start + _LONGEST_USUAL_TAG]
        if ahead in _USUAL_STARTS and not self.is_last:
            return -1
        usual = ahead[: ahead.find(">") + 1]
        if self.is_hosted and (usual == EOS or (self.only_calls and usual in CONTROL_KINDS)):
            if self.only_calls or start + len(usual) < len(text):
                return start
            if not self.is_last:
                return -1
        if usual in _KINDS:
            return start + len(usual)
        limit = start + max(self.max_tag, 2 * _LONGEST_USUAL_TAG)
        may_grow = len(text) < limit and not self.is_last
        found = PROSE_TAG.match(text, start, limit, partial=may_grow)
        if found is None:
            return start
        end = found.end()
        is_open = found.partial or (may_grow and end == len(text) and not text.endswith(">"))
        return -1 if is_open else end


def start_of_line_breaks(text: str, floor: int, end: int) -> int:
    """Where the two line breaks before `end` begin, or as much of them as there is."""
    if end == floor:
        return end
    if text[end - 1] == "\r" and end == len(text):  # it may be half a line break
        return _start_of_break(text, floor, end - 1)
    if end - floor >= 2 and text[end - 1] == "\n" and text[end - 2] == "\n":
        return end - 2  # the format's own blank line: a `\r` before it is text
    return _start_of_break(text, floor, _start_of_break(text, floor, end))


def start_of_bracket(text: str, floor: int, end: int) -> int:
    """Where the `<` or `</` just before `end` begins, or else `end`."""
    start = end - 1 if end > floor and text[end - 1] == "/" else end
    return start - 1 if start > floor and text[start - 1] == "<" else end


def _start_of_break(text: str, floor: int, end: int) -> int:
    if end == floor or text[end - 1] != "\n":
        return end
    return end - 2 if end - floor >= 2 and text[end - 2] == "\r" else end - 1


def _find_marker(text: str, position: int) -> int:
    """Where the next marker begins, or the part of one that `text` ends in, or else its end."""
    bar = text.find("｜", position)  # one character is far quicker to find than six
    while bar >= 0:
        if DSML.startswith(text[bar : bar + len(DSML)]):
            return bar
        bar = text.find("｜", bar + 1)
    return len(text)


def _opener(kind: TagKind, source: str, head: str, tail: str, is_string: bool) -> Tag:
    name = source[len(head) : len(source) - len(tail)]
    if not name or not source.startswith(head) or _NOT_IN_A_NAME.is_in(name):
        return UNEXPECTED
    return Tag(kind, source, "", name, is_string)


def _closer(source: str, spelling: Spelling) -> Tag:
    if source == spelling.invoke_end.text:
        return spelling.invoke_end
    if source == spelling.wrapper_end.text:
        return spelling.wrapper_end
    return spelling.empty_invoke_end if source == spelling.empty_invoke_end.text else UNEXPECTED
