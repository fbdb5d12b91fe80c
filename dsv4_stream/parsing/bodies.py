"""Actions in a JSON object that stands in place of parameters."""

from __future__ import annotations

from dsv4_stream.events import FaultKind
from dsv4_stream.parsing.states import State
from dsv4_stream.parsing.tags import Kind, Tag
from dsv4_stream.parsing.turn import Turn


def tag_in_body(turn: Turn, tag: Tag) -> State:
    """A tag ends the body, unless it is inside one of its strings."""
    ends_draft = tag.kind is Kind.THINK_END and turn.drafts_in_reasoning()
    if ends_draft or not _is_in_string(turn):
        return _end(turn)
    if turn.body.fallback < 0 and tag.kind in (Kind.INVOKE_END, Kind.WRAPPER_END):
        turn.body.fallback = turn.tape.index()
    return State.JSON_BODY


def stop(turn: Turn, tag: Tag) -> State:
    """A string that never ends must not take the calls after it along."""
    if turn.body.fallback < 0 or turn.blocks.body_reread or not _is_in_string(turn):
        return _end(turn)
    turn.blocks.body_reread = True
    turn.call.mark_broken(FaultKind.JSON_BODY, tag.offset, "")
    turn.tape.rewind(turn.body.fallback)
    return State.INVOKE


def _is_in_string(turn: Turn) -> bool:
    body, tape = turn.body, turn.tape
    text = tape.source(body.counted, tape.index())
    body.counted = tape.index()
    if text.replace("\\\\", "").replace('\\"', "").count('"') % 2:
        body.in_string = not body.in_string
    return body.in_string


def _end(turn: Turn) -> State:
    start, tape = turn.body.start, turn.tape
    turn.call.take_body(tape.tag(start - 1).end, tape.source(start, tape.index()))
    tape.reread()
    return State.INVOKE
