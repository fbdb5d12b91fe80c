"""The grammar of a turn, as one table, and the loop that runs it.

A well-formed turn takes this path:

    PREFIX -> THINKING -> CONTENT -> AFTER_WRAPPER -> TOOL_CALLS -> AFTER_CALLS -> EOS
                                                        |    ^
                                                        v    |
                               AFTER_CLOSER ----------> INVOKE
                                     ^                    |
                                     +---- PARAMETER <----+

The loop takes the next lexeme from the tape, finds the first rule of the current
state that lists its kind, and calls that rule's action. The action returns the
next state: the same one, or one that the rule lists. An action may move the
cursor back, so that the next state reads a lexeme again. Whenever the meaning of
a tag depends on what follows, the wait is a state of its own.

Strict mode runs the same table, with the first fault raising.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, NamedTuple

from dsv4_stream.parsing.lexing.tags import Kind
from dsv4_stream.parsing.machine.actions import blocks, bodies, drafts, invokes, prose, values
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State

Action = Callable[[Turn, Any], State]


class Rule(NamedTuple):
    kinds: tuple[Kind, ...]
    action: Action
    leads_to: tuple[State, ...]


def on(kinds: Kind | tuple[Kind, ...], action: Action, *leads_to: State) -> Rule:
    return Rule(kinds if isinstance(kinds, tuple) else (kinds,), action, leads_to)


def wait(turn: Turn, _lexeme: object) -> State:
    """Leave the lexeme on the tape for a later action."""
    return turn.state


ANY_TEXT: Final = (Kind.TEXT, Kind.SPACE)
ANY_CLOSER: Final = (Kind.CLOSER, Kind.INVOKE_END, Kind.WRAPPER_END)
TURN_END: Final = (Kind.EOS, Kind.STOP)
OTHERWISE: Final = tuple(Kind)

# The section of prose that the turn has reached.
PROSE: Final = (State.THINKING, State.CONTENT, State.AFTER_CALLS)
# Where an invoke leaves off: in its block, or in prose if it had none.
OUTSIDE: Final = (State.TOOL_CALLS, State.AFTER_DEBRIS)

_IN_ANY_PROSE: Final = [
    on(ANY_TEXT, prose.text),
    on(Kind.WRAPPER, blocks.wrapper_in_prose, State.AFTER_WRAPPER, *OUTSIDE),
    on(Kind.INVOKE, blocks.invoke_in_prose, State.INVOKE, *OUTSIDE),
    on(Kind.PARAMETER, blocks.parameter_in_prose, State.PARAMETER),
    on(Kind.OPENER, prose.lone_opener, State.AFTER_DEBRIS),
    on(ANY_CLOSER, prose.lone_closer, State.AFTER_DEBRIS),
    on(Kind.THINK, prose.quoted_opener),
    on(Kind.THINK_END, prose.spare_think_end, State.AFTER_DEBRIS),
    on(Kind.ECHO, prose.late_echo, State.AFTER_DEBRIS),
    on(Kind.NEXT_TURN, prose.next_turn, State.INVENTED_TURN),
    on(TURN_END, prose.stop, State.EOS),
    on(Kind.CUT, prose.cut, State.EOS),
]

TABLE: Final[dict[State, list[Rule]]] = {
    State.PREFIX: [
        on(Kind.ECHO, prose.skip_echo, State.THINKING, State.CONTENT),
        on(Kind.THINK, prose.open_reasoning, State.THINKING),
        on(OTHERWISE, prose.resume, State.THINKING, State.CONTENT),
    ],
    State.THINKING: [
        on(Kind.THINK_END, prose.end_reasoning, State.CONTENT),
        on(Kind.PARAMETER, prose.quoted_opener),
        on(Kind.NEXT_TURN, prose.as_text),
        *_IN_ANY_PROSE,
    ],
    State.CONTENT: _IN_ANY_PROSE,
    State.AFTER_DEBRIS: [
        on(ANY_TEXT, prose.text_after_debris, *PROSE),
        on(TURN_END, prose.stop_after_debris, *PROSE),
        on(OTHERWISE, prose.resume, *PROSE),
    ],
    State.AFTER_WRAPPER: [
        on((Kind.SPACE, Kind.WRAPPER), wait),
        on(Kind.INVOKE, blocks.start_block, State.TOOL_CALLS, *PROSE),
        on(Kind.CUT, blocks.cut_after_wrapper, State.EOS, *PROSE),
        on(OTHERWISE, blocks.start_no_block, *PROSE),
    ],
    State.TOOL_CALLS: [
        on(Kind.SPACE, wait),
        on(Kind.WRAPPER, blocks.open_wrapper, *PROSE),
        on(Kind.INVOKE, blocks.open_invoke, State.INVOKE, *PROSE),
        on((Kind.PARAMETER, Kind.OPENER), invokes.open_nameless, State.PARAMETER, State.INVOKE),
        on(Kind.WRAPPER_END, blocks.close_wrapper, State.AFTER_CALLS, State.AFTER_DEBRIS),
        on(ANY_CLOSER, blocks.stray_closer),
        on(Kind.THINK_END, blocks.think_end, State.AFTER_DRAFT),
        on(TURN_END, blocks.stop, State.EOS, *PROSE),
        on(Kind.CUT, blocks.cut, State.EOS, *PROSE),
        on(OTHERWISE, blocks.prose_in_block, State.AFTER_DEBRIS, *PROSE),
    ],
    State.INVOKE: [
        on(Kind.SPACE, wait),
        on(Kind.PARAMETER, invokes.open_parameter, State.PARAMETER),
        on(Kind.INVOKE_END, invokes.close, *OUTSIDE),
        on(Kind.TEXT, invokes.text, State.JSON_BODY, *PROSE),
        on(Kind.INVOKE, invokes.next_invoke, *OUTSIDE),
        on(Kind.WRAPPER, invokes.wrapper, *PROSE),
        on(Kind.WRAPPER_END, invokes.imply_closer, *OUTSIDE),
        on(Kind.CLOSER, invokes.stray_closer),
        on(Kind.THINK_END, invokes.think_end, State.TOOL_CALLS),
        on(Kind.NEXT_TURN, invokes.next_turn, *OUTSIDE),
        on(TURN_END, invokes.stop, *OUTSIDE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, invokes.foreign_tag),
    ],
    State.PARAMETER: [
        on(ANY_TEXT, values.text),
        on(ANY_CLOSER, values.closer, State.AFTER_CLOSER, State.INVOKE),
        on(Kind.PARAMETER, values.opener, State.INVOKE),
        on(Kind.THINK_END, values.think_end, State.INVOKE),
        on(Kind.STOP, values.stop, State.INVOKE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, values.as_text),
    ],
    State.AFTER_CLOSER: [
        on(Kind.SPACE, wait),
        on(Kind.TEXT, values.text_after_closer, State.PARAMETER, State.INVOKE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, values.tag_after_closer, State.INVOKE, State.PARAMETER),
    ],
    State.JSON_BODY: [
        on(ANY_TEXT, wait),
        on(Kind.STOP, bodies.end, State.INVOKE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, bodies.tag_in_body, State.INVOKE),
    ],
    State.AFTER_DRAFT: [
        on(Kind.SPACE, wait),
        on((*ANY_CLOSER, Kind.THINK_END), drafts.absorb),
        on(TURN_END, blocks.stop, State.EOS, State.THINKING),
        on(Kind.CUT, drafts.cut, State.THINKING),
        on(OTHERWISE, drafts.refute, State.THINKING),
    ],
    State.AFTER_CALLS: [
        on(ANY_CLOSER, prose.repeated_closer),
        *_IN_ANY_PROSE,
    ],
    State.INVENTED_TURN: [
        on(ANY_TEXT, prose.invented_text),
        on((*TURN_END, Kind.CUT), prose.end_invented, State.AFTER_CALLS),
        on(OTHERWISE, prose.invented_tag),
    ],
    State.EOS: [
        on(OTHERWISE, prose.after_eos),
    ],
}

# The table again, for look-up. Reversed, so that a state's first matching rule wins.
ACTIONS: Final = {
    state: {kind: rule.action for rule in reversed(rules) for kind in rule.kinds}
    for state, rules in TABLE.items()
}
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
    while tape.cursor < len(lexemes):
        lexeme = lexemes[tape.cursor]
        tape.cursor += 1
        if isinstance(lexeme, str):
            kind = _SPACE if lexeme.isspace() else _TEXT
            tape.start = tape.end
            tape.end += len(lexeme)
        else:
            kind = lexeme.kind
            tape.start = lexeme.start
            tape.end = lexeme.end
        state = turn.state = ACTIONS[state][kind](turn, lexeme)
    if state in _HOLDING_NOTHING:
        tape.clear()
        if state is State.EOS:
            turn.output.end_run()
    elif state is _TOOL_CALLS and turn.draft is None:
        tape.clear_to_last_tag()
