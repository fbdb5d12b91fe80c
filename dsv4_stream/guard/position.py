"""Where a parser stands in the markup, if it is safe to steer the model from there."""

import json
from collections.abc import Set
from typing import Final, final

from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.machine.signals import begins_closer
from dsv4_stream.parsing.machine.turn_state import TurnState
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.states import State

_IN_CALL: Final = [State.INVOKE, State.PARAMETER]
_BETWEEN_TAGS: Final = [State.TOOL_CALLS, State.INVOKE, State.AFTER_CALLS]


@final
class MarkupPosition:
    def __init__(self, turn: TurnState, undecoded: bytes, limit: int | None) -> None:
        call, self.rules = turn.call, turn.rules
        self.state = turn.state  # CONTENT, TOOL_CALLS, INVOKE, PARAMETER or AFTER_CALLS
        self.begun = turn.lexer.text  # what there is of the next tag, with its line breaks
        self.undecoded = undecoded  # half a character, which follows `begun`
        self.calls = call.index + 1  # how many have been opened
        self.tool = call.name if turn.state in _IN_CALL else ""
        # The parameters of that call so far, an open one too.
        self.given: Set[str] = call.arguments.keys() if self.tool else frozenset()
        if call.key:
            self.given = self.given | {call.key}
        self._may_be_cut = limit is not None

    def extend(self, text: str) -> bool:
        """Move on by an allowed token, unless the parser would do more than add it to the tag."""
        is_too_long = len(self.begun) + len(text) > self.rules.max_tag
        if ">" in text or is_too_long or self.undecoded or self._may_be_cut:
            return False
        self.begun += text
        return True


def awaits_marker(parser: StreamParser) -> bool:
    """Whether the model is free at least until it writes the marker."""
    turn = parser.machine()[0]
    return turn.state not in _BETWEEN_TAGS and DSML not in turn.lexer.text


def position_of(parser: StreamParser) -> MarkupPosition | None:
    """None in the reasoning, in prose and values where no marker has begun a tag, and in doubt."""
    turn, undecoded, limit = parser.machine()
    return MarkupPosition(turn, undecoded, limit) if _may_steer(turn, turn.lexer.text) else None


def _may_steer(turn: TurnState, begun: str) -> bool:
    state, call = turn.state, turn.call
    if state is State.CONTENT:
        before, marker, _ = begun.partition("<" + DSML)
        if not (marker and turn.rules.takes_calls()):
            return False
        prose = turn.prose.copy()
        prose.line.see(before)
        return prose.may_open_block(before)
    if turn.draft or turn.lexer.spelling is not turn.rules.spelling:
        return False
    if state is State.PARAMETER:
        return begins_closer(turn, begun) and _ends_plainly(turn.value.copy().take())
    if state is State.INVOKE and call.is_string and DSML not in begun:
        return _ends_plainly(json.loads(next(reversed(call.arguments.values()))))
    return state in _BETWEEN_TAGS


def _ends_plainly(value: str) -> bool:
    """Whether a closing tag after this text can only be the value's own.

    After a space, a line break or an open quotation mark, it may be quoted, or be the call's, with
    the value's left out. To force a closer there would change the value.
    """
    line = value[value.rfind("\n") + 1 :]
    is_in_quotes = line.count('"') % 2 or line.count("'") % 2 or line.count("`") % 2
    return line[-1:].strip() != "" and not is_in_quotes
