"""A prompt under construction is a list of fragments: strings, some of them `Control`s."""

from collections.abc import Callable
from typing import Any, Final

from dsv4_stream.format.json_text import mend_surrogates
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.controls import Control

# A named tuple's own constructor is Python, and would take most of the time.
_new_tuple: Final[Callable[..., Any]] = tuple.__new__
_SHORT: Final = 64


def to_segments(fragments: list[str], mends_surrogates: bool = False) -> list[Segment]:
    """Each control token, and each run of text between two."""
    segments: list[Any] = []
    made: dict[str, Any] = {}  # most runs are the same few pieces of markup
    text = ""
    for fragment in fragments:
        if type(fragment) is str:
            text += fragment
        elif type(fragment) is Control:
            if text:
                segments.append(_text_segment(text, mends_surrogates, made))
                text = ""
            segments.append(fragment.segment)
        else:
            text += "".join([fragment])  # a caller's subclass may have its own idea of `+`
    if text:
        segments.append(_text_segment(text, mends_surrogates, made))
    return segments


def _text_segment(text: str, mends_surrogates: bool, made: dict[str, Any]) -> Any:
    segment = made.get(text) if len(text) < _SHORT else None
    if segment is None:
        segment = _new_tuple(Segment, (mend_surrogates(text) if mends_surrogates else text, False))
        if len(text) < _SHORT:
            made[text] = segment
    return segment
