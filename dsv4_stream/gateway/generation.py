"""One completion: the backend's pieces through the parser, to events."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from dsv4_stream.events import Event, Fault
from dsv4_stream.gateway.backends.interface import Batches, Piece
from dsv4_stream.gateway.errors import ApiError, log
from dsv4_stream.gateway.meter import Meter
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.states import State

_SECONDS_FOR_USAGE = 1.0


class Generation:
    def __init__(self, parser: StreamParser, meter: Meter) -> None:
        self.meter = meter
        self._parser = parser
        self._reason: Literal["stop", "length"] | None = None
        self._is_abandoned = False  # the backend has more, and none of it is wanted
        self._faults: Counter[str] = Counter()

    async def events(self, batches: Batches) -> AsyncIterator[list[Event]]:
        """The events of each batch. The last list ends in `Finish`; a failure raises instead."""
        async for batch in batches:
            yield self._tally(self._read(batch))
            if self._reason is not None:
                break
        if self._reason is None:
            raise ApiError(502, "backend_error", "the backend's stream ended before the completion")
        # The turn is whole, so no failure from here on concerns the client.
        with suppress(ApiError, asyncio.TimeoutError):
            if not self._is_abandoned:
                await asyncio.wait_for(self._read_usage(batches), _SECONDS_FOR_USAGE)
        events = self._tally(self._parser.finish(self._reason))
        if self._faults:
            log.warning("faults: %s", " ".join(f"{kind}={n}" for kind, n in self._faults.items()))
        yield events

    async def _read_usage(self, batches: Batches) -> None:
        async for batch in batches:
            self._read(batch)
            if self._is_abandoned:
                return

    def _read(self, batch: list[Piece]) -> list[Event]:
        parser = self._parser
        events: list[Event] = []
        for piece in batch:
            self.meter.note_usage(piece)
            for token in self.meter.tokens_of(piece):
                if self._reason is not None and token:
                    self._is_abandoned = True
                    return events
                if not self.meter.spend(token, parser._is_reasoning()):
                    self._reason, self._is_abandoned = "length", True
                    return events
                events += parser.feed(token)
                if parser.state is State.EOS:
                    self._reason = "stop"
            self._reason = self._reason or piece.finish
        return events

    def _tally(self, events: list[Event]) -> list[Event]:
        for event in events:
            if isinstance(event, Fault):
                self._faults[event.kind.value] += 1
        return events
