"""Parameter tags in place of a JSON object."""

from __future__ import annotations

from dsv4_stream.events import FaultKind
from dsv4_stream.format.json_text import join_members, quote
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.tape import Tape
from dsv4_stream.parsing.machine.turn import Turn


def is_nested(turn: Turn, closer: int) -> bool:
    """Whether the value that ends at `closer` begins with a parameter, and is not data."""
    value, tape = turn.value, turn.tape
    if value.head.strip() or not _opens_parameter(tape, value.start - 1, closer):
        return False
    types = turn.call.types(value.opener.name)
    return value.opener.string != "true" or ("object" in types and "string" not in types)


def read(turn: Turn, closer: int, text: str) -> None:
    """Set the value to its object, if the schema says that it is one. Else there is no call."""
    value, offset = turn.value, turn.value.opener.end
    if "object" in turn.call.types(value.opener.name):
        value.nested = _read_object(turn.tape, value.start, closer, turn.options.max_depth)
    if value.nested:
        turn.output.fault(FaultKind.NESTED_PARAMETERS, offset, text)
    elif value.opener.string != "true":
        turn.call.mark_broken(FaultKind.NESTED_PARAMETERS, offset, text)


def _opens_parameter(tape: Tape, before: int, end: int) -> bool:
    first = tape.tag_after(before) if tape.next_tag(before) < end else None
    return first is not None and first.kind is Kind.PARAMETER and first.is_real()


def _read_object(tape: Tape, start: int, end: int, max_depth: int) -> str:
    """The JSON for well-formed parameters, nested or not; empty for anything else."""
    objects: list[dict[str, str]] = [{}]
    names: list[str] = []
    index = start
    while index < end and len(objects) <= max_depth:
        lexeme = tape.at(index)
        if isinstance(lexeme, str):
            if not lexeme.isspace():
                return ""
        elif lexeme.kind is Kind.CLOSER and names:
            inner = join_members(objects.pop())
            objects[-1][names.pop()] = inner
        elif lexeme.kind is not Kind.PARAMETER or not lexeme.tidy or lexeme.name in objects[-1]:
            return ""
        elif lexeme.string == "false" and _opens_parameter(tape, index, end):
            names.append(lexeme.name)
            objects.append({})
        else:
            closer = tape.next_tag(index)
            member = _read_member(lexeme, tape.source(index + 1, closer), tape.tag(closer))
            if closer >= end or not literals.is_json(member, max_depth - len(objects)):
                return ""
            objects[-1][lexeme.name], index = member, closer
        index += 1
    return "" if names else join_members(objects[0])


def _read_member(opener: Tag, text: str, closer: Tag) -> str:
    if closer.kind is not Kind.CLOSER or closer.spelling != opener.spelling or not opener.string:
        return ""
    return quote(text + closer.lead) if opener.string == "true" else text + closer.lead
