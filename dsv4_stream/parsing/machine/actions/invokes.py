"""Actions inside an invoke, between its parameters."""

from __future__ import annotations

from dsv4_stream.events import (
    FaultKind,
    ParameterDelta,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.format.dialects import ASSISTANT
from dsv4_stream.format.json_text import join_members
from dsv4_stream.format.names import namespace_problem
from dsv4_stream.parsing.arguments.calls import Call
from dsv4_stream.parsing.lexing import debris
from dsv4_stream.parsing.lexing.reading import syntax_fault
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.actions import drafts, layout
from dsv4_stream.parsing.machine.lines import Line
from dsv4_stream.parsing.machine.parts import JsonBody, Value
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def open_call(turn: Turn, tag: Tag) -> State:
    faults_before = turn.output.markup_faults
    if tag.name and not _is_surplus(turn):
        turn.output.concern(turn.blocks.calls_started)
        layout.check_spelling(turn, tag, turn.options.invoke)
        if turn.options.has_namespaces and namespace_problem(tag.name) is not None:
            turn.output.forbid(FaultKind.RUNAWAY_NAME, tag.offset, tag.text)
    call = start_call(turn, tag, turn.tape.index())
    call.faults_before = faults_before
    if not tag.sure and turn.tools is not None and call.broken is None:
        call.mark_broken(FaultKind.RUNAWAY_NAME, tag.offset, tag.text)
    if not tag.self_closing:
        return State.INVOKE
    turn.fault(FaultKind.SELF_CLOSING_INVOKE, tag)
    return _await_next_tag(turn)


def open_mended_call(turn: Turn, tag: Tag, rest: str) -> State:
    start_call(turn, tag, turn.wreck.start)
    if rest:
        turn.call.mark_broken(FaultKind.UNREADABLE_CALL, tag.end, rest)
    return _await_next_tag(turn) if tag.text.endswith("/>") else State.INVOKE


def start_call(turn: Turn, tag: Tag, start: int) -> Call:
    """Announce a call, unless it is lost already. It counts as repaired until told otherwise."""
    if tag.name and not _is_surplus(turn):
        call = _new_call(turn, tag, start, turn.blocks.count_call())
        turn.output.emit(ToolCallStart(call.index, tag.name))
        if turn.draft is not None and not turn.may_call(tag.name):
            turn.draft.names_unknown_tool = True
        return call
    call = _new_call(turn, tag, start, -1)
    call.mark_broken(
        FaultKind.SURPLUS_CALL if tag.name else syntax_fault(tag), tag.offset, tag.text
    )
    call.is_empty = True  # a JSON body may follow, and markup in its strings is data
    return call


def next_index(turn: Turn) -> int:
    return -1 if _is_surplus(turn) else turn.blocks.calls_started


def _is_surplus(turn: Turn) -> bool:
    return turn.options.max_calls is not None and turn.blocks.calls_ended >= turn.options.max_calls


def open_nameless(turn: Turn, tag: Tag) -> State:
    """An opener stands where an invoke should. Read on as in a broken one."""
    call = _new_call(turn, tag, turn.tape.index(), -1)
    call.mark_broken(FaultKind.UNREADABLE_CALL, tag.offset, tag.text)
    return begin_value(turn, tag, "") if tag.kind is Kind.PARAMETER else State.INVOKE


def open_unreadable(turn: Turn, wreck: Tag) -> State:
    call = _new_call(turn, wreck, turn.wreck.start, -1)
    call.mark_broken(FaultKind.UNREADABLE_CALL, wreck.offset, wreck.text)
    return State.INVOKE


def _new_call(turn: Turn, tag: Tag, start: int, index: int) -> Call:
    turn.output.concern(index)
    turn.call = Call(tag, start, index, turn.output, turn.tools, turn.options.max_depth)
    return turn.call


def open_parameter(turn: Turn, tag: Tag) -> State:
    call = turn.call
    if not tag.is_readable() and turn.suspects(tag):
        return State.WRECK
    if not tag.name or (not tag.sure and turn.tools is not None):
        call.mark_broken(FaultKind.UNREADABLE_CALL, tag.offset, tag.text)
    elif call.broken is None and not call.has_body:
        layout.check_gap(turn, tag, call.is_empty)
        has_flag = tag.string.lower() in ("true", "false")
        if has_flag or tag.spelling != turn.options.parameter:
            layout.check_spelling(turn, tag, turn.options.parameter)
        if not has_flag:
            turn.fault(FaultKind.MISSING_STRING_ATTR, tag)
    return begin_value(turn, tag, "")


def begin_value(turn: Turn, opener: Tag, head: str) -> State:
    call = turn.call
    if call.has_body:
        call.mark_broken(FaultKind.UNREADABLE_CALL, opener.offset, opener.text)
    start = call.begin_parameter(opener)
    turn.value = value = Value(opener, head, turn.tape.cursor)
    if start is not None:
        value.is_string = start.is_string
        value.streams = start.is_string or turn.options.streams_json
    if head and value.streams:
        turn.output.emit(ParameterDelta(call.index, head))
    return State.PARAMETER


def text(turn: Turn, text: str) -> State:
    if turn.suspects(text):
        return State.WRECK
    words = text.lstrip()
    offset = turn.tape.end - len(words)
    if turn.call.is_empty and words.startswith("{"):
        turn.output.forbid(FaultKind.JSON_BODY, offset, words)
        turn.call.is_empty = False
        turn.call.has_body = True
        turn.body = JsonBody(turn.tape.after_last_tag())
        return State.JSON_BODY
    if turn.draft is not None:
        return drafts.refute(turn, text)
    turn.call.mark_broken(FaultKind.UNREADABLE_CALL, offset, words)
    return State.INVOKE


def other_tag(turn: Turn, tag: Tag) -> State:
    if not tag.is_readable() and turn.suspects(tag):
        return State.WRECK
    if tag.text == ASSISTANT:
        return next_turn(turn, tag)
    turn.call.mark_broken(FaultKind.UNREADABLE_CALL, tag.offset, tag.text)
    return State.INVOKE


def wrapper(turn: Turn, tag: Tag) -> State:
    """A draft's invoke that is left open must not take a certain block along."""
    draft = turn.draft
    if draft is not None:
        draft.flaw = draft.flaw or FaultKind.UNREADABLE_CALL
        if drafts.yields_to(turn, draft, tag):
            return drafts.refute(turn, tag)
    elif tag.spelling != turn.options.wrapper and turn.suspects(tag):
        return State.WRECK
    return other_tag(turn, tag)


def next_turn(turn: Turn, tag: Tag) -> State:
    turn.call.mark_broken(FaultKind.UNREADABLE_CALL, tag.offset, tag.text)
    return _end_before(turn)


def stray_closer(turn: Turn, tag: Tag) -> State:
    if turn.suspects(tag):
        return State.WRECK
    turn.output.markup_faults += 1
    if turn.call.broken is None:
        layout.absorb_stray(turn, FaultKind.MISSPELT_CLOSER, tag)
    return State.INVOKE


def think_end(turn: Turn, tag: Tag) -> State:
    return stop(turn, tag) if turn.drafts_in_reasoning() else stray_closer(turn, tag)


def close(turn: Turn, tag: Tag) -> State:
    if '"' in tag.text and turn.suspects(tag):
        return State.WRECK
    if turn.call.broken is None:
        layout.check_gap(turn, tag, turn.call.is_empty)
        layout.check_spelling(turn, tag, turn.options.invoke)
    if tag.spelling != turn.call.opener.spelling:
        return _await_next_tag(turn)
    return end_call(turn, turn.tape.cursor)


def _await_next_tag(turn: Turn) -> State:
    """An end that was itself repaired may be none."""
    turn.call.end = turn.tape.cursor
    return State.AFTER_INVOKE


def text_after_end(turn: Turn, _text: str) -> State:
    return State.AFTER_INVOKE if turn.draft is None else _confirm_end(turn)


def tag_after_end(turn: Turn, tag: Tag) -> State:
    """The invoke goes on if arguments follow, however damaged."""
    call = turn.call
    line = turn.tape.source(call.end, turn.tape.cursor).lstrip().partition("\n")[0]
    has_arguments = debris.resembles_opener(line) or (call.is_empty and line.startswith("{"))
    if not (has_arguments or (tag.kind is Kind.PARAMETER and turn.heeds(tag))):
        return _confirm_end(turn)
    turn.tape.rewind(call.end)
    return State.INVOKE


def _confirm_end(turn: Turn) -> State:
    turn.tape.rewind(turn.call.end)
    return end_call(turn, turn.call.end)


def next_invoke(turn: Turn, tag: Tag) -> State:
    return imply_closer(turn, tag) if tag.name else other_tag(turn, tag)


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
    end_call(turn, turn.tape.cursor)
    if first_fault is not FaultKind.TRUNCATED:
        turn.output.fault(FaultKind.TRUNCATED, tag.end, "", "dropped")
    return State.EOS


def _end_before(turn: Turn) -> State:
    """End the call, and leave the tag being read to do its own job."""
    turn.tape.reread()
    return end_call(turn, turn.tape.cursor)


def end_call(turn: Turn, end: int) -> State:
    call, draft, output = turn.call, turn.draft, turn.output
    call.settle()
    if turn.tools is not None and output.markup_faults != call.faults_before:
        call.vouch()
    if turn.blocks.may_be_quoted:
        call.mark_broken(FaultKind.ABANDONED_VALUE, call.opener.offset, call.opener.text)
        if draft is not None:
            draft.is_mute = True
    if call.broken is None:
        turn.blocks.calls_ended += 1
        if output.takes_marks:
            source = turn.tape.source(call.start, end)
            output.mark("markup", call.opener.offset, call.opener.start + len(source))
        output.emit(ToolCallEnd(call.index, call.opener.name, join_members(call.arguments)))
    else:
        _drop(turn, call, call.broken, turn.tape.source(call.start, end))
    output.concern(-1)
    if draft is None:
        return State.TOOL_CALLS if turn.blocks.is_open else State.AFTER_DEBRIS
    if draft.flaw is None and call.broken is not FaultKind.SURPLUS_CALL:
        is_vouched = turn.tools is None or call.is_vouched()
        draft.flaw = call.broken or (None if is_vouched else FaultKind.UNVOUCHED_CALL)
    return State.TOOL_CALLS


def _drop(turn: Turn, call: Call, kind: FaultKind, source: str) -> None:
    turn.output.fault(kind, call.opener.start, source, "dropped")
    if call.index >= 0:
        turn.output.emit(ToolCallAbort(call.index))
    if turn.survey.stop >= 0:  # a value's end was guessed, and perhaps too early
        line = Line()
        line.see(source)
        turn.blocks.may_be_quoted |= line.in_fence() or turn.tape.start < turn.survey.last_mention
