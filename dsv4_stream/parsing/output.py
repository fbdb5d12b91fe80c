"""Where events and faults go."""

from __future__ import annotations

from typing import Any, Final, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.errors import FormatError
from dsv4_stream.events import Event, Fault, FaultKind
from dsv4_stream.faults import Effect
from dsv4_stream.parsing.ledger import Ledger
from dsv4_stream.parsing.spans import Span, SpanKind

# These leave no doubt about where names and values begin and end.
_NOT_OF_MARKUP: Final = frozenset(
    [FaultKind.BAD_JSON_VALUE, FaultKind.DUPLICATE_PARAM, FaultKind.WRAPPED_ARGUMENTS]
)


@final
@mypyc_attr(serializable=True)
class Output:
    """Collects events, joins dropped text into runs, and raises instead if strict."""

    def __init__(self, strict: bool, takes_marks: bool) -> None:
        self.strict = strict
        self.takes_marks = takes_marks
        self.events: list[Any] = []  # and marks
        self.call_index: int | None = None  # of the call that faults concern
        self.markup_faults = 0
        self.dropping: FaultKind | None = None  # the kind of a run not yet reported
        self._dropped: Ledger | None = None
        self._dropped_start = 0
        self._dropped_end = 0
        self._aside: Ledger | None = None

    def copy(self) -> Output:
        twin: Output = Output(self.strict, self.takes_marks)
        twin.events.extend(self.events)
        twin.call_index, twin.markup_faults = self.call_index, self.markup_faults
        twin.dropping = self.dropping
        twin._dropped = None if self._dropped is None else self._dropped.copy()
        twin._dropped_start, twin._dropped_end = self._dropped_start, self._dropped_end
        twin._aside = None if self._aside is None else self._aside.copy()
        return twin

    def emit(self, event: Event) -> None:
        if self.dropping is not None:
            self.end_run()
        (self.events if self._aside is None else self._aside.recent).append(event)

    def concern(self, call_index: int) -> None:
        """Faults from here on concern this call, or none if it is negative."""
        if self.dropping is not None:
            self.end_run()
        self.call_index = call_index if call_index >= 0 else None

    def mark(self, kind: SpanKind, start: int, end: int) -> None:
        """Say what these characters are. A mark travels with the events, and shares their fate."""
        if start < end:
            mark = Span(kind, start, end, self.call_index)
            (self.events if self._aside is None else self._aside.recent).append(mark)

    def fault(self, kind: FaultKind, offset: int, text: str, effect: Effect = "repaired") -> None:
        self.forbid(kind, offset, text)
        if kind not in _NOT_OF_MARKUP:
            self.markup_faults += 1
        self.emit(Fault(kind, offset, text, effect, self.call_index))

    def forbid(self, kind: FaultKind, offset: int, text: str) -> None:
        """Raise if strict. Otherwise this is no fault, or one that is reported later."""
        if self.strict:
            raise FormatError(kind, offset, text)

    def drop(self, kind: FaultKind, offset: int, text: str) -> None:
        """Report dropped text, as one fault with any of its kind that it touches."""
        self.forbid(kind, offset, text)
        if self._dropped is None or kind is not self.dropping or offset != self._dropped_end:
            self.end_run()
            self.dropping, self._dropped, self._dropped_start = kind, Ledger(), offset
        self._dropped.recent.append(text)
        self._dropped_end = offset + len(text)

    def end_run(self) -> None:
        kind = self.dropping
        if kind is None or self._dropped is None:
            return
        text = "".join(self._dropped.items())
        self.dropping = self._dropped = None
        if kind is FaultKind.TEXT_AFTER_BLOCK and text.isspace():
            kind = FaultKind.LOOSE_LAYOUT
        is_repair = kind is FaultKind.LOOSE_LAYOUT or self.call_index is not None
        effect: Effect = "repaired" if is_repair else "dropped"
        self.emit(Fault(kind, self._dropped_start, text, effect, self.call_index))

    def set_aside(self) -> None:
        """Keep the coming events back until `take_aside`."""
        self.end_run()
        self._aside = Ledger()

    def take_aside(self) -> list[Any]:
        self.end_run()
        aside, self._aside = self._aside, None
        return [] if aside is None else aside.items()

    def take(self) -> list[Any]:
        events, self.events = self.events, []
        return events
