"""JSON as text: reading it, the format's spelling, and objects taken apart as they are spelt."""

import json
from collections.abc import Callable
from json.encoder import encode_basestring
from typing import Any, Final

from dsv4_stream._support.characters import Characters

quote: Final[Callable[[str], str]] = encode_basestring
to_json: Final[Callable[[object], str]] = json.JSONEncoder(ensure_ascii=False).encode

# The value at a position, and where it ends.
_scan: Final[Callable[[str, int], tuple[Any, int]]] = vars(json.JSONDecoder())["scan_once"]
_NEED_ESCAPES: Final = ["\\", '"', *map(chr, range(32))]  # the backslash first
ESCAPED: Final = Characters([*_NEED_ESCAPES, "\x7f"])  # the last only where the JSON is ASCII
_ESCAPES: Final = [(each.encode(), quote(each)[1:-1].encode()) for each in _NEED_ESCAPES]
_LONG: Final = 2000


def load_json(document: str | bytes, allow_nan: bool = True) -> Any:
    """What a document holds. Bytes may be UTF-8, 16 or 32. Any failure is a `ValueError`."""
    try:
        return json.loads(document, parse_constant=None if allow_nan else _refuse_constant)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def read_value(text: str) -> Any:
    """`json.loads`, less its own work, which is most of that for a short text."""
    try:
        value, end = _scan(text, _skip_space(text, 0))
    except StopIteration:
        raise ValueError("expected a JSON value") from None
    if _skip_space(text, end) < len(text):
        raise ValueError("more follows the JSON value")
    return value


def _refuse_constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}")


def mend_surrogates(text: str) -> str:
    """`text` with U+FFFD for each half of a surrogate pair, which JSON can spell and UTF-8 not."""
    if not text.isascii():
        try:
            text.encode("utf-16")
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def quote_value(text: str) -> str:
    """`quote`, for what may be a whole file. Replacing bytes jumps where `quote` walks."""
    if len(text) < _LONG:
        return quote(text)
    data = text.encode("utf-8", "surrogatepass")
    for raw, escaped in _ESCAPES:
        if raw in data:
            data = data.replace(raw, escaped)
    return f'"{data.decode("utf-8", "surrogatepass")}"'


def join_members(members: dict[str, str]) -> str:
    """The object whose values are the given JSON texts."""
    parts = ["{"]
    for key, value in members.items():
        parts.append(f"{', ' if len(parts) > 1 else ''}{quote(key)}: ")
        parts.append(value)
    parts.append("}")
    return "".join(parts)  # once, since a value may be a whole file


def split_members(text: str) -> list[tuple[str, str]]:
    """Each key of a valid JSON object, with all the text between its colon and its comma."""
    members: list[tuple[str, str]] = []
    position = _skip_space(text, text.index("{") + 1)
    while text.startswith('"', position):
        key, position = _scan(text, position)
        start = text.index(":", position) + 1
        end = _skip_space(text, _scan(text, _skip_space(text, start))[1])
        members.append((key, text[start:end]))
        position = _skip_space(text, end + 1)
    return members


def custom_input(arguments: str) -> str:
    """The free-form text of a custom tool's call. If the model gave no `input`, it gets it all."""
    members = json.loads(arguments)
    if list(members) != ["input"]:
        return arguments
    text = members["input"]
    return text if isinstance(text, str) else to_json(text)


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position] in " \t\r\n":
        position += 1
    return position
