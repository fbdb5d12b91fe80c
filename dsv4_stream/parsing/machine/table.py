"""The grammar of a turn, as one table.

A well-formed turn takes this path:

    PREFIX -> THINKING -> CONTENT -> AFTER_WRAPPER -> TOOL_CALLS -> AFTER_CALLS -> EOS
                                                        |    ^
                                                        v    |
                               AFTER_CLOSER ----------> INVOKE
                                     ^                    |
                                     +---- PARAMETER <----+

The loop (`loop.py`) takes the next lexeme from the tape, finds the first rule of the current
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
from dsv4_stream.parsing.machine.actions import (
    blocks,
    bodies,
    drafts,
    foreign,
    invokes,
    prose,
    values,
    wrecks,
)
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
# Where an invoke's opener leads.
IN_INVOKE: Final = (State.INVOKE, State.AFTER_INVOKE, State.WRECK)
# Where a value leaves off: in its invoke, or in a fresh block if it was abandoned.
AFTER_VALUE: Final = (State.INVOKE, State.TOOL_CALLS)
AFTER_WRECK: Final = (*IN_INVOKE, State.PARAMETER, *OUTSIDE, *PROSE)
# Where a draft that proves to be none leaves off.
NO_DRAFT: Final = (*PROSE, State.INVENTED_TURN)

_IN_ANY_PROSE: Final = [
    on(ANY_TEXT, prose.text),
    on(Kind.WRAPPER, blocks.wrapper_in_prose, State.AFTER_WRAPPER, *OUTSIDE),
    on(Kind.INVOKE, blocks.invoke_in_prose, *IN_INVOKE, *OUTSIDE, State.AFTER_MENTION),
    on(Kind.FOREIGN, foreign.in_prose, State.FOREIGN_CALL),
    on(Kind.PARAMETER, blocks.parameter_in_prose, State.PARAMETER),
    on(Kind.OPENER, prose.lone_opener, State.AFTER_DEBRIS),
    on(ANY_CLOSER, prose.lone_closer, State.AFTER_DEBRIS),
    on(Kind.THINK, prose.quoted_opener),
    on(Kind.THINK_END, prose.spare_think_end, State.AFTER_DEBRIS),
    on(Kind.ECHO, prose.late_echo, State.AFTER_DEBRIS, State.AFTER_HEADER),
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
    State.AFTER_HEADER: [
        on(Kind.SPACE, wait),
        on((Kind.THINK, Kind.THINK_END), prose.invent_turn, State.INVENTED_TURN),
        on(OTHERWISE, prose.mention, *PROSE),
    ],
    State.AFTER_MENTION: [
        on(Kind.SPACE, wait),
        on((Kind.PARAMETER, Kind.INVOKE_END), blocks.body_after_mention, State.TOOL_CALLS, *PROSE),
        on(OTHERWISE, prose.mention, *PROSE),
    ],
    State.AFTER_WRAPPER: [
        on((Kind.SPACE, Kind.WRAPPER), wait),
        on(Kind.INVOKE, blocks.start_block, State.TOOL_CALLS, *PROSE),
        on(TURN_END, blocks.start_no_block, *PROSE),
        on(Kind.CUT, blocks.cut_after_wrapper, State.EOS, *PROSE),
        on(OTHERWISE, blocks.wreck_after_wrapper, State.WRECK, *PROSE),
    ],
    State.TOOL_CALLS: [
        on(Kind.SPACE, wait),
        on(Kind.WRAPPER, blocks.open_wrapper, State.WRECK, *NO_DRAFT),
        on(Kind.INVOKE, blocks.open_invoke, *IN_INVOKE, *NO_DRAFT),
        on(Kind.WRAPPER_END, blocks.close_wrapper, State.AFTER_CALLS, State.AFTER_DEBRIS),
        on(Kind.FOREIGN, foreign.in_block, State.FOREIGN_CALL, State.AFTER_DEBRIS, *NO_DRAFT),
        on(Kind.THINK_END, blocks.think_end, State.AFTER_DRAFT),
        on(Kind.NEXT_TURN, blocks.prose_in_block, State.AFTER_DEBRIS, *NO_DRAFT),
        on(TURN_END, blocks.stop, State.EOS, *NO_DRAFT),
        on(Kind.CUT, blocks.cut, State.EOS, *PROSE),
        on(OTHERWISE, blocks.wreck, *IN_INVOKE, State.PARAMETER, State.AFTER_DEBRIS, *NO_DRAFT),
    ],
    State.INVOKE: [
        on(Kind.SPACE, wait),
        on(Kind.PARAMETER, invokes.open_parameter, State.PARAMETER, State.WRECK),
        on(Kind.INVOKE_END, invokes.close, *OUTSIDE, State.AFTER_INVOKE, State.WRECK),
        on(Kind.TEXT, invokes.text, State.WRECK, State.JSON_BODY, *NO_DRAFT),
        on(Kind.INVOKE, invokes.next_invoke, *OUTSIDE, State.WRECK),
        on(Kind.WRAPPER, invokes.wrapper, State.WRECK, *NO_DRAFT),
        on(Kind.WRAPPER_END, invokes.imply_closer, *OUTSIDE),
        on(Kind.CLOSER, invokes.stray_closer, State.WRECK),
        on(Kind.THINK_END, invokes.think_end, State.TOOL_CALLS, State.WRECK),
        on(Kind.NEXT_TURN, invokes.next_turn, *OUTSIDE),
        on(TURN_END, invokes.stop, *OUTSIDE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, invokes.other_tag, State.WRECK, *OUTSIDE),
    ],
    State.PARAMETER: [
        on(ANY_TEXT, values.text),
        on(ANY_CLOSER, values.closer, State.AFTER_CLOSER, *AFTER_VALUE),
        on((Kind.PARAMETER, Kind.WRAPPER, Kind.OPENER), values.opener, *AFTER_VALUE),
        on(Kind.THINK_END, values.think_end, State.INVOKE),
        on(Kind.STOP, values.stop, *AFTER_VALUE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, values.as_text),
    ],
    State.AFTER_CLOSER: [
        on(Kind.SPACE, wait),
        on((Kind.TEXT, Kind.FOREIGN), values.text_after_closer, State.PARAMETER, *AFTER_VALUE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, values.tag_after_closer, State.PARAMETER, *AFTER_VALUE),
    ],
    State.AFTER_INVOKE: [
        on(Kind.SPACE, wait),
        on(Kind.TEXT, invokes.text_after_end, State.TOOL_CALLS),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, invokes.tag_after_end, State.INVOKE, *OUTSIDE),
    ],
    State.WRECK: [
        on(ANY_TEXT, wrecks.gather, *AFTER_WRECK),
        on(Kind.THINK_END, wrecks.think_end, *AFTER_WRECK),
        on((*TURN_END, Kind.CUT), wrecks.anchor, *AFTER_WRECK),
        on(OTHERWISE, wrecks.tag, *AFTER_WRECK),
    ],
    State.JSON_BODY: [
        on(ANY_TEXT, wait),
        on(Kind.STOP, bodies.end, State.INVOKE),
        on(Kind.CUT, invokes.cut, State.EOS, *PROSE),
        on(OTHERWISE, bodies.tag_in_body, State.INVOKE),
    ],
    State.FOREIGN_CALL: [
        on(Kind.SPACE, wait),
        on(Kind.TEXT, foreign.text, *NO_DRAFT),
        on(Kind.STOP, drafts.refute, *NO_DRAFT),
        on(Kind.CUT, drafts.cut, State.EOS, *PROSE),
        on(OTHERWISE, foreign.tag, State.TOOL_CALLS, *NO_DRAFT),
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
        on((*TURN_END, Kind.CUT), prose.end_invented, State.AFTER_CALLS),
        on(OTHERWISE, prose.invented),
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
