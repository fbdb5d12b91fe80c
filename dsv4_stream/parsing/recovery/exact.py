"""The exact reading of a call: nothing is repaired, and a value may quote markup.

Most slips have such a reading too, in which a value swallows them. So it counts only if no value
looks as if it had.
"""

from __future__ import annotations

import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.prose import is_in_code_span
from dsv4_stream.parsing.recovery import arguments, values
from dsv4_stream.parsing.recovery.findings import Call, Source
from dsv4_stream.parsing.recovery.tags import Part, Tag, is_only_markup, next_tag

_CLOSER = re.compile(rf"</{DSML} ?parameter>")
_FIRST_MARKUP = re.compile(rf"(?:</?)?{DSML}")
_ANY_CLOSER = re.compile(rf"</{DSML}|<?{DSML} ?(?:parameter)?>")
_TAG_STRAIGHT_AFTER = re.compile(
    rf"(?:[^<>\n]{{0,32}}>|[ \w]{{0,24}}|[^\s>]{{0,24}})\s*(?:</?)?{DSML}"
)
_ALONE_ON_ITS_LINE = re.compile(rf"</{DSML} ?(?:invoke|\w*calls)>(?:\n|\Z)")
_IN_QUOTES = re.compile(r"""(["'])<[^<>"']*>\1""")
_OPENER = re.compile(r'name\W{0,2}([^"<>=\s]+)(?:"|(?= string))|(?<![^"<>\s])([^"<>\s]*)" ?string=')
_OPENER_ON_NEXT_LINE = re.compile(rf'{DSML}[^<>\n]*>\n[^\n`]{{0,80}}(?:true|false)">')
_WRAPPER = re.compile(rf"{DSML} ?\w*calls>")


def read_call(source: Source, start: int, opener: Tag) -> Call | None:
    """None unless the call is well formed, and beyond doubt."""
    text, call = source.text, Call(opener.name, start, opener.start, opener.end)
    tag: Tag | None = opener
    while tag is not None and tag.fault in (None, FaultKind.MIXED_DIALECT):
        call.repairs += tag.notes()
        call.end = tag.end
        if tag.part is Part.INVOKE and tag.is_closer:
            call.quotes_markup = call.is_closed = True
            return None if call.flaw or _is_in_doubt(source, call) else call
        if tag.opens(Part.PARAMETER):
            end = values.end_at_own_closer(source, tag.end)
            if end < 0:
                return None
            arguments.add_value(source, call, tag, end)
            call.end = text.index(">", end) + 1
        elif tag is not opener:
            return None
        tag = next_tag(source, call.end) if text.startswith("\n<", call.end) else None
    return None


def _is_in_doubt(source: Source, call: Call) -> bool:
    schema = source.rules.schema(call.name)
    if schema is not None and not arguments.matches_tools(source.rules, call):
        return True
    lacking = [] if schema is None else [key for key in schema.names() if key not in call.arguments]
    for key, place in call.arguments.items():
        value = source.text[place.start : place.end]
        if DSML in value and (
            _ran_past_its_closer(value) or _swallowed_opener(value, key, lacking)
        ):
            return True
    return False


def _ran_past_its_closer(value: str) -> bool:
    """Whether its first markup is a closer, however damaged, that is used and not mentioned."""
    first = _FIRST_MARKUP.search(value)
    closer = first and _ANY_CLOSER.match(value, first.start())
    if not closer or is_in_code_span(value, closer.start()):
        return False
    before = value[: closer.start()].rpartition("\n")[2]
    if _TAG_STRAIGHT_AFTER.match(value, closer.end() - closer[0].endswith(">")):
        return True
    is_in_quotes = any(before.count(quote) % 2 for quote in "\"'")
    is_in_quotes = is_in_quotes or bool(_IN_QUOTES.match(value, closer.start() - 1))
    is_mention = is_in_quotes or before.endswith(" ") or value == "</" + DSML + "parameter"
    return not (is_mention or _ALONE_ON_ITS_LINE.match(value, closer.start()))


def _swallowed_opener(value: str, key: str, lacking: list[str]) -> bool:
    """Whether it holds an opener, however damaged, that is rather its call's own."""
    last_closer = max((found.start() for found in _CLOSER.finditer(value)), default=-1)
    if _OPENER_ON_NEXT_LINE.search(value, max(last_closer, 0)):
        return True
    is_closed_twice = last_closer >= 0 and _CLOSER.fullmatch(value, last_closer)
    if is_closed_twice and len(_WRAPPER.findall(value)) % 2:
        return True
    openers = list(_OPENER.finditer(value))
    for found in openers[:1] + openers[-1:]:
        name = found[1] or found[2]
        is_own = name in (key, "") and last_closer < 0 and is_only_markup(value[: found.start()], 0)
        is_own = is_own or value.startswith('name="" string', found.start() - len('name="'))
        if (name in lacking or is_own) and not is_in_code_span(value, found.start()):
            return True
    return False
