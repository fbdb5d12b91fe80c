"""Text in any pieces to plain text and whole tags. It knows no state of the machine."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.dialects import DSML
from dsv4_stream.parsing.lexing import heads
from dsv4_stream.parsing.lexing.heads import START_LENGTH, STARTS
from dsv4_stream.parsing.lexing.reading import read_tag
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.lexing.words import CONTROL_TAGS, LITERAL_TAGS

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

    def __init__(self, lexemes: list[str | Tag], tag_limit: int, strict: bool) -> None:
        self.offset = 0  # characters received
        self.held = ""
        self.last_text = ""  # the latest that was passed on
        self.has_listed = False  # for the caller to reset
        # Off while reading ordinary token ids: there, a spelt `</think>` is only text.
        self.reads_control_tags = True
        self._lexemes = lexemes
        self._tag_limit = tag_limit
        self._reads_wrecks = not strict
        self._inside_tag = False
        self._last_tag: Tag | None = None

    def copy(self, lexemes: list[str | Tag]) -> Lexer:
        twin: Lexer = Lexer(lexemes, self._tag_limit, not self._reads_wrecks)
        twin.offset, twin.held, twin.last_text = self.offset, self.held, self.last_text
        twin.has_listed = self.has_listed
        twin._inside_tag, twin._last_tag = self._inside_tag, self._last_tag
        return twin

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
        if "<" in joined or "｜" in joined:
            first = joined.find("<")
            if (
                "｜" in joined
                or first < joined.rfind("<")
                or (
                    len(joined) - first > START_LENGTH
                    and joined[first : first + START_LENGTH] in STARTS
                )
            ):
                limit = heads.start_of_growing_head(joined, self._reads_wrecks)
                done, end = self._list_tags(joined, limit, False)
            elif joined[first:] in STARTS:
                end = first
        if end > done and joined[end - 1] in "\r\n":
            end = _lead_start(joined, done, end)
        self.held = joined[end:]
        if end > done:
            self.last_text = joined[done:end]
            return self.last_text
        return ""

    def stop(self) -> None:
        """End the input where the model chose to: an unfinished tag only lacks its `>`."""
        text = self.held
        if text.strip("\r\n"):
            done, end = self._list_tags(text, len(text), True)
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
        if tag is None or not self._heeds(tag):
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

    def _list_tags(self, text: str, limit: int, final: bool) -> tuple[int, int]:
        """List the tags that start before `limit`. Return the span of the plain text left."""
        search = (heads.TAG_OR_SPLIT_TAG if self._reads_wrecks else heads.TAG).search
        done = position = 0
        while (match := search(text, position)) and match.start() < limit:
            start, position = match.span()
            done = self._list_headless(text, done, start)
            found = text[start:position]
            overlong = position - start >= self._tag_limit and not self._fits(found)
            if position == len(text) and not (final or overlong or found.endswith(">")):
                self._inside_tag = True
                return done, start
            tag = read_tag(found[: self._tag_limit] if overlong else found, overlong)
            if tag is not None and self._heeds(tag):
                done = self._list_after_text(tag, text, done, start)
        return self._list_headless(text, done, limit), max(done, limit)

    def _heeds(self, tag: Tag) -> bool:
        if tag.kind is Kind.FOREIGN:
            return self._reads_wrecks
        return self.reads_control_tags or tag.text not in CONTROL_TAGS

    def _list_headless(self, text: str, done: int, limit: int) -> int:
        if self._reads_wrecks and text.find(DSML, done, limit) >= 0:
            for match in heads.HEADLESS.finditer(text, done, limit + len(DSML) + 1):
                if match.end() <= limit:
                    tag = Tag(Kind.WRAPPER, match[0], match[0].removesuffix(">"))
                    tag.tidy = False
                    done = self._list_after_text(tag, text, done, match.start())
        return done

    def _list_after_text(self, tag: Tag, text: str, done: int, start: int) -> int:
        """List the text from `done` on, and the tag at `start`. Return where that ends."""
        lead_start = _lead_start(text, done, start)
        if lead_start > done:
            self.last_text = text[done:lead_start]
            self._lexemes.append(self.last_text)
        if tag.kind is Kind.THINK_END:
            tag.glued = lead_start == start and not self.last_text[-1:].isspace()
        end = start + len(tag.text)
        self._list(tag, text[lead_start:start], self.offset - len(text) + end)
        return end

    def _fits(self, found: str) -> bool:
        return found in LITERAL_TAGS or (len(found) == self._tag_limit and found.endswith(">"))

    def _end_with(self, kind: Kind) -> None:
        fragment = self.held.lstrip("\r\n")
        tag = Tag(kind, fragment, "")
        tag.marked = fragment != "" and heads.MARKED.match(fragment) is not None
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
