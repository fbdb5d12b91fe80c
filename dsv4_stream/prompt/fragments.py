"""A prompt under construction is a list of fragments: strings, some of them `Control`s."""

from collections.abc import Callable
from typing import Any, Final

from dsv4_stream.prompt.controls import Control
from dsv4_stream.segments import Segment

# A named tuple's own constructor is Python, and would take most of the time.
_new_tuple: Final[Callable[..., Any]] = tuple.__new__


def to_segments(fragments: list[str]) -> list[Segment]:
    """Each control token, and each run of text between two."""
    segments: list[Any] = []
    run: list[str] = []
    for fragment in fragments:
        if type(fragment) is Control:
            if run:
                segments.append(_new_tuple(Segment, ("".join(run), False)))
                run = []
            segments.append(fragment.segment)
        elif fragment:
            run.append(fragment)
    if run:
        segments.append(Segment("".join(run), False))
    return segments
