"""A whole turn as the blocks that every protocol's answer is made of."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dsv4_stream.events import ContentDelta, Event, Finish, ReasoningDelta, ToolCallEnd


class ReasoningBlock(NamedTuple):
    text: str


class TextBlock(NamedTuple):
    text: str


class CallBlock(NamedTuple):
    name: str  # as the model wrote it
    arguments: str


Block = ReasoningBlock | TextBlock | CallBlock


@dataclass(frozen=True)
class Reply:
    """Only calls that ended are in it."""

    reasoning: str
    text: str
    calls: list[CallBlock]
    finish: Finish

    def blocks(self) -> list[Block]:
        """In the order in which they were written, which is always the same. None is empty."""
        texts: list[ReasoningBlock | TextBlock] = [
            ReasoningBlock(self.reasoning),
            TextBlock(self.text),
        ]
        return [*[block for block in texts if block.text], *self.calls]


def gather_reply(events: Iterable[Event]) -> Reply:
    turn = list(events)
    last = turn[-1] if turn else None
    if not isinstance(last, Finish):
        raise ValueError("a whole reply needs the whole turn: add the events of finish()")
    return Reply(
        "".join([event.text for event in turn if isinstance(event, ReasoningDelta)]),
        "".join([event.text for event in turn if isinstance(event, ContentDelta)]),
        [CallBlock(each.name, each.arguments) for each in turn if isinstance(each, ToolCallEnd)],
        last,
    )
