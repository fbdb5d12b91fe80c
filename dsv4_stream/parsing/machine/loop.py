"""Running the table over the tape."""

from __future__ import annotations

from typing import Final

from dsv4_stream.parsing.lexing.tags import Kind
from dsv4_stream.parsing.machine import table
from dsv4_stream.parsing.machine.table import PROSE, Action
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State

_ACTIONS: Final[dict[State, dict[Kind, Action]]] = table.ACTIONS
_TEXT: Final = Kind.TEXT
_SPACE: Final = Kind.SPACE
_TOOL_CALLS: Final = State.TOOL_CALLS
_HOLDING_NOTHING: Final = frozenset(
    [State.PREFIX, *PROSE, State.AFTER_DEBRIS, State.INVENTED_TURN, State.EOS]
)


def run(turn: Turn, text: str) -> None:
    """Put `text` on the tape, and read the tape to its end."""
    tape = turn.tape
    lexemes = tape.lexemes
    if text:
        lexemes.append(text)
    state = turn.state
    while tape.cursor - tape.base < len(lexemes):
        lexeme = tape.at(tape.cursor) if tape.base else lexemes[tape.cursor]
        tape.cursor += 1
        if isinstance(lexeme, str):
            kind = _SPACE if lexeme.isspace() else _TEXT
            tape.start = tape.end
            tape.end += len(lexeme)
        else:
            kind = lexeme.kind
            tape.start = lexeme.start
            tape.end = lexeme.end
        state = turn.state = _ACTIONS[state][kind](turn, lexeme)
    if state in _HOLDING_NOTHING:
        tape.clear()
        if state is State.EOS:
            turn.output.end_run()
    elif state is _TOOL_CALLS and turn.draft is None:
        tape.clear_to_last_tag()
