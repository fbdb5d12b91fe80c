"""How likely a token was."""

from collections.abc import Sequence
from typing import NamedTuple


class Logprob(NamedTuple):
    token: str
    value: float
    data: bytes  # a token may be part of a character
    rivals: Sequence["Logprob"] = ()  # the likeliest tokens at its place
