"""Which part of a turn each token belongs to."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import groupby
from typing import Any, Literal, NamedTuple

from dsv4_stream.events import ContentDelta, Fault
from dsv4_stream.parsing.ledger import Ledger

SpanKind = Literal["reasoning", "content", "value", "markup", "dropped"]
"""What a token belongs to. Think tags and EOS are markup."""


class Span(NamedTuple):
    """The ids from `start` up to `end`. `index` is that of their call, if they are in one."""

    kind: SpanKind
    start: int
    end: int
    index: int | None  # type: ignore[assignment]


class SpanRecorder:
    """Keeps the characters that each id covers, and the machine's marks: spans of characters."""

    def __init__(self) -> None:
        self.tokens = Ledger()
        self.marks = Ledger()
        self.content_length = 0

    def copy(self) -> SpanRecorder:
        twin = SpanRecorder()
        twin.tokens, twin.marks = self.tokens.copy(), self.marks.copy()
        twin.content_length = self.content_length
        return twin

    def take_marks(self, events: list[Any]) -> list[Any]:
        """The events without the marks among them."""
        for event in events:
            if isinstance(event, Span):
                self.marks.add(event)
            elif isinstance(event, ContentDelta):
                self.content_length += len(event.text)
            elif isinstance(event, Fault) and event.effect == "dropped" and event.text:
                end = event.offset + len(event.text)
                self.marks.add(Span("dropped", event.offset, end, event.index))
        return [event for event in events if not isinstance(event, Span)]

    def spans(self, open_marks: list[Span], was_stopped: bool) -> list[Span]:
        """`open_marks` are those of a call that is under way."""
        tokens = self.tokens.items()
        starts, ends = [start for start, _ in tokens], [end for _, end in tokens]
        marks = self.marks.items() + open_marks
        if was_stopped and tokens:
            marks = _cut_at_stop(marks, self.content_length, ends[-1])
        kinds: list[SpanKind] = ["markup"] * len(tokens)
        indexes: list[int | None] = [None] * len(tokens)
        # Later marks win a token that has several.
        for mark in sorted(marks, key=lambda mark: _RANKS.get(mark.kind, 2)):
            for token in range(bisect_right(ends, mark.start), bisect_left(starts, mark.end)):
                kinds[token] = mark.kind
                if mark.kind != "value":
                    indexes[token] = mark.index
        spans: list[Span] = []
        for (kind, index), run in groupby(zip(kinds, indexes, strict=True)):
            start = spans[-1].end if spans else 0
            spans.append(Span(kind, start, start + len(list(run)), index))
        return spans

    def span_of(self, fault: Fault) -> Span:
        tokens = self.tokens.items()
        first = bisect_right(tokens, fault.offset, key=lambda token: token[1])
        last = bisect_left(tokens, fault.offset + len(fault.text), key=lambda token: token[0])
        first = max(0, min(first, len(tokens) - 1))
        kind: SpanKind = "dropped" if fault.effect == "dropped" else "markup"
        return Span(kind, first, min(max(last, first + 1), len(tokens)), fault.index)


_RANKS = {"markup": 0, "dropped": 1}


def _cut_at_stop(marks: list[Span], content_length: int, end: int) -> list[Span]:
    """All that follows the content which came out is dropped, the stop string first."""
    for position, mark in enumerate(marks):
        if mark.kind == "content":
            cut = mark.start + content_length
            if cut < mark.end:
                kept = [Span("content", mark.start, cut, None)] if content_length else []
                return [*marks[:position], *kept, Span("dropped", cut, end, None)]
            content_length -= mark.end - mark.start
    return marks
