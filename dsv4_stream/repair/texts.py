"""One text field of a reply, through a parser of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    EndReason,
    Fault,
    FaultKind,
    Finish,
    ReasoningDelta,
    ToolCallEnd,
)
from dsv4_stream.format.markup import PROSE_TAG, classify
from dsv4_stream.parsing.parser import StreamParser

# The host knows the dialect, and has taken the tag that ends the reasoning.
_NO_FAULTS = (FaultKind.MIXED_DIALECT, FaultKind.UNCLOSED_REASONING)


class Offer(NamedTuple):
    """What a request lets the model call. With no tools, nothing is repaired."""

    tools: Sequence[object]
    allowed: Sequence[str] | None = None
    max_calls: int | None = None


def tools_named_in(text: str) -> list[object]:
    """Stand-ins for the request's tools, where those are not known."""
    names = {classify(tag[0]).name or "" for tag in PROSE_TAG.finditer(text)}
    return [{"name": name} for name in names | {""}]


class Text:
    """`feed` and the two ways to end give what may be shown. The rest goes to the attributes."""

    def __init__(self, offer: Offer, is_reasoning: bool) -> None:
        self.received: list[str] = []
        self.shown: list[str] = []
        self.calls: list[ToolCallEnd] = []
        self.faults: list[Fault] = []
        self.draft_faults: list[Fault] = []  # of markup that ends the reasoning, and stays text
        self.lost_call = False
        self._offer = offer
        self._is_reasoning = is_reasoning
        self._parser: StreamParser | None = None

    def feed(self, piece: str) -> str:
        self.received.append(piece)
        parser = self._parser
        if parser is None:
            tools, allowed, max_calls = self._offer
            if not tools:
                self.shown.append(piece)
                return piece
            parser = self._parser = StreamParser.hosted(
                "thinking" if self._is_reasoning else "chat",
                only_calls=True,
                tools=tools,
                allowed_tools=allowed,
                max_calls=max_calls,
            )
        return self._take(parser.feed(piece))

    def end_as_draft(self) -> str:
        """An answer follows this reasoning, so nothing in it is a call. It may yet resume."""
        parser, self._parser = self._parser, None
        if parser is None:
            return ""
        if_last = parser.fork().finish("stop")
        shown = self._take(parser.end_reasoning())
        self.draft_faults = [each for each in if_last if isinstance(each, Fault)]
        if any(isinstance(each, ToolCallEnd) for each in if_last):
            self.draft_faults = [Fault(FaultKind.CALL_IN_REASONING, 0, shown, "shown")]
        return shown

    def finish(self, reason: EndReason | None, has_host_calls: bool = False) -> str:
        parser, self._parser = self._parser, None
        if parser is None:
            return ""
        if has_host_calls or reason != "stop":  # a `</think>` may have been yet to come
            parser.expect_examples()
        events = parser.finish(reason)
        last = events[-1]
        self.lost_call = isinstance(last, Finish) and last.lost_call
        shown = self._take(_without_lost_draft(events) if self.lost_call else events)
        damaged, end = {fault.index for fault in self.faults}, sum(map(len, self.shown))
        self.faults += [
            Fault(FaultKind.LEAKED_CALL, end, "", "repaired", call.index)
            for call in self.calls
            if call.index not in damaged
        ]
        return shown

    def _take(self, events: list[AnyEvent]) -> str:
        shown = ""
        for event in events:
            if isinstance(event, (ContentDelta, ReasoningDelta)):
                shown += event.text
            elif isinstance(event, ToolCallEnd):
                self.calls.append(event)
            elif isinstance(event, Fault) and _is_fault(event):
                self.faults.append(event)
        self.shown.append(shown)
        return shown


def _without_lost_draft(events: list[AnyEvent]) -> list[AnyEvent]:
    """The parser shows a last draft that cannot run. Here it would be one more leak."""
    kept: list[AnyEvent] = []
    for event in events:
        fault = kept[-1] if kept else None
        is_text = isinstance(event, (ContentDelta, ReasoningDelta))
        if is_text and isinstance(fault, Fault) and _is_lost_draft(fault):
            kept[-1] = Fault(fault.kind, fault.offset, fault.text, "dropped", fault.index)
        else:
            kept.append(event)
    return kept


def _is_lost_draft(fault: Fault) -> bool:
    return fault.effect == "shown" and fault.kind is not FaultKind.STRAY_MARKUP


def _is_fault(fault: Fault) -> bool:
    """Whether it is one in a hosted reply. Of a cut that cost nothing, `finish_reason` tells."""
    return fault.kind not in _NO_FAULTS and (fault.kind, fault.text) != (FaultKind.TRUNCATED, "")
