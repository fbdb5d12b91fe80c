"""Actions inside an invoke, between its parameters."""

from __future__ import annotations

from dsv4_stream.events import FaultKind, ToolCallAbort, ToolCallEnd, ToolCallStart
from dsv4_stream.json_text import join_members
from dsv4_stream.parsing.arguments.calls import Call
from dsv4_stream.parsing.lexing.tags import Kind, Tag, syntax_fault
from dsv4_stream.parsing.machine.actions import drafts, layout
from dsv4_stream.parsing.machine.turn import Body, Turn, Value
from dsv4_stream.parsing.states import State


def open_call(turn: Turn, tag: Tag) -> State:
    is_surplus = turn.max_calls is not None and turn.blocks.calls_ended >= turn.max_calls
    if tag.name and not is_surplus:
        layout.check_spelling(turn, tag, turn.invoke_spelling)
        if turn.has_namespaces and tag.name.count("::") > 1:
            turn.output.forbid(FaultKind.RUNAWAY_NAME, tag.offset, tag.text)
        call = _new_call(turn, tag, turn.blocks.calls_started)
        turn.blocks.calls_started += 1
        turn.output.emit(ToolCallStart(call.index, tag.name))
        if turn.draft is not None and turn.tools is not None and call.tool() is None:
            turn.draft.names_unknown_tool = True
    else:
        call = _new_call(turn, tag, -1)
        kind = FaultKind.STRAY_MARKUP if tag.name else syntax_fault(tag)
        call.mark_broken(kind, tag.offset, tag.text)
        call.is_surplus = tag.name != ""
        call.is_empty = True  # a JSON body may follow, and markup in its strings is data
    if not tag.self_closing:
        return State.INVOKE
    turn.fault(FaultKind.SELF_CLOSING_INVOKE, tag)
    return _end_call(turn, turn.tape.cursor)


def open_nameless(turn: Turn, tag: Tag) -> State:
    """An opener stands where an invoke should. Read on as in a broken one."""
    _new_call(turn, tag, -1).mark_broken(FaultKind.UNREADABLE_CALL, tag.offset, tag.text)
    if tag.kind is not Kind.PARAMETER:
        return State.INVOKE
    return open_parameter(turn, tag)


def _new_call(turn: Turn, tag: Tag, index: int) -> Call:
    turn.call = Call(tag, turn.tape.index(), index, turn.output, turn.tools, turn.max_depth)
    return turn.call


def open_parameter(turn: Turn, tag: Tag) -> State:
    call = turn.call
    if not tag.name or call.has_body:
        call.mark_broken(FaultKind.UNREADABLE_CALL, tag.offset, tag.text)
    elif call.broken is None:
        layout.check_gap(turn, tag, call.is_empty)
        if tag.string or tag.spelling != turn.parameter_spelling:
            layout.check_spelling(turn, tag, turn.parameter_spelling)
        if not tag.string:
            turn.fault(FaultKind.MISSING_STRING_ATTR, tag)
    turn.value = Value(tag, turn.tape.cursor, call.begin_parameter(tag))
    return State.PARAMETER


def text(turn: Turn, text: str) -> State:
    words = text.lstrip()
    offset = turn.tape.end - len(words)
    if turn.call.is_empty and words.startswith("{"):
        turn.output.forbid(FaultKind.JSON_BODY, offset, words)
        turn.call.is_empty = False
        turn.call.has_body = True
        turn.body = Body(turn.tape.after_last_tag())
        return State.JSON_BODY
    if turn.draft is not None:
        return drafts.refute(turn, text)
    turn.call.mark_broken(FaultKind.UNREADABLE_CALL, offset, words)
    return State.INVOKE


def foreign_tag(turn: Turn, tag: Tag) -> State:
    turn.call.mark_broken(FaultKind.UNREADABLE_CALL, tag.offset, tag.text)
    return State.INVOKE


def wrapper(turn: Turn, tag: Tag) -> State:
    """A doubtful invoke that is left open must not take a certain block along."""
    draft = turn.draft
    if draft is not None:
        draft.is_sound = False
        if drafts.yields_to(turn, draft, tag):
            return drafts.refute(turn, tag)
    return foreign_tag(turn, tag)


def next_turn(turn: Turn, tag: Tag) -> State:
    foreign_tag(turn, tag)
    return _end_before(turn)


def stray_closer(turn: Turn, tag: Tag) -> State:
    if turn.call.broken is None:
        layout.absorb_stray(turn, FaultKind.MISSPELT_CLOSER, tag)
    return State.INVOKE


def think_end(turn: Turn, tag: Tag) -> State:
    return stop(turn, tag) if turn.drafts_in_reasoning() else stray_closer(turn, tag)


def close(turn: Turn, tag: Tag) -> State:
    if turn.call.broken is None:
        layout.check_gap(turn, tag, turn.call.is_empty)
        layout.check_spelling(turn, tag, turn.invoke_spelling)
    return _end_call(turn, turn.tape.cursor)


def next_invoke(turn: Turn, tag: Tag) -> State:
    return imply_closer(turn, tag) if tag.name else foreign_tag(turn, tag)


def imply_closer(turn: Turn, tag: Tag) -> State:
    if turn.call.is_empty:
        turn.call.mark_broken(FaultKind.MISSING_CLOSER, tag.offset, tag.text)
    elif turn.call.broken is None:
        turn.output.fault(FaultKind.MISSING_CLOSER, tag.start, "")
    return _end_before(turn)


def stop(turn: Turn, tag: Tag) -> State:
    """More parameters may have been meant. Only the schema can say that none are needed."""
    turn.call.settle()
    if not turn.call.is_vouched():
        turn.call.mark_broken(FaultKind.MISSING_CLOSER, tag.offset, tag.text)
    return imply_closer(turn, tag)


def cut(turn: Turn, tag: Tag) -> State:
    if turn.draft is not None:
        return drafts.cut(turn, tag)
    turn.call.mark_broken(FaultKind.TRUNCATED, tag.offset, tag.text)
    first_fault = turn.call.broken
    _end_call(turn, turn.tape.cursor)
    if first_fault is not FaultKind.TRUNCATED:
        turn.output.fault(FaultKind.TRUNCATED, tag.end, "")
    return State.EOS


def _end_before(turn: Turn) -> State:
    """End the call, and leave the tag being read to do its own job."""
    turn.tape.reread()
    return _end_call(turn, turn.tape.cursor)


def _end_call(turn: Turn, end: int) -> State:
    call, draft = turn.call, turn.draft
    call.settle()
    if call.broken is None:
        turn.blocks.calls_ended += 1
        turn.output.emit(ToolCallEnd(call.index, call.opener.name, join_members(call.arguments)))
    else:
        turn.output.fault(call.broken, call.opener.start, turn.tape.source(call.start, end))
        if call.index >= 0:
            turn.output.emit(ToolCallAbort(call.index))
    if draft is None:
        return State.TOOL_CALLS if turn.blocks.is_open else State.AFTER_DEBRIS
    is_sound = call.broken is None and (turn.tools is None or call.is_vouched())
    draft.is_sound = draft.is_sound and (is_sound or call.is_surplus)
    return State.TOOL_CALLS
