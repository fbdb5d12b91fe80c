"""The text of a value, as the model wrote it, to JSON that is safe to hand on."""

from __future__ import annotations

import ast
import json
import re
from typing import Final

from dsv4_stream.format.json_text import quote, split_members

Members = list[tuple[str, str]]  # the keys of an object, each with the JSON text of its value


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER: Final = json.JSONDecoder(parse_constant=_reject_constant)
_LENIENT_DECODER: Final = json.JSONDecoder(strict=False)
_JSON_SPACE: Final = " \t\r\n"
# The closing quote is optional so that a match never fails, which keeps a search linear.
_JSON_STRING: Final = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)
_CONTROL_CHARACTER: Final = re.compile(r"\\.|[\x00-\x1f]", re.DOTALL)
_BRACKET: Final = re.compile(r"[\[\]{}]")
_SURROGATE: Final = re.compile(r"[\ud800-\udfff]")

# Python's parser takes about 200 bytes of memory for each character.
LONGEST_PYTHON_LITERAL: Final = 100_000
# Python's own parser can warn, or overflow the stack, on other input. So it sees
# only atoms, brackets and separators, with no atom or closer followed by an operand.
_PYTHON_LITERAL: Final = re.compile(
    r"""(?: [\s\[{(,:]
          | (?: '[^'\\]*(?:\\.[^'\\]*)*' | "[^"\\]*(?:\\.[^"\\]*)*"
              | [-+]?(?:[0-9][0-9_]*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?
              | 0[xob][0-9a-fA-F]+ | True | False | None | [\]})]
            ) (?=\s*(?:[\]}),:]|\Z))
        )+""",
    re.VERBOSE | re.DOTALL,
)
_PYTHON_ESCAPE: Final = re.compile(r"""\\(?:[\\'"abfnrtvxuUN\n0-3]|[4-7](?![0-7]{2}))""")


def is_json(text: str, max_depth: int) -> bool:
    if text == "true" or text == "false" or _is_small_count(text):
        return True
    if len(text) > max_depth and _is_too_deep(text, max_depth):
        return False
    value = text.strip(_JSON_SPACE)
    try:
        return bool(_DECODER.raw_decode(value)[1] == len(value))
    except (ValueError, RecursionError):
        return False


def read_json(text: str, max_depth: int) -> str | None:
    """`text` if it is JSON, with any raw line breaks in its strings escaped."""
    if is_json(text, max_depth):
        return text
    escaped = _JSON_STRING.sub(_escape_string, text)
    return escaped if escaped != text and is_json(escaped, max_depth) else None


def read_python(text: str, max_depth: int) -> str | None:
    """The JSON for a Python literal, such as `{'a': None}`."""
    text = text.strip()
    if len(text) > LONGEST_PYTHON_LITERAL or _PYTHON_LITERAL.fullmatch(text) is None:
        return None
    if "\\" in _PYTHON_ESCAPE.sub("", text):  # a path or a pattern
        if _PYTHON_ESCAPE.search(text):
            return None  # then that may be no escape either
        text = text.replace("\\", "\\\\")
    try:
        # In brackets, `1, 2` is two items, where alone it would pass for a list.
        (value,) = ast.literal_eval(f"[{text}]")
        converted = json.dumps(value, ensure_ascii=False)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return converted if is_json(converted, max_depth) and is_unicode(converted) else None


def read_object(text: str, max_depth: int) -> Members | None:
    valid = read_json(text, max_depth) if text.lstrip().startswith("{") else None
    if valid is None:
        return None
    members = [(key, value.strip(_JSON_SPACE)) for key, value in split_members(valid)]
    return members if all(is_unicode(key) for key, _ in members) else None


def read_nested_object(value: str, max_depth: int) -> Members | None:
    """The object that a JSON value is, or holds as a string."""
    text = json.loads(value) if value.lstrip().startswith('"') else value
    return read_object(text, max_depth) if is_unicode(text) else None


def is_unicode(text: str) -> bool:
    """False if an escape has produced a lone surrogate, which cannot be sent as UTF-8."""
    return _SURROGATE.search(text) is None


def end_of_json(text: str, start: int) -> int:
    """Where the JSON value at `start` ends, raw line breaks and all; `start` if there is none."""
    try:
        return _LENIENT_DECODER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return start


def end_of_delimited_json(text: str, start: int) -> int:
    """`end_of_json`, but not for a number, whose first or last digits may be a slip."""
    return (
        end_of_json(text, start) if text.startswith(("[", "{", "true", "false"), start) else start
    )


def are_equal(first: str, second: str) -> bool:
    """Whether two JSON texts say the same. Unlike in Python, `1` is not `true`."""
    if len(first) > 8 * len(second) + 64:
        return False  # or one long value would be read again for each short one
    return first == second or _respell(first) == _respell(second)


def _respell(text: str) -> str:
    try:
        return json.dumps(json.loads(text), sort_keys=True)
    except RecursionError:
        return text


def _is_small_count(text: str) -> bool:
    return len(text) < 16 and text.isascii() and text.isdigit() and not text.startswith("0")


def _is_too_deep(text: str, max_depth: int) -> bool:
    if text.count("[") + text.count("{") <= max_depth:
        return False
    depth = 0
    for bracket in _BRACKET.findall(_JSON_STRING.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        if depth > max_depth:
            return True
    return False


def _escape_string(string: re.Match[str]) -> str:
    return _CONTROL_CHARACTER.sub(_escape_character, string[0])


def _escape_character(found: re.Match[str]) -> str:
    return found[0] if found[0].startswith("\\") else quote(found[0])[1:-1]
