"""Taking a value off the tape once its end is known. Debris never becomes part of it."""

from __future__ import annotations

from dsv4_stream.events import FaultKind, ParameterDelta
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.lexing import debris
from dsv4_stream.parsing.lexing.reading import is_botched_closer, spelling_fault
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine import fallbacks, nesting
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def end_at_true_closer(turn: Turn, index: int) -> State:
    value, tape = turn.value, turn.tape
    closer = tape.tag(index)
    text = value.head + tape.source(value.start, index) + closer.lead
    if value.held_from < 0:
        value.held_from = closer.start
    if DSML in text:
        text = _without_markup(turn, text, index)
    return _take(turn, text, index + 1)


def _without_markup(turn: Turn, text: str, index: int) -> str:
    value = turn.value
    half = "/" + value.opener.spelling
    if half in text:
        turn.output.forbid(FaultKind.MISSPELT_CLOSER, value.opener.end + text.index(half), half)
    if turn.strict:
        return text
    if _ends_in_later_value(turn, text):
        turn.call.mark_broken(FaultKind.ABANDONED_VALUE, value.opener.end, text)
        turn.blocks.may_be_quoted = True  # the value's own closer may be still to come
    elif end := debris.start_of_false_starts(text):
        turn.output.fault(FaultKind.BOTCHED_CLOSER, value.opener.end + end, text[end:])
        return text[:end]
    elif nesting.is_nested(turn, index):
        nesting.read(turn, index, text)
    return text


def end_at_fallback(turn: Turn, index: int, is_unsure: bool) -> State:
    value, tape = turn.value, turn.tape
    tag = tape.tag(index)
    text = value.head + tape.source(value.start, index)
    is_botched = is_botched_closer(tag)
    has_closer = is_botched or fallbacks.closes_value(tag, tape.tag_after(index))
    if has_closer:
        text += tag.lead
        is_unsure = is_unsure or not _has_sure_edge(turn, text, tag)
        if is_botched or tag.spelling != value.opener.spelling:
            turn.fault(FaultKind.BOTCHED_CLOSER if is_botched else _name_closer(tag), tag)
    elif debris.ends_in_closer_wreck(text):
        end = debris.start_of_closer_wreck(text)
        # A whole closer that was passed over is paired, and so may be data.
        opener = "<" + text[end + 2 :].partition(">")[0].rstrip()
        is_unsure = is_unsure or end < 0 or opener in text[:end]
        if not is_unsure:
            turn.output.fault(FaultKind.BOTCHED_CLOSER, value.opener.end + end, text[end:])
            text = text[:end]
    else:
        # A tag with another job has a line break of its own.
        text += tag.lead.removesuffix("\n").removesuffix("\r")
        is_unsure = is_unsure or debris.may_end_in_closer(text)
        is_unsure = is_unsure or (value.opener.string == "false" and not text.strip())
        is_glued = tag.kind is Kind.PARAMETER and not (tag.lead or text.rstrip(" \t")[-1:] == "\n")
        kind = FaultKind.SWALLOWED_PARAMETER if is_glued else FaultKind.MISSING_CLOSER
        turn.output.fault(kind, value.opener.end + len(text), "")
    is_exact = tag.kind is Kind.CLOSER and tag.spelling == value.opener.spelling
    if debris.holds_open_block(text) or _ends_in_later_value(turn, text):
        turn.call.mark_broken(FaultKind.ABANDONED_VALUE, tag.offset, tag.text)
    elif nesting.is_nested(turn, index):
        turn.call.mark_broken(FaultKind.NESTED_PARAMETERS, tag.offset, tag.text)
    elif is_unsure or (not is_exact and debris.has_loose_marker(text)):
        turn.call.mark_broken(FaultKind.BOTCHED_CLOSER, tag.offset, tag.text)
    return _take(turn, text, index + has_closer)


def _ends_in_later_value(turn: Turn, text: str) -> bool:
    return debris.ends_in_later_value(text, turn.value.opener.spelling, turn.call.awaits)


def _has_sure_edge(turn: Turn, text: str, closer: Tag) -> bool:
    """False if the signs that `text` ends in may have come with the closer's first token."""
    opener = turn.value.opener
    if closer.text != f"<{opener.spelling}>":
        return closer.is_real() or not debris.ends_in_half_a_closer(text)
    if opener.string == "false":
        return literals.is_json(text, turn.options.max_depth) and text == text.rstrip()
    return text[-1:].isalnum() or text.endswith("\n")


def _name_closer(tag: Tag) -> FaultKind:
    if tag.text.count("DSML") > 1:
        return FaultKind.BOTCHED_CLOSER
    kind = spelling_fault(tag) if tag.kind is Kind.CLOSER else FaultKind.MISSPELT_CLOSER
    is_telling = kind is FaultKind.MIXED_DIALECT or kind is FaultKind.SPLIT_TAG
    return kind if is_telling else FaultKind.MISSPELT_CLOSER


def _take(turn: Turn, text: str, resume: int) -> State:
    value, call = turn.value, turn.call
    if value.streams and call.broken is None:
        sent = value.held_from - value.opener.end
        if value.is_string and (value.nested or len(text) < sent):
            # What was sent is not the value, so the call is given again under a new index.
            call.restart(turn.blocks.count_call())
        elif len(text) > sent:
            turn.output.emit(ParameterDelta(call.index, text[sent:]))
    if turn.output.takes_marks:
        turn.output.mark("value", value.opener.end, value.opener.end + len(text))
    call.end_parameter(value.opener, text, value.nested)
    turn.tape.rewind(resume)
    return State.INVOKE
