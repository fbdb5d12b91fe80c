"""The exact reading of a call: nothing is repaired, and a value may quote markup.

Most slips have such a reading too, in which a value swallows them. So it counts only if no value
looks as if it had. In the examples `§` is the marker, and `⏎` a line break.
"""

from __future__ import annotations

import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.markup import INVOKE_NAME, PARAMETER_NAME, WRAPPER_NAME, Role
from dsv4_stream.parsing.prose import is_in_code_span
from dsv4_stream.parsing.recovery import arguments, values
from dsv4_stream.parsing.recovery.findings import Call, Source
from dsv4_stream.parsing.recovery.tags import BlockTag, is_only_markup, next_tag

_MARKUP = re.compile(f"(?:</?)?{DSML}")
_PARAMETER_TAG = re.compile(f"{DSML} ?param")
_WHOLE_CLOSER = re.compile(f"</{PARAMETER_NAME}>")
_WRAPPER_TAG = re.compile(f"{WRAPPER_NAME}>")
_OPENER_END = '(?:true|false)">'

_ANY_CLOSER = re.compile(rf"</{DSML}|<?{DSML}(?= ?(?:parameter)?>)")  # `</§…`, `<§>`, `§parameter>`
_REST_OF_CLOSER = r"(?:[^<>\n]{0,32}>|[ \w]{0,24}|[^\s>]{0,24})"
# What follows the marker in `</§>⏎<§…`, `</§parameter name="b" string="true">` and `</§b">`.
_THEN_A_TAG = re.compile(
    rf'{_REST_OF_CLOSER}\s*{_MARKUP.pattern}|[^<>\n]{{0,80}}{_OPENER_END}|\w*">'
)
_END_OF_A_CALL = re.compile(f"</(?:{INVOKE_NAME}|{WRAPPER_NAME})>")
_OPENER_UNDER_A_TAG = re.compile(rf"{DSML}[^<>\n]*>\n[^\n`]{{0,80}}{_OPENER_END}")
_SIGN_OF_OPENER = re.compile(f"(?<!/){_PARAMETER_TAG.pattern}|{_OPENER_END}")
_LONGEST_OPENER = 120


def read_call(source: Source, start: int, opener: BlockTag) -> Call | None:
    """None unless the call is well formed, quotes markup, and is beyond doubt."""
    text, call = source.text, Call(opener.name, start, opener.start, opener.end)
    tag: BlockTag | None = opener
    while tag is not None and tag.fault in (None, FaultKind.MIXED_DIALECT):
        call.repairs += tag.notes()
        call.end = tag.end
        if tag.role is Role.INVOKE and tag.is_closer:
            texts = call.texts(source)
            call.quotes_markup, call.is_closed = any(DSML in each for each in texts.values()), True
            is_in_doubt = any(_is_in_doubt(source, call, key, texts[key]) for key in texts)
            return call if call.quotes_markup and not (call.drop_reason or is_in_doubt) else None
        if tag.opens(Role.PARAMETER):
            end = values.end_at_own_closer(source, tag.end)
            if end < 0:
                return None
            arguments.add_value(source, call, tag, end)
            call.end = text.index(">", end) + 1
        elif tag is not opener:
            return None
        tag = next_tag(source, call.end) if text.startswith("\n<", call.end) else None
    return None


def _is_in_doubt(source: Source, call: Call, key: str, value: str) -> bool:
    first, schema = _MARKUP.search(value), source.rules.schema(call.name)
    if first is None:
        return False
    # A quoted parameter's tags may have paired with the call's own.
    if schema and _PARAMETER_TAG.search(value) and not arguments.matches_tools(source.rules, call):
        return True
    lacking = (
        [] if schema is None else [name for name in schema.names() if name not in call.arguments]
    )
    takes_any = schema is None or schema.is_open()
    return (
        _runs_past_its_closer(value, first.start())
        or _ends_inside_a_quoted_call(value)
        or _swallows_opener(value, key, lacking, takes_any)
    )


def _runs_past_its_closer(value: str, at: int) -> bool:
    """Its first markup is a closer, however damaged, and no mention of one: `ls</§>⏎<§…`"""
    closer = _ANY_CLOSER.match(value, at)
    if closer is None or is_in_code_span(value, at):
        return False
    if _THEN_A_TAG.match(value, closer.end()):
        return True
    before, after = value[:at].rpartition("\n")[2], value[at:].partition("\n")[0]
    is_in_quotes = any(quote in before and quote in after for quote in "\"'")
    is_all_of_it = at == 0 and ">" not in value
    is_mention = is_in_quotes or is_all_of_it or before.endswith(" ")
    other = _END_OF_A_CALL.match(value, at)
    is_part_of_a_call = other and (not before or value[other.end() :].strip())
    return not (is_mention or is_part_of_a_call)


def _ends_inside_a_quoted_call(value: str) -> bool:
    """Its closer is rather that of a later parameter: `…<§invoke name="f">⏎<§param … "true">rm`"""
    last_closer = max((found.start() for found in _WHOLE_CLOSER.finditer(value)), default=0)
    is_closed_twice = _WHOLE_CLOSER.fullmatch(value, last_closer) is not None
    is_block_open = len(_WRAPPER_TAG.findall(value)) % 2 == 1
    return bool(_OPENER_UNDER_A_TAG.search(value, last_closer)) or (
        is_closed_twice and is_block_open
    )


def _swallows_opener(value: str, key: str, lacking: list[str], takes_any: bool) -> bool:
    """Its first or last opener, however damaged, is rather its call's: `ls<§parameter name="b"…`"""
    signs = [found.start() for found in _SIGN_OF_OPENER.finditer(value)]
    is_unpaired = _WHOLE_CLOSER.search(value) is None
    for at in signs[:1] + signs[-1:]:
        before = value[max(at - _LONGEST_OPENER, 0) : at]
        is_head = value.startswith(DSML, at)
        start = at - (before.endswith("<") if is_head else len(re.split("(?=<)|[>\n]", before)[-1]))
        opener, _, rest = value[start:].partition(">")
        if is_in_code_span(value, at):
            continue
        is_doubled = is_unpaired and _names(opener, key) and is_only_markup(value[:start], 0)
        is_glued = (
            is_unpaired and DSML in opener and rest and not values.leads_to_mention(value[:start])
        )
        if is_doubled or (takes_any and is_glued) or any(_names(opener, name) for name in lacking):
            return True
        if 'name=""' in opener:
            return True
    return False


def _names(opener: str, name: str) -> bool:
    return re.search(rf'"{re.escape(name)}\b|\b{re.escape(name)}"', opener) is not None
