"""Sending one reply, streamed or whole, for as long as the client takes it."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web

from dsv4_stream.events import AnyEvent
from dsv4_stream.gateway import metrics
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.protocols import Protocol, Writer
from dsv4_stream.gateway.service import Job, Service

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_LEAST_SECONDS_FOR_STATUS = 1.0


class Patience(NamedTuple):
    keep_alive: float  # the seconds of silence that a client is spared
    timeout: float  # the seconds that it may take to send its body, or to read on


def error_response(protocol: Protocol, error: ApiError) -> web.Response:
    body = protocol.error_body(error)
    response = web.json_response(body, status=error.status, headers=error.headers)
    if error.status == 503:
        response.force_close()  # its file may be what a stream is waiting for
    return response


class Reply:
    """A stream's 200 waits for the backend's first chunk, so that a refusal has its own status.

    Refusals come quickly. If nothing has come by the time a keep-alive is due, the
    backend is reading the prompt, and the stream begins without it.
    """

    _writer: Writer

    def __init__(self, request: web.Request, protocol: Protocol, patience: Patience) -> None:
        self._request = request
        self._protocol = protocol
        self._patience = patience
        self._arrived_at = time.monotonic()
        self._has_first_chunk = False
        self._stream: web.StreamResponse | None = None
        self._events: list[AnyEvent] = []  # of a whole reply
        self._has_written = False  # since the last look for a silence
        self._is_writing = False
        self._interruption: asyncio.Future[ApiError] = asyncio.Future()

    def interrupt(self, error: ApiError) -> None:
        if not self._interruption.done():
            self._interruption.set_result(error)

    async def send(self, service: Service, job: Job) -> web.StreamResponse:
        """Raises `ApiError`, which is for `fail`, or `ConnectionError` if the client is gone."""
        self._job = job
        self._writer = service.writer(self._protocol, job)
        answering = asyncio.create_task(self._answer())
        try:
            await self._watch(answering)
            return answering.result()
        finally:
            answering.cancel()

    async def fail(self, error: ApiError) -> web.StreamResponse:
        if self._stream is None:
            return error_response(self._protocol, error)
        with suppress(ConnectionError):
            frame = self._protocol.error_frame(self._writer, error)
            await self._in_time(self._stream.write_eof(frame))
        return self._stream

    async def _answer(self) -> web.StreamResponse:
        turn = self._job.turn
        last = await turn.run(self._take)
        self._writer.usage = turn.usage()
        if self._stream is None:
            return web.json_response(self._protocol.whole(self._writer, self._events + last))
        await self._in_time(self._stream.write_eof(self._writer.sse(last)))
        return self._stream

    async def _take(self, events: list[AnyEvent]) -> None:
        if not self._has_first_chunk:
            self._has_first_chunk = True
            metrics.first_token.observe(time.monotonic() - self._arrived_at)
            if self._job.stream and self._stream is None:
                await self._begin()
        if self._stream is None:
            self._events += events
        elif frames := self._writer.sse(events):
            self._has_written = self._is_writing = True
            # This waits while the client is behind, and meanwhile the backend is not read.
            await self._stream.write(frames)
            self._is_writing = False

    async def _begin(self) -> None:
        self._has_written = True
        self._stream = web.StreamResponse(headers=_STREAM_HEADERS)
        await self._stream.prepare(self._request)
        await self._stream.write(self._writer.sse([]))

    async def _watch(self, answering: asyncio.Task[web.StreamResponse]) -> None:
        """Until it is done: keep the stream alive, and give up on a client that has stalled."""
        keep_alive, timeout = self._patience
        interval, stalled = max(keep_alive, _LEAST_SECONDS_FOR_STATUS), 0.0
        while True:
            self._has_written = False
            ends: list[asyncio.Future[Any]] = [answering, self._interruption]
            await asyncio.wait(ends, timeout=interval, return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                return
            if self._interruption.done():
                raise self._interruption.result()
            if self._has_written:
                stalled = 0.0
            elif self._is_writing:
                stalled += interval
                if stalled >= timeout:
                    raise self._hang_up()
            elif self._stream is not None:
                frame = self._protocol.keep_alive(self._writer)
                await self._in_time(self._stream.write(frame))
            elif self._job.stream:
                await self._begin()
            interval = min(keep_alive, timeout)

    async def _in_time(self, writing: Awaitable[None]) -> None:
        try:
            await asyncio.wait_for(writing, self._patience.timeout)
        except asyncio.TimeoutError:
            raise self._hang_up() from None

    def _hang_up(self) -> ConnectionError:
        if transport := self._request.transport:
            transport.abort()  # closing would wait for the client to read
        return ConnectionError("the client stopped reading")
