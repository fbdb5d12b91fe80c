"""Where a value ends, in each of the two readings, and whether its edges are clean."""

from __future__ import annotations

import json
import re
from itertools import islice
from typing import NamedTuple

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.markup import (
    ANY_MARKER,
    INVOKE_NAME,
    MARKER,
    PARAMETER_NAME,
    REAL_MARKER,
    Role,
)
from dsv4_stream.format.tags import INVOKE, PARAMETER
from dsv4_stream.parsing.arguments.literals import end_of_delimited_json
from dsv4_stream.parsing.prose import is_in_code_span
from dsv4_stream.parsing.recovery.findings import Call, Note, Source
from dsv4_stream.parsing.recovery.tags import BlockTag, is_only_markup, next_tag
from dsv4_stream.parsing.rules import ParserRules

_CLOSER = rf"</{ANY_MARKER}{PARAMETER}>"
_REAL_MARKUP = re.compile(rf"(?:<[/\\]?)?{REAL_MARKER}")
_ANY_MARKUP = re.compile(rf"(?:<[/\\]?)?{MARKER}|{_CLOSER}(?=\s*(?:<|\Z))")
_FALSE_START = re.compile(rf"</{DSML} ?(?:param(?:eter)?)?(?=</{DSML})")
_LONGEST_SCRAP = 80
_MOST_SEAMS = 8  # each is paired by a look at all of the value
_RESPELLINGS = (FaultKind.MIXED_DIALECT, FaultKind.MARKER_VARIANT)

# What a doubled token leaves at a value's edge: `true">ls`, `ls</`.
_DOUBLED_AT_START = re.compile(r'(?:[ "=]|string|true|false)*">')
_DOUBLED_AT_END = re.compile(r"</\s*[^\w\s]*\Z")
# A closer and the next opener, whatever stands in the place of their markers.
_NEXT_OPENER = rf'{PARAMETER}>\s*[^>\n]{{0,32}}{PARAMETER} name=["\']([^"\'\n]{{1,80}})["\']'
_UNMARKED_SEAM = re.compile(rf"{_NEXT_OPENER} string=")
_SEAM = re.compile(rf"</{ANY_MARKER}(?:{_NEXT_OPENER}|{PARAMETER}>\s*</{ANY_MARKER}{INVOKE}>)")
_NAMED_CLOSER = re.compile(rf"</{REAL_MARKER} ?([^<>\n]{{1,80}})>")
_OWN_CLOSER = re.compile(rf"</{REAL_MARKER} ?{PARAMETER}>")
# What may be the rest of a tag that was not read in full: `="true ls`, `ls theparameter`.
_PART_OF_OPENER = re.compile(r'[^<]{0,32}["\']>|\W{0,3}(?:[>=]|string|(?:true|false).)')
_PART_OF_CLOSER = re.compile(r"(?:[<>/]|</.{0,24}|param.{0,32})\s*\Z", re.DOTALL)
_UNMARKED_OPENER = re.compile(r'param\w* name=|string="(?:true|false)"')
_XML_CLOSER = re.compile(r"</(\w+)>")

# Only an opener that begins a line, or the value, is taken to have a closer of its own.
_QUOTED_OPENER = rf'(?:^|(?<=">))[ \t]*<{PARAMETER_NAME}(?: name=|>(?=.*</{DSML}))'
_QUOTED_TAG = re.compile(rf"</{PARAMETER_NAME}>|({_QUOTED_OPENER})", re.MULTILINE)
_NEXT_IN_CALL = re.compile(rf"\n(?:<{PARAMETER_NAME} name=|</{INVOKE_NAME}>)")


class End(NamedTuple):
    value: int
    closer: int  # where the call goes on
    notes: list[Note]

    def is_guessed(self) -> bool:
        return any(note.kind not in _RESPELLINGS for note in self.notes)


def end_at_own_closer(source: Source, start: int) -> int:
    """The exact reading: the first unpaired closer that a tag of the call follows, or -1."""
    quoted = 0
    for tag in _QUOTED_TAG.finditer(source.text, start):
        if tag[1]:
            quoted += 1
        elif quoted:
            quoted -= 1
        elif _NEXT_IN_CALL.match(source.text, tag.end()):
            return tag.start()
    return -1


def end_at_first_markup(source: Source, opener: BlockTag, call: Call) -> End | None:
    """The repaired reading. None if part of a tag may be left in the value."""
    end = _find_end(source, opener, call)
    if end is None:
        return None
    value = source.text[opener.end : end.value]
    if opener.flag not in ("true", "false") and _PART_OF_OPENER.match(value):
        return None
    if opener.flag != "true" and value.lstrip().startswith(f'<parameter name="{opener.name}">'):
        return end  # it was opened twice, and has yet to prove to be JSON
    is_damaged = end.is_guessed() or (opener.fault is not None and opener.fault not in _RESPELLINGS)
    return None if is_damaged and _UNMARKED_OPENER.search(value) else end


def leads_to_mention(before: str) -> bool:
    """Whether a tag after this much of a value is rather spoken of than used."""
    last, line = before[-1:], before.rpartition("\n")[2]
    return last in " \t" or (last in "\"'`" and line.count(last) % 2 == 1)


def may_hide_slip(value: str) -> bool:
    """Whether it has what a slip would leave that keeps a block well formed."""
    if ">" not in value and "</" not in value:
        return False
    is_doubled = _DOUBLED_AT_START.match(value) or _DOUBLED_AT_END.search(value[-_LONGEST_SCRAP:])
    return bool(is_doubled or (DSML not in value and _UNMARKED_SEAM.search(value)))


def swallows_parameter(rules: ParserRules, tool: str, arguments: dict[str, str]) -> bool:
    """Whether a value runs on into one that the call lacks: `V</parameter>⏎<parameter name=…`"""
    schema = rules.schema(tool)
    if schema is None:
        return False
    texts = [json.loads(each) for each in arguments.values() if f"{PARAMETER}>" in each]
    for text in [each for each in texts if isinstance(each, str)]:
        for seam in _SEAM.finditer(text):
            if seam[1] and schema.lists(seam[1]) and seam[1] not in arguments:
                rest = text[seam.end() :]  # in which a quoted opener would be closed
                return rest.count(f"{PARAMETER} name=") >= len(re.findall(_CLOSER, rest))
    return False


def is_spare_closer(source: Source, call: Call, tag: BlockTag) -> bool:
    """Whether it is a whole closer, alone on the line after one that did its job."""
    is_alone = source.text[call.end : tag.start] == "\n" and source.text.startswith("\n", tag.end)
    if not is_alone or call.has_guessed_end or _OWN_CLOSER.fullmatch(tag.text) is None:
        return False
    last = next(reversed(call.arguments.values()), None)
    return not leads_to_mention(source.text[last.start : last.end]) if last else call.is_closed


def _next_markup(source: Source, opener: BlockTag, call: Call) -> int:
    """Where the first tag in a value begins, or -1."""
    text, start = source.text, opener.end
    markup = (_REAL_MARKUP if DSML in opener.text else _ANY_MARKUP).search(text, start)
    end = len(text) if markup is None else markup.start()
    if not _OWN_CLOSER.match(text, end):  # the marker may have faded
        schema = source.rules.schema(call.name)
        for seam in islice(_SEAM.finditer(text, start, end), _MOST_SEAMS):
            is_next = seam[1] and schema and schema.lists(seam[1]) and seam[1] not in call.arguments
            is_last = not seam[1] and is_only_markup(text[seam.end() : end])
            if (is_next or is_last) and not _closes_xml(text, start, seam.start()):
                return seam.start()
    return -1 if markup is None else end


def _find_end(source: Source, opener: BlockTag, call: Call) -> End | None:
    text, start, at = source.text, opener.end, _next_markup(source, opener, call)
    found = _NAMED_CLOSER.match(text, max(at, 0))
    if at >= 0 and found and found[1] == opener.name != PARAMETER:
        tag: BlockTag | None = BlockTag(
            Role.PARAMETER, at, found[0], FaultKind.MISSPELT_CLOSER, True
        )
    else:
        tag = None if at < 0 else next_tag(source, at, call.name)
    if not tag or _closes_xml(text, start, tag.start):
        return None
    is_own_closer = tag.role is Role.PARAMETER and tag.is_closer
    if not is_own_closer and (at := _start_of_unmarked_closer(text, start, tag.start)) >= 0:
        return End(at, tag.start, [Note(FaultKind.MISSPELT_CLOSER, at, tag.start)])
    if not tag.text.startswith("<"):  # only JSON can be told from what took the bracket's place
        at = end_of_delimited_json(text, start) if opener.flag == "false" else start
        is_clear = at > start and tag.role is Role.PARAMETER and is_only_markup(text[at : tag.end])
        return End(at, tag.end, [Note(FaultKind.BOTCHED_CLOSER, at, tag.end)]) if is_clear else None
    before = text[start : tag.start]
    is_in_span = is_in_code_span(text[start : tag.end + _LONGEST_SCRAP], len(before))
    if tag.is_bare() and tag.role in (Role.PARAMETER, Role.UNKNOWN):
        return None if is_in_span else _end_at_closer(source, before, tag)
    following = next_tag(source, tag.end, call.name)
    if tag.is_closer and following and not (before.endswith("\n") or leads_to_mention(before)):
        is_invoke_end = following.role is Role.INVOKE and following.is_closer
        if is_invoke_end or following.opens(Role.PARAMETER):  # so this one has the wrong word
            return End(tag.start, tag.end, [Note(FaultKind.MISSPELT_CLOSER, tag.start, tag.end)])
    if tag.name and tag.role is Role.PARAMETER and tag.text[1] in "/\\":  # a closer too
        is_mention = is_in_span or (before != "" and leads_to_mention(before))
        return None if is_mention else _missing(FaultKind.MISSING_CLOSER, tag.start)
    return _end_without_closer(source, before, tag, call)


def _start_of_unmarked_closer(text: str, start: int, end: int) -> int:
    at = text.rfind("</", max(start, end - _LONGEST_SCRAP), end)
    if at < 0 or not re.search("parameter|</param>", text[at:end]):
        return -1
    return at if is_only_markup(text[at:end]) and not _closes_xml(text, start, at) else -1


def _closes_xml(text: str, start: int, at: int) -> bool:
    """Whether the tag at `at` is the value's own, since it closes one that opens after `start`."""
    closer = _XML_CLOSER.match(text, at)
    if closer is None:
        return False
    return text.count(f"<{closer[1]}", start, at) > text.count(f"</{closer[1]}", start, at)


def _end_at_closer(source: Source, value: str, closer: BlockTag) -> End | None:
    end = closer.end
    if _FALSE_START.match(source.text, closer.start):
        whole = next_tag(source, end)
        if whole is None or leads_to_mention(value):
            return None
        end = whole.end
    elif closer.is_closer:
        return End(closer.start, end, closer.notes())
    elif not (value[-1:].isalnum() or value.endswith("\n")):
        return None  # its last sign may have come with the bracket, as one token
    return End(closer.start, end, [Note(FaultKind.BOTCHED_CLOSER, closer.start, end)])


def _end_without_closer(source: Source, before: str, tag: BlockTag, call: Call) -> End | None:
    """The next tag may end a value only where it cannot well be a quotation."""
    value = before.removesuffix("\n").removesuffix("\r")
    is_glued, end = value == before, tag.start - len(before) + len(value)
    # Of several lines, the last line break may as well be the value's.
    is_habit = any(note.kind is FaultKind.MISSING_CLOSER for note in call.repairs)
    is_unsure = leads_to_mention(value) if is_glued else "\n" in value and not is_habit
    if is_unsure or not value.strip() or _PART_OF_CLOSER.search(value[-_LONGEST_SCRAP:]):
        return None
    if tag.role is Role.PARAMETER:
        schema = source.rules.schema(call.name)
        if schema is None or not schema.lists(tag.name) or tag.name in call.arguments:
            return None
        return _missing(
            FaultKind.SWALLOWED_PARAMETER if is_glued else FaultKind.MISSING_CLOSER, end
        )
    # Only the turn's last call can end so: with more after it, this is how a quoted call looks.
    last = next_tag(source, tag.end)
    last = last if last is not None and last.is_wrapper() and last.is_closer else tag
    ends_call = tag.role is Role.INVOKE and tag.is_closer and tag.text.endswith(">")
    ends_turn = ends_call and source.ending_at(last.end) == "stop"
    return _missing(FaultKind.MISSING_CLOSER, end) if ends_turn else None


def _missing(kind: FaultKind, at: int) -> End:
    return End(at, at, [Note(kind, at, at)])
