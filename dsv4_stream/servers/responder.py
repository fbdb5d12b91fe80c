"""Sending one reply, streamed or whole, for as long as the client takes it."""

import asyncio
import time
import typing
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web

from dsv4_stream.servers import metrics
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_LEAST_SECONDS_FOR_STATUS = 1.0


class Timeouts(NamedTuple):
    keep_alive: float  # the seconds of silence that a client is spared
    timeout: float  # the seconds that it may take to send its body, or to read on


class Framing(typing.Protocol):
    """The frames that a stream may need at any time. Each protocol's writer has them."""

    def keep_alive(self) -> bytes: ...

    def error(self, status: int, code: str, message: str) -> bytes: ...


class Responder:
    """A stream's 200 waits for the backend's first chunk, so that a refusal has its own status.

    Refusals come quickly. If nothing has come by the time a keep-alive is due, the
    backend is reading the prompt, and the stream begins without it.
    """

    def __init__(self, request: web.Request, timeouts: Timeouts) -> None:
        self.has_begun = self.has_ended = False
        self._request = request
        self._timeouts = timeouts
        self._arrived_at: float | None = time.monotonic()  # until the first chunk
        self._stream = web.StreamResponse(headers=_STREAM_HEADERS)
        self._framing: Framing | None = None
        self._opening = b""
        self._has_written = False  # since the last look for a silence
        self._interruption: asyncio.Future[ApiError] = asyncio.Future()

    def will_stream(self, framing: Framing, opening: bytes = b"") -> None:
        """From now on, a silence begins the stream. `opening` is its first frames."""
        self._framing, self._opening = framing, opening

    def note_first_chunk(self) -> None:
        if self._arrived_at is not None:
            metrics.first_token.observe(time.monotonic() - self._arrived_at)
            self._arrived_at = None

    async def begin(self, headers: Mapping[str, str] | None = None, status: int = 200) -> None:
        """Send the status and the headers, unless a silence has."""
        if not self.has_begun:
            self.has_begun = self._has_written = True
            self._stream.set_status(status)
            self._stream.headers.update(headers or {})
            await self._stream.prepare(self._request)
            await self._stream.write(self._opening)

    def write(self, frames: bytes) -> Awaitable[None]:
        """After `begin`. It waits while the client is behind, so the backend is not read."""
        self._has_written = True
        return self._stream.write(frames)

    async def end(self, frames: bytes = b"") -> web.StreamResponse:
        await self.begin()
        self._has_written, self._framing = True, None  # nothing may follow these
        await self._stream.write_eof(frames)
        self.has_ended = True
        return self._stream

    def interrupt(self, error: ApiError) -> None:
        if not self._interruption.done():
            self._interruption.set_result(error)

    async def watch(self, work: Awaitable[web.StreamResponse]) -> web.StreamResponse:
        """Raises `ApiError`, or `ConnectionError` if the client is gone."""
        answering = asyncio.ensure_future(work)
        try:
            await self._keep_alive_until(answering)
            return answering.result()
        finally:
            # If it has failed just as the client left, no one is there to be told.
            if not answering.cancel() and not answering.cancelled():
                answering.exception()

    async def fail(self, error: ApiError) -> web.StreamResponse:
        """End a stream that has begun. One with no framing is broken off."""
        if self._framing is not None:
            frame = self._framing.error(error.status, error.code, error.message)
            with suppress(ConnectionError, asyncio.TimeoutError):
                return await within(self._timeouts.timeout, self.end(frame))
        self._hang_up()
        return self._stream

    async def _keep_alive_until(self, answering: asyncio.Future[web.StreamResponse]) -> None:
        keep_alive, timeout = self._timeouts
        interval, stalled, unsent = max(keep_alive, _LEAST_SECONDS_FOR_STATUS), 0.0, 0
        ends: list[asyncio.Future[Any]] = [answering, self._interruption]
        while True:
            self._has_written = False
            await asyncio.wait(ends, timeout=interval, return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                return
            if self._interruption.done():
                raise self._interruption.result()
            transport = self._request.transport
            before, unsent = unsent, transport.get_write_buffer_size() if transport else 0
            is_stalled = unsent and unsent == before and not self._has_written
            stalled = stalled + interval if is_stalled else 0.0
            if stalled >= timeout:
                self._hang_up()
                raise ConnectionError("the client stopped reading")
            if self._framing is not None and not (self._has_written or unsent):
                await (self.write(self._framing.keep_alive()) if self.has_begun else self.begin())
            interval = min(keep_alive, timeout)

    def _hang_up(self) -> None:
        if transport := self._request.transport:
            transport.abort()  # closing would wait for the client to read
