"""Actions inside a value, and the rule for where it ends.

A value ends at its *true closer*: one spelt like its opener, paired with no
opener quoted inside it, and followed by a tag. If the turn stops without one,
it ends at its first *fallback point*, and what follows that is read again.
"""

from __future__ import annotations

from dsv4_stream.events import FaultKind, ParameterDelta
from dsv4_stream.parsing.lexing.tags import Kind, Tag, spelling_fault
from dsv4_stream.parsing.machine.tape import Tape
from dsv4_stream.parsing.machine.turn import Turn, Value
from dsv4_stream.parsing.states import State


def text(turn: Turn, text: str) -> State:
    value = turn.value
    if value.streams and value.fallback < 0:
        turn.output.emit(ParameterDelta(turn.call.index, text))
    return State.PARAMETER


def as_text(turn: Turn, tag: Tag) -> State:
    return text(turn, tag.source())


def opener(turn: Turn, tag: Tag) -> State:
    value = turn.value
    may_be_next = value.depth == 0 and value.fallback < 0 and tag.name != value.opener.name
    if tag.spelling == value.opener.spelling:
        value.depth += 1
    if may_be_next and turn.call.awaits(tag.name) and _begins_line(turn.tape, tag):
        return _note_fallback(turn, turn.tape.index())
    return as_text(turn, tag)


def _begins_line(tape: Tape, tag: Tag) -> bool:
    before = tape.source(tape.after_last_tag(), tape.index()) + tag.lead
    return before.rstrip(" \t").endswith("\n")


def closer(turn: Turn, tag: Tag) -> State:
    value, index = turn.value, turn.tape.index()
    if not _is_exact(value, tag):
        if turn.strict or value.depth > 0 or value.fallback >= 0:
            return as_text(turn, tag)
    elif turn.strict:
        return _end_at(turn, index)
    elif value.depth > 0:
        value.depth -= 1
        return _note_fallback(turn, index)
    value.closer = index
    return State.AFTER_CLOSER


def tag_after_closer(turn: Turn, tag: Tag) -> State:
    value = turn.value
    waiting = turn.tape.tag(value.closer)
    if _is_exact(value, waiting):
        return _end_at(turn, value.closer)
    return _read_on(turn, waiting.marked or tag.marked)


def text_after_closer(turn: Turn, _text: str) -> State:
    return _read_on(turn, _is_exact(turn.value, turn.tape.tag(turn.value.closer)))


def _read_on(turn: Turn, is_fallback: bool) -> State:
    """The awaited closer is not the true one."""
    tape = turn.tape
    tape.reread()
    if is_fallback:
        return _note_fallback(turn, turn.value.closer)
    return text(turn, tape.source(turn.value.closer, tape.cursor))


def think_end(turn: Turn, tag: Tag) -> State:
    return stop(turn, tag) if turn.drafts_in_reasoning() else as_text(turn, tag)


def stop(turn: Turn, tag: Tag) -> State:
    value = turn.value
    if value.fallback < 0:
        # Half a command must not run.
        turn.call.mark_broken(FaultKind.MISSING_CLOSER, tag.offset, tag.text)
        turn.tape.reread()
        return State.INVOKE
    _pair_openers(turn.tape, value.start - 1)
    return _fall_back(turn)


def _pair_openers(tape: Tape, start: int) -> None:
    """Tell each opener from `start` on how it closes, so that one rewind is enough."""
    # Per spelling, for each closer not yet paired: is it, or a later one, followed by a tag?
    closers: dict[str, list[bool]] = {}
    partners: list[int] = []
    tag_follows = True
    for index in range(tape.index() - 1, start - 1, -1):
        lexeme = tape.lexemes[index]
        if isinstance(lexeme, str):
            tag_follows = tag_follows and lexeme.isspace()
            continue
        unpaired = closers.setdefault(lexeme.spelling, [])
        if lexeme.kind is Kind.CLOSER:
            unpaired.append(tag_follows or (len(unpaired) > 0 and unpaired[-1]))
            partners.append(index if tag_follows else -1)
        elif lexeme.kind is Kind.PARAMETER:
            lexeme.unclosed = not (unpaired and unpaired.pop())
            lexeme.partner = partners.pop() if partners else -1
        tag_follows = True


def _is_exact(value: Value, closer: Tag) -> bool:
    return closer.spelling == value.opener.spelling


def _note_fallback(turn: Turn, index: int) -> State:
    value = turn.value
    if value.fallback < 0:
        value.fallback = index
    return _fall_back(turn) if value.opener.unclosed else State.PARAMETER


def _fall_back(turn: Turn) -> State:
    """To end inside a quoted call would halve the value, and run the next quoted call."""
    value = turn.value
    passed = turn.tape.lexemes[value.start : value.fallback]
    quotes_call = any(isinstance(each, Tag) and each.kind is Kind.INVOKE for each in passed)
    return _end_at(turn, max(value.fallback, value.opener.partner if quotes_call else -1))


def _end_at(turn: Turn, index: int) -> State:
    value, tape = turn.value, turn.tape
    tag = tape.tag(index)
    is_closer = tag.kind is Kind.CLOSER
    # A tag with another job has a line break of its own.
    ending = tag.lead if is_closer else tag.lead.removesuffix("\n").removesuffix("\r")
    if value.streams:
        held = ending if value.fallback < 0 else tape.source(value.fallback, index) + ending
        if held:
            turn.output.emit(ParameterDelta(turn.call.index, held))
    whole = tape.source(value.start, index) + ending
    if turn.strict and "/" + tag.spelling in whole:
        offset = value.opener.end + whole.index("/" + tag.spelling)
        turn.output.forbid(FaultKind.MISSPELT_CLOSER, offset, "/" + tag.spelling)
    if not is_closer:
        turn.output.fault(FaultKind.MISSING_CLOSER, tag.start + len(ending), "")
    elif not _is_exact(value, tag):
        mixed = spelling_fault(tag) is FaultKind.MIXED_DIALECT
        turn.fault(FaultKind.MIXED_DIALECT if mixed else FaultKind.MISSPELT_CLOSER, tag)
    turn.call.end_parameter(value.opener, whole)
    tape.rewind(index + 1 if is_closer else index)
    return State.INVOKE
