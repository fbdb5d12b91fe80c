"""What stays the same throughout a turn."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from dsv4_stream.format.dialects import DialectName
from dsv4_stream.format.vocabulary import Vocabulary


@dataclass(frozen=True)
class Limits:
    """Bounds on what a parser accepts.

    Attributes:
        tag: Characters in a tag. A longer one is damaged.
        depth: Levels of JSON nesting. A deeper value is invalid.
        turn: Characters after which the turn is cut, and ends as `"length"`.
    """

    tag: int = 1024
    depth: int = 128
    turn: int | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(limit, int) for limit in (self.tag, self.depth, self.turn or 0)):
            raise TypeError(f"{self}: limits must be whole numbers")
        if self.tag < 1 or self.depth < 0 or (self.turn or 0) < 0:
            raise ValueError(f"{self}: tag must be positive, and the others not negative")


class ParserOptions(TypedDict, total=False):
    """The keyword arguments of `StreamParser`, for functions that pass them on."""

    dialect: DialectName
    tools: Sequence[object] | None
    strict: bool
    stop: str | Iterable[str] | None
    vocabulary: Vocabulary | None
    limits: Limits
    max_calls: int | None
    allowed_tools: Iterable[str] | None
    record_spans: bool
    stream_json: bool
