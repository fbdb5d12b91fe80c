"""What can be said of a turn between two tokens, before its events settle it."""

from __future__ import annotations

from typing import Final

from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.machine.turn import IN_A_CALL, Turn
from dsv4_stream.parsing.spans import Span
from dsv4_stream.parsing.states import State

_BETWEEN_TAGS: Final = frozenset(
    [State.AFTER_WRAPPER, State.AFTER_MENTION, State.INVOKE, State.AFTER_INVOKE]
)


def in_markup(turn: Turn, held: str) -> bool:
    """`held` is what the lexer has of the next tag."""
    state = turn.state
    if state in _BETWEEN_TAGS or (state is State.TOOL_CALLS and turn.blocks.is_open):
        return True
    if state is State.AFTER_CLOSER:
        return turn.tape.tag(turn.value.closer).spelling == turn.value.opener.spelling
    if state is State.PARAMETER:
        return turn.value.depth == 0 and "</" + DSML in held
    return DSML in held and not (turn.is_over() or turn.prose.line.in_code())


def open_marks(turn: Turn, settled: int, end: int) -> list[Span]:
    """The marks of the call under way. The lexer holds the text from `settled` to `end`."""
    if turn.draft is not None or turn.state not in IN_A_CALL or turn.call.index < 0:
        return []
    marks = [Span("markup", turn.call.opener.offset, end, turn.call.index)]
    if turn.state is State.AFTER_CLOSER:
        settled = turn.tape.tag(turn.value.closer).offset
    if turn.state in (State.PARAMETER, State.AFTER_CLOSER) and settled > turn.value.opener.end:
        marks.append(Span("value", turn.value.opener.end, settled, None))
    return marks
