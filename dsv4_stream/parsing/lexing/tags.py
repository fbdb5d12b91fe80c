"""What the lexer hands to the machine."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.format.dialects import DSML


class Kind(IntEnum):
    """The inputs of the state machine."""

    TEXT = auto()
    SPACE = auto()  # text that is all whitespace
    WRAPPER = auto()
    INVOKE = auto()
    PARAMETER = auto()
    OPENER = auto()  # any other marked opener
    WRAPPER_END = auto()
    INVOKE_END = auto()
    CLOSER = auto()  # any other closer, a parameter's too
    FOREIGN = auto()  # another model's `<tool_call>`, or its closer
    THINK = auto()
    THINK_END = auto()
    ECHO = auto()  # BOS or the assistant header
    NEXT_TURN = auto()  # the user header or a tool result
    EOS = auto()
    STOP = auto()  # the end of input: the model stopped
    CUT = auto()  # the end of input: the model was cut off


@final
@mypyc_attr(serializable=True, acyclic=True)
class Tag:
    """One tag, with up to two line breaks before it."""

    # Set by the lexer. The offsets in the turn are of the lead, of the `<`, and of what follows.
    lead: str
    start: int
    offset: int
    end: int

    marked = True  # has a DSML marker, however spelt
    tidy = True  # attributes and brackets are as the format says
    sure = True  # no slip can have moved the edge of its name, or its own end
    name = ""  # empty if the tag is unreadable
    string = ""  # the `string` attribute as written; empty if there is none
    self_closing = False
    glued = False  # of `</think>`: there is no whitespace before it

    def __init__(self, kind: Kind, text: str, spelling: str) -> None:
        self.kind = kind
        self.text = text
        # The marker and word as written. A closer has none if it is malformed in another way.
        self.spelling = spelling

    def source(self) -> str:
        return self.lead + self.text

    def is_real(self) -> bool:
        """Whether it holds the model's own marker, not a look-alike."""
        return self.marked and DSML in self.text

    def is_closer(self) -> bool:
        kind = self.kind
        return kind is Kind.CLOSER or kind is Kind.INVOKE_END or kind is Kind.WRAPPER_END

    def is_readable(self) -> bool:
        """Whether it is a DSML tag that can be taken as it is written."""
        if self.kind is Kind.INVOKE or self.kind is Kind.PARAMETER:
            return self.sure and self.name != ""
        return self.tidy if self.kind is Kind.WRAPPER else self.is_closer() and self.spelling != ""
