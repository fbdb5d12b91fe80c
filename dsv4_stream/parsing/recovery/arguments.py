"""The text of values to a call's arguments: their types, repeats and unwrapping."""

from __future__ import annotations

import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.json_text import quote_value
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.arguments.schemas import WRAPPING_NAMES, Toolbox
from dsv4_stream.parsing.recovery.findings import Call, Note, Source, Value
from dsv4_stream.parsing.recovery.tags import DAMAGED_FLAG, BlockTag
from dsv4_stream.parsing.rules import ParserRules

_STRING = {"string"}
_OPTIONAL_STRING = {"string", "null"}
_SECOND_TAGS = re.compile(r'\A\s*<parameter name="[^"]*">|</parameter>\s*\Z')


def add_value(source: Source, call: Call, opener: BlockTag, end: int) -> None:
    """Add the text from the opener to `end`, as its `string` attribute or else the schema says."""
    rules, start = source.rules, opener.end
    text, schema = source.text[start:end], rules.schema(call.name)
    types = set() if schema is None else schema.types(opener.name)
    is_string = types == _STRING or (types == _OPTIONAL_STRING and text.strip() != "null")
    if opener.flag == DAMAGED_FLAG and not is_string:
        is_string = not types or "string" in types
        if is_string and literals.is_json(text, rules.max_depth):
            call.spoil(FaultKind.MISSING_STRING_ATTR)  # the model did say which, and both would fit
    if opener.flag == DAMAGED_FLAG and not text:
        call.spoil(FaultKind.MISSING_STRING_ATTR)  # the value may be in the attribute
    is_repaired = opener.fault not in (None, FaultKind.MIXED_DIALECT, FaultKind.MARKER_VARIANT)
    if is_repaired and opener.flag == "true" and types and "string" not in types:
        call.spoil(FaultKind.DAMAGED_TAG)  # the flag may be part of the damage
    if opener.flag == "true" or (is_string and opener.flag != "false"):
        add(call, opener.name, Value(quote_value(text), start, end, True))
        return
    value = literals.read_json(text, rules.max_depth)
    if value is None and not is_string:
        untagged = _SECOND_TAGS.sub("", text)
        value = literals.read_json(untagged, rules.max_depth)
        value = value or literals.read_python(text, rules.max_depth)
    if value != text and (opener.flag == "false" or value):
        call.repairs.append(Note(FaultKind.BAD_JSON_VALUE, start, end))
    if value is None and (DSML in text or _SECOND_TAGS.search(text)):
        call.spoil(FaultKind.BAD_JSON_VALUE)
    text = text.strip() if opener.flag and not is_string else text
    add(call, opener.name, Value(value or quote_value(text), start, end))


def add(call: Call, key: str, value: Value) -> None:
    if key not in call.arguments:
        call.arguments[key] = value
    elif literals.are_equal(call.arguments[key].json, value.json):
        call.repairs.append(Note(FaultKind.DUPLICATE_PARAM, value.start, value.end))
    else:
        call.spoil(FaultKind.DUPLICATE_PARAM)


def add_members(call: Call, members: literals.Members, start: int, end: int) -> None:
    for key, member in members:
        add(call, key, Value(member, start, end))


def wrapped_members(
    tools: Toolbox | None, name: str, given: dict[str, str], max_depth: int
) -> literals.Members | None:
    """What a sole undeclared `arguments` or `input` holds, if all of that is declared."""
    key = next(iter(given), "")
    schema = tools.find(name) if tools is not None and key in WRAPPING_NAMES else None
    if schema is None or len(given) != 1 or schema.lists(key):
        return None
    members = literals.read_nested_object(given[key], max_depth)
    return members if all(schema.lists(each) for each, _ in members or ()) else None


def unwrap(rules: ParserRules, call: Call) -> None:
    given = {key: value.json for key, value in call.arguments.items()}
    members = wrapped_members(rules.tools, call.name, given, rules.max_depth)
    if members is not None:
        _, value = call.arguments.popitem()
        call.repairs.append(Note(FaultKind.WRAPPED_ARGUMENTS, value.start, value.end))
        add_members(call, members, value.start, value.end)


def matches_tools(rules: ParserRules, call: Call) -> bool:
    """Whether the tool is declared, with these parameters and no more required. So if unknown."""
    schema = rules.schema(call.name)
    if schema is None:
        return rules.tools is None
    return schema.is_satisfied_by(call.arguments) and all(map(schema.allows, call.arguments))
