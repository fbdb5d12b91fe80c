"""Text in any pieces to plain text and whole tags. It knows no state of the machine."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream._support.characters import Characters
from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.lexing import heads
from dsv4_stream.parsing.lexing.heads import START_LENGTH, STARTS
from dsv4_stream.parsing.lexing.reading import read_tag
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.lexing.tracks import (
    BEGINNINGS,
    LONGEST_TRACK,
    OFF_TRACK,
    START,
    Step,
)
from dsv4_stream.parsing.lexing.words import CONTROL_TAGS, LITERAL_TAGS

_ENDS_OF_A_NAME: Final = Characters('"<>\r\n')
_THINK_END: Final = Kind.THINK_END  # before Python 3.12, a member of an enum is slow to find
_ENDS_OF_A_TURN: Final = (Kind.INVOKE_END, Kind.WRAPPER_END, Kind.THINK_END, Kind.EOS)


@final
@mypyc_attr(serializable=True)
class Lexer:
    """Appends lexemes to a list, holding back whatever may still become part of a tag."""

    def __init__(
        self, lexemes: list[str | Tag], tag_limit: int, strict: bool, takes_shortcuts: bool = True
    ) -> None:
        self.offset = 0  # characters received
        self.last_text = ""  # the latest that was passed on
        self.has_listed = False  # for the caller to reset
        # Off while reading ordinary token ids: there, a spelt `</think>` is only text.
        self.reads_control_tags = True
        self._lexemes = lexemes
        self._tag_limit = tag_limit
        self._reads_wrecks = not strict
        self._last_tag: Tag | None = None
        # What is held back is `_held`, and then the text of `step`.
        self._held = ""
        self._follows_tracks = takes_shortcuts and tag_limit > 2 * LONGEST_TRACK
        self.step = START if self._follows_tracks else OFF_TRACK
        self._head: Step | None = None  # of the opener whose name or tail is under way
        self._inside_tag = False

    def copy(self, lexemes: list[str | Tag]) -> Lexer:
        twin: Lexer = Lexer(lexemes, self._tag_limit, not self._reads_wrecks, self._follows_tracks)
        twin.offset, twin.last_text, twin.has_listed = self.offset, self.last_text, self.has_listed
        twin._held, twin.step, twin._head = self._held, self.step, self._head
        twin._inside_tag, twin._last_tag = self._inside_tag, self._last_tag
        return twin

    def held(self) -> str:
        return self._held + self.step.text

    def feed(self, text: str) -> str:
        """List each tag that `text` completes, and the text before it.

        Return the plain text after the last tag, which the caller may list or use.
        """
        self.offset += len(text)
        step = self.step.next.get(text)
        if step is None:
            if self.step.is_beginning and len(text) <= LONGEST_TRACK:
                return self._skim(text)
            return "" if self._head is not None and self._extends_name(text) else self._read(text)
        model, then = step.model, step.then
        if model is None or then is None:
            self.step = step
        elif step.awaits_name:
            self._held, self._head, self.step = step.text, step, then
        elif not self.reads_control_tags and model.kind is _THINK_END:
            return self._read(text)
        else:
            self._list_followed(step, model, self.offset - len(then.text))
            self.step = then
        return ""

    def _skim(self, text: str) -> str:
        """Code is full of line breaks and `<`s that begin no tag. Pass them on without a search."""
        step = then = self.step
        if COMPILED:
            for index in range(len(text)):
                code = ord(text[index])
                then = then.after[code if code < 128 else ord("?")]
        else:
            for code in text.encode("ascii", "replace"):
                then = then.after[code]
        if then is OFF_TRACK or "｜" in text:
            return self._read(text)
        if step is not START:
            text = step.text + text
        if then is not START:
            text = text[: len(text) - len(then.text)]
        self.step = then
        if text:
            self.last_text = text
        return text

    def _extends_name(self, text: str) -> bool:
        is_long = len(self._held) + len(text) + LONGEST_TRACK >= self._tag_limit
        may_end = _ENDS_OF_A_NAME.may_be_in(text) if COMPILED else not text.isidentifier()
        if self.step.text or is_long or may_end:
            return False
        self._held += text
        return True

    def _list_followed(self, last: Step, model: Tag, end: int) -> None:
        head = self._head
        if head is None or head.model is None:
            tag = Tag(model.kind, last.text, model.spelling)
            tag.marked = model.spelling != ""
            self._list(tag, last.lead, end)
            return
        tag = Tag(model.kind, self._held[len(head.lead) :] + last.text, head.model.spelling)
        tag.name, tag.string = self._held[len(head.text) :], model.string
        self._list(tag, head.lead, end)
        self._held, self._head = "", None

    def _read(self, text: str) -> str:
        """The general rules."""
        joined, self._head = self._held + self.step.text + text, None
        if self._inside_tag:
            is_short = len(joined) < self._tag_limit
            if is_short and ">" not in text and "<" not in text and text.isprintable():
                self._held = joined
                return ""
            self._inside_tag = False
        done, end = 0, len(joined)
        last = joined.rfind("<") if "<" in joined else -1
        if "｜" in joined or (
            last >= 0 and end >= START_LENGTH and heads.next_start(joined, 0) >= 0
        ):
            limit = heads.start_of_growing_head(joined, self._reads_wrecks)
            done, end = self._list_tags(joined, limit, False)
        elif last >= 0 and end - last < START_LENGTH and joined[last:] in STARTS:
            end = last
        if end > done and (joined[end - 1] == "\n" or joined[end - 1] == "\r"):
            end = _lead_start(joined, done, end)
        held = "" if end == len(joined) else joined[end:]
        step = BEGINNINGS.get(held) if held else START
        if step is None or not self._follows_tracks:
            self._held, self.step = held, OFF_TRACK
        else:
            self._held, self.step = "", step
        if end > done:
            self.last_text = joined if end - done == len(joined) else joined[done:end]
            return self.last_text
        return ""

    def _take_held(self) -> str:
        held = self.held()
        self._held, self.step, self._head, self._inside_tag = "", OFF_TRACK, None, False
        return held

    def stop(self) -> None:
        """End the input where the model chose to: an unfinished tag only lacks its `>`."""
        text = self._take_held()
        if text.strip("\r\n"):
            done, end = self._list_tags(text, len(text), True)
            if end > done:
                self._lexemes.append(text[done:end])
            text = ""
        self._end_with(Kind.STOP, text)

    def cut(self) -> None:
        """End the input where it was cut off: nothing can be said of an unfinished tag."""
        self._end_with(Kind.CUT, self._take_held())

    def looks_finished(self) -> bool:
        """Whether the input ends as a turn with calls can end."""
        tag, held = self._last_tag, self.held()
        if tag is None or held.strip() or tag.end + len(held) != self.offset:
            return False
        return tag.self_closing or tag.kind in _ENDS_OF_A_TURN

    def _list(self, tag: Tag, lead: str, end: int) -> None:
        tag.lead = lead
        tag.end = end
        tag.offset = offset = end - len(tag.text)
        tag.start = offset - len(lead)
        if tag.kind is _THINK_END:
            tag.glued = not lead and not self.last_text[-1:].isspace()
        self._lexemes.append(tag)
        self._last_tag = tag
        self.has_listed = True

    def _list_tags(self, text: str, limit: int, final: bool) -> tuple[int, int]:
        """List the tags that start before `limit`. Return the span of the plain text left."""
        pattern = heads.TAG_OR_SPLIT_TAG if self._reads_wrecks else heads.TAG
        done = position = 0
        while 0 <= (start := heads.next_start(text, position)) < limit:
            match = pattern.match(text, start)
            if match is None:
                position = start + 1
                continue
            position = match.end()
            if start - done >= len(DSML):
                done = self._list_headless(text, done, start)
            found = text[start:position]
            overlong = position - start >= self._tag_limit and not self._fits(found)
            if position == len(text) and not (final or overlong or found.endswith(">")):
                self._inside_tag = True
                return done, start
            tag = read_tag(found[: self._tag_limit] if overlong else found, overlong)
            if tag is not None and (tag.marked or self._heeds(tag)):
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
        end = start + len(tag.text)
        self._list(tag, text[lead_start:start], self.offset - len(text) + end)
        return end

    def _fits(self, found: str) -> bool:
        return found in LITERAL_TAGS or (len(found) == self._tag_limit and found.endswith(">"))

    def _end_with(self, kind: Kind, held: str) -> None:
        fragment = held.lstrip("\r\n")
        tag = Tag(kind, fragment, "")
        tag.marked = fragment != "" and heads.MARKED.match(fragment) is not None
        self._list(tag, held.removesuffix(fragment), self.offset)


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
