"""The variables of a turn, in one small object per concern. A fork copies those that change."""

from __future__ import annotations

from typing import final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.events import FaultKind
from dsv4_stream.parsing.lexing.tags import Tag
from dsv4_stream.parsing.machine.lines import Line
from dsv4_stream.parsing.states import State


@final
@mypyc_attr(serializable=True)
class Prose:
    """One section of prose: the reasoning, the answer, or what follows the calls."""

    def __init__(self, section: State) -> None:
        self.section = section
        self.line = Line()
        self.is_empty = True
        self.opener_shown = False  # so a closer is probably quoted too
        self.is_json = False  # so every tag is quoted
        self.owes_line_break = False  # a dropped `</think>` may have glued two words
        self.tail = ""  # strict only: enough to find a marker that spans two chunks

    def copy(self) -> Prose:
        twin = Prose(self.section)
        twin.line, twin.is_empty, twin.tail = self.line.copy(), self.is_empty, self.tail
        twin.opener_shown, twin.owes_line_break = self.opener_shown, self.owes_line_break
        twin.is_json = self.is_json
        return twin


@final
@mypyc_attr(serializable=True)
class Blocks:
    """The tool-call blocks of the turn."""

    def __init__(self) -> None:
        self.count = 0
        self.is_open = False
        self.calls_started = 0
        self.calls_ended = 0
        self.first_wrapper = 0  # on the tape, of those that wait for an invoke
        self.may_be_quoted = False  # from here on, by the value of a call that was dropped

    def copy(self) -> Blocks:
        twin = Blocks()
        twin.count, twin.is_open, twin.first_wrapper = self.count, self.is_open, self.first_wrapper
        twin.calls_started, twin.calls_ended = self.calls_started, self.calls_ended
        twin.may_be_quoted = self.may_be_quoted
        return twin

    def count_call(self) -> int:
        """The index for a call that starts."""
        self.calls_started += 1
        return self.calls_started - 1


@final
@mypyc_attr(serializable=True)
class Scouted:
    """How far each kind of wait has gone in vain, as offsets in the turn.

    Waiting again before that point would be quadratic, and the outcome is known.
    """

    def __init__(self) -> None:
        self.for_invoke = 0  # after a wrapper
        self.for_stop = 0  # after a draft
        self.for_quote = 0  # in a string of a JSON body
        self.for_wreck = 0  # in damaged markup

    def copy(self) -> Scouted:
        twin = Scouted()
        twin.for_invoke, twin.for_stop = self.for_invoke, self.for_stop
        twin.for_quote, twin.for_wreck = self.for_quote, self.for_wreck
        return twin


@final
@mypyc_attr(serializable=True)
class Survey:
    """What is known of the parameter openers before a stop, by their offsets."""

    def __init__(self, stop: int) -> None:
        self.stop = stop
        self.closed: set[int] = set()  # by a true closer
        self.partnered: set[int] = set()  # with a closer of any spelling
        self.botched: set[int] = set()  # it has no attributes and no closer, so it may be one
        self.reopened: set[int] = set()  # its name comes again in the invoke
        self.last_mention = -1  # it follows text, so its true closer may be an earlier value's

    def is_unclosed(self, opener: Tag) -> bool:
        return opener.offset < self.stop and opener.offset not in self.closed


@final
@mypyc_attr(serializable=True)
class Wreck:
    """What may be a damaged tag. Its text is on the tape."""

    def __init__(self, place: State, start: int, offset: int, first: str | Tag) -> None:
        self.place = place
        self.start = start  # on the tape, just after a tag
        self.offset = offset  # of its first character that is not whitespace
        self.begins_with_tag = isinstance(first, Tag)
        self.is_named = isinstance(first, Tag) and first.name != ""


@final
@mypyc_attr(serializable=True)
class Draft:
    """A block that may be quoted: calls if the turn ends with it, text otherwise."""

    def __init__(self, start: int, in_code: bool, blocks_before: Blocks) -> None:
        self.start = start  # on the tape
        self.text_end = -1  # if it proves to be text, that ends here; else where it was refuted
        self.in_code = in_code
        self.must_be_last = False  # it is so unlike a call that no block may follow it
        self.is_mute = False  # it stands in an abandoned value, and is never shown
        self.flaw: FaultKind | None = None  # an invoke is broken or, given tools, not vouched
        self.names_unknown_tool = False
        self.blocks_before = blocks_before

    def copy(self) -> Draft:
        twin = Draft(self.start, self.in_code, self.blocks_before)
        twin.text_end, twin.is_mute, twin.flaw = self.text_end, self.is_mute, self.flaw
        twin.names_unknown_tool, twin.must_be_last = self.names_unknown_tool, self.must_be_last
        return twin


@final
@mypyc_attr(serializable=True)
class Value:
    """The value of one parameter. Its text is on the tape; this sees the tags in it."""

    def __init__(self, opener: Tag, head: str, start: int) -> None:
        self.opener = opener
        self.head = head  # the part that shares a lexeme with a damaged opener
        self.start = start
        self.is_string = False
        self.streams = False  # as deltas
        self.depth = 0  # quoted parameters that are open
        self.closer = -1  # the closer whose sequel is awaited
        self.loose_closer = -1  # the last that is spelt right and followed by text
        self.held_from = -1  # the offset from which no delta was sent
        self.nested = ""  # the JSON of parameters that stand in its place

    def copy(self) -> Value:
        twin = Value(self.opener, self.head, self.start)
        twin.is_string, twin.streams, twin.depth = self.is_string, self.streams, self.depth
        twin.closer, twin.loose_closer = self.closer, self.loose_closer
        twin.held_from, twin.nested = self.held_from, self.nested
        return twin


@final
@mypyc_attr(serializable=True)
class JsonBody:
    """A JSON object in place of parameters. Its text is on the tape."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.counted = start  # quotes before this index are counted
        self.has_begun = False
        self.in_string = False
        self.depth = 0  # invokes and wrappers quoted in its strings that are open
        self.fallback = -1  # where the invoke ends if the body is invalid

    def copy(self) -> JsonBody:
        twin = JsonBody(self.start)
        twin.counted, twin.has_begun, twin.in_string = self.counted, self.has_begun, self.in_string
        twin.depth, twin.fallback = self.depth, self.fallback
        return twin
