"""The variables of one turn, in one small object per concern. The actions change them."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.dialects import Dialect
from dsv4_stream.events import FaultKind
from dsv4_stream.parsing.arguments.calls import Call
from dsv4_stream.parsing.arguments.schemas import Toolbox
from dsv4_stream.parsing.lexing.tags import Tag
from dsv4_stream.parsing.machine.lines import Line
from dsv4_stream.parsing.machine.tape import Tape
from dsv4_stream.parsing.output import Output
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
        self.owes_line_break = False  # a dropped `</think>` may have glued two words
        self.tail = ""  # strict only: enough to find a marker that spans two chunks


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


@final
@mypyc_attr(serializable=True)
class Survey:
    """What is known of the parameter openers before a stop, by their offsets."""

    def __init__(self, stop: int) -> None:
        self.stop = stop
        self.closed: set[int] = set()  # by a true closer
        self.partnered: set[int] = set()  # with a closer of any spelling
        self.reopened: set[int] = set()  # its name comes again in the invoke

    def is_unclosed(self, opener: Tag) -> bool:
        return opener.offset < self.stop and opener.offset not in self.closed


_NO_SURVEY: Final = Survey(-1)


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
        self.is_mute = False  # it stands in an abandoned value, and is never shown
        self.flaw: FaultKind | None = None  # an invoke is broken or, given tools, not vouched
        self.names_unknown_tool = False
        self.blocks_before = blocks_before


@final
@mypyc_attr(serializable=True)
class Value:
    """The value of one parameter. Its text is on the tape; this sees the tags in it."""

    def __init__(self, opener: Tag, head: str, start: int, streams: bool) -> None:
        self.opener = opener
        self.head = head  # the part that shares a lexeme with a damaged opener
        self.start = start
        self.streams = streams
        self.depth = 0  # quoted parameters that are open
        self.closer = -1  # the closer whose sequel is awaited
        self.loose_closer = -1  # the last that is spelt right and followed by text
        self.held_from = -1  # the offset from which no delta was sent
        self.nested = ""  # the JSON of parameters that stand in its place


@final
@mypyc_attr(serializable=True)
class Body:
    """A JSON object in place of parameters. Its text is on the tape."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.counted = start  # quotes before this index are counted
        self.has_begun = False
        self.in_string = False
        self.depth = 0  # invokes and wrappers quoted in its strings that are open
        self.fallback = -1  # where the invoke ends if the body is invalid


@final
@mypyc_attr(serializable=True)
class Turn:
    """All that an action may see or change."""

    # Each is set on entering the states that use it.
    call: Call
    value: Value
    body: Body
    wreck: Wreck

    def __init__(
        self, section: State, dialect: Dialect, tools: Toolbox | None, strict: bool, max_depth: int
    ) -> None:
        self.wrapper_spelling = dialect.wrapper
        self.invoke_spelling = dialect.invoke
        self.parameter_spelling = dialect.parameter
        self.has_namespaces = dialect.namespaces
        self.tools = tools
        self.strict = strict
        self.max_depth = max_depth
        self.prefill_length = 0
        self.max_calls: int | None = None
        self.state = State.PREFIX
        self.tape = Tape()
        self.output = Output(strict)
        self.prose = Prose(section)
        self.blocks = Blocks()
        self.scouted = Scouted()
        self.survey = _NO_SURVEY
        self.draft: Draft | None = None

    def heeds(self, tag: Tag) -> bool:
        """Whether a tag counts in prose. A look-alike needs a tool list to check it against."""
        return self.tools is not None or tag.is_real()

    def may_call(self, name: str) -> bool:
        return self.tools is None or self.tools.find(name) is not None

    def suspects(self, lexeme: str | Tag) -> bool:
        """Begin a wreck at the lexeme being read, unless that was tried or cannot help."""
        if isinstance(lexeme, Tag):
            offset = lexeme.offset
        elif self.draft is None:
            offset = self.tape.end - len(lexeme.lstrip())
        else:
            return False  # text is what refutes a draft
        if self.strict or offset < self.scouted.for_wreck or self.tape.follows_words():
            return False
        self.scouted.for_wreck = offset + 1
        self.wreck = Wreck(self.state, self.tape.after_last_tag(), offset, lexeme)
        self.tape.reread()
        return True

    def line_of(self, tag: Tag) -> Line:
        """Move on to the line that a tag in prose stands on. Doing so twice changes nothing."""
        line = self.prose.line
        line.see(tag.lead)
        return line

    def drafts_in_reasoning(self) -> bool:
        return self.draft is not None and self.prose.section is State.THINKING

    def fault(self, kind: FaultKind, tag: Tag) -> None:
        self.output.fault(kind, tag.offset, tag.text)

    def drop(self, kind: FaultKind, tag: Tag) -> None:
        self.output.drop(kind, tag.start, tag.source())
