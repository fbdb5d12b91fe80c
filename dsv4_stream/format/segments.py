"""A prompt as pieces that tell control tokens from text."""

from typing import NamedTuple


class Segment(NamedTuple):
    """A piece of a prompt.

    Attributes:
        text: Its spelling.
        is_control: Whether it is one control token. If not, it stays text whatever it spells.
    """

    text: str
    is_control: bool
