"""What recovery is given, and what it finds."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, final

from dsv4_stream.faults import Effect, FaultKind
from dsv4_stream.format.dialects import EOS
from dsv4_stream.format.json_text import join_members
from dsv4_stream.parsing.prose import Prose
from dsv4_stream.parsing.rules import ParserRules

# What follows the held text: the end of the turn, for one of three reasons, or more of it.
Ending = Literal["stop", "length", "unknown", "more"]

_SPACE = re.compile(r"\s*")


class Source(NamedTuple):
    text: str
    rules: ParserRules
    ending: Ending

    def skip_space(self, position: int) -> int:
        space = _SPACE.match(self.text, position)
        return space.end() if space else position

    def ending_at(self, position: int) -> Ending:
        position = self.skip_space(position)
        if position == len(self.text) or self.ending == "more":
            return self.ending
        return "stop" if self.text.startswith(EOS, position) else "more"

    def is_cut_at(self, position: int) -> bool:
        """Whether the turn ends here, and not for certain by the model's choice."""
        return self.ending_at(position) in ("length", "unknown")


class Note(NamedTuple):
    """A fault, before it is known which call it concerns."""

    kind: FaultKind
    start: int
    end: int
    effect: Effect = "repaired"


class Shown(NamedTuple):
    start: int
    text: str


class ReasoningEnds(NamedTuple):
    start: int  # of the raw rest


@final
class Value:
    def __init__(self, json: str, start: int, end: int, is_text: bool = False) -> None:
        self.json = json
        self.start = start
        self.end = end
        self.is_text = is_text  # it is a string, of just the characters from `start` to `end`


@final
class Call:
    def __init__(self, name: str, start: int, opener: int, end: int) -> None:
        self.name = name  # empty if it cannot be read
        self.start = start  # with the line break before its opener
        self.opener = opener
        self.end = end
        self.arguments: dict[str, Value] = {}
        self.repairs: list[Note] = []
        self.drop_reason: FaultKind | None = None  # if it must not run
        self.quotes_markup = False
        self.has_guessed_end = False  # some value's closer is damaged or missing
        self.is_closed = False
        self.is_refused = False  # the request allows no such call, so it is not even announced
        self.open_value = -1  # where a value begins whose end is unknown. All the rest may be in it

    def spoil(self, drop_reason: FaultKind) -> None:
        self.drop_reason = self.drop_reason or drop_reason

    def give_up(self, source: Source, open_value: int) -> None:
        self.open_value, self.end = open_value, len(source.text)

    def texts(self, source: Source) -> dict[str, str]:
        """Each value as the model wrote it."""
        return {key: source.text[value.start : value.end] for key, value in self.arguments.items()}

    def json(self) -> str:
        return join_members({key: value.json for key, value in self.arguments.items()})


Finding = Note | Shown | ReasoningEnds | Call


class Verdict(NamedTuple):
    findings: list[Finding]  # in order
    prose: Prose  # where it stands after the text
    is_over: bool  # the turn has ended before its text does
    lost_call: bool
