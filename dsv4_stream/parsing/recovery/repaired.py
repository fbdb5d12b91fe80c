"""The repaired reading of a call: every marker is markup, so none is left in a value."""

from __future__ import annotations

import json
import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.markup import INVOKE_NAME, PARAMETER_NAME, Role, has_marker
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.recovery import arguments, values
from dsv4_stream.parsing.recovery.findings import Call, Note, Source, Value
from dsv4_stream.parsing.recovery.tags import BlockTag, is_only_markup, next_tag

_END_OF_TEXT = re.compile(rf"</{PARAMETER_NAME}>|(?<=\n)(?=</{INVOKE_NAME}>)|({DSML})")
_DEEPEST_NESTING = 16
# These leave no doubt about where names and values begin and end.
_HARMLESS = (
    FaultKind.BAD_JSON_VALUE,
    FaultKind.DUPLICATE_PARAM,
    FaultKind.MIXED_DIALECT,
    FaultKind.WRAPPED_ARGUMENTS,
)


def read_call(source: Source, start: int, opener: BlockTag) -> Call:
    """The call that `opener` begins. If that is a parameter's, the call has no name."""
    if opener.role is Role.PARAMETER:
        call = Call("", start, opener.start, opener.start)
        call.drop_reason = FaultKind.UNREADABLE_CALL
    else:
        call = Call(opener.name, start, opener.start, opener.end)
        call.repairs, call.drop_reason = (
            opener.notes(),
            opener.fault if opener.is_unreadable else None,
        )
        call.is_closed = opener.fault is FaultKind.SELF_CLOSING_INVOKE
    while call.open_value < 0 and _read_next(source, call):
        pass
    return _checked(source, call)


def read_foreign_call(source: Source, start: int, opener: BlockTag) -> Call:
    """JSON in a `<tool_call>`: the arguments, or `{"name": ..., "arguments": ...}`."""
    call = Call(opener.name, start, opener.start, opener.end)
    call.repairs, members = opener.notes(), _read_object(source, call)
    if not call.name:
        call.name, members = _split_foreign_call(members, source.rules.max_depth)
    arguments.add_members(call, members, opener.end, call.end)
    closer = next_tag(source, call.end)
    if call.name and closer is not None and closer.is_closer and source.rules.tools is not None:
        call.end = closer.end
    else:
        call.spoil(FaultKind.FOREIGN_CALL)
    return _checked(source, call)


def _split_foreign_call(members: literals.Members, max_depth: int) -> tuple[str, literals.Members]:
    if sorted(key for key, _ in members) != ["arguments", "name"]:
        return "", []
    name = json.loads(dict(members)["name"])
    inner = literals.read_nested_object(dict(members)["arguments"], max_depth)
    return (name, inner) if isinstance(name, str) and inner is not None else ("", [])


def _checked(source: Source, call: Call) -> Call:
    arguments.unwrap(source.rules, call)
    is_repaired = any(note.kind not in _HARMLESS for note in call.repairs)
    if is_repaired and not arguments.matches_tools(source.rules, call):
        call.spoil(FaultKind.UNVOUCHED_CALL)
    return call


def _read_next(source: Source, call: Call) -> bool:
    """Read what comes next in an invoke, and say whether more may follow.

    After an end that was only guessed, such as `/>`, more arguments open the call again.
    """
    at, tag = source.skip_space(call.end), next_tag(source, call.end, call.name)
    if tag is None:
        if source.text.startswith("{", at) and not call.arguments:
            _read_body(source, call, at)
        elif at == len(source.text) or call.is_closed:
            return _end_without_closer(source, call, None)
        else:
            _skip_text(source, call, at)
    elif tag.opens(Role.PARAMETER):
        _note_layout(source, call, tag)
        _read_parameter(source, call, tag, 0)
    elif tag.role is Role.INVOKE and tag.is_bare():
        return _close(source, call, tag)
    elif tag.role in (Role.UNKNOWN, Role.THINK) or _is_second_closer(source, call, tag):
        call.is_closed = call.is_closed or (tag.role is Role.UNKNOWN and has_marker(tag.text))
        call.repairs.append(Note(tag.fault or FaultKind.BOTCHED_CLOSER, at, tag.end))
        call.end = tag.end
    elif values.is_spare_closer(source, call, tag):
        call.repairs.append(Note(FaultKind.STRAY_MARKUP, at, tag.end))
        call.end = tag.end
    elif tag.role is Role.PARAMETER:  # a closer too many: the one before it was quoted
        call.spoil(FaultKind.UNREADABLE_CALL)
        call.give_up(source, at)
    else:
        return _end_without_closer(source, call, tag)
    return True


def _is_second_closer(source: Source, call: Call, tag: BlockTag) -> bool:
    """JSON shows by itself where it ends, so a second closer after it cannot be the true one."""
    last = next(reversed(call.arguments.values()), None)
    if last is None or last.json.lstrip().startswith('"') or tag.role is not Role.PARAMETER:
        return False
    return tag.is_closer and is_only_markup(source.text[last.end : tag.start], 0)


def _note_layout(source: Source, call: Call, tag: BlockTag) -> None:
    gap = source.text[call.end : tag.start]
    is_empty_invoke = gap == "\n\n" and tag.is_closer and not call.arguments
    if gap != "\n" and not (is_empty_invoke or call.repairs):
        call.repairs.append(Note(FaultKind.LOOSE_LAYOUT, call.end, tag.start))


def _close(source: Source, call: Call, closer: BlockTag) -> bool:
    _note_layout(source, call, closer)
    call.repairs += closer.notes()
    call.end, call.is_closed = closer.end, True
    if source.is_cut_at(call.end) and not (closer.is_closer and closer.text.endswith(">")):
        call.spoil(FaultKind.TRUNCATED)
    return False


def _end_without_closer(source: Source, call: Call, following: BlockTag | None) -> bool:
    """`following` is the tag that ends the call, if any does."""
    if call.is_closed and call.repairs[-1].kind is FaultKind.SELF_CLOSING_INVOKE:
        return False
    if source.is_cut_at(call.end):
        call.drop_reason, call.end = FaultKind.TRUNCATED, len(source.text)
        return False
    kind = FaultKind.BARE_INVOKE_CLOSER if call.is_closed else FaultKind.MISSING_CLOSER
    call.repairs.append(Note(kind, call.end, call.end))
    # A model that starts a block or a turn afresh has left this call unfinished.
    goes_on = following is None or following.is_closer or following.opens(Role.INVOKE)
    may_be_whole = call.is_closed or (bool(call.arguments) and goes_on)
    is_unchecked = source.rules.tools is None and (following is None or not call.arguments)
    if is_unchecked or not (may_be_whole and arguments.matches_tools(source.rules, call)):
        call.spoil(kind)
    return False


def _read_parameter(source: Source, call: Call, opener: BlockTag, depth: int) -> None:
    call.is_closed = False
    if opener.is_unreadable:
        call.spoil(FaultKind.UNREADABLE_CALL)
        _skip_text(source, call, opener.end)
        return
    if call.repairs and call.repairs[-1].kind is FaultKind.JSON_BODY:
        call.spoil(FaultKind.JSON_BODY)
    call.repairs += opener.notes()
    first = None if opener.flag == "true" else next_tag(source, opener.end)
    if first is not None and first.opens(Role.PARAMETER) and has_marker(first.text):
        _read_nested(source, call, opener, depth)
    elif end := values.end_at_first_markup(source, opener, call):
        arguments.add_value(source, call, opener, end.value)
        call.repairs += end.notes
        call.end, call.has_guessed_end = end.closer, call.has_guessed_end or end.is_guessed()
    else:
        call.spoil(FaultKind.MISSING_CLOSER)
        call.give_up(source, opener.end)


def _read_nested(source: Source, call: Call, opener: BlockTag, depth: int) -> None:
    """An object that is written as parameters, where the schema asks for an object."""
    schema = source.rules.schema(call.name)
    is_object = depth > 0 or (schema is not None and schema.types(opener.name) == {"object"})
    inner = Call("", opener.end, opener.end, opener.end)
    while is_object and depth < _DEEPEST_NESTING and inner.drop_reason is None:
        tag = next_tag(source, inner.end)
        if (
            tag is None
            or tag.role is not Role.PARAMETER
            or (tag.fault and tag.fault not in _HARMLESS)
        ):
            break
        if tag.is_closer:
            arguments.add(call, opener.name, Value(inner.json(), opener.end, tag.start))
            call.repairs.append(Note(FaultKind.NESTED_PARAMETERS, opener.end, tag.start))
            call.repairs += inner.repairs
            call.end = tag.end
            return
        _read_parameter(source, inner, tag, depth + 1)
    call.spoil(FaultKind.NESTED_PARAMETERS)
    call.give_up(source, opener.end)


def _read_body(source: Source, call: Call, start: int) -> None:
    members = _read_object(source, call)
    arguments.add_members(call, members, start, call.end)
    call.repairs.append(Note(FaultKind.JSON_BODY, start, call.end))
    call.is_closed = False


def _read_object(source: Source, call: Call) -> literals.Members:
    """JSON delimits its own strings, so they may quote markup."""
    start = source.skip_space(call.end)
    call.end = literals.end_of_json(source.text, start)
    members = literals.read_object(source.text[start : call.end], source.rules.max_depth)
    if members is None:
        call.spoil(FaultKind.JSON_BODY)
        call.give_up(source, start)
    return members or []


def _skip_text(source: Source, call: Call, start: int) -> None:
    """Text where a tag is due. After a value, it shows that what ended that value was quoted."""
    runs_away = any(note.kind is FaultKind.RUNAWAY_NAME for note in call.repairs)
    follows_value = bool(call.arguments) and call.drop_reason is None
    call.spoil(FaultKind.RUNAWAY_NAME if runs_away else FaultKind.UNREADABLE_CALL)
    end = _END_OF_TEXT.search(source.text, start)
    if follows_value or end is None or end[1]:
        call.give_up(source, start)
    else:
        call.end = end.end()
