"""What can be said of a turn between two tokens, before its events settle it."""

from __future__ import annotations

from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.machine.settling import marks_of
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.spans import Span
from dsv4_stream.parsing.states import State


def in_markup(turn: Turn) -> bool:
    state, begun, draft = turn.state, turn.lexer.text, turn.draft
    if state is State.TOOL_CALLS or state is State.INVOKE:
        return True
    if state is State.PARAMETER:
        return begins_closer(turn, begun)
    if state is State.DRAFT and draft is not None:
        is_between_tags = not (draft.open_values or draft.since_tag.strip())
        is_closed = draft.last_tag.startswith("</") and "calls" in draft.last_tag
        return DSML in begun or (is_between_tags and DSML in draft.last_tag and not is_closed)
    return DSML in begun and not (turn.is_over() or turn.prose.in_code())


def begins_closer(turn: Turn, begun: str) -> bool:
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
