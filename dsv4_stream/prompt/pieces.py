"""A prompt under construction: a list of strings in which control tokens stand out."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

from dsv4_stream.dialects import DSML, THINK, THINK_END
from dsv4_stream.segments import Segment

_MARKER = re.compile(f"({DSML}|{THINK}|{THINK_END})")


class Control(str):
    """A control token that the format wrote. The same spelling from a user is a plain `str`."""

    __slots__ = ()


def markup(text: str) -> list[str]:
    """The pieces of one of the format's own texts, whose markers are all control tokens."""
    pieces = _MARKER.split(text)
    return [Control(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def to_segments(pieces: Iterable[str]) -> list[Segment]:
    segments: list[Segment] = []
    for is_control, run in groupby(filter(None, pieces), lambda piece: type(piece) is Control):
        texts = list(map(str.__str__, run))  # as plain `str`, whatever a subclass prints
        segments.extend(
            Segment(text, is_control) for text in (texts if is_control else ["".join(texts)])
        )
    return segments
