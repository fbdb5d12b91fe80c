"""The JSON in server-sent events. It is ASCII: some clients also end a line at U+2028."""

import json
import math
from collections.abc import Callable
from json.encoder import encode_basestring_ascii
from typing import Any, Final

from dsv4_stream.characters import COMPILED, Characters

_ESCAPED: Final = Characters(['"', "\\", "\x7f", *map(chr, range(32))])
quote_ascii: Final[Callable[[str], str]] = encode_basestring_ascii
compact: Final[Callable[[object], str]] = json.JSONEncoder(separators=(",", ":")).encode


def around(head: str, text: str, end: str, rest_of_head: str = "") -> str:
    """A frame that has `text` as a JSON string. Most tokens need no escape."""
    if COMPILED and text.isascii() and not _ESCAPED.may_be_in(text):
        return f'{head}{rest_of_head}"{text}"{end}'
    return f"{head}{rest_of_head}{quote_ascii(text)}{end}"


def read_frames(frames: bytes) -> list[dict[str, Any]]:
    """The objects in frames that a writer made."""
    lines = [line for line in frames.splitlines() if line.startswith(b"data: {")]
    return [json.loads(line.removeprefix(b"data: ")) for line in lines]


def load_arguments(arguments: str) -> Any:
    """A call's arguments, for a protocol that sends them as an object."""
    return json.loads(arguments, parse_float=_float_or_text)


def _float_or_text(spelling: str) -> float | str:
    """`1e999` is JSON, but the infinity that it is read as cannot be written as JSON again."""
    number = float(spelling)
    return number if math.isfinite(number) else spelling
