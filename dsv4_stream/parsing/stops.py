"""Stop strings, matched in the content that a parser emits."""

from __future__ import annotations

from typing import Any, Final, final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream._support.characters import SECOND_CODES, Characters, Pairs
from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.events import ContentDelta, ToolCallStart

_NONE: Final[list[str]] = []


@final
@mypyc_attr(serializable=True)
class Stops:
    """The strings, by their first two characters, so that their number costs little."""

    def __init__(self, stops: list[str]) -> None:
        if not all(stops):
            raise ValueError("a stop string cannot be empty")
        self._by_head: dict[str, list[str]] = {}
        for stop in sorted(stops, key=len):
            self._by_head.setdefault(stop[:2], []).append(stop)
        self.initials = Characters([stop[0] for stop in stops])
        any_second = [chr(code) for code in range(SECOND_CODES)]
        self._pairs = Pairs([stop[0] + each for stop in stops for each in stop[1:2] or any_second])

    def may_begin_at(self, text: str, start: int) -> bool:
        if start == len(text) - 1:
            return self.initials.may_be_at(text, start) and text[start] in self.initials.all
        return self._pairs.may_be_at(text, start)

    def beginning_like(self, text: str, start: int) -> list[str]:
        return self._by_head.get(text[start]) or self._by_head.get(text[start : start + 2]) or _NONE


@final
@mypyc_attr(serializable=True)
class StopFilter:
    """Passes content on until it spells a stop string."""

    def __init__(self, stops: Stops, held: str = "", found: str | None = None) -> None:
        self.found = found
        self._stops = stops
        self._held = held

    def copy(self) -> StopFilter:
        return StopFilter(self._stops, self._held, self.found)

    def apply(self, events: list[Any], is_last: bool) -> list[Any]:
        passed: list[Any] = []
        for event in events:
            if isinstance(event, ContentDelta):
                text = self.sift(event.text)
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

    def sift(self, text: str) -> str:
        """As much of the content so far as cannot be part of a stop string."""
        if self._held:
            return self._search(self._held + text)
        initials = self._stops.initials
        may_begin = initials.may_be_in(text) if COMPILED else not initials.all.isdisjoint(text)
        return self._search(text) if may_begin else text

    def _search(self, text: str) -> str:
        # The match that ends first wins, as it would if the text came a character at a time.
        stops, found_at, end, held_from = self._stops, -1, len(text) + 1, len(text)
        for start in range(len(text)):
            if start >= end:
                break
            if not stops.may_begin_at(text, start):
                continue
            if start == len(text) - 1:
                held_from = min(held_from, start)
            for stop in stops.beginning_like(text, start):
                stop_end = start + len(stop)
                if stop_end < end and text[start:stop_end] == stop:
                    found_at, end = start, stop_end
                elif stop_end > len(text) and start < held_from and stop.startswith(text[start:]):
                    held_from = start
        if found_at >= 0:
            self.found, self._held = text[found_at:end], ""
            return text[:found_at]
        if held_from == len(text):
            self._held = ""
            return text
        self._held = text[held_from:]
        return text[:held_from]

    def _release(self, passed: list[Any]) -> None:
        if self._held:
            passed.append(ContentDelta(self._held))
            self._held = ""
