"""Actions in the reasoning and the content: showing text, and telling when to stop showing it."""

from __future__ import annotations

from dsv4_stream.errors import FormatError
from dsv4_stream.events import Fault, FaultKind, ReasoningEnd
from dsv4_stream.format.dialects import ASSISTANT, BOS, DSML
from dsv4_stream.parsing.lexing.tags import Tag, TagKind
from dsv4_stream.parsing.machine import in_block, in_draft, settling
from dsv4_stream.parsing.machine.turn_state import TurnState
from dsv4_stream.parsing.prose import Line, Prose
from dsv4_stream.parsing.states import State


def begin(turn: TurnState, _tag: Tag) -> State:
    return turn.section()


def skip_echo(turn: TurnState, tag: Tag) -> State:
    if turn.is_strict and tag.text == ASSISTANT:
        return turn.pass_on(tag.source())
    _drop(turn, FaultKind.STRAY_MARKUP, tag)
    return State.PREFIX


def open_reasoning(turn: TurnState, tag: Tag) -> State:
    _drop(turn, FaultKind.THINK_TAGS, tag)
    turn.prose = Prose(True, Line())
    return State.THINKING


def text(turn: TurnState, shown: str) -> State:
    return turn.pass_on(shown)


def end_reasoning(turn: TurnState, tag: Tag) -> State:
    _show_line_breaks(turn, tag)
    turn.events.append(ReasoningEnd(turn.lexer.offset()))
    turn.prose = Prose(False, Line())
    return State.CONTENT


def wrapper(turn: TurnState, tag: Tag) -> State:
    turn.prose.line.see(tag.line_breaks)
    if turn.is_strict:
        is_exact = tag.line_breaks == "\n\n" and tag.text == turn.rules.spelling.wrapper
        return in_block.open_block(turn, tag) if is_exact else _strictly(turn, tag)
    if turn.prose.may_open_block(tag.line_breaks) and turn.rules.takes_calls():
        return in_block.open_block(turn, tag)
    return markup(turn, tag)


def markup(turn: TurnState, tag: Tag) -> State:
    if turn.is_strict:
        return _strictly(turn, tag)
    return in_draft.begin_or_show(turn, tag)


def eos(turn: TurnState, tag: Tag) -> State:
    """In code, in quotes or in a sentence, it ends the turn only if nothing follows."""
    turn.prose.line.see(tag.line_breaks)
    if (turn.prose.may_be_code() or turn.prose.may_mention()) and not turn.is_strict:
        return in_draft.begin(turn, tag)
    _show_line_breaks(turn, tag)
    return settling.end_turn(turn, "stop", len(tag.text))


def after_eos(turn: TurnState, rest: str) -> State:
    if turn.is_strict:
        raise FormatError(FaultKind.TEXT_AFTER_BLOCK, turn.lexer.offset() - len(rest), rest)
    return State.EOS


def _show_line_breaks(turn: TurnState, tag: Tag) -> None:
    turn.show(turn.lexer.offset() - len(tag.line_breaks) - len(tag.text), tag.line_breaks)


def _drop(turn: TurnState, kind: FaultKind, tag: Tag) -> None:
    start = turn.lexer.offset() - len(tag.source())
    if turn.is_strict:
        raise FormatError(kind, start, tag.source())
    turn.events.append(Fault(kind, start, tag.source(), "dropped"))


def _strictly(turn: TurnState, tag: Tag) -> State:
    """The reference lets look-alikes and the other headers pass as text."""
    if tag.kind is TagKind.THINK or tag.kind is TagKind.THINK_END:
        kind = FaultKind.THINK_TAGS
    elif tag.kind is TagKind.WRAPPER and turn.prose.is_reasoning:
        kind = FaultKind.CALL_IN_REASONING
    elif tag.kind is TagKind.WRAPPER:
        is_own = tag.text == turn.rules.spelling.wrapper
        kind = FaultKind.LOOSE_LAYOUT if is_own else FaultKind.MIXED_DIALECT
    elif tag.text == BOS or DSML in tag.text:
        kind = FaultKind.STRAY_MARKUP
    else:
        return turn.pass_on(tag.source())
    _show_line_breaks(turn, tag)
    raise FormatError(kind, turn.lexer.offset() - len(tag.text), tag.text)
