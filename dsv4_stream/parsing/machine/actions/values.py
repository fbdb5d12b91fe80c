"""Actions inside a value.

A value ends at its *true closer*: one spelt like its opener, paired with no
opener quoted inside it, and followed by a tag. If the turn stops without one,
it ends at its first *fallback point*, and what follows that is read again.
"""

from __future__ import annotations

from dsv4_stream.events import FaultKind, ParameterDelta
from dsv4_stream.parsing.lexing import debris
from dsv4_stream.parsing.lexing.reading import is_botched_closer
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine import fallbacks
from dsv4_stream.parsing.machine.actions import drafts, endings, invokes
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def text(turn: Turn, text: str) -> State:
    value = turn.value
    if value.streams and value.held_from < 0:
        turn.output.emit(ParameterDelta(turn.call.index, text))
    return State.PARAMETER


def as_text(turn: Turn, tag: Tag) -> State:
    return text(turn, tag.source())


def opener(turn: Turn, tag: Tag) -> State:
    if tag.kind is not Kind.PARAMETER:
        may_be_end = is_botched_closer(tag)
    else:
        may_be_end = tag.marked or turn.call.awaits(tag.name)
        if tag.spelling == turn.value.opener.spelling:
            turn.value.depth += 1
    return _hold(turn, tag) if may_be_end and not turn.strict else as_text(turn, tag)


def closer(turn: Turn, tag: Tag) -> State:
    value, tape = turn.value, turn.tape
    if tag.spelling != value.opener.spelling:
        if turn.strict or value.held_from >= 0:
            return as_text(turn, tag)
    elif turn.strict:
        return endings.end_at_true_closer(turn, tape.index())
    elif value.depth > 0:
        value.depth -= 1
        return _hold(turn, tag)
    elif value.loose_closer >= 0 and debris.begins_with_opener_wreck(
        tape.source(value.loose_closer + 1, tape.index())
    ):
        # This closer is that of the next parameter, whose opener is damaged.
        return endings.end_at_true_closer(turn, value.loose_closer)
    value.closer = tape.index()
    return State.AFTER_CLOSER


def tag_after_closer(turn: Turn, tag: Tag) -> State:
    waiting = turn.tape.tag(turn.value.closer)
    if waiting.spelling == turn.value.opener.spelling:
        return endings.end_at_true_closer(turn, turn.value.closer)
    return _read_on(turn, waiting.marked or tag.marked)


def text_after_closer(turn: Turn, _text: object) -> State:
    value = turn.value
    waiting = turn.tape.tag(value.closer)
    is_exact = waiting.spelling == value.opener.spelling
    if is_exact:
        value.loose_closer = value.closer
    return _read_on(turn, is_exact or (waiting.marked and waiting.kind is Kind.CLOSER))


def _read_on(turn: Turn, may_be_end: bool) -> State:
    """The awaited closer is not the true one."""
    tape = turn.tape
    tape.reread()
    if may_be_end:
        return _hold(turn, tape.tag(turn.value.closer))
    return text(turn, tape.source(turn.value.closer, tape.cursor))


def _hold(turn: Turn, tag: Tag) -> State:
    """The value may end at `tag`, so no more of it can be sent."""
    value = turn.value
    if value.held_from < 0:
        value.held_from = tag.start
    return _fall_back(turn) if turn.survey.is_unclosed(value.opener) else State.PARAMETER


def think_end(turn: Turn, tag: Tag) -> State:
    return stop(turn, tag) if turn.drafts_in_reasoning() else as_text(turn, tag)


def stop(turn: Turn, tag: Tag) -> State:
    if turn.value.held_from < 0:
        turn.value.held_from = tag.start
    if turn.survey.stop != tag.start:
        turn.survey = fallbacks.survey(turn)
    return _fall_back(turn)


def _fall_back(turn: Turn) -> State:
    search, tape = fallbacks.Search(turn), turn.tape
    if not turn.strict and search.finds_end():
        return endings.end_at_fallback(turn, search.index, search.is_unsure)
    # Half a command must not run.
    last = tape.index() if turn.strict else search.index
    kind = FaultKind.ABANDONED_VALUE if search.quotes_call else FaultKind.MISSING_CLOSER
    turn.call.mark_broken(kind, tape.tag(last).offset, tape.tag(last).text)
    if search.fresh_block < 0 or turn.draft is not None:
        tape.rewind(last)
        return State.INVOKE
    tape.rewind(search.fresh_block)
    invokes.end_call(turn, search.fresh_block)
    turn.blocks.is_open = False
    drafts.begin(turn, search.fresh_block).is_mute = True
    return State.TOOL_CALLS
