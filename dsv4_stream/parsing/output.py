"""Where events and faults go."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.errors import FormatError
from dsv4_stream.events import Event, Fault, FaultKind
from dsv4_stream.faults import Effect

# These leave no doubt about where names and values begin and end.
_NOT_OF_MARKUP: Final = frozenset(
    [FaultKind.BAD_JSON_VALUE, FaultKind.DUPLICATE_PARAM, FaultKind.WRAPPED_ARGUMENTS]
)


@final
@mypyc_attr(serializable=True)
class Output:
    """Collects events, joins dropped text into runs, and raises instead if strict."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.events: list[Event] = []
        self.call_index: int | None = None  # of the call that faults concern
        self.markup_faults = 0
        self.dropping: FaultKind | None = None  # the kind of a run not yet reported
        self._dropped: list[str] = []
        self._dropped_start = 0
        self._dropped_end = 0
        self._aside: list[Event] | None = None

    def emit(self, event: Event) -> None:
        if self.dropping is not None:
            self.end_run()
        (self.events if self._aside is None else self._aside).append(event)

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
        if kind is not self.dropping or offset != self._dropped_end:
            self.end_run()
            self.dropping = kind
            self._dropped_start = offset
        self._dropped.append(text)
        self._dropped_end = offset + len(text)

    def end_run(self) -> None:
        kind = self.dropping
        if kind is None:
            return
        text = "".join(self._dropped)
        self.dropping = None
        self._dropped.clear()
        if kind is FaultKind.TEXT_AFTER_BLOCK and text.isspace():
            kind = FaultKind.LOOSE_LAYOUT
        effect: Effect = "repaired" if kind is FaultKind.LOOSE_LAYOUT else "dropped"
        self.emit(Fault(kind, self._dropped_start, text, effect))

    def set_aside(self) -> None:
        """Keep the coming events back until `take_aside`."""
        self.end_run()
        self._aside = []

    def take_aside(self) -> list[Event]:
        self.end_run()
        events, self._aside = self._aside or [], None
        return events

    def take(self) -> list[Event]:
        events, self.events = self.events, []
        return events
