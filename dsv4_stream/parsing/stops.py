"""Stop strings, matched in the content that a parser emits."""

from __future__ import annotations

from typing import final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.events import ContentDelta, Event, ToolCallStart


@final
@mypyc_attr(serializable=True)
class StopFilter:
    """Passes events on until the content spells a stop string."""

    def __init__(self, stops: list[str]) -> None:
        if not all(stops):
            raise ValueError("a stop string cannot be empty")
        self.found: str | None = None
        self._stops = stops
        self._held = ""

    def apply(self, events: list[Event], is_last: bool) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, ContentDelta):
                text = self._pass(self._held + event.text)
                if text:
                    passed.append(ContentDelta(text))
                if self.found is not None:
                    return passed
                continue
            if isinstance(event, ToolCallStart):
                self._release(passed)
            passed.append(event)
        if is_last:
            self._release(passed)
        return passed

    def _release(self, passed: list[Event]) -> None:
        if self._held:
            passed.append(ContentDelta(self._held))
            self._held = ""

    def _pass(self, text: str) -> str:
        # The match that ends first wins, as it would if the text came a character at a time.
        matches = [
            (text.find(stop) + len(stop), text.find(stop)) for stop in self._stops if stop in text
        ]
        if matches:
            end, start = min(matches)
            self.found, self._held = text[start:end], ""
            return text[:start]
        end = min([_possible_start(text, stop) for stop in self._stops])
        self._held = text[end:]
        return text[:end]


def _possible_start(text: str, stop: str) -> int:
    """Where the longest end of `text` that `stop` begins with starts."""
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
