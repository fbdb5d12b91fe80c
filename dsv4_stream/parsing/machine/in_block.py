"""Actions in a well-formed block, and the one way out of it: doubt."""

from __future__ import annotations

from typing import Final

from dsv4_stream.errors import FormatError
from dsv4_stream.events import (
    FaultKind,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ToolCallStart,
)
from dsv4_stream.format.json_text import quote_value
from dsv4_stream.format.names import namespace_problem
from dsv4_stream.format.tags import PARAMETER
from dsv4_stream.parsing.arguments.literals import is_json
from dsv4_stream.parsing.arguments.schemas import WRAPPING_NAMES
from dsv4_stream.parsing.lexing.tags import BY_WRAPPER, Tag, TagKind
from dsv4_stream.parsing.machine.turn_state import Draft, StartedCall, TurnState
from dsv4_stream.parsing.recovery.tags import first_fault
from dsv4_stream.parsing.recovery.values import swallows_parameter
from dsv4_stream.parsing.states import State

_END_OF_CLOSER: Final = f"{PARAMETER}>"
_TOOL_CALLS: Final = State.TOOL_CALLS  # before Python 3.12, a member of an enum is slow to find
_INVOKE: Final = State.INVOKE
_PARAMETER: Final = State.PARAMETER


def open_block(turn: TurnState, tag: Tag) -> State:
    turn.hold(tag.source())
    is_own = tag.text == turn.rules.spelling.wrapper
    turn.lexer.spelling = turn.rules.spelling if is_own else BY_WRAPPER[tag.text]
    turn.is_well_formed = is_own and tag.line_breaks == "\n\n"
    return _TOOL_CALLS


def open_call(turn: TurnState, tag: Tag) -> State:
    rules, index = turn.rules, turn.call.index + 1
    if index == 0 and not rules.may_be_tool(tag.name):
        return doubt(turn, tag)  # it may be an example
    if not rules.has_room_after(index):
        return _hold_to_the_end(turn, tag, FaultKind.SURPLUS_CALL)
    if not rules.allows(tag.name):
        return _hold_to_the_end(turn, tag, FaultKind.UNVOUCHED_CALL)
    if turn.is_strict and rules.spelling.has_namespaces and namespace_problem(tag.name):
        return _hold_to_the_end(turn, tag, FaultKind.UNREADABLE_CALL)
    turn.held.add(tag.text)
    turn.call = StartedCall(index, tag.name, turn.lexer.offset() - len(tag.text) + 1)
    turn.events.append(ToolCallStart(index, tag.name))
    return _INVOKE


def open_value(turn: TurnState, tag: Tag) -> State:
    call = turn.call
    if tag.name in call.arguments:
        return _hold_to_the_end(turn, tag, FaultKind.DUPLICATE_PARAM)
    if tag.name in WRAPPING_NAMES and not call.arguments:
        schema = turn.rules.schema(call.name)
        if schema is not None and not schema.lists(tag.name):
            return _hold_to_the_end(turn, tag, FaultKind.WRAPPED_ARGUMENTS)
    turn.held.add(tag.text)
    call.key, call.is_string, call.value_start = tag.name, tag.is_string, turn.lexer.offset()
    turn.events.append(ParameterStart(call.index, tag.name, tag.is_string))
    return _PARAMETER


def value_text(turn: TurnState, text: str) -> State:
    turn.value.add(text)
    if turn.call.is_string or turn.streams_json:
        turn.events.append(ParameterDelta(turn.call.index, text))
    return _PARAMETER


def marker_in_value(turn: TurnState, tag: Tag) -> State:
    """It is a slip or a quotation, and only the rest of the turn can tell which."""
    if turn.is_strict:
        return value_text(turn, tag.text)
    take_value(turn)
    return doubt(turn, tag)


def close_value(turn: TurnState, tag: Tag) -> State:
    call, text = turn.call, take_value(turn)
    if turn.is_strict:
        _forbid_half_a_closer(call, text, tag.text[1:-1])
    elif not (call.is_string or is_json(text, turn.rules.max_depth)):
        return doubt(turn, tag)
    call.may_hide_parameter = call.may_hide_parameter or _END_OF_CLOSER in text
    value = quote_value(text) if call.is_string else text
    turn.held.add(tag.text)
    turn.events.append(ParameterEnd(call.index, call.key, value))
    if turn.records_spans:
        call.values.append((call.value_start, call.value_end))
    call.arguments[call.key] = value
    call.key = ""
    return _INVOKE


def take_value(turn: TurnState) -> str:
    """Move the open value's text to that of the block."""
    text = turn.value.take()
    turn.held.add(text)
    turn.call.value_end = turn.call.value_start + len(text)
    return text


def close_call(turn: TurnState, tag: Tag) -> State:
    call = turn.call
    if call.arguments and tag.text != turn.lexer.spelling.invoke_end.text:
        return doubt(turn, tag)
    if call.may_hide_parameter and swallows_parameter(turn.rules, call.name, call.arguments):
        return doubt(turn, tag)
    turn.held.add(tag.text)
    call.end = turn.lexer.offset()
    turn.closed_calls.add(call)
    return _TOOL_CALLS


def close_block(turn: TurnState, tag: Tag) -> State:
    if turn.call.index < 0 and not turn.is_strict:
        return doubt(turn, tag)
    turn.held.add(tag.text)
    return State.AFTER_CALLS


def doubt(turn: TurnState, tag: Tag) -> State:
    if turn.is_strict:
        raise strict_error(turn, tag.text)
    if turn.call.index >= 0:
        return _hold_to_the_end(turn, tag, FaultKind.DAMAGED_TAG)
    # Until a call has begun, this may still turn out to be prose.
    turn.held.add(tag.text)
    turn.is_well_formed = False
    turn.draft = Draft(turn.prose.copy(), True)
    turn.draft.prose.see(">")
    turn.draft.open_values = 1 if tag.kind is TagKind.PARAMETER else 0
    return State.DRAFT


def strict_error(turn: TurnState, read: str) -> FormatError:
    """For a tag that is not the one due. `read` is as much of it as the lexer has passed."""
    lexer = turn.lexer
    ahead = read or lexer.text[lexer.position : lexer.position + lexer.max_tag]
    source = "".join(ahead.partition(">")[:2])
    kind = first_fault(source, turn.rules, turn.state is _INVOKE)
    return FormatError(kind, lexer.offset() - len(read), source)


def _hold_to_the_end(turn: TurnState, tag: Tag, kind: FaultKind) -> State:
    if turn.is_strict:
        raise FormatError(kind, turn.lexer.offset() - len(tag.text), tag.text)
    turn.held.add(tag.text)
    turn.is_well_formed = False
    return State.IN_DOUBT


def _forbid_half_a_closer(call: StartedCall, text: str, half: str) -> None:
    if half in text:
        raise FormatError(FaultKind.MISSPELT_CLOSER, call.value_start + text.index(half), half)
