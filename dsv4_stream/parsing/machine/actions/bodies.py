"""Actions in a JSON object that stands in place of parameters."""

from __future__ import annotations

from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def tag_in_body(turn: Turn, tag: Tag) -> State:
    """A tag ends the body, unless it is inside one of its strings."""
    ends_draft = tag.kind is Kind.THINK_END and turn.drafts_in_reasoning()
    if ends_draft or not in_string(turn):
        return end(turn, tag)
    body = turn.body
    if tag.kind in (Kind.INVOKE, Kind.WRAPPER):
        body.depth += not tag.self_closing
    elif tag.kind in (Kind.INVOKE_END, Kind.WRAPPER_END):
        if body.depth > 0:
            body.depth -= 1
        elif body.fallback < 0 and tag.offset >= turn.scouted.for_quote:
            body.fallback = turn.tape.index()
    return State.JSON_BODY


def end(turn: Turn, tag: Tag) -> State:
    body, tape = turn.body, turn.tape
    text = tape.source(body.start, tape.index())
    if turn.call.take_body(tape.tag(body.start - 1).end, text) or body.fallback < 0:
        tape.reread()
    else:
        # A quote was lost, so what looked like a string holds the calls after this one.
        turn.scouted.for_quote = tag.offset
        tape.rewind(body.fallback)
    return State.INVOKE


def in_string(turn: Turn) -> bool:
    body, tape = turn.body, turn.tape
    text = tape.source(body.counted, tape.index())
    body.counted = tape.index()
    if text.replace("\\\\", "").replace('\\"', "").count('"') % 2:
        body.in_string = not body.in_string
    return body.in_string
