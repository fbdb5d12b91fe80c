"""What can be said of a turn between two tokens, before its events settle it."""

from __future__ import annotations

from typing import NamedTuple

from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.machine.settling import marks_of
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.rules import Rules
from dsv4_stream.parsing.spans import Span
from dsv4_stream.parsing.states import State


class Place(NamedTuple):
    """Where a turn that is well formed so far stands in its markup."""

    state: State  # CONTENT, TOOL_CALLS, INVOKE, PARAMETER or AFTER_CALLS
    begun: str  # what there is of the next tag, with the line breaks before it
    calls: int  # how many have been closed
    tool: str  # of the open call
    given: tuple[str, ...]  # its parameters so far, an open one too
    undecoded: bytes  # half a character, which follows `begun`
    rules: Rules


def place(turn: Turn, undecoded: bytes) -> Place | None:
    """None in the reasoning, in prose and values where no marker has begun a tag, and in doubt."""
    state, begun, call = turn.state, turn.lexer.text, turn.call
    if state is State.CONTENT:
        lead, marker, _ = begun.partition("<" + DSML)
        if not (marker and turn.rules.takes_calls()):
            return None
        prose = turn.prose.copy()
        prose.line.see(lead)
        if not prose.may_open_block(lead):
            return None
    elif state is State.PARAMETER:
        if not _begins_closer(turn, begun):
            return None
    elif state not in (State.TOOL_CALLS, State.INVOKE, State.AFTER_CALLS) or turn.draft:
        return None
    if state is not State.CONTENT and turn.lexer.spelling is not turn.rules.spelling:
        return None
    if state is State.INVOKE or state is State.PARAMETER:
        given = (*call.arguments, call.key) if call.key else tuple(call.arguments)
        return Place(state, begun, call.index, call.name, given, undecoded, turn.rules)
    return Place(state, begun, call.index + 1, "", (), undecoded, turn.rules)


def in_markup(turn: Turn) -> bool:
    state, begun, draft = turn.state, turn.lexer.text, turn.draft
    if state is State.TOOL_CALLS or state is State.INVOKE:
        return True
    if state is State.PARAMETER:
        return _begins_closer(turn, begun)
    if state is State.DRAFT and draft is not None:
        is_between_tags = not (draft.open_values or draft.since_tag.strip())
        is_closed = draft.last_tag.startswith("</") and "calls" in draft.last_tag
        return DSML in begun or (is_between_tags and DSML in draft.last_tag and not is_closed)
    return DSML in begun and not (turn.is_over() or turn.prose.in_code())


def _begins_closer(turn: Turn, begun: str) -> bool:
    return DSML in begun and turn.lexer.spelling.parameter_end.text.startswith(begun)


def open_marks(turn: Turn) -> list[Span]:
    """The marks of the calls under way."""
    if turn.state is State.EOS:
        return []
    marks: list[Span] = []
    settled = turn.lexer.received - len(turn.lexer.text)
    for call in turn.live_calls():
        marks += marks_of(call, call.end if call.end > call.start else turn.lexer.received)
    if turn.call.key:
        marks.append(Span("value", turn.call.value_start, settled, None))
    return marks
