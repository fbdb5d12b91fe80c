"""Where a value ends if the turn has stopped and its true closer never came."""

from __future__ import annotations

import re
from collections import Counter
from typing import Final, final

from dsv4_stream.format.dialects import THINK_END, THINK_END_ALIAS
from dsv4_stream.parsing.lexing import debris
from dsv4_stream.parsing.lexing.nearest import LONGEST_WRECK
from dsv4_stream.parsing.lexing.reading import is_botched_closer
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.lexing.words import SPELLINGS
from dsv4_stream.parsing.machine.parts import Survey
from dsv4_stream.parsing.machine.turn import Turn

# A backtick that is glued to the text before it, or one of a fence, opens no span.
_OPEN_SPAN: Final = re.compile(r"""(?:\A|[\s(\["'*_]|[^\x00-\x7f])``?[^`]*\Z""")
_BACKTICKS: Final = re.compile("`+")


def survey(turn: Turn) -> Survey:
    """Pair the tags from the stop back to the open value, so that one rewind is enough."""
    tape = turn.tape
    found = Survey(tape.start)
    # Per spelling, for each closer not yet paired: is it, or a later one, followed by a tag?
    closers: dict[str, list[bool]] = {}
    of_any_spelling: list[bool] = []
    later_names: set[str] = set()
    tag_follows = True
    next_opener = -1  # the offset of the next tag, if that is an opener with a true closer
    for index in range(tape.index() - 1, turn.value.start - 1, -1):
        lexeme = tape.at(index)
        if isinstance(lexeme, str):
            if not lexeme.isspace():
                tag_follows, found.last_mention = False, max(found.last_mention, next_opener)
            continue
        unpaired = closers.setdefault(lexeme.spelling, [])
        if lexeme.kind is Kind.CLOSER:
            unpaired.append(tag_follows or (len(unpaired) > 0 and unpaired[-1]))
            if tag_follows or lexeme.spelling == turn.value.opener.spelling:
                of_any_spelling.append(tag_follows)
        elif is_botched_closer(lexeme) and not (unpaired and lexeme.kind is Kind.PARAMETER):
            found.botched.add(lexeme.offset)
            if tag_follows:
                of_any_spelling.append(True)
        elif lexeme.kind is Kind.PARAMETER:
            if unpaired and unpaired.pop():
                found.closed.add(lexeme.offset)
            if of_any_spelling and of_any_spelling.pop():
                found.partnered.add(lexeme.offset)
            if lexeme.name in later_names:
                found.reopened.add(lexeme.offset)
            later_names.add(lexeme.name)
        elif tag_follows and lexeme.kind in (Kind.INVOKE_END, Kind.INVOKE):
            later_names.clear()
        tag_follows, next_opener = True, lexeme.offset if lexeme.offset in found.closed else -1
    if of_any_spelling and of_any_spelling.pop():
        found.partnered.add(turn.value.opener.offset)
    return found


@final
class Search:
    """Reads a value from its start for the first fallback point, or up to the stop."""

    def __init__(self, turn: Turn) -> None:
        self.index = turn.value.start
        self.is_unsure = False  # the value may as well end elsewhere
        self.quotes_call = False
        self.fresh_block = -1  # where the model began again, if that block ends the turn
        self._turn = turn
        self._opener = turn.value.opener
        self._quoted: list[Tag] = []  # the openers of quoted parameters that are open
        self._look_alikes: Counter[str] = Counter()  # open ones, by spelling
        self._in_block = False  # in an inner block, which runs to the first plain text
        self._block_depth = 0  # how many were open where it began
        self._block_is_closed = False
        self._has_passed_closer = False  # one spelt like its opener, in a code span

    def finds_end(self) -> bool:
        turn = self._turn
        while True:
            lexeme = turn.tape.at(self.index)
            if isinstance(lexeme, str):
                if len(self._quoted) <= self._block_depth and not lexeme.isspace():
                    self._in_block, self.fresh_block = False, -1
            elif lexeme.start >= turn.survey.stop:
                return False
            elif self._is_end(lexeme):
                if self._has_passed_closer and lexeme.kind is not Kind.CLOSER:
                    self.is_unsure = True
                return True
            self.index += 1

    def _is_end(self, tag: Tag) -> bool:
        self._follow_blocks(tag)
        following = self._turn.tape.tag_after(self.index)
        if tag.offset in self._turn.survey.botched:
            is_last = following is not None and not is_botched_closer(following)
            return is_last and not self._quoted and not self._starts_block(tag)
        if tag.kind is Kind.PARAMETER:
            return self._is_next_parameter(tag)
        if tag.is_closer():
            return self._is_closing(tag, following)
        if not tag.is_real():
            self._look_alikes[tag.spelling] += 1
        return False

    def _follow_blocks(self, tag: Tag) -> None:
        if self._block_is_closed and not self._quoted and tag.kind is not Kind.EOS:
            self._block_is_closed, self.fresh_block = False, -1
        if tag.kind is Kind.WRAPPER_END and not self._quoted and self.fresh_block >= 0:
            self._block_is_closed = True
        elif self._starts_block(tag):
            before = self._before(tag).rstrip()
            if self.fresh_block < 0 and before.endswith((THINK_END, THINK_END_ALIAS)):
                self.fresh_block, self._quoted, self._in_block = self.index, [], False
            if not self._in_block:
                self._block_depth = len(self._quoted)
            self._in_block = self.quotes_call = True

    def _starts_block(self, tag: Tag) -> bool:
        invoke = self._turn.tape.tag_after(self.index) if tag.kind is Kind.WRAPPER else tag
        return invoke is not None and invoke.kind is Kind.INVOKE and _is_real_opener(invoke)

    def _is_next_parameter(self, tag: Tag) -> bool:
        turn = self._turn
        if not self._in_block and tag.name not in ("", self._opener.name):
            if tag.marked and self._follows_wreck():
                return True
            if not self._quoted and turn.call.awaits(tag.name) and self._stands_apart(tag):
                return True
        if tag.is_real() or tag.spelling == self._opener.spelling:
            self._quoted.append(tag)
            if tag.offset not in turn.survey.partnered:
                self.fresh_block = -1  # abandoned in its turn
        else:
            self._look_alikes[tag.spelling] += 1
        return False

    def _stands_apart(self, opener: Tag) -> bool:
        """Whether an opener that the call awaits is more likely meant than mentioned."""
        turn = self._turn
        if self._before(opener).rstrip(" \t").endswith("\n"):
            return True
        if opener.spelling != self._opener.spelling or opener.offset in turn.survey.reopened:
            return False
        if not self._is_in_code_span(opener):
            return True
        # Two values with a backtick each look like a code span around the opener between them.
        if turn.call.requires(opener.name):
            turn.call.count_as_repaired()
        return False

    def _before(self, tag: Tag) -> str:
        """The last of the value's text before `tag`."""
        length = min(LONGEST_WRECK, tag.start - self._opener.end)
        return self._turn.tape.text_before(self.index, length) + tag.lead

    def _is_in_code_span(self, tag: Tag) -> bool:
        tape, before = self._turn.tape, self._before(tag).rpartition("\n")[2]
        after = tape.source(self.index + 1, tape.next_tag(self.index)).partition("\n")[0]
        is_open = len(_BACKTICKS.findall(before)) % 2 == 1 and bool(_OPEN_SPAN.search(before))
        return is_open and "`" in after

    def _is_closing(self, tag: Tag, following: Tag | None) -> bool:
        is_exact = tag.spelling == self._opener.spelling
        if not (is_exact or tag.is_real()) and self._look_alikes[tag.spelling] > 0:
            self._look_alikes[tag.spelling] -= 1
            return False
        if not is_exact and (following is None or not (tag.marked or following.marked)):
            return False
        if tag.kind is not Kind.CLOSER:
            if self._in_block or (self._quoted and is_botched_closer(self._quoted[-1])):
                return False
            is_plain = not self._quoted and (closes_value(tag, following) or not self.quotes_call)
            return (is_plain and self._is_last(tag, following)) or self._follows_wreck()
        if not self._quoted:
            if is_exact and self._is_in_code_span(tag):
                self._has_passed_closer = True
                return False
            return is_exact or self._is_last(tag, following)
        partner = self._quoted.pop()
        return is_exact and following is not None and self._is_only_mentioned(partner)

    def _is_only_mentioned(self, opener: Tag) -> bool:
        """Whether the closer that pairs with a quoted opener is the value's own."""
        survey = self._turn.survey
        if self._in_block and not is_botched_closer(opener):
            return False
        if self._quoted and self._quoted[-1].offset in survey.closed:
            return False
        self.is_unsure = self._opener.offset in survey.partnered
        return not self.is_unsure

    def _is_last(self, tag: Tag, following: Tag | None) -> bool:
        """A look-alike just before the value's own closer may be data or a second try."""
        if tag.marked or following is None or not following.marked:
            return True
        after = self._turn.tape.tag_after(self._turn.tape.next_tag(self.index))
        is_last = not (closes_value(following, after) or is_botched_closer(following))
        self.is_unsure = self.is_unsure or not is_last
        return is_last

    def _follows_wreck(self) -> bool:
        before = self._turn.tape.text_before(self.index, LONGEST_WRECK)
        spelling, _, rest = before.rstrip().rpartition("</")[2].partition(">")
        return debris.ends_in_closer_wreck(rest if spelling in SPELLINGS else before)


def closes_value(tag: Tag, following: Tag | None) -> bool:
    """Whether a closer is the value's, whatever its word: the invoke goes on after it."""
    if not tag.is_closer() or tag.kind is Kind.CLOSER or following is None:
        return tag.kind is Kind.CLOSER
    return following.kind is Kind.INVOKE_END or following.kind is Kind.PARAMETER


def _is_real_opener(tag: Tag) -> bool:
    return tag.is_real() and tag.name != ""
