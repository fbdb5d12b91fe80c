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
    """Keeps the characters that each id covers, and the machine's spans of characters."""

    def __init__(self) -> None:
        self.tokens = Ledger()
        self.text_spans = Ledger()
        self.content_length = 0

    def copy(self) -> SpanRecorder:
        twin = SpanRecorder()
        twin.tokens, twin.text_spans = self.tokens.copy(), self.text_spans.copy()
        twin.content_length = self.content_length
        return twin

    def take_spans(self, events: list[Any]) -> list[Any]:
        """The events without the spans among them."""
        for event in events:
            if isinstance(event, Span):
                self.text_spans.add(event)
            elif isinstance(event, ContentDelta):
                self.content_length += len(event.text)
            elif isinstance(event, Fault) and event.effect == "dropped" and event.text:
                end = event.offset + len(event.text)
                self.text_spans.add(Span("dropped", event.offset, end, event.index))
        return [event for event in events if not isinstance(event, Span)]

    def spans(self, open_spans: list[Span], was_stopped: bool) -> list[Span]:
        """`open_spans` are those of a call that is under way."""
        tokens = self.tokens.items()
        starts, ends = [start for start, _ in tokens], [end for _, end in tokens]
        text_spans = self.text_spans.items() + open_spans
        if was_stopped and tokens:
            text_spans = _cut_at_stop(text_spans, self.content_length, ends[-1])
        kinds: list[SpanKind] = ["markup"] * len(tokens)
        indexes: list[int | None] = [None] * len(tokens)
        # Later spans win a token that has several.
        for text_span in sorted(text_spans, key=lambda text_span: _RANKS.get(text_span.kind, 2)):
            for token in range(
                bisect_right(ends, text_span.start), bisect_left(starts, text_span.end)
            ):
                kinds[token] = text_span.kind
                if text_span.kind != "value":
                    indexes[token] = text_span.index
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


def _cut_at_stop(text_spans: list[Span], content_length: int, end: int) -> list[Span]:
    """All that follows the content which came out is dropped, the stop string first."""
    for position, text_span in enumerate(text_spans):
        if text_span.kind == "content":
            cut = text_span.start + content_length
            if cut < text_span.end:
                kept = [Span("content", text_span.start, cut, None)] if content_length else []
                return [*text_spans[:position], *kept, Span("dropped", cut, end, None)]
            content_length -= text_span.end - text_span.start
    return text_spans
