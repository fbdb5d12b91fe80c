"""A prompt as pieces that tell control tokens from text."""

from typing import NamedTuple


class Segment(NamedTuple):
    """One control token, or a run of text that stays text whatever it spells."""

    text: str
    is_control: bool
