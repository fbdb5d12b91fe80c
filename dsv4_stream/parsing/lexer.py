"""Text in any pieces to plain text and whole tags. It knows no state of the machine."""

from __future__ import annotations

import re
from typing import Final, final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.dialects import DSML
from dsv4_stream.parsing.tags import (
    BAR,
    CONTROL_TAGS,
    GAP,
    LITERAL_TAGS,
    MARKER,
    UNMARKED_WORDS,
    Kind,
    Tag,
    read_tag,
)

# A tag ends at its `>`, and never holds a line break or a second `<`.
_TAG: Final = re.compile(
    "<(?:"
    + "|".join(re.escape(text[1:]) for text in LITERAL_TAGS)
    + rf"|/?(?:{MARKER}| ?(?:r:)?(?:{'|'.join(UNMARKED_WORDS)})\b)[^<>\r\n]*>?)"
)
_MARKED: Final = re.compile(f"</?{MARKER}")

# What may yet grow into a match of `_TAG`: a list for the words, a pattern for the marker.
_WORDS: Final = [
    f"<{slash}{space}{prefix}{word}"
    for slash in ("", "/")
    for space in ("", " ")
    for prefix in ("", "r:")
    for word in UNMARKED_WORDS
]
_BEGINNINGS: Final = frozenset(
    text[:length]
    for text in [*_WORDS, *[literal[:-1] for literal in LITERAL_TAGS], "</" + DSML[0]]
    for length in range(1, len(text) + 1)
)
_MARKER_BEGINNING: Final = re.compile(f"</?{GAP}(?:(?:{BAR}{GAP}){{0,2}}(?:D|DS|DSM)?|DSML{GAP})")
_LONGEST_BEGINNING: Final = 32

_ENDS_OF_A_TURN: Final = (Kind.INVOKE_END, Kind.WRAPPER_END, Kind.THINK_END, Kind.EOS)


@final
@mypyc_attr(serializable=True)
class Lexer:
    """Appends lexemes to a list, holding back whatever may still become part of a tag."""

    def __init__(self, lexemes: list[str | Tag], tag_limit: int) -> None:
        self.offset = 0  # characters received
        self.held = ""
        # Off while reading ordinary token ids: there, a spelt `</think>` is only text.
        self.reads_control_tags = True
        self._lexemes = lexemes
        self._tag_limit = tag_limit
        self._inside_tag = False
        self._last_tag: Tag | None = None

    def feed(self, text: str) -> None:
        self.offset += len(text)
        if self._inside_tag and self._only_lengthens_tag(text):
            self.held += text
        else:
            self._scan(self.held + text, False)

    def stop(self) -> None:
        """End the input where the model chose to: an unfinished tag only lacks its `>`."""
        self._scan(self.held, True)
        self._end_with(Kind.STOP)

    def cut(self) -> None:
        """End the input where it was cut off: nothing can be said of an unfinished tag."""
        self._end_with(Kind.CUT)

    def looks_finished(self) -> bool:
        """Whether the input ends as a turn with calls can end."""
        tag = self._last_tag
        if tag is None or self.held.strip() or tag.end() + len(self.held) != self.offset:
            return False
        return tag.self_closing or tag.kind in _ENDS_OF_A_TURN

    def _only_lengthens_tag(self, text: str) -> bool:
        return (
            ">" not in text
            and "<" not in text
            and "\n" not in text
            and "\r" not in text
            and len(self.held) + len(text) < self._tag_limit
        )

    def _scan(self, text: str, final: bool) -> None:
        self._inside_tag = False
        done = 0  # the text before this is on the list
        hold_from = len(text)
        last_bracket = text.rfind("<")
        if last_bracket >= 0 and not final and _may_begin_tag(text, last_bracket):
            hold_from = last_bracket
        position = text.find("<")
        while 0 <= position < hold_from:
            match = _TAG.search(text, position, hold_from)
            if match is None:
                break
            start, end = match.span()
            found = match.group()
            overlong = end - start >= self._tag_limit and not self._fits(found)
            if end == len(text) and not (final or overlong or found.endswith(">")):
                hold_from = start
                self._inside_tag = True
                break
            tag = read_tag(found[: self._tag_limit] if overlong else found, overlong)
            if tag is not None and (self.reads_control_tags or found not in CONTROL_TAGS):
                done = self._append(tag, text, done, start)
            position = text.find("<", end)
        hold_from = _lead_start(text, done, hold_from)
        if hold_from > done:
            self._lexemes.append(text[done:hold_from])
        self.held = text[hold_from:]

    def _fits(self, found: str) -> bool:
        return found in LITERAL_TAGS or (len(found) == self._tag_limit and found.endswith(">"))

    def _append(self, tag: Tag, text: str, done: int, start: int) -> int:
        """List `tag`, found at `start`, and the text before it. Return where the tag ends."""
        lead_start = _lead_start(text, done, start)
        if lead_start > done:
            self._lexemes.append(text[done:lead_start])
        tag.lead = text[lead_start:start]
        tag.offset = self.offset - len(text) + start
        self._lexemes.append(tag)
        self._last_tag = tag
        return start + len(tag.text)

    def _end_with(self, kind: Kind) -> None:
        fragment = self.held.lstrip("\r\n")
        tag = Tag(kind, fragment, "")
        tag.marked = _MARKED.match(fragment) is not None
        tag.lead = self.held.removesuffix(fragment)
        tag.offset = self.offset - len(fragment)
        self._lexemes.append(tag)
        self.held = ""


def _may_begin_tag(text: str, start: int) -> bool:
    """Whether `text[start:]` is too short to tell if it begins a tag."""
    if len(text) - start > _LONGEST_BEGINNING:
        return False
    tail = text[start:]
    return tail in _BEGINNINGS or _MARKER_BEGINNING.fullmatch(tail) is not None


def _lead_start(text: str, floor: int, end: int) -> int:
    """Where the two line breaks before `end` begin, or as much of them as there is."""
    if end == floor or text[end - 1] not in "\r\n":
        return end
    if text[end - 1] == "\r":
        # Only at the end of the input can this be half a line break.
        return _skip_break(text, floor, end - 1) if end == len(text) else end
    if end - 2 >= floor and text[end - 2] == "\n":
        return end - 2  # the format's own blank line: a `\r` before it is text
    return _skip_break(text, floor, _skip_break(text, floor, end))


def _skip_break(text: str, floor: int, end: int) -> int:
    if end == floor or text[end - 1] != "\n":
        return end
    return end - 2 if end - 2 >= floor and text[end - 2] == "\r" else end - 1
