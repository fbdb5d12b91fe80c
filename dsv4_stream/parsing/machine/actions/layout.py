"""Reporting how the tags inside a block differ from the format's own."""

from __future__ import annotations

from dsv4_stream.events import FaultKind
from dsv4_stream.parsing.lexing.reading import spelling_fault, syntax_fault
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.turn import Turn


def check_gap(turn: Turn, tag: Tag, may_be_blank_line: bool = False) -> None:
    """Every tag in a block stands on a line of its own."""
    gap = turn.tape.gap(tag)
    if gap != "\n" and not (may_be_blank_line and gap == "\n\n"):
        turn.output.fault(FaultKind.LOOSE_LAYOUT, tag.offset - len(gap), gap)


def check_spelling(turn: Turn, tag: Tag, expected: str) -> None:
    if tag.spelling != expected:
        turn.fault(spelling_fault(tag), tag)
    elif not tag.tidy:
        turn.fault(syntax_fault(tag), tag)


def absorb(turn: Turn, kind: FaultKind, tag: Tag) -> None:
    """Drop a tag that has no job, with the whitespace before it."""
    gap = turn.tape.gap(tag)
    turn.output.drop(kind, tag.offset - len(gap), gap + tag.text)


def absorb_stray(turn: Turn, kind: FaultKind, tag: Tag) -> None:
    """Drop a closer as `kind`, or a `</think>` as what it is."""
    absorb(turn, FaultKind.THINK_TAGS if tag.kind is Kind.THINK_END else kind, tag)
