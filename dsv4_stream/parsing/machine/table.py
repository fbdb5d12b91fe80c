"""The grammar of a turn, as one table, and the loop that runs it.

A well-formed turn takes this path, and its events come as it is read:

    PREFIX -> THINKING -> CONTENT -> TOOL_CALLS -> AFTER_CALLS -> EOS
                                       |    ^
                                       v    |
                                       INVOKE <--> PARAMETER

The machine repairs nothing. Anything else makes it hold the text back: in a block until the turn
ends (`IN_DOUBT`), and in prose until plain prose resumes (`DRAFT`). Then `settling` hands that
text to recovery, once. In strict mode, what would be held raises instead.

A state's row names how the next lexeme is read, and an action for each kind. The action returns
the next state: the same one, or one that its rule lists.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, NamedTuple, final

from dsv4_stream.parsing.lexing.lexer import Lexer
from dsv4_stream.parsing.lexing.tags import Tag, TagKind
from dsv4_stream.parsing.machine import in_block, in_draft, in_prose
from dsv4_stream.parsing.machine.turn_state import TurnState
from dsv4_stream.parsing.states import State

Action = Callable[[TurnState, Any], State]


class Rule(NamedTuple):
    kinds: tuple[TagKind, ...]
    action: Action
    leads_to: tuple[State, ...]


def on(kinds: TagKind | tuple[TagKind, ...], action: Action, *leads_to: State) -> Rule:
    return Rule(kinds if isinstance(kinds, tuple) else (kinds,), action, leads_to)


@final
class Row:
    def __init__(self, read: Callable[[Lexer], str | Tag | None], *rules: Rule) -> None:
        self.read = read
        self.rules = rules
        # Reversed, so that the first rule for a kind wins.
        self.actions = {kind: rule.action for rule in reversed(rules) for kind in rule.kinds}


OTHERWISE: Final = tuple(TagKind)
PROSE: Final = (State.THINKING, State.CONTENT)

TABLE: Final = {
    State.PREFIX: Row(
        Lexer.read_echo,
        on(TagKind.HEADER, in_prose.skip_echo, *PROSE),
        on(TagKind.THINK, in_prose.open_reasoning, State.THINKING),
        on(OTHERWISE, in_prose.begin, *PROSE),
    ),
    State.THINKING: Row(
        Lexer.read_prose,
        on(TagKind.TEXT, in_prose.text),
        on(TagKind.THINK_END, in_prose.end_reasoning, State.CONTENT),
        on(TagKind.EOS, in_prose.eos, State.EOS, State.DRAFT),
        on(OTHERWISE, in_prose.markup, State.DRAFT),
    ),
    State.CONTENT: Row(
        Lexer.read_prose,
        on(TagKind.TEXT, in_prose.text),
        on(TagKind.WRAPPER, in_prose.wrapper, State.TOOL_CALLS, State.DRAFT),
        on(TagKind.EOS, in_prose.eos, State.EOS, State.DRAFT),
        on(OTHERWISE, in_prose.markup, State.DRAFT),
    ),
    State.TOOL_CALLS: Row(
        Lexer.read_tag,
        on(TagKind.INVOKE, in_block.open_call, State.INVOKE, State.IN_DOUBT, State.DRAFT),
        on(TagKind.WRAPPER_END, in_block.close_block, State.AFTER_CALLS, State.DRAFT),
        on(OTHERWISE, in_block.doubt, State.IN_DOUBT, State.DRAFT),
    ),
    State.INVOKE: Row(
        Lexer.read_tag,
        on(TagKind.PARAMETER, in_block.open_value, State.PARAMETER, State.IN_DOUBT),
        on(TagKind.INVOKE_END, in_block.close_call, State.TOOL_CALLS, State.IN_DOUBT),
        on(OTHERWISE, in_block.doubt, State.IN_DOUBT),
    ),
    State.PARAMETER: Row(
        Lexer.read_value,
        on(TagKind.TEXT, in_block.value_text),
        on(TagKind.PARAMETER_END, in_block.close_value, State.INVOKE, State.IN_DOUBT),
        on(OTHERWISE, in_block.marker_in_value, State.IN_DOUBT),
    ),
    State.AFTER_CALLS: Row(
        Lexer.read_prose,
        on(TagKind.EOS, in_draft.end_turn, State.EOS),
        on(OTHERWISE, in_draft.after_calls, State.IN_DOUBT, State.INVENTED_TURN),
    ),
    State.DRAFT: Row(
        Lexer.read_prose,
        on(TagKind.TEXT, in_draft.text, *PROSE, State.INVENTED_TURN),
        on(
            TagKind.WRAPPER, in_draft.wrapper, State.TOOL_CALLS, State.IN_DOUBT, State.INVENTED_TURN
        ),
        on(
            TagKind.THINK_END,
            in_draft.think_end,
            State.AFTER_DRAFT,
            State.CONTENT,
            State.INVENTED_TURN,
        ),
        on(TagKind.EOS, in_draft.eos, State.EOS),
        on(OTHERWISE, in_draft.markup, *PROSE, State.IN_DOUBT, State.INVENTED_TURN),
    ),
    State.AFTER_DRAFT: Row(
        Lexer.read_eos,
        on(TagKind.EOS, in_draft.end_turn, State.EOS),
        on(OTHERWISE, in_draft.let_go, State.CONTENT, State.INVENTED_TURN),
    ),
    State.IN_DOUBT: Row(Lexer.read_held, on(OTHERWISE, in_draft.hold)),
    State.INVENTED_TURN: Row(
        Lexer.read_prose,
        on(TagKind.EOS, in_draft.end_turn, State.EOS),
        on(OTHERWISE, in_draft.hold),
    ),
    State.EOS: Row(Lexer.read_all, on(OTHERWISE, in_prose.after_eos)),
}

_TEXT: Final = TagKind.TEXT
_INVOKE: Final = State.INVOKE
_TOOL_CALLS: Final = State.TOOL_CALLS


def run(turn: TurnState, text: str) -> None:
    """Read `text`, as far as its meaning is clear."""
    lexer = turn.lexer
    lexer.add(text)
    # Between tags one character settles nothing, and a tag's last token holds a line break.
    while lexer.position < len(lexer.text) - (turn.state is _INVOKE or turn.state is _TOOL_CALLS):
        row = TABLE[turn.state]
        lexeme = row.read(lexer)
        if lexeme is None:
            break
        kind = _TEXT if isinstance(lexeme, str) else lexeme.kind
        turn.state = row.actions[kind](turn, lexeme)
    lexer.forget_what_was_read()
