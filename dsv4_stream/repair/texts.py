"""One text field of a reply, the reasoning or the content, through a parser of its own."""

from collections.abc import Sequence

from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    EndReason,
    Fault,
    FaultKind,
    ReasoningDelta,
    ReasoningEnd,
    ToolCallEnd,
)
from dsv4_stream.format.dialects import BOS, EOS, THINK, THINK_END, ThinkingMode
from dsv4_stream.parsing import typed
from dsv4_stream.parsing.parser import StreamParser

REASONING_KEYS = ("reasoning_content", "reasoning")
# The host knows the dialect, and has taken the tag that ends the reasoning.
_NO_FAULTS = (FaultKind.MIXED_DIALECT, FaultKind.UNCLOSED_REASONING)
_QUOTED_EOS = typed.mask(EOS)


class Text:
    """`feed` and the two ways to end give what may be shown. The rest goes to the attributes."""

    def __init__(self, tools: Sequence[object] | None, is_reasoning: bool) -> None:
        self.received: list[str] = []
        self.shown: list[str] = []
        self.calls: list[ToolCallEnd] = []
        self.faults: list[Fault] = []
        self.draft_faults: list[Fault] = []  # of markup that ends the reasoning, and stays text
        self.ends_in_lost_call = False
        self._tools = tools
        self._is_reasoning = is_reasoning
        self._parser: StreamParser | None = None
        self._has_masked = False
        self._held = ""  # the last character of an EOS, which is a quotation if more text follows

    def feed(self, piece: str) -> str:
        """Read the next piece, which is not empty."""
        if self._parser is None:
            mode: ThinkingMode = "thinking" if self._is_reasoning else "chat"
            self._parser = StreamParser(mode, tools=self._tools)
        fed, held, self._held = piece, self._held, ""
        if ">" in piece:  # the host says where a field ends, and no tag in it does
            before = "".join(self.received[-len(BOS) :])[-len(BOS) :]
            if self._is_reasoning:
                fed = typed.mask(piece, before, spares_marker=True)
            else:
                fed = (before + piece).replace(EOS, _QUOTED_EOS)[len(before) :]
            self._has_masked |= fed != piece
            if not self._is_reasoning and (before + piece).endswith(EOS):
                fed, self._held = fed[:-1], fed[-1]
        self.received.append(piece)
        return self._take(self._parser.feed(held + fed))

    def end_as_draft(self) -> str:
        """An answer follows this reasoning, so nothing in it is a call. It may yet resume."""
        if self._parser is None:
            return ""
        if_last = self._parser.fork().finish("stop")
        shown = self._take(self._parser.end_reasoning())
        self.draft_faults = [each for each in if_last if isinstance(each, Fault)]
        if any(isinstance(each, ToolCallEnd) for each in if_last):
            self.draft_faults = [Fault(FaultKind.CALL_IN_REASONING, 0, shown, "shown")]
        self._parser, self.ends_in_lost_call = None, False
        return shown

    def finish(self, reason: EndReason | None) -> str:
        """The turn is over."""
        if self._parser is None:
            return ""
        events = self._parser.feed(EOS[-1]) if self._held else []
        return self._take(events + self._parser.finish(reason))

    def _take(self, events: list[AnyEvent]) -> str:
        shown = ""
        for event in map(typed.unmask, events) if self._has_masked else events:
            if isinstance(event, (ContentDelta, ReasoningDelta)):
                shown += event.text
                self.ends_in_lost_call = self.ends_in_lost_call and event.text.isspace()
            elif isinstance(event, ToolCallEnd):
                self.calls.append(event)
            # Some hosts put the reasoning into the content, between its tags. It stays there.
            elif isinstance(event, ReasoningEnd) and not self._is_reasoning:
                shown += THINK_END * "".join(self.received).endswith(THINK_END, 0, event.offset)
            elif isinstance(event, Fault):
                if event.kind is FaultKind.THINK_TAGS and event.text.lstrip() == THINK:
                    shown += event.text
                elif _is_fault(event):
                    self.faults.append(event)
                    self.ends_in_lost_call |= event.effect == "dropped" and "DSML" in event.text
        self.shown.append(shown)
        return shown


def _is_fault(fault: Fault) -> bool:
    """Whether it is one in a hosted reply. Of a cut that cost nothing, `finish_reason` tells."""
    return fault.kind not in _NO_FAULTS and (fault.kind, fault.text) != (FaultKind.TRUNCATED, "")
