"""What can be said of a turn between two tokens, before its events settle it."""

from __future__ import annotations

from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.machine.settling import spans_of
from dsv4_stream.parsing.machine.turn_state import TurnState
from dsv4_stream.parsing.spans import Span
from dsv4_stream.parsing.states import State


def in_markup(turn: TurnState) -> bool:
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


def begins_closer(turn: TurnState, begun: str) -> bool:
    return DSML in begun and turn.lexer.spelling.parameter_end.text.startswith(begun)


def open_spans(turn: TurnState) -> list[Span]:
    """The spans of the calls under way."""
    if turn.state is State.EOS:
        return []
    text_spans: list[Span] = []
    settled = turn.lexer.received - len(turn.lexer.text)
    for call in turn.live_calls():
        text_spans += spans_of(call, call.end if call.end > call.start else turn.lexer.received)
    if turn.call.key:
        text_spans.append(Span("value", turn.call.value_start, settled, None))
    return text_spans
