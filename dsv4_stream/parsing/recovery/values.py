"""Where a value ends, in each of the two readings, and whether its edges are clean."""

from __future__ import annotations

import re
from typing import NamedTuple

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML, THINK_END, THINK_END_ALIAS
from dsv4_stream.parsing.lexing.patterns import MARKER, REAL_MARKER, any_of
from dsv4_stream.parsing.lexing.tags import BY_WRAPPER
from dsv4_stream.parsing.prose import is_in_code_span
from dsv4_stream.parsing.recovery.findings import Call, Note, Source
from dsv4_stream.parsing.recovery.tags import Part, Tag, is_only_markup, read_tag

_REAL_MARKUP = re.compile(rf"(?:<[/\\]?)?{REAL_MARKER}")
_ANY_MARKUP = re.compile(rf"(?:<[/\\]?)?{MARKER}|</ ?parameter>(?=\s*(?:<|\Z))")
_FALSE_START = re.compile(rf"</{DSML} ?(?:param(?:eter)?)?(?=</{DSML})")
_LONGEST_SCRAP = 80
_RESPELLINGS = (FaultKind.MIXED_DIALECT, FaultKind.MARKER_VARIANT)

_BEGINS_LIKE_END_OF_OPENER = re.compile(r'(?:[^<\n]{0,16}(?:true|false))?"+>')
_ENDS_LIKE_START_OF_CLOSER = re.compile(r"</(?:[^\w\s]*|\s*[^\w\s]*)\Z")
_BEGINS_LIKE_PART_OF_OPENER = re.compile(
    r'[^<\n]{0,32}["\']>|\W{0,3}(?:[>=]|string|(?:true|false).)'
)
_ENDS_LIKE_PART_OF_CLOSER = re.compile(r"(?:[<>/]|</.{0,24}|param.{0,32})\s*\Z", re.DOTALL)
_HOLDS_OPENER = re.compile(r'param\w* name=|" string="(?:true|false)"')

# Only an opener that begins a line, or the value, is taken to have a closer of its own.
_QUOTED_TAG = re.compile(
    rf'</{DSML} ?parameter>|(?:^|(?<=">))[ \t]*(<{DSML} ?parameter(?: name=|>(?=.*</{DSML})))', re.M
)
_THINK_END = any_of([THINK_END, THINK_END_ALIAS])
FRESH_START = re.compile(rf"{_THINK_END}\s*(?={any_of(BY_WRAPPER)})")
_NEXT_IN_CALL = re.compile(rf"\n(?:<{DSML} ?parameter name=|</{DSML} ?invoke>)")


class End(NamedTuple):
    value: int
    closer: int  # where the call goes on
    notes: list[Note]


def end_at_first_markup(source: Source, opener: Tag, call: Call) -> End | None:
    """The repaired reading. None if it is unclear what belongs to the value."""
    text, start = source.text, opener.end
    is_real = DSML in text[opener.start : start]
    markup = (_REAL_MARKUP if is_real else _ANY_MARKUP).search(text, start)
    if markup is None:
        return None
    at = markup.start()
    tag = read_tag(source, at, call.name)
    if tag is None:
        return None
    if not (tag.part is Part.PARAMETER and tag.is_closer):
        unmarked = _start_of_unmarked_closer(text, start, at)
        if unmarked >= 0:
            return End(unmarked, at, [Note(FaultKind.MISSPELT_CLOSER, unmarked, at)])
    if not markup[0].startswith("<"):
        return None  # whatever took the place of the bracket cannot be told from the value
    has_slash = text[at + 1] in "/\\"
    if tag.is_bare() and tag.part in (Part.PARAMETER, Part.UNKNOWN):
        return _end_at_closer(source, start, tag, has_slash)
    if has_slash and tag.name and tag.part is Part.PARAMETER:  # a closer and an opener in one
        is_mention = text[at - 1] in " \"'`" or is_in_code_span(
            text[start : tag.end + _LONGEST_SCRAP], at - start
        )
        return None if is_mention else End(at, at, [Note(FaultKind.MISSING_CLOSER, at, at)])
    return _end_without_closer(source, start, tag, call)


def end_at_own_closer(source: Source, start: int) -> int:
    """The exact reading: at the first closer that pairs with no quoted opener, and that a tag of
    the call follows. -1 if there is none.
    """
    quoted = 0
    for tag in _QUOTED_TAG.finditer(source.text, start):
        if tag[1]:
            quoted += 1
        elif quoted:
            quoted -= 1
        elif _NEXT_IN_CALL.match(source.text, tag.end()):
            return tag.start()
    return -1


def is_clean(value: str, opener: Tag, end: End) -> bool:
    """Whether no part of a repaired tag, its own or a swallowed one, can be left in the value."""
    if opener.flag not in ("true", "false") and _BEGINS_LIKE_PART_OF_OPENER.match(value):
        return False
    is_damaged = any(note.kind not in _RESPELLINGS for note in opener.notes() + end.notes)
    is_opened_twice = opener.flag != "true" and value.lstrip().startswith(
        '<parameter name="' + opener.name
    )
    return is_opened_twice or not (is_damaged and _HOLDS_OPENER.search(value))


def may_hide_slip(value: str) -> bool:
    """Some slips leave a block well formed. Beside other trouble, their traces are not trusted."""
    return bool(
        _BEGINS_LIKE_END_OF_OPENER.match(value)
        or _ENDS_LIKE_START_OF_CLOSER.search(value[-_LONGEST_SCRAP:])
    )


def _start_of_unmarked_closer(text: str, start: int, end: int) -> int:
    at = text.rfind("</", max(start, end - _LONGEST_SCRAP), end)
    scrap = text[at:end]
    if at < 0 or not (("parameter" in scrap or "</param>" in scrap) and is_only_markup(scrap)):
        return -1
    closes_xml = text.count("<param", start, at) > text.count("</param", start, at)
    return -1 if closes_xml else at


def _end_at_closer(source: Source, start: int, closer: Tag, has_slash: bool) -> End | None:
    text, at = source.text, closer.start
    last = text[start:at][-1:]
    if not has_slash and not (last.isalnum() or last == "\n"):
        return None  # a sign may have come with the bracket
    if _FALSE_START.match(text, at):
        whole = read_tag(source, closer.end)
        if whole is None or last in " \"'`":
            return None  # the value rather ends by quoting it
        return End(at, whole.end, [Note(FaultKind.BOTCHED_CLOSER, at, whole.end)])
    if not has_slash:
        return End(at, closer.end, [Note(FaultKind.BOTCHED_CLOSER, at, closer.end)])
    return End(at, closer.end, closer.notes())


def _end_without_closer(source: Source, start: int, tag: Tag, call: Call) -> End | None:
    """The next tag may end a value only where it cannot well be a quotation."""
    before = source.text[start : tag.start]
    value = before.removesuffix("\n").removesuffix("\r")
    is_glued = value == before
    # Of several lines, the last line break may as well be the value's.
    is_unsure = value[-1:] in " \t\"'`" if is_glued else "\n" in value
    if is_unsure or not value.strip() or _ENDS_LIKE_PART_OF_CLOSER.search(value[-_LONGEST_SCRAP:]):
        return None
    if tag.part is Part.PARAMETER:
        schema = source.rules.schema(call.name)
        fits = schema is not None and schema.lists(tag.name) and tag.name not in call.arguments
    else:
        last = read_tag(source, source.skip_space(tag.end))
        is_wrapper = last is not None and last.part is Part.WRAPPER and last.is_closer
        end_of_block = last.end if last is not None and is_wrapper else tag.end
        fits = (
            tag.part is Part.INVOKE and tag.is_closer and source.ending_at(end_of_block) == "stop"
        )
    is_swallowed = is_glued and tag.part is Part.PARAMETER
    kind = FaultKind.SWALLOWED_PARAMETER if is_swallowed else FaultKind.MISSING_CLOSER
    end = start + len(value)
    return End(end, end, [Note(kind, end, end)]) if fits else None
