"""Actions in a call written as other models do: `<tool_call>` around JSON. It is a draft."""

from __future__ import annotations

import json

from dsv4_stream.events import FaultKind
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.actions import blocks, bodies, drafts, invokes, prose
from dsv4_stream.parsing.machine.parts import JsonBody
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def in_prose(turn: Turn, tag: Tag) -> State:
    if _is_closer(tag) or turn.tools is None or not turn.line_of(tag).is_blank():
        return prose.as_text(turn, tag)
    drafts.begin(turn, turn.tape.index()).must_be_last = True
    return in_block(turn, tag)


def in_block(turn: Turn, tag: Tag) -> State:
    if turn.draft is None or turn.blocks.is_open or _is_closer(tag):
        return blocks.prose_in_block(turn, tag)
    turn.body = JsonBody(turn.tape.cursor)
    return State.FOREIGN_CALL


def text(turn: Turn, text: str) -> State:
    body = turn.body
    if not body.has_begun and not text.lstrip().startswith("{"):
        return drafts.refute(turn, text)
    body.has_begun = True
    return State.FOREIGN_CALL


def tag(turn: Turn, tag: Tag) -> State:
    ends_reasoning = tag.kind is Kind.THINK_END and turn.drafts_in_reasoning()
    if not (ends_reasoning or (tag.lead and tag.is_real())) and bodies.in_string(turn):
        return State.FOREIGN_CALL
    if tag.kind is not Kind.FOREIGN or not _is_closer(tag):
        return drafts.refute(turn, tag)
    tape, start = turn.tape, turn.body.start
    opener, source = tape.tag(start - 1), tape.source(start, tape.index())
    name, arguments = (
        (opener.name, source) if opener.name else _split(source, turn.options.max_depth)
    )
    if not name:
        return drafts.refute(turn, tag)
    named = Tag(Kind.INVOKE, opener.text, "")
    named.lead, named.name = opener.lead, name
    named.start, named.offset, named.end = opener.start, opener.offset, opener.end
    turn.output.concern(invokes.next_index(turn))
    turn.output.fault(FaultKind.FOREIGN_CALL, opener.start, tape.source(start - 1, tape.cursor))
    invokes.start_call(turn, named, start - 1)
    turn.call.take_arguments(opener.end, arguments)
    return invokes.end_call(turn, tape.cursor)


def _split(source: str, max_depth: int) -> tuple[str, str]:
    """The name and the arguments of `{"name": ..., "arguments": ...}`."""
    members = literals.read_object(source, max_depth) or []
    if sorted([key for key, _ in members]) != ["arguments", "name"]:
        return "", ""
    name, arguments = dict(members)["name"], dict(members)["arguments"]
    if arguments.startswith('"'):
        arguments = json.loads(arguments)
    is_text = name.startswith('"') and literals.is_unicode(arguments)
    return json.loads(name) if is_text else "", arguments


def _is_closer(tag: Tag) -> bool:
    return tag.text.startswith("</")
