"""Bounds on what a parser accepts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Characters in a tag, levels of JSON nesting, and characters in a turn."""

    tag: int = 1024
    depth: int = 128
    turn: int | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(limit, int) for limit in (self.tag, self.depth, self.turn or 0)):
            raise TypeError(f"{self}: limits must be whole numbers")
        if self.tag < 1 or self.depth < 0 or (self.turn or 0) < 0:
            raise ValueError(f"{self}: tag must be positive, and the others not negative")
