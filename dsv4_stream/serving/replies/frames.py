"""The JSON in server-sent events. It is ASCII: some clients also end a line at U+2028."""

import json
import math
from collections.abc import Callable
from json.encoder import encode_basestring_ascii
from typing import Any, Final, final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream.format.json_text import ESCAPED

quote_ascii: Final[Callable[[str], str]] = encode_basestring_ascii
compact: Final[Callable[[object], str]] = json.JSONEncoder(separators=(",", ":")).encode


@final
class Template:
    """A frame with a gap for one JSON string."""

    def __init__(self, head: str, end: str) -> None:
        self._head, self._end = head, end
        self._before, self._after = (head + '"').encode(), ('"' + end).encode()

    def fill(self, text: str, rest: bytes = b"") -> bytes:
        """The frame, and then `rest`. Most tokens need no escape."""
        if COMPILED and text.isascii() and not ESCAPED.may_be_in(text):
            return b"%b%b%b%b" % (self._before, text.encode(), self._after, rest)
        frame = f"{self._head}{quote_ascii(text)}{self._end}".encode()
        return frame + rest if rest else frame


UNSET: Final = Template("", "")  # until a writer has opened what its deltas belong to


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
