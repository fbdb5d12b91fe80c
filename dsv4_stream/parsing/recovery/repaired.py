"""The repaired reading of a call: every marker is markup, so none is left in a value."""

from __future__ import annotations

import json
import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML, THINK, THINK_END
from dsv4_stream.format.json_text import join_members
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.recovery import arguments, values
from dsv4_stream.parsing.recovery.findings import Call, Note, Source, Value
from dsv4_stream.parsing.recovery.tags import Part, Tag, read_tag

_END_OF_TEXT = re.compile(rf"</{DSML} ?parameter>|(?<=\n)(?=</{DSML} ?invoke>)|({DSML})")
_DEEPEST_NESTING = 16
# These leave no doubt about where names and values begin and end.
_HARMLESS = (
    FaultKind.BAD_JSON_VALUE,
    FaultKind.DUPLICATE_PARAM,
    FaultKind.MIXED_DIALECT,
    FaultKind.WRAPPED_ARGUMENTS,
)


def read_call(source: Source, start: int, opener: Tag) -> Call:
    """The call that `opener` begins. If that is a parameter's, the call has no name."""
    is_invoke = opener.part is not Part.PARAMETER
    call = Call(
        opener.name * is_invoke, start, opener.start, opener.end if is_invoke else opener.start
    )
    if is_invoke:
        call.repairs += opener.notes()
    if not call.name:
        call.spoil(
            opener.fault if opener.is_unreadable and opener.fault else FaultKind.UNREADABLE_CALL
        )
    _read_body(source, call, opener.fault is FaultKind.SELF_CLOSING_INVOKE)
    return _checked(source, call)


def read_foreign_call(source: Source, start: int, opener: Tag) -> Call:
    """JSON in a `<tool_call>`: the arguments, or `{"name": ..., "arguments": ...}`."""
    call = Call(opener.name, start, opener.start, opener.end, repairs=opener.notes())
    depth, body = source.rules.max_depth, source.skip_space(opener.end)
    members = _read_object(source, call, body)
    if not call.name:
        fields = dict(members)
        is_call = sorted(key for key, _ in members) == ["arguments", "name"]
        name, given = (json.loads(fields["name"]), fields["arguments"]) if is_call else ("", "")
        given = json.loads(given) if given.startswith('"') else given
        inner = literals.read_object(given, depth) if literals.is_unicode(given) else None
        if inner is None or not isinstance(name, str):
            call.spoil(FaultKind.FOREIGN_CALL)
        else:
            call.name, members = name, inner
    arguments.add_members(call, members, body, call.end)
    closer = read_tag(source, source.skip_space(call.end))
    if closer is None or not closer.is_closer or source.rules.tools is None:
        call.spoil(FaultKind.FOREIGN_CALL)
    else:
        call.end = closer.end
    return _checked(source, call)


def _checked(source: Source, call: Call) -> Call:
    arguments.unwrap(source.rules, call)
    is_repaired = any(note.kind not in _HARMLESS for note in call.repairs)
    if is_repaired and not arguments.matches_tools(source.rules, call):
        call.spoil(FaultKind.UNVOUCHED_CALL)
    return call


def _read_body(source: Source, call: Call, is_closed: bool) -> None:
    """Read up to the invoke's end. Once `is_closed`, only more arguments continue it."""
    text, has_body = source.text, False
    while call.open_value < 0:
        at = source.skip_space(call.end)
        tag = read_tag(source, at, call.name)
        if tag is not None and tag.opens(Part.PARAMETER):
            if has_body:
                call.spoil(FaultKind.JSON_BODY)
            _note_layout(source, call, at)
            _read_parameter(source, call, tag, 0)
            is_closed = False
        elif tag is None and text.startswith("{", at) and not call.arguments:
            members = _read_object(source, call, at)
            arguments.add_members(call, members, at, call.end)
            call.repairs.append(Note(FaultKind.JSON_BODY, at, call.end))
            has_body, is_closed = True, False
        elif at == len(text):
            _end_without_closer(source, call, is_closed, None)
            return
        elif tag is None and is_closed:
            return
        elif tag is None:
            _skip_text(source, call, at)
        elif tag.part is Part.INVOKE and tag.is_bare():
            _close(source, call, tag)
            return
        elif _is_scrap(source, call, tag):
            is_closed = is_closed or (tag.part is Part.UNKNOWN and "DSML" in text[at : tag.end])
            call.repairs += tag.notes() or [Note(FaultKind.BOTCHED_CLOSER, at, tag.end)]
            call.end = tag.end
        elif tag.part is Part.PARAMETER:
            call.spoil(FaultKind.UNREADABLE_CALL)
            _give_up(source, call, at)  # a closer too many: the one before it was quoted
        else:
            _end_without_closer(source, call, is_closed, tag)
            return


def _is_scrap(source: Source, call: Call, tag: Tag) -> bool:
    """Whether a tag that does no job in an invoke can be passed over."""
    if tag.part is Part.CONTROL:
        return source.text[tag.start : tag.end] in (THINK, THINK_END)
    if tag.part is not Part.PARAMETER:
        return tag.part is Part.UNKNOWN
    # JSON shows by itself where it ends, so a second closer cannot be the true one.
    last = next(reversed(call.arguments.values()), None)
    return tag.is_closer and last is not None and not last.json.lstrip().startswith('"')


def _note_layout(source: Source, call: Call, at: int) -> None:
    if source.text[call.end : at] != "\n" and not call.repairs:
        call.repairs.append(Note(FaultKind.LOOSE_LAYOUT, call.end, at))


def _close(source: Source, call: Call, closer: Tag) -> None:
    if call.arguments or source.text[call.end : closer.start] != "\n\n":
        _note_layout(source, call, closer.start)
    call.repairs += closer.notes()
    call.end = closer.end
    is_whole = closer.is_closer and source.text.endswith(">", 0, closer.end)
    if not is_whole and source.ending_at(closer.end) in ("length", "unknown"):
        call.spoil(FaultKind.TRUNCATED)


def _end_without_closer(source: Source, call: Call, is_closed: bool, following: Tag | None) -> None:
    """`following` is the tag that ends the call, or None if the turn does."""
    is_self_closed = is_closed and len(call.repairs) == 1 and call.repairs[0].start == call.opener
    if is_self_closed:
        return
    if following is None and source.ending_at(call.end) != "stop":
        call.flaw, call.end = FaultKind.TRUNCATED, len(source.text)
        return
    kind = FaultKind.BARE_INVOKE_CLOSER if is_closed else FaultKind.MISSING_CLOSER
    call.repairs.append(Note(kind, call.end, call.end))
    needs_tools = following is None or not call.arguments
    # A model that starts a block or a turn afresh has left this call unfinished.
    is_left = following is not None and not (following.is_closer or following.opens(Part.INVOKE))
    is_empty = not (call.arguments or is_closed)
    if is_empty or (is_left and not is_closed) or (needs_tools and source.rules.tools is None):
        call.spoil(FaultKind.MISSING_CLOSER)
    elif not arguments.matches_tools(source.rules, call):
        call.spoil(kind)


def _read_parameter(source: Source, call: Call, opener: Tag, depth: int) -> None:
    if opener.is_unreadable:
        call.spoil(FaultKind.UNREADABLE_CALL)
        call.end = opener.start
        _skip_text(source, call, opener.end)
        return
    call.repairs += opener.notes()
    first = read_tag(source, source.skip_space(opener.end)) if opener.flag != "true" else None
    if (
        first is not None
        and first.opens(Part.PARAMETER)
        and "DSML" in source.text[first.start : first.end]
    ):
        _read_nested(source, call, opener, depth)
        return
    end = values.end_at_first_markup(source, opener, call)
    if end is None or not values.is_clean(source.text[opener.end : end.value], opener, end):
        call.spoil(FaultKind.MISSING_CLOSER)
        _give_up(source, call, opener.end)
        return
    arguments.add_value(source, call, opener, end.value)
    call.repairs += end.notes
    call.end = end.closer


def _read_nested(source: Source, call: Call, opener: Tag, depth: int) -> None:
    """An object that is written as parameters, where the schema asks for an object."""
    schema = source.rules.schema(call.name)
    is_object = depth > 0 or (schema is not None and schema.types(opener.name) == {"object"})
    inner = Call("", opener.end, opener.end, opener.end)
    while is_object and depth < _DEEPEST_NESTING and inner.flaw is None:
        tag = read_tag(source, source.skip_space(inner.end))
        if tag is None or tag.part is not Part.PARAMETER or tag.fault not in (None, *_HARMLESS):
            break
        if tag.is_closer:
            members = join_members({key: value.json for key, value in inner.arguments.items()})
            arguments.add(call, opener.name, Value(members, opener.end, tag.start))
            call.repairs += [
                Note(FaultKind.NESTED_PARAMETERS, opener.end, tag.start),
                *inner.repairs,
            ]
            call.end = tag.end
            return
        _read_parameter(source, inner, tag, depth + 1)
    call.spoil(FaultKind.NESTED_PARAMETERS)
    _give_up(source, call, opener.end)


def _read_object(source: Source, call: Call, start: int) -> list[tuple[str, str]]:
    """JSON delimits its own strings, so they may quote markup."""
    end = literals.end_of_json(source.text, start)
    members = literals.read_object(source.text[start:end], source.rules.max_depth)
    if members is None:
        call.spoil(FaultKind.JSON_BODY)
        _give_up(source, call, start)
        return []
    call.end = end
    return members


def _skip_text(source: Source, call: Call, start: int) -> None:
    """Text where a tag is due. After a value, it shows that what ended that value was quoted."""
    runs_away = any(note.kind is FaultKind.RUNAWAY_NAME for note in call.repairs)
    follows_value = bool(call.arguments) and call.flaw is None
    call.spoil(FaultKind.RUNAWAY_NAME if runs_away else FaultKind.UNREADABLE_CALL)
    end = _END_OF_TEXT.search(source.text, start)
    if follows_value or end is None or end[1]:
        _give_up(source, call, start)
    else:
        call.end = end.end()


def _give_up(source: Source, call: Call, start: int) -> None:
    call.open_value, call.end = start, len(source.text)
