"""A whole turn as the parts that every protocol's answer is made of."""

from collections.abc import Iterable
from typing import NamedTuple

from dsv4_stream.events import ContentDelta, Event, Finish, ReasoningDelta, ToolCallEnd


class WholeReply(NamedTuple):
    reasoning: str
    text: str
    calls: list[ToolCallEnd]
    finish: Finish


def gather_reply(events: Iterable[Event]) -> WholeReply:
    turn = list(events)
    last = turn[-1] if turn else None
    if not isinstance(last, Finish):
        raise ValueError("a whole reply needs the whole turn: add the events of finish()")
    return WholeReply(
        "".join([event.text for event in turn if isinstance(event, ReasoningDelta)]),
        "".join([event.text for event in turn if isinstance(event, ContentDelta)]),
        [event for event in turn if isinstance(event, ToolCallEnd)],
        last,
    )
