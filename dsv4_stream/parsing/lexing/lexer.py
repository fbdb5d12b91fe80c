"""Text in any pieces to plain text and whole tags. It knows no state of the machine."""

from __future__ import annotations

import re
from typing import Final, final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.dialects import DSML
from dsv4_stream.parsing.lexing.tags import (
    BARS,
    CONTROL_TAGS,
    LITERAL_TAGS,
    MARKER,
    UNMARKED_WORDS,
    WIDEST_GAP,
    Kind,
    Tag,
    read_tag,
)

# Each choice begins with a plain character, which lets a search pass over HTML quickly.
_WORDS: Final = "|".join(rf"{word}\b" for word in UNMARKED_WORDS)
_HEADS: Final = "|".join(
    [
        f"[ {BARS}][ {BARS}]{{0,7}}DSML",
        f"DSML {{0,{WIDEST_GAP}}}[{BARS}]",
        _WORDS,
        f"r:(?:{_WORDS})",
        f" (?:r:)?(?:{_WORDS})",
    ]
)
_LITERALS: Final = "|".join(re.escape(text[1:-1]) + "(?=>)" for text in LITERAL_TAGS)
# A tag ends at its `>`, and never holds a line break or a second `<`.
_TAG: Final = re.compile(rf"<(?:{_LITERALS}|{_HEADS}|/(?:{_HEADS}))[^<>\r\n]*>?")
_MARKED: Final = re.compile(f"</?{MARKER}")


def _list_beginnings() -> frozenset[str]:
    """Every text that is too short to match `_TAG` for sure, but may grow to."""
    gaps = [" " * width for width in range(WIDEST_GAP + 1)]
    bars = [bar + gap for bar in BARS for gap in gaps]
    markers = [
        f"{gap}{first}{second}DSM" for gap in gaps for first in bars for second in ["", *bars]
    ]
    markers += [f"{before}DSML{after}" for before in gaps for after in gaps]
    words = [prefix + word for prefix in ("", " ", "r:", " r:") for word in UNMARKED_WORDS]
    longest = [bracket + head for bracket in ("<", "</") for head in markers + words]
    longest += [literal[:-1] for literal in LITERAL_TAGS]
    return frozenset(text[: end + 1] for text in longest for end in range(len(text)))


_BEGINNINGS: Final = _list_beginnings()
# What is held as a well-formed tag begins, and whether it is a tag for sure by then.
_USUAL_BEGINNINGS: Final = {
    lead + start: start.endswith(DSML)
    for lead in ("", "\n", "\n\n")
    for start in ("", "<", "</", "<" + DSML, "</" + DSML)
}
# What ends a well-formed tag, as the tag's part and the line breaks that lead the next one.
_USUAL_ENDINGS: Final = {
    end + lead: (end, lead) for end in (">", '">') for lead in ("", "\n", "\n\n")
}
_ENDS_OF_A_TURN: Final = (Kind.INVOKE_END, Kind.WRAPPER_END, Kind.THINK_END, Kind.EOS)


@final
@mypyc_attr(serializable=True)
class Lexer:
    """Appends lexemes to a list, holding back whatever may still become part of a tag."""

    def __init__(self, lexemes: list[str | Tag], tag_limit: int) -> None:
        self.offset = 0  # characters received
        self.held = ""
        self.has_listed = False  # for the caller to reset
        # Off while reading ordinary token ids: there, a spelt `</think>` is only text.
        self.reads_control_tags = True
        self._lexemes = lexemes
        self._tag_limit = tag_limit
        self._inside_tag = False
        self._last_tag: Tag | None = None

    def feed(self, text: str) -> str:
        """List each tag that `text` completes, and the text before it.

        Return the plain text after the last tag, which the caller may list or use.
        """
        self.offset += len(text)
        joined = self.held + text
        if self._inside_tag:
            if len(joined) < self._tag_limit:
                if ">" not in text and "<" not in text and text.isprintable():
                    self.held = joined
                    return ""
                if text in _USUAL_ENDINGS and self._end_tag(text):
                    return ""
            self._inside_tag = False
        elif joined in _USUAL_BEGINNINGS:
            self.held = joined
            self._inside_tag = _USUAL_BEGINNINGS[joined]
            return ""
        done, end = 0, len(joined)
        if "<" in joined:
            first, last = joined.find("<"), joined.rfind("<")
            if joined[last:] in _BEGINNINGS:
                end = last
            if first < last or (first < end and joined[first : first + 4] in _BEGINNINGS):
                done, end = self._list_tags(joined, first, end, False)
        if end > done and joined[end - 1] in "\r\n":
            end = _lead_start(joined, done, end)
        self.held = joined[end:]
        return joined[done:end]

    def stop(self) -> None:
        """End the input where the model chose to: an unfinished tag only lacks its `>`."""
        text = self.held
        if text.strip("\r\n"):
            done, end = self._list_tags(text, text.find("<"), len(text), True)
            self.held = ""
            if end > done:
                self._lexemes.append(text[done:end])
        self._end_with(Kind.STOP)

    def cut(self) -> None:
        """End the input where it was cut off: nothing can be said of an unfinished tag."""
        self._end_with(Kind.CUT)

    def looks_finished(self) -> bool:
        """Whether the input ends as a turn with calls can end."""
        tag = self._last_tag
        if tag is None or self.held.strip() or tag.end + len(self.held) != self.offset:
            return False
        return tag.self_closing or tag.kind in _ENDS_OF_A_TURN

    def _end_tag(self, ending: str) -> bool:
        """List the tag that was held, which spares a search for it. False if it is none."""
        end, next_lead = _USUAL_ENDINGS[ending]
        lead, bracket, rest = self.held.partition("<")
        tag = read_tag(f"{bracket}{rest}{end}", False)
        if tag is None:
            return False
        self._list(tag, lead, self.offset - len(next_lead))
        self._inside_tag = False
        self.held = next_lead
        return True

    def _list(self, tag: Tag, lead: str, end: int) -> None:
        tag.lead = lead
        tag.end = end
        tag.offset = offset = end - len(tag.text)
        tag.start = offset - len(lead)
        self._lexemes.append(tag)
        self._last_tag = tag
        self.has_listed = True

    def _list_tags(self, text: str, position: int, limit: int, final: bool) -> tuple[int, int]:
        """List the tags in `text[position:limit]`. Return the span of the plain text left."""
        done = 0
        while position >= 0:
            match = _TAG.search(text, position, limit)
            if match is None:
                break
            start, end = match.span()
            found = text[start:end]
            overlong = end - start >= self._tag_limit and not self._fits(found)
            if end == len(text) and not (final or overlong or found.endswith(">")):
                self._inside_tag = True
                return done, start
            tag = read_tag(found[: self._tag_limit] if overlong else found, overlong)
            if tag is not None and (self.reads_control_tags or found not in CONTROL_TAGS):
                lead_start = _lead_start(text, done, start)
                if lead_start > done:
                    self._lexemes.append(text[done:lead_start])
                done = start + len(tag.text)
                self._list(tag, text[lead_start:start], self.offset - len(text) + done)
            position = text.find("<", end)
        return done, limit

    def _fits(self, found: str) -> bool:
        return found in LITERAL_TAGS or (len(found) == self._tag_limit and found.endswith(">"))

    def _end_with(self, kind: Kind) -> None:
        fragment = self.held.lstrip("\r\n")
        tag = Tag(kind, fragment, "")
        tag.marked = fragment != "" and _MARKED.match(fragment) is not None
        self._list(tag, self.held.removesuffix(fragment), self.offset)
        self.held = ""


def _lead_start(text: str, floor: int, end: int) -> int:
    """Where the two line breaks before `end` begin, or as much of them as there is."""
    last = text[end - 1] if end > floor else ""
    if last != "\n":
        # Only at the end of the input can a `\r` be half a line break.
        return _skip_break(text, floor, end - 1) if last == "\r" and end == len(text) else end
    before = text[end - 2] if end - 1 > floor else ""
    if before == "\n":
        return end - 2  # the format's own blank line: a `\r` before it is text
    if before != "\r":
        return end - 1
    return _skip_break(text, floor, end - 2)


def _skip_break(text: str, floor: int, end: int) -> int:
    if end == floor or text[end - 1] != "\n":
        return end
    return end - 2 if end - 2 >= floor and text[end - 2] == "\r" else end - 1
